//! Endpoints that end while one-sided operations are under way.

use super::*;
use plait::ErrorKind::{self, Canceled, Closed, InvalidInput, PeerLost};
use plait::Event;

/// Operations in every state: awaiting an answer, partly sent, queued, and behind a fence.
struct Load {
    regions: [(Region, RemoteKey); 2],
    ops: Vec<Op>,
}

fn len() -> usize {
    capped(12 * MIB) / if is_on_rdma() { 4 } else { 1 }
}

impl Load {
    fn start(net: &mut Net, to: Endpoint) -> Self {
        let regions = [Registered, Allocated].map(|it| it.holding(net, &vec![0; 8 + len()]));
        let mut ops = Vec::new();
        for (_, key) in &regions {
            for verb in [Verb::FetchAdd, Verb::Get(len()), Verb::Put(len()), Verb::Add] {
                let at = if matches!(verb, Verb::Add | Verb::FetchAdd) { 0 } else { 8 };
                ops.push(verb.start(net.a(), to, key, at));
            }
            net.a().fence();
        }
        Self { regions, ops }
    }

    fn with_flushes(net: &mut Net, to: Endpoint) -> Self {
        let mut load = Self::start(net, to);
        load.ops.extend([net.a().flush(to), net.a().flush_all()]);
        load
    }

    /// Checks that each completes once, and returns the errors.
    #[track_caller]
    fn errors(&mut self, net: &mut Net) -> Vec<Option<ErrorKind>> {
        let requests: Vec<_> = self.ops.iter().filter_map(Op::pending).collect();
        let errors = self.ops.drain(..).map(|op| net.wait(op).error().map(|it| it.kind()));
        let errors = errors.collect();
        net.settle();
        while let Some(event) = net.a().next_event() {
            assert!(!matches!(event, Event::Completed(..)), "{event:?}");
        }
        requests.into_iter().for_each(|it| assert_eq!(kind(net.a().test(it)), InvalidInput));
        errors
    }

    /// Checks that all failed, apart from those that a device may have done in the meantime.
    #[track_caller]
    fn assert_cut_off(&mut self, pair: &mut Pair, why: ErrorKind) {
        let errors = self.errors(pair);
        let is_fair = |it: &Option<_>| *it == Some(why) || it.is_none() && pair.way.offloads();
        assert!(errors.iter().all(is_fair), "{errors:?}");
        if errors[8..].contains(&None) {
            self.assert_applied();
        }
    }

    #[track_caller]
    fn assert_applied(&self) {
        for (region, _) in &self.regions {
            assert_same(&bytes(region), &[&2u64.to_ne_bytes(), noise(len(), 99)].concat());
        }
    }

    /// Checks that new operations fail at once, also on memory that was mapped.
    #[track_caller]
    fn assert_stopped(&self, net: &mut Net, to: Endpoint, why: ErrorKind) {
        for (verb, (_, key)) in
            VERBS.into_iter().flat_map(|it| self.regions.iter().map(move |r| (it, r)))
        {
            let op = verb.start(net.a(), to, key, 0);
            assert_eq!(op.pending(), None);
            net.fails(op, why);
        }
    }
}

#[test]
fn a_close_applies_what_was_not_flushed() {
    on_remote_ways(|p, ab, _| {
        let mut load = Load::start(p, ab);
        p.does(|it| it.close(ab));
        load.assert_applied();
        assert_eq!(load.errors(p), [None; 8]);
        load.assert_stopped(p, ab, InvalidInput);
    });
}

#[test]
fn a_side_that_has_shut_down_starts_nothing_and_still_serves() {
    on_remote_ways(|p, ab, ba| {
        let mut load = Load::start(p, ab);
        p.does(|it| it.shutdown(ab));
        load.assert_applied();
        assert_eq!(load.errors(p), [None; 8]);
        load.assert_stopped(p, ab, Closed);
        assert_eq!(p.closed(B), ba);
        p.reverse();
        let mut load = Load::with_flushes(p, ba);
        assert_eq!(load.errors(p), [None; 10]);
        load.assert_applied();
    });
}

#[test]
fn an_abort_fails_what_is_pending_with_no_help() {
    on_remote_ways(|p, ab, _| {
        let mut load = Load::with_flushes(p, ab);
        let abort = p.a().abort(ab);
        let target = p.workers.pop();
        p.succeeds(abort);
        load.assert_cut_off(p, Canceled);
        p.does(Worker::flush_all);
        drop(target);
    });
}

#[test]
fn the_loss_of_the_target_fails_what_is_pending() {
    on_remote_ways(|p, ab, _| {
        let mut load = Load::with_flushes(p, ab);
        p.workers.pop();
        load.assert_cut_off(p, PeerLost);
        p.until(|net| net.a().try_probe(plait::Filter::ANY.sent_by(ab)).err());
        load.assert_stopped(p, ab, PeerLost);
    });
}

/// Runs `test` on a loaded endpoint, at several points of the work.
fn at_any_point(wanted: fn(&Way) -> bool, test: fn(Way, &mut Net, Endpoint, Endpoint, Load)) {
    for_ways(wanted, move |way| {
        for steps in [0, 2, 15] {
            let mut net = way.net(1 + usize::from(way.is_remote()), &[]);
            let (ab, ba) = way.join(&mut net, A, B);
            let load = Load::with_flushes(&mut net, ab);
            (0..steps).for_each(|_| _ = net.step());
            test(way, &mut net, ab, ba, load);
        }
    });
}

#[test]
fn a_target_that_closes_leaves_nothing_hanging() {
    at_any_point(
        |way| is_plain(way) && way.is_remote(),
        |way, net, _, ba, mut load| {
            let close = net.b().close(ba);
            let errors = load.errors(net);
            net.succeeds(close);
            // By worker address, it closes only its own direction.
            let is_fair = |it: &Option<_>| it.is_none() || way.by_listener && *it == Some(Closed);
            assert!(errors.iter().all(is_fair), "{errors:?}");
            if errors[8..].contains(&None) {
                load.assert_applied();
            }
        },
    );
}

#[test]
fn two_sides_that_close_at_once_leave_nothing_hanging() {
    at_any_point(is_plain, |way, net, ab, ba, mut load| {
        let closes = [Some(net.a().close(ab)), way.is_remote().then(|| net.b().close(ba))];
        let mut errors = Vec::new();
        for close in closes.into_iter().flatten() {
            errors.push(net.wait(close).error().map(|it| it.kind()));
        }
        assert!(errors.iter().all(|it| matches!(it, None | Some(Closed))), "{errors:?}");
        let errors = load.errors(net);
        assert!(errors.iter().all(|it| matches!(it, None | Some(Closed))), "{errors:?}");
        if errors[8..].contains(&None) {
            load.assert_applied();
        }
    });
}

#[test]
fn a_region_can_be_released_when_its_origin_goes_in_the_middle_of_a_put() {
    on_served_ways(|p, ab, ba| {
        let (region, key) = Registered.holding(p, &vec![0; huge()]);
        pending(p.a().put(ab, &key, 0, noise(huge(), 1)));
        p.until(|_| has_begun(&region).then_some(()));
        p.workers.remove(A);
        assert_eq!(p.failed(B), (ba, PeerLost));
        assert_eq!(region.deregister().unwrap().len(), huge());
    });
}

#[test]
fn a_region_outlives_a_target_that_goes_in_the_middle_of_a_put() {
    on_served_ways(|p, ab, _| {
        let (region, key) = Registered.holding(p, &vec![0; huge()]);
        let put = p.a().put(ab, &key, 0, noise(huge(), 1));
        p.until(|_| has_begun(&region).then_some(()));
        p.workers.pop();
        assert_eq!(region.deregister().unwrap().len(), huge());
        p.fails(put, PeerLost);
    });
}

#[test]
fn a_workers_flush_covers_every_endpoint_and_reports_a_dead_one_once() {
    for_ways(
        |way| is_plain(way) && way.is_remote(),
        |way| {
            for (memory, is_known) in MEMORIES.into_iter().flat_map(|it| [(it, false), (it, true)])
            {
                let mut net = way.net(4, &[]);
                net.does(Worker::flush_all);
                let ends = [1, 2, 3].map(|to| way.join(&mut net, A, to).0);
                let regions =
                    [Registered, Allocated, memory].map(|it| it.holding(&net, noise(LARGE, 0)));
                // A device's put would be known to have landed, but none does a 32-bit atomic.
                net.does(|it| match way.offloads() {
                    true => it.atomic(ends[2], &regions[2].1, 0, Atomic::Add(1u32)),
                    false => it.put(ends[2], &regions[2].1, 0, "lost"),
                });
                net.workers.pop();
                // A put to mapped memory has landed, so only a death that is known can fail its flush.
                if is_known || memory == Allocated {
                    assert_eq!(net.failed(A), (ends[2], PeerLost));
                }
                let puts =
                    [0, 1].map(|at| net.a().put(ends[at], &regions[at].1, 0, noise(LARGE, 1)));
                let flush = net.a().flush_all();
                net.fails(flush, PeerLost);
                regions[..2].iter().for_each(|(it, _)| assert_same(&bytes(it), noise(LARGE, 1)));
                puts.into_iter().for_each(|put| _ = net.succeeds(put));
                net.does(Worker::flush_all);
            }
        },
    );
}
