//! Collectives that do not block, and threads that share a group.

use crate::kit::*;
use plait::ErrorKind::InvalidInput;
use plait::Group;
use plait::group::{Buffers, Collective, Data, Reduction, Request};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

fn start_sum(group: &Group, value: u64, len: usize) -> Request<Vec<u64>> {
    group.start(sum(), vec![value; len]).unwrap()
}

#[track_caller]
fn finish_sum(request: Request<Vec<u64>>, wanted: u64) {
    assert!(request.finish().unwrap().iter().all(|&it| it == wanted));
}

#[test]
fn a_request_is_pending_until_the_others_come() {
    ranks(2, &|group, gate| {
        let mut request = group.prepare(sum(), vec![1u64]).unwrap();
        assert_eq!((request.test(), request.data()), (Ok(true), Some(&mut vec![1])));
        if group.rank() == 0 {
            request.start().unwrap();
            assert_eq!((request.test(), request.try_wait(SOON)), (Ok(false), Ok(false)));
            assert_eq!(request.data(), None);
            fails(request.start(), InvalidInput, "wait for it before the next start");
            gate.pass();
            while !request.test().unwrap() {
                thread::yield_now();
            }
        } else {
            gate.pass();
            request.start().unwrap();
            assert_eq!(request.try_wait(Duration::MAX), Ok(true));
        }
        assert_eq!((request.wait(), request.finish().unwrap()), (Ok(()), vec![2]));
    });
}

#[test]
fn a_persistent_request_follows_its_data() {
    ranks(3, &|group, _| {
        let mut request = group.prepare(Collective::all_to_all(), Vec::<u64>::new()).unwrap();
        for block in [1, 1, 5000, 0, 2] {
            *request.data().unwrap() = vec![group.rank() as u64; 3 * block + 1];
            fails(request.start(), InvalidInput, "do not make 3 equal blocks");
            request.data().unwrap().pop();
            request.start().and_then(|()| request.wait()).unwrap();
            assert!(*request.data().unwrap() == [0, 1, 2].map(|it| vec![it; block]).concat());
        }
    });
}

#[test]
fn collectives_run_in_the_order_started_whatever_the_order_of_waits() {
    ranks(3, &|group, _| {
        let len = |nth| if nth % 50 == 7 { LONG } else { nth as usize };
        let mut all = Vec::from_iter((0..100).map(|nth| (nth, start_sum(&group, nth, len(nth)))));
        match group.rank() {
            0 => all.reverse(),
            1 => all.rotate_left(50),
            _ => converse(&group),
        }
        all.into_iter().for_each(|(nth, request)| finish_sum(request, 3 * nth));
        if group.rank() < 2 {
            converse(&group);
        }
    });
}

#[test]
fn a_request_moves_while_its_program_makes_no_call() {
    ranks(3, &|group, gate| {
        // The first must also connect. Before the last, the group's thread has gone to sleep.
        for (busy, pause) in [(0, Duration::ZERO), (1, Duration::ZERO), (2, 10 * SOON)] {
            thread::sleep(pause);
            let mut requests = [1, LONG, 1].map(|len| start_sum(&group, 1, len));
            if group.rank() != busy {
                requests.iter_mut().for_each(|it| it.wait().unwrap());
            }
            gate.pass();
            requests.into_iter().for_each(|it| finish_sum(it, 3));
        }
    });
}

#[test]
fn two_groups_may_be_waited_for_in_opposite_orders() {
    ranks(2, &|first, _| {
        let second = first.split(Some(0), 0).unwrap().unwrap();
        let mut groups = [(&first, 1), (&second, 2)];
        groups.rotate_left(first.rank());
        for len in [1, LONG, 1, LONG] {
            let requests = groups.map(|(group, value)| (start_sum(group, value, len), 2 * value));
            requests.into_iter().for_each(|(request, wanted)| finish_sum(request, wanted));
            // One rank has not even started what the other waits for.
            let request = start_sum(groups[0].0, 1, len);
            groups[1].0.run(sum(), &mut vec![1u64; len]).unwrap();
            finish_sum(request, 2);
        }
    });
}

#[test]
fn several_threads_wait_in_one_group() {
    ranks(2, &|group, _| {
        // Which thread starts which is left to chance, so all are alike.
        threads("waiter", 4, &|waiter| {
            for _ in 0..30 {
                let mut request = start_sum(&group, 1, 3000);
                match waiter {
                    0 => while !request.try_wait(Duration::from_micros(50)).unwrap() {},
                    1 => {
                        while !request.test().unwrap() {
                            thread::yield_now();
                        }
                    }
                    _ => {}
                }
                finish_sum(request, 2);
                group.run(sum(), &mut vec![1u64; 3000]).unwrap();
            }
        });
        group.close().unwrap();
    });
}

#[test]
fn threads_that_only_poll_do_not_keep_each_other_from_progress() {
    ranks(2, &|group, _| {
        let gate = Gate::new(4);
        threads("poller", 4, &|_| {
            let mut request = start_sum(&group, 1, LONG);
            gate.pass();
            while !request.try_wait(Duration::ZERO).unwrap() {}
            finish_sum(request, 2);
        });
    });
}

#[test]
fn a_waiter_is_released_while_another_waits_for_a_later_collective() {
    ranks(2, &|group, gate| {
        for first_to_wait in 0..2 {
            if group.rank() == 1 {
                thread::sleep(2 * SOON);
                finish_sum(start_sum(&group, 1, 1), 2);
                gate.pass();
                finish_sum(start_sum(&group, 1, 1), 2);
                continue;
            }
            let requests = [(); 2].map(|()| Mutex::new(Some(start_sum(&group, 1, 1))));
            threads("waiter", 2, &|nth| {
                thread::sleep(SOON * u32::from(nth != first_to_wait));
                finish_sum(requests[nth].lock().unwrap().take().unwrap(), 2);
                if nth == 0 {
                    gate.pass();
                }
            });
        }
    });
}

/// Data that hands its elements to a function when it is dropped.
struct Watched(Vec<u64>, Box<Watcher>);

type Watcher = dyn Fn(&[u64]) + Send;

// SAFETY: it owns the elements.
unsafe impl Data for Watched {
    fn buffers(&mut self) -> Buffers {
        self.0.buffers()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.1(&self.0);
    }
}

#[test]
fn a_dropped_request_runs_to_its_end_and_then_its_data_may_use_the_group() {
    ranks(2, &|group, gate| {
        let (group, seen) = (Arc::new(group), Arc::new(Mutex::new(None)));
        let (inner, note) = (group.clone(), seen.clone());
        let on_drop = move |data: &[u64]| {
            *note.lock().unwrap() = Some((data == vec![2; LONG], barrier(&inner)));
        };
        if group.rank() == 1 {
            gate.pass();
        }
        drop(group.start(sum(), Watched(vec![1; LONG], Box::new(on_drop))).unwrap());
        if group.rank() == 0 {
            assert_eq!(*seen.lock().unwrap(), None);
            gate.pass();
        }
        until(&|| seen.lock().unwrap().is_some());
        assert_eq!(*seen.lock().unwrap(), Some((true, Ok(()))));
        group.close().unwrap();
    });
}

#[test]
fn a_forgotten_request_runs_to_its_end() {
    ranks(2, &|group, _| {
        let request = start_sum(&group, 1, LONG);
        if group.rank() == 0 {
            std::mem::forget(request)
        } else {
            finish_sum(request, 2)
        }
        group.close().unwrap();
    });
}

#[test]
fn a_reduction_cannot_use_its_own_group_but_may_use_another() {
    ranks(2, &|group, _| {
        let alone = group.split(Some(group.rank() as u64), 0).unwrap().unwrap();
        let (group, seen) = (Arc::new(group), Arc::new(Mutex::new(Vec::new())));
        let (inner, note) = (group.clone(), seen.clone());
        let reduction = Reduction::custom(true, move |left: &[u64], right: &mut [u64]| {
            barrier(&alone).unwrap();
            let prepared = inner.prepare(sum(), vec![0u64]).map(drop).map_err(Into::into);
            let calls = [barrier(&inner), prepared, inner.close(), inner.abort()];
            note.lock().unwrap().extend(calls);
            right[0] += left[0];
        });
        let collective = Collective::all_reduce(reduction);
        group.run(collective.clone(), &mut vec![1u64]).unwrap();
        // This one is left to the group's thread, unless it ends at once.
        let request = group.start(collective, vec![1u64]).unwrap();
        until(&|| seen.lock().unwrap().len() == 8);
        finish_sum(request, 2);
        for outcome in seen.lock().unwrap().drain(..) {
            fails(outcome, InvalidInput, "a reduction cannot use its own group");
        }
        converse(&group);
        group.close().unwrap();
    });
}

#[test]
fn a_test_sees_the_end_of_a_collective_while_another_thread_waits_for_the_next() {
    ranks(2, &|group, gate| {
        if group.rank() == 1 {
            gate.pass();
            thread::sleep(SOON);
            group.run(sum(), vec![1u64]).unwrap();
            gate.pass();
            return barrier(&group).unwrap();
        }
        let request = Mutex::new(start_sum(&group, 1, 1));
        thread::scope(|scope| {
            scope.spawn(|| barrier(&group).unwrap());
            gate.pass();
            until(&|| request.lock().unwrap().test().unwrap());
            gate.pass();
        });
    });
}

#[test]
fn after_a_refused_start_a_wait_does_not_vouch_for_the_run_before() {
    ranks(1, &|group, _| {
        let mut request = group.start(sum(), (vec![1u64], vec![0])).unwrap();
        request.wait().unwrap();
        request.data().unwrap().0.push(2);
        let why = fails(request.start(), InvalidInput, "the input has 2 elements");
        assert_eq!(group.check(), Ok(()));
        let failed = request.finish().unwrap_err();
        assert_eq!((failed.error, failed.data), (why, (vec![1, 2], vec![1])));
    });
}
