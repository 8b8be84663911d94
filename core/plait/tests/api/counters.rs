//! Counters, against the known totals of scripted exchanges.

use crate::active::expect;
use crate::kit::*;
use plait::ErrorKind::{Canceled, InvalidInput};
use plait::counters::{Counter, Kind, Scope};
use plait::{Atomic, Delivery, Endpoint, Filter, Op, RemoteKey, Rights, Worker};
use std::time::Duration;

pub fn read(worker: &mut Worker, name: &str, scope: Scope) -> usize {
    worker.counter(Counter::named(name).unwrap(), scope).unwrap() as usize
}

/// Checks counters of a worker that has one endpoint, in every scope that has them.
#[track_caller]
fn check(p: &mut Pair, (at, endpoint): (usize, Endpoint), wanted: &[(&str, usize)]) {
    let scopes = [Scope::Worker, Scope::Transport(p.way.transport), Scope::Endpoint(endpoint)];
    for &(name, value) in wanted {
        let shared = Counter::named(name).unwrap().is_per_endpoint();
        for &scope in &scopes[..if shared { 3 } else { 1 }] {
            assert_eq!(read(p.at(at), name, scope), value, "{name} of {scope:?} at {at}");
        }
    }
}

#[track_caller]
fn finish(ops: impl IntoIterator<Item = Op>, net: &mut Net) {
    for op in ops {
        net.succeeds(op);
    }
}

fn start_afresh(p: &mut Pair) {
    p.settle();
    p.workers.iter_mut().for_each(|it| it.reset_counters().unwrap());
}

#[test]
fn a_scripted_exchange_gives_its_known_totals() {
    everywhere(|p, ab, ba| {
        start_afresh(p);
        let (a, b) = ((A, ab), (B, ba));
        let receives: Vec<_> = (0..5).map(|tag| p.recv(tag, 8)).collect();
        check(p, b, &[("posted_receives", 5)]);
        let sends: Vec<_> = (0..12).map(|tag| p.send(tag, noise(8, 0))).collect();
        finish(sends.into_iter().chain(receives), p);
        p.arrived(11);
        let small = |way: [&'static str; 3]| [(way[0], 12), (way[1], 12 * 8), (way[2], 12 * 16)];
        check(p, a, &small(["frames_sent", "payload_bytes_sent", "overhead_bytes_sent"]));
        check(
            p,
            b,
            &small(["frames_received", "payload_bytes_received", "overhead_bytes_received"]),
        );
        check(p, b, &[("posted_receives", 0), ("unexpected_messages", 7)]);
        assert!(read(p.b(), "unexpected_memory", Scope::Worker) >= 7 * 8);
        for tag in 5..12 {
            let receive = p.recv(tag, 8);
            p.succeeds(receive);
        }

        let (receive, send) = (p.recv(20, LARGE), p.send(20, noise(LARGE, 1)));
        finish([receive, send], p);
        let send = p.send(21, noise(LARGE, 2));
        p.arrived(21);
        finish([p.recv(21, LARGE), send], p);

        for (len, delivery) in
            [(20, Delivery::Auto), (9000, Delivery::Eager), (LARGE, Delivery::Auto)]
        {
            let send = p.a().am_send_with(ab, 1, b"head", noise(len, 3), delivery);
            expect(p, 1, b"head", noise(len, 3));
            p.succeeds(send);
        }

        let send = p.a().stream_send(ab, noise(100, 4));
        p.succeeds(send);
        p.until(|net| (read(net.b(), "unread_bytes", Scope::Endpoint(ba)) == 100).then_some(()));
        let send = p.a().stream_send(ab, noise(LARGE, 5));
        finish([p.b().stream_recv_all(ba, vec![0; LARGE + 100]), send], p);
        p.settle();

        let payload = 12 * 8 + 2 * LARGE + (3 * 4 + 20 + 9000 + LARGE) + (100 + LARGE);
        let sent = [
            ("tags_sent", 14),
            ("actives_sent", 3),
            ("stream_sends", 2),
            ("eager_sent", 14),
            ("rendezvous_sent", 3),
            ("stream_bytes_sent", 100 + LARGE),
            ("payload_bytes_sent", payload),
            ("queued_sends", 0),
        ];
        check(p, a, &sent);
        let received = [
            ("tags_received", 14),
            ("tags_expected", 6),
            ("tags_unexpected", 8),
            ("actives_received", 3),
            ("eager_received", 14),
            ("rendezvous_received", 3),
            ("stream_bytes_received", 100 + LARGE),
            ("payload_bytes_received", payload),
            ("unread_bytes", 0),
            ("posted_receives_peak", 5),
            ("unexpected_messages", 0),
            ("unexpected_messages_peak", 7),
            ("unexpected_memory", 0),
        ];
        check(p, b, &received);

        // What one side counts as it leaves, the other counts as it arrives.
        for (from, to) in [(a, b), (b, a)] {
            for what in ["frames", "overhead_bytes", "payload_bytes", "direct"] {
                let sent = read(p.at(from.0), &format!("{what}_sent"), Scope::Worker);
                check(p, to, &[(&format!("{what}_received"), sent)]);
            }
        }
        match (p.way.transport, p.way.direct_copy) {
            ("shm", "on") | ("rc", _) => check(p, a, &[("direct_sent", 3)]),
            ("shm", "off") | ("tcp" | "ud", _) => check(p, a, &[("direct_sent", 0)]),
            _ => {}
        }
        if p.way.is_remote() {
            check(p, b, &[("payload_bytes_sent", 0)]);
        }
        let pins = ["pin_hits", "pin_misses"].map(|name| read(p.a(), name, Scope::Endpoint(ab)));
        assert_eq!(pins[0] + pins[1] >= 3, p.way.offloads(), "{pins:?}");
    });
}

#[test]
fn one_sided_operations_count_under_the_way_that_they_took() {
    everywhere(|p, ab, ba| {
        let allocated = p.context().allocate(LARGE, Rights::ALL).unwrap();
        let registered = p.context().register(vec![0; LARGE], Rights::ALL).unwrap();
        for (region, is_mapped) in [(&allocated, p.way.is_local()), (&registered, false)] {
            start_afresh(p);
            let key = RemoteKey::from_bytes(region.key().as_bytes()).unwrap();
            let ops = [
                p.a().put(ab, &key, 0, noise(8, 0)),
                p.a().put(ab, &key, 0, noise(LARGE, 0)),
                p.a().get(ab, &key, 0, vec![0; 3000]),
                p.a().atomic(ab, &key, 0, Atomic::Add(1u32)),
                p.a().fetch_atomic(ab, &key, 0, Atomic::Add(1u32)),
                p.a().flush(ab),
            ];
            finish(ops, p);
            let done = [("puts", 2), ("gets", 1), ("atomics", 2)];
            check(p, (A, ab), &done);
            check(p, (A, ab), &[("put_bytes", LARGE + 8), ("get_bytes", 3000)]);
            // No device does an atomic on 32 bits.
            let [mapped, offloaded, framed] = match is_mapped {
                true => [5, 0, 0],
                false if p.way.offloads() => [0, 3, 2],
                false => [0, 0, 5],
            };
            let ways = [("accesses_mapped", mapped), ("accesses_offloaded", offloaded)];
            check(p, (A, ab), &[ways[0], ways[1], ("accesses_framed", framed)]);
            check(p, (B, ba), &[("gets_served", framed / 5), ("atomics_served", framed.min(2))]);
            if p.way.is_remote() {
                let served = [("payload_bytes_received", LARGE + 8), ("payload_bytes_sent", 3000)];
                check(p, (B, ba), &served.map(|(name, bytes)| (name, framed / 5 * bytes)));
            }
        }
    });
}

#[test]
fn a_sender_that_runs_out_of_credit_counts_its_stall_and_its_queue() {
    for_pairs(Way::is_remote, &[("eager_budget", "0")], |p, ab, ba| {
        start_afresh(p);
        let sends: Vec<_> = (0..10).map(|_| p.a().stream_send(ab, noise(32 * KIB, 0))).collect();
        // The smallest window takes two.
        p.until(|net| (read(net.b(), "unread_bytes", Scope::Worker) == 64 * KIB).then_some(()));
        p.settle();
        check(p, (A, ab), &[("queued_sends", 8), ("credit_stalls", 1)]);
        assert!((8..=10).contains(&read(p.a(), "queued_sends_peak", Scope::Worker)));

        p.a().cancel(sends[9].pending().unwrap()).unwrap();
        p.a().reset_counters().unwrap();
        check(p, (A, ab), &[("queued_sends", 7), ("queued_sends_peak", 7), ("credit_stalls", 0)]);
        let abort = p.a().abort(ab);
        p.succeeds(abort);
        assert_eq!(read(p.a(), "queued_sends", Scope::Worker), 0);
        let abort = p.b().abort(ba);
        p.succeeds(abort);
        assert_eq!(read(p.b(), "unread_bytes", Scope::Worker), 0);
    });
}

#[test]
fn endpoints_are_counted_by_how_they_end_and_their_totals_outlive_them() {
    for_ways(Way::is_remote, |way| {
        let net = &mut way.net(2, &[]);
        let pairs = [(); 3].map(|()| way.join(net, A, B));
        pairs.iter().for_each(|&(near, far)| net.carries((A, near), (B, far)));
        finish([net.a().close(pairs[0].0), net.b().close(pairs[0].1)], net);
        let abort = net.a().abort(pairs[1].0);
        net.succeeds(abort);
        net.until(|net| {
            let open = [A, B].map(|at| read(net.at(at), "endpoints_open", Scope::Worker));
            (open == [1, 1]).then_some(())
        });
        net.settle();
        for (at, messages) in [(A, "tags_sent"), (B, "tags_received")] {
            let ends = [("endpoints_made", 3), ("endpoints_closed", 1), ("endpoints_failed", 1)];
            for (name, value) in ends.into_iter().chain([(messages, 3)]) {
                for scope in [Scope::Worker, Scope::Transport(way.transport)] {
                    assert_eq!(read(net.at(at), name, scope), value, "{name} of {scope:?}");
                }
                assert_eq!(read(net.at(at), name, Scope::Transport("self")), 0);
            }
        }
        assert_eq!(read(net.a(), "tags_sent", Scope::Endpoint(pairs[2].0)), 1);
        let counter = Counter::at(0).unwrap();
        assert_eq!(kind(net.a().counter(counter, Scope::Endpoint(pairs[0].0))), InvalidInput);
    });
}

#[test]
fn a_reset_zeroes_totals_and_lowers_peaks_to_their_levels() {
    everywhere(|p, _, _| {
        p.works();
        let receives = [1, 2, 3].map(|tag| pending(p.recv(tag, 8)));
        p.b().cancel(receives[1]).unwrap();
        p.fails(receives[1], Canceled);
        assert_eq!(read(p.b(), "posted_receives_peak", Scope::Worker), 3);
        start_afresh(p);
        for counter in Counter::all().filter(|it| it.kind() == Kind::Total) {
            assert_eq!(p.b().counter(counter, Scope::Worker), Ok(0), "{counter:?}");
        }
        for name in ["posted_receives", "posted_receives_peak"] {
            assert_eq!(read(p.b(), name, Scope::Worker), 2);
        }
        assert!(read(p.b(), "request_memory", Scope::Worker) > 0);
        p.works();
        assert_eq!(read(p.b(), "payload_bytes_received", Scope::Worker), 9 + LARGE);
    });
}

#[test]
fn timers_run_only_when_they_are_named() {
    let names = ["matching", "progress", "sleep"];
    for on in names.into_iter().chain(["none"]) {
        let mut worker = worker(&[("timers", on)]);
        let address = worker.address().unwrap();
        let own = worker.connect_worker(&address).unwrap();
        let receives: Vec<_> = (0..100).map(|tag| worker.tag_recv(tag, vec![0; 1])).collect();
        _ = worker.tag_send(own, 99, "x");
        worker.wait(receives.into_iter().next_back().unwrap()).ok().unwrap();
        while read(&mut worker, "sleeps", Scope::Worker) == 0 {
            worker.wait_probe(Filter::tag(500), Some(Duration::from_millis(20))).unwrap();
        }
        assert_eq!(read(&mut worker, "searches", Scope::Worker), 1);
        for name in names {
            let time = read(&mut worker, &format!("{name}_time"), Scope::Worker);
            assert_eq!(time > 0, name == on, "{name}_time is {time} with {on}");
        }
    }
}

#[test]
fn counters_are_listed_and_a_wrong_one_is_refused() {
    let manual = include_str!("../../../../docs/counters.md");
    let rows: Vec<_> = manual.lines().filter(|it| it.starts_with("| `")).collect();
    assert_eq!(rows.len(), Counter::all().len());
    for (index, (counter, row)) in Counter::all().zip(rows).enumerate() {
        let (name, unit, help) = (counter.name(), counter.unit(), counter.help());
        assert_eq!([Counter::at(index), Counter::named(name)], [Ok(counter), Ok(counter)]);
        assert_eq!(row, format!("| `{name}` | {unit} | {help} |"));
    }
    assert_eq!(kind(Counter::at(Counter::all().len())), InvalidInput);
    assert_eq!(kind(Counter::named("tags")), InvalidInput);
    let (mut worker, named) = (worker(&[]), |name| Counter::named(name).unwrap());
    assert_eq!(kind(worker.counter(named("puts"), Scope::Transport("udp"))), InvalidInput);
    assert_eq!(kind(worker.counter(named("sleeps"), Scope::Transport("tcp"))), InvalidInput);
}
