//! What the target of one-sided operations checks, whatever the sender's key says.

use crate::script::{self, FILLER, Script};
use plait_base::ErrorKind;
use plait_protocol::wire::{Control, MAX_MESSAGE, Packet};
use plait_protocol::{Action, Atomic, Refusal, Registry, RemoteKey, Rights, Role};

const LEN: usize = 64;

enum Access {
    Put(usize),
    Get(usize),
    Add { fetches: bool },
}

/// The refusal of one access, and whether the region changed.
fn attempt(
    rights: Rights,
    wrong_bits: u64,
    offset: usize,
    access: &Access,
) -> (Option<Refusal>, bool) {
    let registry = Registry::new(1, None);
    let region = registry.register(vec![0; LEN].into(), rights).unwrap();
    let (mut engine, _) = script::serving(Default::default(), 0, registry);
    let (endpoint, script) = Script::connect(&mut engine, Role::Paired);
    let token = script::token(region.key()) ^ wrong_bits;
    match *access {
        Access::Put(len) => script.frame(Packet::Put { token, offset }, vec![FILLER; len]),
        Access::Get(len) => script.control(Control::Get { token, offset, len }),
        Access::Add { fetches } => {
            let action = Action::new(Atomic::Add(1u64), fetches);
            script.control(Control::Atomic { token, offset, action });
        }
    }
    script.control(Control::Sync);
    script::deliver(&mut engine, endpoint);
    assert!(engine.next_notice().is_none(), "a refusal ends the endpoint");
    let refusals: Vec<_> = (script.0.borrow().sent.iter())
        .filter_map(|packet| match packet {
            Packet::Control(Control::Answer { refusal, .. }) => *refusal,
            _ => None,
        })
        .collect();
    assert!(refusals.len() <= 1);
    (refusals.first().copied(), region.deregister().unwrap().as_slice() != Some(&[0; LEN]))
}

#[test]
fn key_rights_bounds_and_alignment_are_checked_at_the_target() {
    let (read, write, atomic) = (Rights::READ, Rights::WRITE, Rights::ATOMIC);
    for (access, needs, others) in [
        (Access::Put(8), write, read | atomic),
        (Access::Get(8), read, write | atomic),
        (Access::Add { fetches: false }, atomic, read | write),
        (Access::Add { fetches: true }, atomic, read | write),
    ] {
        let refused = |why| (Some(why), false);
        assert_eq!(attempt(needs, 0, LEN - 8, &access), (None, needs != read));
        assert_eq!(attempt(needs, 1, 0, &access), refused(Refusal::Key));
        assert_eq!(attempt(others, 0, 0, &access), refused(Refusal::Rights));
        for offset in [LEN - 7, LEN, MAX_MESSAGE] {
            assert_eq!(attempt(needs, 0, offset, &access), refused(Refusal::Bounds));
        }
        let odd = (needs == atomic).then_some(Refusal::Alignment);
        assert_eq!(attempt(needs, 0, 4, &access), (odd, needs == write));
    }
    assert_eq!(attempt(read, 0, 8, &Access::Get(usize::MAX)).0, Some(Refusal::Bounds));
}

/// Keys that are already stored or in use have these bytes.
#[test]
fn the_format_of_a_key_has_not_changed() {
    let fields = "706b 0100 3000 05 0c a1a2a3a4a5a6a7a8 b1b2b3b4b5b6b7b8 0010203040500000 \
                  c1c2c3c4c5000000 09000000";
    let hex = fields.replace(' ', "");
    let byte = |at| u8::from_str_radix(&hex[2 * at..][..2], 16).unwrap();
    let mut bytes: Vec<_> = (0..hex.len() / 2).map(byte).collect();
    let fnv = |sum: u32, &byte: &u8| (sum ^ u32::from(byte)).wrapping_mul(16_777_619);
    let sealed =
        |bytes: &[u8]| [bytes, &bytes.iter().fold(2_166_136_261, fnv).to_le_bytes()].concat();
    let key = RemoteKey::from_bytes(&sealed(&bytes)).unwrap();
    let expected = (Rights::READ | Rights::ATOMIC, 0x5040_3020_1000, 0xc5_c4c3_c2c1);
    assert_eq!((key.rights(), key.addr(), key.len()), expected);

    bytes[4] += 13;
    bytes.extend([1; 13]);
    let half_a_device = RemoteKey::from_bytes(&sealed(&bytes));
    assert_eq!(half_a_device.unwrap_err().kind(), ErrorKind::InvalidInput);

    // A later release may add fields after the devices.
    bytes[4] += 3;
    bytes.extend([1, 2, 3]);
    assert_eq!(RemoteKey::from_bytes(&sealed(&bytes)), Ok(key));
    bytes[39] = 1;
    let too_long = RemoteKey::from_bytes(&sealed(&bytes));
    assert_eq!(too_long.unwrap_err().kind(), ErrorKind::InvalidInput);
}
