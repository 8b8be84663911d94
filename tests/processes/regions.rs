//! Regions of processes that die, stop, fork or run short of descriptors.

use crate::kit::*;
use plait::ErrorKind::{AccessDenied, Forked, PeerLost};
use plait::{Atomic, Endpoint, Op, RemoteKey, Rights, Worker};
use rustix::process::Resource;
use std::fs;
use std::time::Instant;

const LEN: usize = 16 << 20;

/// Offers an allocated and a registered region, and serves them until its starter closes.
fn target() {
    let (mut party, to) = Party::join();
    let regions = party.regions(LEN);
    regions.iter().for_each(|it| party.offer(to, it));
    party.expect_closed(to);
}

fn start_target(party: &mut Party) -> (Endpoint, [RemoteKey; 2], Process) {
    let (to, process) = party.invite(&role("target", target));
    (to, [(); 2].map(|()| party.take_key(to)), process)
}

fn leave_target(party: &mut Party, to: Endpoint, process: Process) {
    party.succeed(|it| it.close(to));
    process.finish();
}

#[test]
fn polling_a_word_of_a_killed_peer_fails_and_its_successor_has_new_keys() {
    const POLLS: [fn(&mut Worker, Endpoint, &RemoteKey) -> Op; 3] = [
        |it, to, key| it.get(to, key, 0, vec![0; 8]),
        |it, to, key| it.fetch_atomic(to, key, 0, Atomic::Or(0u64)),
        |it, to, key| match it.put(to, key, 0, "ping") {
            Op::Done(done) if done.error().is_none() => it.flush(to),
            other => other,
        },
    ];
    let origin = role("origin", || {
        let (mut party, mut old_keys) = (Party::new(), Vec::new());
        for poll in POLLS {
            let (to, keys, process) = start_target(&mut party);
            for key in &old_keys {
                assert_fails(party.complete(|it| POLLS[0](it, to, key)), AccessDenied);
                party.succeed(|it| it.put(to, key, 0, "stale"));
                assert_fails(party.complete(|it| it.flush(to)), AccessDenied);
            }
            keys.iter().for_each(|key| party.read_back(to, key, 0, &[0; 8]));
            party.succeed(|it| poll(it, to, &keys[0]));
            process.kill();
            // While the word is mapped, none of these is pending, so nothing here makes progress.
            let start = Instant::now();
            let why = loop {
                assert!(start.elapsed() < PATIENCE, "the death is never noticed");
                if let Err(why) = party.complete(|it| poll(it, to, &keys[0])).ok() {
                    break why;
                }
            };
            assert_eq!(why.kind(), PeerLost);
            party.expect_lost(to);
            assert_eq!(party.pointer(to, &keys[0]).unwrap_err().kind(), PeerLost);
            old_keys.extend(keys);
        }
    });
    CONTACTS.into_iter().for_each(|it| origin.clone().with("contact", it).run_over(TRANSPORTS));
}

#[test]
fn a_stopped_target_delays_only_what_it_must_serve() {
    let origin = role("origin", || {
        let mut party = Party::new();
        for dies in [false, true] {
            let (to, [mapped, served], process) = start_target(&mut party);
            process.stop();
            if party.path(to).unwrap().transport == "shm" {
                party.exercise(to, &mapped);
            }
            let mut ops = vec![
                party.get(to, &served, 0, vec![0; LEN]),
                party.fetch_atomic(to, &served, 0, Atomic::Add(1u32)),
                party.put(to, &served, 8, sample(0, LEN - 8)),
            ];
            party.fence();
            ops.extend([party.put(to, &mapped, 0, "flag"), party.flush(to), party.flush_all()]);
            party.expect_nothing(PATIENCE / 1000);
            if dies {
                process.kill()
            } else {
                process.resume()
            }
            for op in ops {
                let why = party.finish(op).error().map(|it| it.kind());
                assert_eq!(why, dies.then_some(PeerLost));
            }
            if dies {
                party.expect_lost(to);
            } else {
                party.read_back(to, &served, 8, sample(0, LEN - 8));
                party.read_back(to, &mapped, 0, b"flag");
                leave_target(&mut party, to, process);
            }
        }
    });
    origin.run_over(TRANSPORTS);
}

#[test]
fn a_forked_child_leaves_its_parents_regions_alone() {
    let origin = role("origin", || {
        let parent = role("parent", || {
            let (mut party, to) = Party::join();
            let regions = party.regions(4096);
            let key = party.take_key(to);
            party.exercise(to, &key);
            let mut inherited = Some((party, regions, key));
            os::join(os::fork(|| {
                let (mut old, regions, key) = inherited.take().unwrap();
                assert_eq!(old.context.allocate(8, Rights::ALL).unwrap_err().kind(), Forked);
                assert_eq!(old.context.register("x", Rights::READ).unwrap_err().kind(), Forked);
                assert_eq!(old.pointer(to, &key).unwrap_err().kind(), Forked);
                old.fence();
                let add = Atomic::Add(1u64);
                for op in [
                    old.put(to, &key, 8, "child"),
                    old.get(to, &key, 0, vec![0; 8]),
                    old.atomic(to, &key, 0, add),
                    old.fetch_atomic(to, &key, 0, add),
                    old.flush(to),
                    old.flush_all(),
                ] {
                    assert_fails(old.finish(op), Forked);
                }
                // These take the numbers of the descriptors that the fork closed.
                let mut own = Party::new();
                let (own_regions, address) = (own.regions(4096), own.address().unwrap());
                drop((old, regions, key));
                let itself = own.connect_worker(&address).unwrap();
                own_regions.iter().for_each(|it| own.exercise(itself, it.key()));
                own.pointer(itself, own_regions[0].key()).unwrap();
            }));
            let (mut party, regions, key) = inherited.unwrap();
            party.read_back(to, &key, 8, sample(1, 4088));
            regions.iter().for_each(|it| party.offer(to, it));
            party.expect_closed(to);
        });
        let (mut party, to, parent) = Party::meet(&parent);
        let [ours, _] = party.regions(4096);
        party.offer(to, &ours);
        let keys = [(); 2].map(|()| party.take_key(to));
        keys.iter().for_each(|key| party.exercise(to, key));
        assert_eq!(party.pointer(to, &keys[0]).is_ok(), party.path(to).unwrap().transport == "shm");
        leave_target(&mut party, to, parent);
    });
    origin.run_over(TRANSPORTS);
}

#[test]
fn many_allocations_leave_descriptors_to_connect_with() {
    const COUNT: usize = 200;
    let target = role("target", || {
        let origin = role("origin", || {
            let (mut party, to) = Party::join();
            let keys = [(); COUNT].map(|()| party.take_key(to));
            keys.iter().for_each(|key| party.exercise(to, key));
            assert_eq!(keys.iter().filter(|key| party.pointer(to, key).is_ok()).count(), 16);
            party.succeed(|it| it.close(to));
        });
        os::limit(Resource::Nofile, 64);
        let mut party = Party::new();
        let allocate = || [(); COUNT].map(|()| party.context.allocate(100, Rights::ALL).unwrap());
        // Those that are released give their share back.
        drop(allocate());
        let regions = allocate();
        let (to, origin) = party.invite(&origin);
        regions.iter().for_each(|it| party.offer(to, it));
        party.see_off(to, origin);
    });
    target.run();
}

#[test]
fn regions_and_keys_leave_no_descriptor_or_mapping_behind() {
    fn holdings() -> [usize; 2] {
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        [os::list("/proc/self/fd").len(), maps.matches("plait-region").count()]
    }
    fn trade(party: &mut Party, with: Endpoint) {
        let [descriptors, _] = holdings();
        for _ in 0..3 {
            assert_eq!(party.trade(with), None);
            let region = party.context.allocate(8, Rights::ALL).unwrap();
            party.context.allocate_at(region.as_ptr().addr(), 8, Rights::ALL).unwrap_err();
            assert!(holdings()[1] > 0);
        }
        assert_eq!(holdings(), [descriptors, 0]);
    }
    let first = role("first", || {
        let second = role("second", || {
            let (mut party, with) = Party::join();
            party.answer(with);
            trade(&mut party, with);
            expect("counted");
            party.succeed(|it| it.close(with));
        });
        let (mut party, with, second) = Party::meet(&second);
        party.converse(with);
        trade(&mut party, with);
        second.say("counted");
        party.see_off(with, second);
    });
    first.run();
}
