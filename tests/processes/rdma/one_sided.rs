//! Puts, gets and atomics that the devices do alone, and those that must not be left to them.

use crate::guest;
use crate::kit::*;
use crate::pair::*;
use crate::tap::{Tap, Verb};
use plait::{Atomic, ErrorKind, Rights};

#[test]
fn operations_complete_while_the_target_makes_no_call() {
    for mode in [CLASSIC, EXTENDED] {
        let near = near(mode, || {
            let (mut party, mut peer) = pair();
            let (party, to) = (&mut party, peer.endpoint);
            let key = peer.region(party, WRITTEN);
            peer.order(party, "rest");
            for len in [WRITTEN, 3000, 8] {
                peer.put_and_get(party, &key, len);
            }
            let tap = Tap::on(1);
            party.succeed(|it| it.put(to, &key, 0, 5u64.to_ne_bytes().to_vec()));
            let swap = |expected| Atomic::CompareSwap { expected, new: 1u64 };
            for (atomic, old) in [(Atomic::Add(2), 5), (swap(6), 7), (swap(7), 7), (swap(7), 1)] {
                party.fence();
                let done = party.complete(|it| it.fetch_atomic(to, &key, 0, atomic));
                assert_eq!(done.ok().unwrap().value(), old);
            }
            assert!(tap.bytes(Verb::Atomic) > 0);
            peer.part(party);
        });
        guest::run(&near.set("rdma_atomics", "on"));
    }
}

#[test]
fn a_released_region_refuses_its_own_operations_and_no_others() {
    for mode in [CLASSIC, EXTENDED, UD] {
        let near = near(mode, || {
            let (mut party, mut peer) = pair();
            let (party, to) = (&mut party, peer.endpoint);
            let stale = peer.region(party, WRITTEN);
            peer.put_and_get(party, &stale, 8);
            peer.order(party, "release");
            let key = peer.region(party, WRITTEN);
            party.succeed(|it| it.put(to, &key, 0, vec![0; 8]));
            for (round, len) in [(1, 8), (2, 3000), (3, WRITTEN - 8)] {
                party.fence();
                let before = party.atomic(to, &key, 0, Atomic::Add(1u64));
                let refused = party.put(to, &stale, 0, sample(0, len));
                let behind = party.put(to, &key, 8, sample(round, len));
                let unread = party.get(to, &stale, 0, vec![0; len]);
                let after = party.atomic(to, &key, 0, Atomic::Add(1u64));
                let flush = party.flush(to);
                // A put that goes as frames may be complete before the target has seen it.
                let errors =
                    [refused, flush].map(|op| party.finish(op).error().map(|it| it.kind()));
                assert!(errors.contains(&Some(ErrorKind::AccessDenied)), "{errors:?}");
                assert_fails(party.finish(unread), ErrorKind::AccessDenied);
                [before, behind, after].into_iter().for_each(|op| party.settle(op));
                party.read_back(to, &key, 8, sample(round, len));
                party.read_back(to, &key, 0, &(2 * round).to_ne_bytes());
            }
            peer.send(party, Kind::Tagged, 1, READ);
            peer.part(party);
        });
        guest::run(&near.set("rdma_atomics", "on"));
    }
}

const ROUNDS: u64 = 40;
const BURST: u64 = 10;

/// Counts the first word up by adds, and the second by compare-and-swap.
fn count() {
    let (mut party, to) = Party::join();
    let key = party.take_key(to);
    expect("go");
    let mut expected = 0u64;
    for _ in 0..ROUNDS {
        let adds: Vec<_> =
            (0..BURST).map(|_| party.atomic(to, &key, 0, Atomic::Add(1u64))).collect();
        adds.into_iter().for_each(|add| party.settle(add));
        loop {
            let swap = Atomic::CompareSwap { expected, new: expected + 1 };
            let old = party.complete(|it| it.fetch_atomic(to, &key, 8, swap)).ok().unwrap().value();
            if std::mem::replace(&mut expected, old) == old {
                break;
            }
        }
    }
    party.succeed(|it| it.flush(to));
    say("counted");
    expect("close");
    party.succeed(|it| it.close(to));
}

#[test]
fn a_counter_is_exact_under_atomics_by_every_transport() {
    let near = near_with_tcp(|| {
        let (mut party, tap) = (Party::new(), Tap::on(0));
        let region = party.context.allocate(16, Rights::ALL).unwrap();
        let peers = ["rc", "ud", "tcp", "shm"].map(|transport| {
            let peer = on_far_side(count).set("transports", transport).start();
            let peer = Peer::welcome(&mut party, peer);
            assert_eq!(peer.path(&party).transport, transport);
            party.offer(peer.endpoint, &region);
            peer
        });
        peers.iter().for_each(|peer| peer.process.say("go"));
        peers.iter().for_each(|peer| peer.expect(&mut party, "counted"));
        let mut words = [0; 16];
        region.read(0, &mut words).unwrap();
        assert_eq!(words, [4 * ROUNDS * BURST, 4 * ROUNDS].map(u64::to_ne_bytes).as_flattened());
        // Soft-RoCE's atomics are atomic only with its own.
        assert_eq!(tap.bytes(Verb::Atomic), 0);
        peers.into_iter().for_each(|peer| peer.part(&mut party));
    });
    guest::run(&near.set("transports", ""));
}
