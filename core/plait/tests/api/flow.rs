//! Flow control and flushing.

use crate::kit::*;
use plait::{Delivery, ErrorKind, Filter, Op};

/// Senders that flood a slow receiver with tiny messages are held to its budget, and nothing is
/// lost or reordered.
#[test]
fn a_flood_waits_at_its_senders() {
    const COUNT: usize = 6000;
    const LEN: usize = 64;
    for_ways(Way::is_remote, |way| {
        let mut net = way.net(4, &[("eager_budget", "128 KiB")]);
        let ends = [1, 2, 3].map(|sender| (sender, way.join(&mut net, sender, 0)));
        let mut waiting = Vec::new();
        for n in 0..COUNT {
            for (sender, (near, _)) in ends {
                match net.at(sender).tag_send(near, n as u64, noise(LEN, n + sender)) {
                    Op::Done(done) => _ = done.ok().unwrap(),
                    Op::Pending(request) => waiting.push(request),
                }
            }
        }
        net.settle();
        waiting.retain(|&request| net.take(request).map(|it| it.ok().unwrap()).is_none());
        let held = (3 * COUNT - waiting.len()) * LEN;
        assert!(held <= 128 * KIB + 3 * 64 * KIB, "the receiver holds {held} bytes");

        let mut counts = [0; 3];
        for _ in 0..3 * COUNT {
            let receive = net.at(0).tag_recv(Filter::ANY, vec![0; LEN]);
            let got = net.wait(receive).ok().unwrap();
            let from = ends.iter().position(|(_, (_, far))| got.endpoint() == Some(*far)).unwrap();
            let n = counts[from];
            assert_eq!((got.tag(), got.data()), (n as u64, Some(noise(LEN, n + from + 1))));
            counts[from] += 1;
        }
        waiting.into_iter().for_each(|send| _ = net.succeeds(send));
    });
}

#[test]
fn the_last_message_can_be_received_first_past_the_budget() {
    for_pairs(
        |_| true,
        &[("eager_budget", "0")],
        |p, _, _| {
            let sends: Vec<_> = (0..500).map(|n| p.send(n as u64, noise(KIB, n))).collect();
            for n in (0..500).rev() {
                let receive = p.recv(n as u64, KIB);
                p.gives(receive, noise(KIB, n));
            }
            sends.into_iter().for_each(|send| _ = p.succeeds(send));
        },
    );
}

#[test]
fn a_flush_covers_earlier_sends_and_waits_for_no_match() {
    everywhere(|p, ab, _| {
        let small: Vec<_> = (0..300).map(|n| p.send(1, noise(4 * KIB, n))).collect();
        let large = pending(p.send(2, noise(LARGE, 0)));
        let sync = pending(p.a().tag_send_sync(ab, 3, "sync"));
        let announced = pending(p.a().am_send(ab, 1, &[], "later", Delivery::Rendezvous));
        let flush = p.a().flush(ab);
        p.succeeds(flush);
        for send in small.iter().filter_map(Op::pending) {
            assert_eq!(p.take(send).expect("it was flushed").error(), None);
        }
        if p.way.is_remote() {
            // The sender makes no call from here on.
            let mut receiver = Net::of(p.workers.pop());
            receiver.until(|net| net.b().probe(3).unwrap());
            p.workers.append(&mut receiver.workers);
        }
        [large, sync, announced].into_iter().for_each(|send| p.stays_pending(send));
    });
}

#[test]
fn a_flush_that_waits_for_a_reader_can_time_out() {
    everywhere(|p, ab, ba| {
        let write = p.a().stream_send(ab, noise(12 * MIB, 0));
        let [hasty, patient] = [(); 2].map(|()| pending(p.a().flush(ab)));
        p.a().set_timeout(hasty, SOON).unwrap();
        p.fails(hasty, ErrorKind::TimedOut);
        p.stays_pending(patient);
        let read = p.b().stream_recv_all(ba, vec![0; 12 * MIB]);
        assert_eq!([patient.into(), write].map(|op| p.succeeds(op)), [0, 12 * MIB]);
        p.gives(read, noise(12 * MIB, 0));
    });
}
