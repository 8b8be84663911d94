use super::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// The header and the payload as they travel.
fn wire(frames: &[Vec<u8>]) -> (Vec<u8>, Vec<u8>) {
    let mut encoded = Encoded::new(7, frames.iter().cloned().map(Into::into).collect()).unwrap();
    encoded.set_call(9);
    let parts = encoded.payload.into_parts();
    (encoded.header, parts.iter().flat_map(|it| it.as_slice().unwrap_or(&[])).copied().collect())
}

fn lists() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let counts = prop_oneof![8 => 0..6usize, 1 => MAX_LISTED - 1..MAX_LISTED + 3];
    counts.prop_flat_map(|count| vec(vec(any::<u8>(), 0..3), count))
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::with_cases(1000)
    })]

    #[test]
    fn frames_come_back_as_they_were(frames in lists()) {
        let (header, payload) = wire(&frames);
        let head = Head::parse(&header, payload.len()).unwrap();
        prop_assert_eq!((head.call, head.method, head.room().unwrap().len()), (9, 7, payload.len()));
        prop_assert_eq!(head.frames(payload.into()).unwrap(), frames);
    }

    /// What is accepted is the encoding of the frames that it gives, and no larger than was checked.
    #[test]
    fn a_damaged_message_is_refused_or_is_another(
        frames in lists(),
        hits in vec((any::<bool>(), 0..40usize, prop_oneof![0..4u8, Just(255)]), 0..3),
        cuts in [0..12usize, 0..12],
    ) {
        let (mut header, mut payload) = wire(&frames);
        for (in_header, at, byte) in hits {
            let bytes = if in_header { &mut header } else { &mut payload };
            bytes.get_mut(at).into_iter().for_each(|it| *it = byte);
        }
        header.truncate(header.len() - cuts[0].saturating_sub(9));
        payload.truncate(payload.len().saturating_sub(cuts[1].saturating_sub(9)));

        _ = parse_refusal(&header, payload.len());
        let decoded = Head::parse(&header, payload.len()).and_then(|head| {
            assert_eq!(head.room()?.len(), payload.len());
            assert!(head.check_size(payload.len() + FRAME_COST * head.count).is_ok());
            head.frames(payload.clone().into())
        });
        match decoded {
            Ok(frames) => {
                let again = wire(&frames);
                prop_assert_eq!((&again.0[12..], again.1), (&header[12..], payload));
            }
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Protocol),
        }
    }
}

#[test]
fn a_length_that_no_memory_holds_is_an_error() {
    let half = 1u64 << 54;
    let header = [&fixed(0, 0, 2)[..], &half.to_le_bytes(), &half.to_le_bytes()].concat();
    let head = Head::parse(&header, 2 * half as usize).unwrap();
    assert_eq!(head.check_size(1 << 40).unwrap_err().kind(), ErrorKind::Limit);
    assert_eq!(head.room().unwrap_err().kind(), ErrorKind::Limit);
}
