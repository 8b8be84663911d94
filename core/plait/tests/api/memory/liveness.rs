//! A program must not hang, or lose news, because a region happens to be mapped or a peer closes.

use super::*;
use plait::ErrorKind::Closed;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Instant;

#[test]
fn a_worker_that_spins_on_a_lock_still_serves_its_holder() {
    on_remote_ways(|p, ab, ba| {
        let (lock, lock_key) = Allocated.holding(p, &1u64.to_ne_bytes());
        let (_data, data_key) = Registered.with_rights(p.context_at(A), noise(8, 1), Rights::ALL);
        let [a, b] = &mut p.workers[..] else { panic!("there are two workers") };
        let (take, over) = (Atomic::CompareSwap { expected: 0u64, new: 1 }, AtomicBool::new(false));
        let is_taken = thread::scope(|scope| {
            scope.spawn(|| {
                let get = b.get(ba, &data_key, 0, vec![0; 8]);
                if b.wait_timeout(get, LIMIT / 4).error().is_none() {
                    lock.atomic_u64(0).unwrap().store(0, SeqCst);
                }
                while !over.load(SeqCst) {
                    b.wait_event(Some(SOON)).unwrap();
                }
            });
            let start = Instant::now();
            let is_taken = (0..).take_while(|_: &u64| start.elapsed() < LIMIT / 4).any(|_| {
                let attempt = a.fetch_atomic(ab, &lock_key, 0, take);
                a.wait(attempt).ok().is_ok_and(|it| it.value() == 0)
            });
            over.store(true, SeqCst);
            is_taken
        });
        assert!(is_taken, "the holder's get was never served");
    });
}

#[test]
fn a_served_put_that_stalls_holds_up_nothing_on_mapped_memory() {
    for_pairs(
        |way| is_plain(way) && way.transport == "shm",
        &[],
        |p, ab, _| {
            let (_served, served) = Registered.holding(p, &vec![0; huge()]);
            let (_mapped, mapped) = Allocated.holding(p, noise(8, 1));
            pending(p.a().put(ab, &served, 0, noise(huge(), 1)));
            let get = Verb::Get(8).start(p.a(), ab, &mapped, 0);
            let got = p.a().wait_timeout(get, LIMIT / 10).ok().unwrap();
            assert_same(got.data().unwrap(), noise(8, 1));
        },
    );
}

#[test]
fn a_close_tells_of_a_put_that_its_target_never_saw() {
    for_pairs(
        |way| is_plain(way) && way.transport == "shm",
        &[],
        |p, ab, ba| {
            let (region, key) = Registered.holding(p, &[0; 4]);
            let close = p.b().close(ba);
            p.b().wait_timeout(close, LIMIT).ok().unwrap();
            p.does(|it| it.put(ab, &key, 0, "lost"));
            p.workers.pop();
            let close = p.a().close(ab);
            let outcome = p.wait(close);
            assert_eq!(bytes(&region), [0; 4]);
            assert_eq!(outcome.error().map(|it| it.kind()), Some(Closed));
        },
    );
}

#[test]
fn flushes_that_run_out_of_time_leave_nothing_in_the_way() {
    on_served_ways(|p, ab, _| {
        let (_region, key) = Registered.holding(p, noise(8, 1));
        let first = p.a().get(ab, &key, 0, vec![0; 8]);
        // More than an endpoint may have unanswered.
        for _ in 0..5000 {
            for flush in [p.a().flush(ab), p.a().flush_all()].map(pending) {
                p.a().cancel(flush).unwrap();
                assert!(p.a().test(flush).unwrap().is_some());
            }
        }
        let add = p.a().fetch_atomic(ab, &key, 0, Atomic::Add(0u64));
        p.a().cancel(pending(add)).unwrap();
        assert!(p.a().next_completion().is_none(), "the atomic was sent, and nothing else is over");
        p.gives(first, noise(8, 1));
        p.flushes(ab);
    });
}

#[test]
fn a_message_that_a_flush_brought_in_keeps_the_worker_awake() {
    on_remote_ways(|p, _, _| {
        p.works();
        p.settle();
        let send = p.send(2, "unseen");
        p.alone(send).ok().unwrap();
        let start = Instant::now();
        while p.b().try_probe(2).unwrap().is_none() {
            assert!(start.elapsed() < LIMIT, "flushes make no progress");
            _ = p.b().flush_all();
        }
        assert!(!p.b().arm().unwrap());
        assert!(p.b().progress());
    });
}

#[test]
fn a_send_behind_a_fence_does_not_keep_a_close_waiting_for_a_peer_that_has_closed() {
    for_pairs(
        |way| is_plain(way) && way.transport == "shm" && !way.by_listener,
        &[],
        |p, ab, ba| {
            p.works();
            let (_region, key) = Registered.holding(p, &[0; 8]);
            let close = p.b().close(ba);
            p.b().wait_timeout(close, LIMIT).ok().unwrap();
            _ = p.a().get(ab, &key, 0, vec![0; 8]);
            p.a().fence();
            let (send, close) = (p.send(1, "held"), p.a().close(ab));
            p.a().wait_timeout(close, LIMIT / 4).ok().unwrap();
            assert_eq!(kind(p.a().wait(send).ok()), Closed);
        },
    );
}

#[test]
fn cancelling_every_receive_reaches_gets_that_are_still_queued() {
    on_remote_ways(|p, ab, _| {
        let (_region, key) = Registered.holding(p, noise(8, 1));
        let sent = pending(p.a().get(ab, &key, 0, vec![0; 8]));
        p.a().fence();
        let queued = pending(p.a().get(ab, &key, 0, vec![0; 8]));
        p.a().engine().cancel_receives();
        p.flushes(ab);
        for get in [sent, queued] {
            assert_eq!(p.fails(get, plait::ErrorKind::Canceled).as_slice().unwrap(), [0; 8]);
        }
    });
}
