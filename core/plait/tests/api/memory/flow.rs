//! Floods of one-sided operations, alone and beside messages.

use super::*;
use plait::Delivery;

#[test]
fn one_flush_completes_more_gets_than_may_be_unanswered() {
    on_each_way(|p, ab, _| {
        for memory in MEMORIES {
            let (_region, key) = memory.holding(p, noise(MIB, 0));
            let gets: Vec<_> =
                (0..fewer(10_000)).map(|at| Verb::Get(33).start(p.a(), ab, &key, at)).collect();
            p.flushes(ab);
            for (at, get) in gets.into_iter().enumerate() {
                let get = get.pending().map_or(get, |it| Op::Done(p.take(it).unwrap()));
                p.gives(get, noise(33, at));
            }
        }
    });
}

#[test]
fn thousands_of_flushes_and_fences_can_wait_at_once() {
    on_each_way(|p, ab, _| {
        let regions = MEMORIES.map(|it| it.holding(p, &[0; 8]));
        let mut ops = Vec::new();
        for round in 0..fewer(5000) {
            let key = &regions[usize::from(round % fewer(1000) != 9)].1;
            ops.extend([Verb::Add.start(p.a(), ab, key, 0), p.a().flush(ab), p.a().flush_all()]);
            p.a().fence();
        }
        ops.into_iter().for_each(|op| _ = p.succeeds(op));
        assert_eq!(
            regions.map(|(it, _)| bytes(&it)),
            [5, fewer(5000) as u64 - 5].map(u64::to_ne_bytes)
        );
    });
}

#[test]
fn two_sides_flood_each_other() {
    on_each_way(|p, ab, ba| {
        // Each side has what the other reaches.
        let [sources, sinks] = [2 * LARGE, LARGE].map(|len| {
            [B, A].map(|at| Registered.with_rights(p.context_at(at), noise(len, 0), Rights::ALL))
        });
        let (mut gets, mut others, last) = (Vec::new(), Vec::new(), fewer(24) - 1);
        for (round, (side, to)) in (0..=last).flat_map(|it| [(it, (A, ab)), (it, (B, ba))]) {
            let (worker, source, sink) = (p.at(side), &sources[side].1, &sinks[side].1);
            gets.push((worker.get(to, source, round, vec![0; LARGE]), round));
            others.push(worker.put(to, sink, 0, noise(LARGE, round)));
            others.extend((0..300).map(|at| Verb::Get(8).start(worker, to, source, at)));
            if round + 1 == last {
                worker.fence();
            }
        }
        others.extend([p.a().flush(ab), p.b().flush(ba)]);
        others.into_iter().for_each(|op| _ = p.succeeds(op));
        gets.into_iter().for_each(|(get, at)| p.gives(get, noise(LARGE, at)));
        sinks.iter().for_each(|(it, _)| assert_same(&bytes(it), noise(LARGE, last)));
    });
}

#[test]
fn messages_that_nobody_takes_hold_up_no_operation() {
    for_pairs(is_plain, &[("eager_budget", "0")], |p, ab, ba| {
        let mut stuck = Vec::new();
        for (side, to) in [(A, ab), (B, ba)] {
            let worker = p.at(side);
            for _ in 0..200 {
                _ = worker.tag_send(to, 1, noise(KIB, 0));
                _ = worker.am_send_with(to, 1, b"", noise(KIB, 0), Delivery::Eager);
            }
            stuck.push(pending(worker.stream_send(to, noise(4 * MIB, 0))));
        }
        p.settle();
        for memory in MEMORIES {
            let (_region, key) = memory.holding(p, noise(LARGE, 0));
            for verb in VERBS.into_iter().chain([Verb::Put(LARGE)]) {
                p.does(|it| verb.start(it, ab, &key, 0));
                p.a().fence();
            }
            p.reads(ab, &key, noise(LARGE, 99));
        }
        stuck.into_iter().for_each(|send| p.stays_pending(send));
    });
}
