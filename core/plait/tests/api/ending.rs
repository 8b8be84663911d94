//! Shutting down, closing and aborting.

use crate::active;
use crate::kit::*;
use plait::ErrorKind::{Canceled, Closed, InvalidInput, PeerLost, TimedOut};
use plait::{Filter, Worker};
use std::sync::Arc;
use std::time::Instant;

/// Waiting for a peer that closes without sending ends with "closed".
#[test]
fn a_close_ends_the_receives_that_name_the_peer() {
    between_two(|p, ab, ba| {
        let named = p.recv(Filter::ANY.sent_by(ba), 9);
        let read = p.b().stream_recv(ba, vec![0; 9]);
        let any = pending(p.recv(Filter::ANY, 9));
        let own = p.a().tag_recv(Filter::ANY.sent_by(ab), vec![0; 9]);
        let close = p.a().close(ab);
        [named, read, own].into_iter().for_each(|op| _ = p.fails(op, Closed));
        p.succeeds(close);
        assert_eq!(p.closed(B), ba);
        assert_eq!(kind(p.b().try_probe(Filter::ANY.sent_by(ba))), Closed);
        let late = p.recv(Filter::ANY.sent_by(ba), 9);
        p.fails(late, Closed);
        let close = p.b().close(ba);
        p.succeeds(close);
        p.stays_pending(any);
        p.no_event(A);
        p.no_event(B);
    });
}

#[test]
fn everything_sent_before_a_close_outlives_the_sender_and_the_endpoint() {
    between_two(|p, ab, ba| {
        let mut ops: Vec<_> = (0..1000).map(|n| p.send(1, noise(n, n))).collect();
        ops.push(p.a().am_send(ab, 4, b"header", "payload"));
        ops.push(p.a().stream_send(ab, "bytes"));
        ops.push(p.a().close(ab));
        ops.into_iter().for_each(|op| _ = p.succeeds(op));
        drop(p.workers.remove(A));

        active::expect(p, 4, b"header", b"payload");
        assert_eq!(p.closed(B), ba);
        let read = p.b().stream_recv(ba, vec![0; 9]);
        p.gives(read, b"bytes");
        let named = p.recv(Filter::ANY.sent_by(ba), 0);
        p.gives(named, b"");
        p.no_event(B);
        let close = p.b().close(ba);
        p.succeeds(close);
        for n in 1..1000 {
            let receive = p.recv(1, n);
            p.gives(receive, noise(n, n));
        }
    });
}

#[test]
fn a_shutdown_ends_one_direction() {
    between_two(|p, ab, ba| {
        let shutdown = p.a().shutdown(ab);
        for late in
            [p.send(1, "late"), p.a().stream_send(ab, "late"), p.a().am_send(ab, 1, &[], "late")]
        {
            p.fails(late, Closed);
        }
        p.succeeds(shutdown);
        assert_eq!(p.closed(B), ba);
        let again = p.a().shutdown(ab);
        p.succeeds(again);

        let send = p.b().tag_send(ba, 2, noise(LARGE, 0));
        let receive = p.a().tag_recv(2, vec![0; LARGE]);
        p.gives(receive, noise(LARGE, 0));
        let close = p.b().close(ba);
        assert_eq!(p.closed(A), ab);
        let ops = [send, close, p.a().close(ab)];
        assert_eq!(ops.map(|op| p.succeeds(op)), [LARGE, 0, 0]);
        p.no_event(B);
    });
}

#[test]
fn the_peer_of_a_closed_endpoint_may_send_only_if_it_came_by_worker_address() {
    between_two(|p, ab, ba| {
        let close = p.a().close(ab);
        p.succeeds(close);
        assert_eq!(p.closed(B), ba);
        let send = p.b().tag_send(ba, 1, noise(LARGE, 0));
        if p.way.by_listener {
            p.fails(send, Closed);
        } else {
            let receive = p.a().tag_recv(1, vec![0; LARGE]);
            p.gives(receive, noise(LARGE, 0));
            p.succeeds(send);
        }
    });
}

#[test]
fn a_close_waits_for_large_sends_to_be_received() {
    between_two(|p, ab, _| {
        let send = p.send(1, noise(LARGE, 0));
        let close = pending(p.a().close(ab));
        let stale = p.send(1, "stale");
        p.fails(stale, InvalidInput);
        assert!(p.a().path(ab).is_none());
        p.stays_pending(close);
        let receive = p.recv(1, LARGE);
        p.gives(receive, noise(LARGE, 0));
        assert_eq!([send, close.into()].map(|op| p.succeeds(op)), [LARGE, 0]);
    });
}

#[test]
fn a_close_past_its_deadline_is_forced() {
    between_two(|p, ab, ba| {
        let send = p.send(1, noise(LARGE, 0));
        let close = p.a().close(ab);
        assert_eq!(kind(p.a().wait_timeout(close, SOON).ok()), TimedOut);
        p.fails(send, TimedOut);
        assert_eq!(p.failed(B), (ba, PeerLost));
        assert_eq!(p.b().try_probe(1), Ok(None));
    });
}

#[test]
fn both_sides_close_at_once() {
    between_two(|p, ab, ba| {
        let ops = [p.send(1, "there"), p.b().tag_send(ba, 2, "back")];
        let closes = [p.a().close(ab), p.b().close(ba)];
        assert_eq!(closes.map(|op| p.succeeds(op)), [0, 0]);
        assert_eq!(ops.map(|op| p.succeeds(op)), [5, 4]);
        let (there, back) = (p.recv(1, 9), p.a().tag_recv(2, vec![0; 9]));
        p.gives(there, b"there");
        p.gives(back, b"back");
        p.no_event(A);
        p.no_event(B);
    });
}

#[test]
fn both_sides_close_with_sends_that_nobody_receives() {
    between_two(|p, ab, ba| {
        let sends = [p.send(1, noise(LARGE, 0)), p.b().tag_send_sync(ba, 1, "sync")];
        let writes =
            [p.a().stream_send(ab, noise(LARGE, 0)), p.b().stream_send(ba, noise(LARGE, 0))];
        let closes = [p.a().close(ab), p.b().close(ba)];
        assert_eq!(closes.map(|op| p.succeeds(op)), [0, 0]);
        sends.into_iter().for_each(|send| _ = p.fails(send, Closed));
        for write in writes {
            assert!(p.wait(write).error().is_none_or(|it| it.kind() == Closed));
        }
    });
}

#[test]
fn an_abort_fails_both_sides_but_no_receive_from_any_peer() {
    between_two(|p, ab, ba| {
        let whole = p.send(9, "whole");
        let [ours, theirs] = [(A, ab), (B, ba)].map(|(at, end)| {
            [
                p.at(at).tag_send(end, 1, noise(LARGE, 0)),
                p.at(at).tag_recv(Filter::tag(2).sent_by(end), vec![0; 9]),
                p.at(at).stream_recv(end, vec![0; 9]),
            ]
        });
        let any = pending(p.recv(3, 9));
        p.arrived(1);
        let abort = p.a().abort(ab);
        assert_eq!(p.a().wait(abort).error(), None);
        ours.into_iter().for_each(|op| _ = p.fails(op, Canceled));
        theirs.into_iter().for_each(|op| _ = p.fails(op, PeerLost));
        assert_eq!(p.failed(B), (ba, PeerLost));

        let late = [p.b().tag_send(ba, 1, "late"), p.b().flush(ba)];
        late.into_iter().for_each(|op| _ = p.fails(op, PeerLost));
        assert_eq!(p.b().try_probe(1), Ok(None));
        let receive = p.recv(Filter::tag(9).sent_by(ba), 9);
        p.gives(receive, b"whole");
        p.succeeds(whole);
        let close = p.b().close(ba);
        p.fails(close, PeerLost);
        p.stays_pending(any);
        p.no_event(A);
        p.no_event(B);
    });
}

#[test]
fn an_abort_in_mid_transfer_never_passes_half_a_message() {
    for_ways(Way::is_remote, |way| {
        let mut net = way.net(2, &[]);
        for (steps, side) in (0..4).flat_map(|steps| [(steps, A), (steps, B)]) {
            let (ab, ba) = way.join(&mut net, A, B);
            let receive = net.b().tag_recv(Filter::ANY.sent_by(ba), vec![0; capped(6 * MIB)]);
            let send = net.a().tag_send(ab, 1, noise(capped(6 * MIB), steps));
            (0..steps).for_each(|_| _ = net.step());
            let abort = net.at(side).abort([ab, ba][side]);
            net.succeeds(abort);
            let (sent, got) = (net.wait(send), net.wait(receive));
            for error in [sent.error(), got.error()].into_iter().flatten() {
                assert!([Canceled, PeerLost].contains(&error.kind()), "{error:?}");
            }
            assert_same(
                got.data().unwrap(),
                noise(got.error().map_or(capped(6 * MIB), |_| 0), steps),
            );
            assert_eq!(net.failed(1 - side), ([ba, ab][side], PeerLost));
        }
    });
}

#[test]
fn dropping_a_worker_frees_its_buffers_and_tells_its_peers() {
    between_two(|p, _, ba| {
        let data = Arc::<[u8]>::from(noise(LARGE, 0));
        pending(p.send(1, data.clone()));
        p.arrived(1);
        drop(p.workers.remove(A));
        assert_eq!(Arc::strong_count(&data), 1);
        assert_eq!(p.failed(B), (ba, PeerLost));
    });
}

#[test]
fn a_close_gives_up_only_the_sends_that_no_receive_awaits() {
    everywhere(|p, ab, ba| {
        let (receive, awaited) = (p.recv(1, LARGE), p.send(1, noise(LARGE, 0)));
        let unwanted = p.send(2, noise(LARGE, 0));
        let closes = [Some(p.a().close(ab)), p.way.is_remote().then(|| p.b().close(ba))];
        closes.into_iter().flatten().for_each(|close| _ = p.succeeds(close));
        p.gives(receive, noise(LARGE, 0));
        p.succeeds(awaited);
        p.fails(unwanted, Closed);
    });
}

#[test]
fn no_event_names_an_endpoint_after_it_was_closed() {
    for_ways(Way::is_remote, |way| {
        let mut net = way.net(2, &[]);
        for (part, why) in
            [(Worker::close as fn(&mut _, _) -> _, Closed), (Worker::abort, PeerLost)]
        {
            let (ab, ba) = way.join(&mut net, A, B);
            let (read, parting) = (net.b().stream_recv(ba, vec![0]), part(net.a(), ab));
            net.succeeds(parting);
            net.fails(read, why);
            let abort = net.b().abort(ba);
            net.succeeds(abort);
            let start = Instant::now();
            let event = net.b().wait_event(Some(SOON)).unwrap();
            assert!(event.is_none() && start.elapsed() >= SOON, "{event:?}");
        }
    });
}

#[test]
fn an_abort_reaches_the_peer_with_no_further_call() {
    between_two(|p, ab, ba| {
        // What is unacknowledged makes an RDMA lane linger.
        (0..20).for_each(|tag| _ = p.send(tag, "unread"));
        _ = p.a().abort(ab);
        let silent = p.workers.remove(A);
        assert_eq!(p.failed(B), (ba, PeerLost));
        drop(silent);
    });
}
