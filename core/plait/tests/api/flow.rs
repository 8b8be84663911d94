//! Flow control and flushing.

use crate::kit::*;
use plait::{Delivery, ErrorKind, Event, Filter, Op};

/// Senders that flood a slow receiver with tiny messages are held to its budget, and nothing is
/// lost or reordered.
#[test]
fn a_flood_waits_at_its_senders() {
    const LEN: usize = 64;
    for_ways(Way::is_remote, |way| {
        let count = if is_on_rdma() { 1800 } else { 6000 };
        let mut net = way.net(4, &[("eager_budget", "128 KiB")]);
        let ends = [1, 2, 3].map(|sender| (sender, way.join(&mut net, sender, 0)));
        let mut waiting = Vec::new();
        for n in 0..count {
            for (sender, (near, _)) in ends {
                match net.at(sender).tag_send(near, n as u64, noise(LEN, n + sender)) {
                    Op::Done(done) => _ = done.ok().unwrap(),
                    Op::Pending(request) => waiting.push(request),
                }
            }
        }
        net.settle();
        waiting.retain(|&request| net.take(request).map(|it| it.ok().unwrap()).is_none());
        let held = (3 * count - waiting.len()) * LEN;
        assert!(held <= 128 * KIB + 3 * 64 * KIB, "the receiver holds {held} bytes");

        let mut counts = [0; 3];
        for _ in 0..3 * count {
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
        let announced = pending(p.a().am_send_with(ab, 1, &[], "later", Delivery::Rendezvous));
        let flush = p.a().flush(ab);
        p.succeeds(flush);
        for send in small.iter().filter_map(Op::pending) {
            assert_eq!(p.take(send).expect("it was flushed").error(), None);
        }
        if p.way.is_remote() {
            // The sender makes no call from here on.
            let mut receiver = Net::of(p.workers.pop());
            receiver.until(|net| net.b().try_probe(3).unwrap());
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

#[test]
fn a_silent_sender_holds_up_no_other_when_the_budget_is_spent() {
    for_ways(Way::is_remote, |way| {
        let mut net = way.net(3, &[("eager_budget", "0"), ("rndv_threshold", "inf")]);
        let [silent, other] = [1, 2].map(|sender| way.join(&mut net, sender, 0).0);
        let payload = noise(100 * KIB, 0);
        pending(net.at(1).am_send_with(silent, 1, &[], payload, Delivery::Eager));
        let send = net.at(2).am_send(other, 2, &[], payload);
        let _silent = net.workers.remove(1);
        let message = net.event(0, |event| match event {
            Event::Active(message) if message.id() == 2 => message.keep(),
            other => panic!("{other:?}"),
        });
        let fetch = net.at(0).fetch(message, vec![0; payload.len()]);
        net.gives(fetch, payload);
        net.succeeds(send);
    });
}

#[test]
fn both_sides_close_with_active_messages_that_nobody_looks_at() {
    for_pairs(
        |_| true,
        &[("eager_budget", "256 KiB")],
        |p, ab, ba| {
            let ends = &[(A, ab), (B, ba)][..p.workers.len()];
            let mut ops = Vec::new();
            for &(side, end) in ends {
                for n in 0..1000 {
                    let delivery = [Delivery::Auto, Delivery::Eager][n % 2];
                    ops.push(p.at(side).am_send_with(end, 1, &[], noise(KIB, n), delivery));
                }
            }
            let closes: Vec<_> = ends.iter().map(|&(side, end)| p.at(side).close(end)).collect();
            closes.into_iter().for_each(|close| _ = p.succeeds(close));
            let failures: Vec<_> = ops.into_iter().filter_map(|op| p.wait(op).ok().err()).collect();
            assert!(!failures.is_empty());
            assert!(failures.iter().all(|why| why.kind() == ErrorKind::Closed), "{failures:?}");
        },
    );
}

#[test]
fn no_setting_makes_a_receiver_allocate_more_than_the_eager_limit() {
    let unbounded = &[("eager_budget", "inf"), ("rndv_threshold", "inf")];
    for_pairs(
        |_| true,
        unbounded,
        |p, ab, _| {
            let send = pending(p.a().tag_send(ab, 1, vec![0; 64 * MIB + 1]));
            assert_eq!(p.until(|p| p.b().try_probe(1).unwrap()).len, 64 * MIB + 1);
            let (message, _) = p.b().try_claim(1).unwrap().unwrap();
            p.b().decline(message).unwrap();
            p.fails(send, ErrorKind::Rejected);
        },
    );
}
