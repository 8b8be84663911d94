//! Which receive gets which message; probing and claiming.

use crate::kit::*;
use plait::{ErrorKind, Filter};

/// Sizes that alternate between the protocols.
const MIXED: [usize; 8] = [LARGE, 0, 300 * KIB, 8, 40 * KIB, 41, 100 * KIB, 1500];

#[test]
fn messages_match_in_the_order_sent_whatever_their_protocol() {
    everywhere(|p, ab, _| {
        for expected in [true, false] {
            let len = |n: usize| MIXED[n % MIXED.len()];
            let filters = [Filter::tag(0x15), Filter::ANY, Filter::masked(0x10, 0xF0)];
            let post = |p: &mut Pair| (0..40).map(|n| p.recv(filters[n % 3], len(n))).collect();
            let early: Option<Vec<_>> = expected.then(|| post(p));
            let sends: Vec<_> = (0..40)
                .map(|n| match n % 5 {
                    0 => p.a().tag_send_sync(ab, 0x15, noise(len(n), n)),
                    _ => p.send(0x15, noise(len(n), n)),
                })
                .collect();
            p.settle();
            for (n, receive) in early.unwrap_or_else(|| post(p)).into_iter().enumerate() {
                p.gives(receive, noise(len(n), n));
            }
            sends.into_iter().for_each(|send| _ = p.succeeds(send));
        }
    });
}

#[test]
fn receives_match_in_the_order_posted_whatever_their_filter() {
    everywhere(|p, _, ba| {
        let plain = [Filter::masked(0x07, 0x0F), Filter::tag(0x37), Filter::ANY];
        let mut filters = [plain, plain.map(|it| it.sent_by(ba))].concat();
        for _ in 0..filters.len() {
            filters.rotate_left(1);
            let receives: Vec<_> = filters.iter().map(|&filter| p.recv(filter, 1)).collect();
            for (n, receive) in receives.into_iter().enumerate() {
                let send = p.send(0x37, vec![n as u8]);
                p.succeeds(send);
                p.gives(receive, &[n as u8]);
            }
        }
    });
}

#[test]
fn a_mask_takes_the_oldest_message_that_fits() {
    everywhere(|p, _, _| {
        const TOP: u64 = 1 << 63;
        for tag in [0x11, 0x21, 0x12, TOP | 0x22, 0, u64::MAX] {
            let send = p.send(tag, Vec::new());
            p.succeeds(send);
        }
        p.arrived(u64::MAX);
        let unmatched = pending(p.recv(Filter::masked(0x40, 0xF0), 0));
        for (filter, tag) in [
            (Filter::masked(0xFFF2, 0x0F), 0x12),
            (Filter::masked(TOP, TOP), TOP | 0x22),
            (Filter::tag(0), 0),
            (Filter::masked(0x20, 0xF0), 0x21),
            (Filter::ANY, 0x11),
            (Filter::ANY, u64::MAX),
        ] {
            let receive = p.recv(filter, 0);
            assert_eq!(p.wait(receive).ok().unwrap().tag(), tag);
        }
        p.stays_pending(unmatched);
    });
}

/// When two peers use the same tag, the receiver can choose the sender or learn who sent.
#[test]
fn senders_of_one_tag_are_told_apart() {
    for_ways(Way::is_remote, |way| {
        let mut net = way.net(3, &[]);
        let (first, from_first) = way.join(&mut net, 1, 0);
        let (second, from_second) = way.join(&mut net, 2, 0);
        let chosen = pending(net.at(0).tag_recv(Filter::tag(5).sent_by(from_second), vec![0; 9]));
        let send = net.at(1).tag_send(first, 5, "first");
        net.succeeds(send);
        assert_eq!(net.until(|net| net.at(0).try_probe(5).unwrap()).sender, from_first);
        assert_eq!(net.at(0).try_probe(Filter::ANY.sent_by(from_second)), Ok(None));
        net.stays_pending(chosen);

        let send = net.at(2).tag_send(second, 5, "second");
        net.succeeds(send);
        net.gives(chosen, b"second");
        let any = net.at(0).tag_recv(5, vec![0; 9]);
        let got = net.wait(any);
        assert_eq!((got.endpoint(), got.data()), (Some(from_first), Some(&b"first"[..])));
    });
}

#[test]
fn a_claimed_message_is_out_of_reach_of_receives() {
    everywhere(|p, _, ba| {
        assert_eq!(p.b().try_probe(Filter::ANY), Ok(None));
        assert_eq!(p.b().try_claim(Filter::ANY), Ok(None));
        for len in MIXED {
            let sends = [p.send(3, noise(len, 0)), p.send(3, "next")];
            let seen = p.arrived(3);
            assert_eq!(p.b().try_probe(3), Ok(Some(seen)));
            let (message, envelope) = p.b().try_claim(3).unwrap().unwrap();
            assert_eq!((envelope, envelope.len), (seen, len));

            let receive = p.recv(3, 4);
            p.gives(receive, b"next");
            assert_eq!(p.b().try_probe(3), Ok(None));
            let fetch = p.b().fetch(message, vec![0; len]);
            let got = p.wait(fetch).ok().unwrap();
            assert_eq!((got.tag(), got.endpoint()), (3, Some(ba)));
            assert_same(got.data().unwrap(), noise(len, 0));
            sends.into_iter().for_each(|send| _ = p.succeeds(send));
        }
    });
}

#[test]
fn a_fetch_into_a_short_buffer_is_truncated() {
    everywhere(|p, _, _| {
        for len in [100, LARGE] {
            let send = p.send(3, noise(len, 0));
            let (message, _) = p.until(|net| net.b().try_claim(3).unwrap());
            let fetch = p.b().fetch(message, vec![0; 10]);
            assert_eq!(p.fails(fetch, ErrorKind::Truncated).as_slice(), Some(noise(10, 0)));
            p.succeeds(send);
        }
    });
}

#[test]
fn declining_fails_a_sender_that_still_waits() {
    everywhere(|p, ab, _| {
        let sends = [p.send(1, "small"), p.send(1, noise(LARGE, 0))];
        let sync = p.a().tag_send_sync(ab, 1, "sync");
        for _ in 0..3 {
            let (message, _) = p.until(|net| net.b().try_claim(1).unwrap());
            p.b().decline(message).unwrap();
        }
        let [small, large] = sends;
        p.succeeds(small);
        p.fails(large, ErrorKind::Rejected);
        p.fails(sync, ErrorKind::Rejected);
        assert_eq!(p.b().try_probe(Filter::ANY), Ok(None));
        p.works();
    });
}
