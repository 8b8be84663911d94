//! Two flows over a network that loses, repeats and reorders.

use super::flow::{Flow, MAX_WINDOW, Stock};
use super::packet::{HEADER_BYTES, Header};
use crate::conformance_kit::config;
use plait_base::ErrorKind;
use proptest::prelude::*;
use std::collections::VecDeque;

struct Side {
    flow: Flow<u32>,
    sent: u32,
    read: u32,
    /// Datagrams on their way to it.
    coming: VecDeque<Vec<u8>>,
}

impl Side {
    fn new(window: u16) -> Self {
        let mut flow = Flow::new(window);
        assert!(flow.connect(1, window));
        Self { flow, sent: 0, read: 0, coming: VecDeque::new() }
    }

    fn send_up_to(&mut self, count: u32, all: u32) {
        for _ in 0..count.min(all - self.sent) {
            if self.flow.has_room() {
                self.flow.send(|bytes| bytes.extend(self.sent.to_le_bytes()));
                self.sent += 1;
            }
        }
    }

    fn datagrams(&mut self) -> Vec<Vec<u8>> {
        let all: Vec<_> =
            std::iter::from_fn(|| self.flow.next_datagram().map(<[u8]>::to_vec)).collect();
        assert!(!self.flow.has_datagram());
        all
    }

    fn hear(&mut self, datagram: &[u8], stock: Stock) {
        let (header, rest) = datagram.split_first_chunk().unwrap();
        let header = Header::decode(header);
        let mut frame =
            rest.first_chunk().filter(|_| !header.is_padded).map(|it| u32::from_le_bytes(*it));
        self.flow.hear(&header, &mut frame, stock).unwrap();
    }

    fn read(&mut self) {
        while let Some(frame) = self.flow.next_frame() {
            assert_eq!(frame, self.read);
            self.read += 1;
        }
        self.flow.release();
    }
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn every_frame_arrives_once_and_in_order(
        window in 2..=MAX_WINDOW,
        steps in prop::collection::vec((0..2usize, 0..12u8, 0..40usize), 0..600),
    ) {
        const ALL: u32 = 400;
        let mut sides = [Side::new(window), Side::new(window)];
        // Then nothing is lost any more, and timers ask.
        let calm = (0..4000).flat_map(|round| [0, 6, 3, 4, 11].map(|step| (round % 2, step, 39)));
        for (at, step, number) in steps.into_iter().chain(calm) {
            let side = &mut sides[at];
            let pick = number % side.coming.len().max(1);
            match step {
                0..=2 => side.send_up_to(number as u32, ALL),
                3 | 5 => {
                    for datagram in side.coming.drain(..number.min(side.coming.len())).collect::<Vec<_>>() {
                        side.hear(&datagram, [Stock::Plenty, [Stock::Scarce, Stock::Reserve][number % 2]][usize::from(step == 5)]);
                    }
                }
                4 => side.read(),
                6 => side.flow.ask(0),
                7 | 8 => _ = side.coming.remove(pick),
                9 => side.coming.extend(side.coming.get(pick).cloned()),
                10 => side.coming.rotate_left(pick),
                _ => {}
            }
            let datagrams = side.datagrams();
            sides[1 - at].coming.extend(datagrams);
        }
        prop_assert!(sides.iter().all(|side| side.read == ALL && side.flow.is_drained()));
    }

    #[test]
    fn no_header_upsets_a_flow(headers in prop::collection::vec((any::<[i8; 4]>(), any::<u64>(), any::<u16>()), 0..100)) {
        let mut side = Side::new(8);
        for (offsets, ahead, room) in headers {
            side.send_up_to(3, u32::MAX);
            side.datagrams();
            let [frame, expected, stamp, echo] = offsets.map(|it| (i32::from(it) / 8 - 100) as u32);
            let header = Header { flow: 1, ahead, frame, expected, stamp, echo, room, asks: room % 2 == 0, is_padded: room % 3 == 0 };
            prop_assert_eq!(Header::decode(&header.encode()), header);
            if let Err(why) = side.flow.hear(&header, &mut Some(0), Stock::Plenty) {
                prop_assert_eq!(why.kind(), ErrorKind::Protocol);
            }
        }
        prop_assert!(side.flow.into_unread().count() <= 8);
    }
}

#[test]
fn only_the_lost_frame_is_sent_again_and_with_no_timer() {
    let [mut near, mut far] = [Side::new(16), Side::new(16)];
    near.send_up_to(5, 5);
    let sent = near.datagrams();
    [0, 2, 3, 4].into_iter().for_each(|index| far.hear(&sent[index], Stock::Plenty));
    far.datagrams().iter().for_each(|answer| near.hear(answer, Stock::Plenty));
    let again = near.datagrams();
    assert_eq!(
        again.iter().map(|it| &it[HEADER_BYTES..]).collect::<Vec<_>>(),
        [&sent[1][HEADER_BYTES..]]
    );
}

#[test]
fn a_way_that_drops_only_long_datagrams_falls_silent() {
    let [mut near, mut far] = [Side::new(16), Side::new(16)];
    near.send_up_to(1, 1);
    let echoes = [(); 5].map(|()| {
        near.flow.ask(0);
        near.datagrams()
            .iter()
            .filter(|it| it.len() == HEADER_BYTES)
            .for_each(|it| far.hear(it, Stock::Plenty));
        far.datagrams().iter().for_each(|answer| near.hear(answer, Stock::Plenty));
        near.flow.echoed
    });
    assert!(echoes[0] < echoes[1] && echoes[1] == echoes[4], "{echoes:?}");
}

/// Programs that are already built read these bytes.
#[test]
fn the_format_has_not_changed() {
    let header = Header {
        flow: 1,
        ahead: 2,
        frame: 3,
        expected: 4,
        stamp: 5,
        echo: 6,
        room: 7,
        asks: true,
        is_padded: true,
    };
    let expected =
        b"\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x03\0\0\0\x04\0\0\0\x05\0\0\0\x06\0\0\0\x07\0\x03\0";
    assert_eq!(&header.encode(), expected);
}
