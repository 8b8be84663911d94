//! How a group fails, and what it is like afterwards.

use crate::kit::*;
use plait::ErrorKind::{Callback, Canceled, InvalidInput, PeerLost, TimedOut};
use plait::group::{Collective as C, Reduction};
use plait::{Error, Group};
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

#[track_caller]
fn assert_has_failed(group: &Group, why: Error) {
    group.abort().unwrap();
    let started = group.start(sum(), vec![0u64]).map(drop).map_err(Error::from);
    for outcome in [barrier(group), started, group.split(Some(0), 0).map(drop), group.close()] {
        assert_eq!(outcome, Err(why.clone()));
    }
}

#[test]
fn ranks_that_disagree_are_told_what_differs() {
    let max = C::all_reduce(Reduction::Max);
    let custom = |commutes| C::all_reduce(Reduction::custom(commutes, |_: &[u64], _| {}));
    let disagreements = [
        ([(sum(), 2), (C::all_to_all(), 2)], "its operation is all-"),
        ([(sum(), 1), (max, 1)], "its reduction is "),
        ([(custom(true), 1), (custom(false), 1)], "its reduction is a custom one that"),
        ([(sum(), 1), (sum(), 2)], "its count is not "),
        ([(sum(), 0), (sum(), 1)], "its count is not "),
        ([(sum(), 1), (sum(), LONG)], "its count is not "),
        ([(sum(), LONG), (sum(), LONG + 1)], "its count is not "),
        ([(C::all_gather(), 2), (C::all_gather_v([1, 1]), 2)], "the form with variable counts"),
        ([(C::all_gather_v([1, 2]), 3), (C::all_gather_v([1, 1]), 2)], "its counts are others"),
        ([(C::all_to_all_v([1, 2], [1, 2]), 3), (C::all_to_all_v([3, 1], [3, 1]), 4)], "count is"),
    ];
    for (sides, text) in disagreements {
        ranks(2, &|group, _| {
            converse(&group);
            let (collective, len) = sides[group.rank()].clone();
            let why = fails(group.run(collective, vec![0u64; len]), InvalidInput, text);
            assert_has_failed(&group, why);
        });
    }
}

#[test]
fn a_rank_that_only_sent_succeeds_and_its_receiver_finds_the_disagreement() {
    ranks(2, &|group, gate| {
        if group.rank() == 0 {
            group.run(C::broadcast(0), vec![1.0f32]).unwrap();
            return gate.pass();
        }
        gate.pass();
        let text = "the group failed in collective 0 (broadcast): \
            rank 0 disagrees: its type is f32, not i32";
        fails(group.run(C::broadcast(0), vec![1]), InvalidInput, text);
    });
}

#[test]
fn a_disagreement_is_found_in_the_middle_of_a_stream() {
    ranks(2, &|group, gate| {
        converse(&group);
        (0..100).for_each(|_| drop(group.run(C::broadcast(0), vec![1]).unwrap()));
        if group.rank() == 0 {
            group.run(C::broadcast(0), vec![1.0f32]).unwrap();
            return gate.pass();
        }
        gate.pass();
        fails(group.run(C::broadcast(0), vec![1]), InvalidInput, "its type is f32, not i32");
    });
}

#[test]
fn a_wrong_root_is_found() {
    ranks(4, &|group, gate| {
        // Rank 2 passes either broadcast on to rank 3.
        if group.rank() == 3 {
            gate.pass();
            fails(group.run(C::broadcast(2), vec![0u64]), InvalidInput, "or its root not 2");
        } else {
            group.run(C::broadcast(0), vec![0u64]).unwrap();
            gate.pass();
        }
    });
}

#[test]
fn a_message_that_nobody_received_fails_the_next_collective() {
    ranks(2, &|group, _| {
        converse(&group);
        group.run(C::broadcast(group.rank()), vec![0u64]).unwrap();
        fails(barrier(&group), InvalidInput, "from another collective (broadcast)");
    });
}

#[test]
fn a_rank_that_never_comes_times_the_others_out_and_then_learns_of_it() {
    ranks(2, &|group, gate| {
        converse(&group);
        if group.rank() == 1 {
            gate.pass();
            fails(group.run(sum(), vec![0u64; LONG]), TimedOut, "as rank 0 reports");
            return;
        }
        group.set_timeout(Some(SOON)).unwrap();
        let start = Instant::now();
        let requests = [LONG, 1].map(|len| group.start(sum(), vec![0u64; len]).unwrap());
        let text =
            "collective 1 (all-reduce): the deadline (group_timeout) passed in a wait for rank 1";
        let why = fails(barrier(&group), TimedOut, text);
        assert!(start.elapsed() >= SOON);
        for mut request in requests {
            assert_eq!([request.wait(), request.start()], [Err(why.clone()), Err(why.clone())]);
            assert!(request.data().is_some());
        }
        assert_has_failed(&group, why);
        gate.pass();
    });
}

#[test]
fn ranks_that_wait_for_each_other_time_out_unless_the_setting_is_lifted() {
    for transport in TRANSPORTS {
        ranks_with(&[("transports", transport), ("group_timeout", "10ms")], 2, &|group, _| {
            group.set_timeout(None).unwrap();
            thread::sleep(2 * SOON * group.rank() as u32);
            converse(&group);
            group.set_timeout((group.rank() == 0).then_some(SOON)).unwrap();
            fails(group.run(C::broadcast(1 - group.rank()), vec![0u64]), TimedOut, "for rank 1");
        });
    }
    ranks_with(&[("group_timeout", "10ms")], 2, &|group, gate| {
        if group.rank() == 0 {
            fails(barrier(&group), TimedOut, "group_timeout");
        }
        gate.pass();
    });
}

#[test]
fn the_deadline_counts_from_a_collectives_turn() {
    with_some_timeout(&|timeout| {
        let was_late = AtomicBool::new(false);
        ranks_with(&[], 2, &|group, _| {
            group.set_timeout(Some(timeout)).unwrap();
            let start = |_| {
                thread::sleep(timeout / 4 * group.rank() as u32);
                group.start(sum(), vec![0u64])
            };
            let _requests = [(); 6].map(start);
            was_late.fetch_or(group.close().is_err(), Relaxed);
        });
        !was_late.into_inner()
    });
}

#[test]
fn a_reduction_that_fails_or_panics_fails_every_rank() {
    let failing = Reduction::custom_bytes(true, |_, _| Err("it overflowed".into()));
    let panicking = Reduction::custom(true, |_: &[u64], _| resume_unwind(Box::new(())));
    let harmless = Reduction::custom(true, |_: &[u64], _| {});
    for (bad, text) in [(failing, "reduction failed: it overflowed"), (panicking, "panicked")] {
        for len in [1, LONG] {
            ranks(3, &|group, _| {
                converse(&group);
                let reduction = if group.rank() == 0 { &bad } else { &harmless };
                let outcome = group.run(C::all_reduce(reduction.clone()), vec![0u64; len]);
                // A rank may have had its result from before the failure.
                let why = fails(outcome.and_then(|_| barrier(&group)), Callback, text);
                assert_has_failed(&group, why);
            });
        }
    }
}

#[test]
fn an_abort_ends_the_waits_of_other_threads_and_of_other_ranks() {
    ranks(3, &|group, gate| {
        converse(&group);
        gate.pass();
        match group.rank() {
            0 => threads("caller", 3, &|nth| {
                if nth == 0 {
                    thread::sleep(SOON);
                    return group.abort().unwrap();
                }
                let why = fails(group.run(sum(), vec![0u64; LONG]), Canceled, "it was aborted");
                assert_has_failed(&group, why);
            }),
            1 => _ = fails(group.run(sum(), vec![0u64; LONG]), Canceled, "as rank 0 reports"),
            _ => {}
        }
        gate.pass();
    });
}

#[test]
fn an_abort_at_any_moment_of_connecting_leaves_no_rank_waiting() {
    for round in 0..12 {
        ranks(4, &|group, _| {
            if group.rank() == round % 4 {
                let mut request = group.start(sum(), vec![0u64; 1]).unwrap();
                _ = request.try_wait(SOON / 100 * round as u32);
                return group.abort().unwrap();
            }
            let why = group.run(sum(), vec![0u64; 1]).and_then(|_| barrier(&group)).unwrap_err();
            assert!([Canceled, PeerLost].contains(&why.kind()), "{why:?}");
        });
    }
}

#[test]
fn groups_from_a_split_fail_apart_from_their_parent_and_from_each_other() {
    ranks(4, &|parent, gate| {
        let half = parent.split(Some(parent.rank() as u64 / 2), 0).unwrap().unwrap();
        converse(&half);
        match parent.rank() {
            0 => half.abort().unwrap(),
            1 => _ = fails(barrier(&half), Canceled, "aborted"),
            _ => {}
        }
        converse(&parent);
        gate.pass();
        parent.abort().unwrap();
        gate.pass();
        if parent.rank() >= 2 {
            converse(&half);
            half.close().unwrap();
        }
    });
}

#[test]
fn close_reports_a_disagreement_in_the_last_collective() {
    // With two roots, or with one that only sent.
    for (other_root, text) in [(1, "collective 1 was not expected"), (0, "its count is not 2")] {
        ranks_with(&[("transports", "shm")], 2, &|group, gate| {
            converse(&group);
            let (rank, root) = (group.rank(), group.rank() * other_root);
            let outcome = group.run(C::broadcast(root), vec![0u8; 1 + rank]);
            assert_eq!(outcome.is_ok(), rank == root);
            gate.pass();
            let why = fails(group.close(), InvalidInput, text);
            assert_eq!((group.check(), group.close()), (Err(why.clone()), Err(why)));
        });
    }
}

#[test]
fn a_panic_whose_payload_panics_stays_in_its_reduction() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            resume_unwind(Box::new(()));
        }
    }
    ranks(2, &|group, gate| {
        converse(&group);
        let reduction = Reduction::custom::<u64>(true, |_, _| resume_unwind(Box::new(Bomb)));
        fails(group.run(C::all_reduce(reduction), &mut [1u64]), Callback, "the reduction panicked");
        gate.pass();
    });
}
