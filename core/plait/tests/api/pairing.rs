//! Connecting by worker address.

use crate::kit::*;
use plait::ErrorKind::{Canceled, Closed, InvalidInput, PeerLost, Unreachable};
use plait::{Address, Filter};

/// Runs a test with two unconnected workers, given the addresses of [`A`] and [`B`].
fn with_addresses(test: fn(&mut Net, &Address, &Address)) {
    for_ways(
        |way| way.is_remote() && !way.by_listener && way.direct_copy == "auto",
        move |way| {
            let mut net = way.net(2, &[]);
            let (a, b) = (net.a().address().unwrap(), net.b().address().unwrap());
            test(&mut net, &a, &b);
        },
    );
}

#[test]
fn an_address_travels_as_bytes() {
    with_addresses(|net, _, b| {
        let bytes = b.as_bytes();
        assert_eq!(net.b().address().unwrap().as_bytes(), bytes);
        assert_eq!(Address::length_from_prefix(bytes), Ok(bytes.len()));
        for len in 0..bytes.len() {
            assert_eq!(kind(Address::from_bytes(&bytes[..len])), InvalidInput);
        }
        let ab = net.a().connect_worker(&Address::from_bytes(bytes).unwrap()).unwrap();
        let flush = net.a().flush(ab);
        let ba = net.joined(B);
        net.succeeds(flush);
        net.carries((B, ba), (A, ab));
    });
}

#[test]
fn an_endpoint_connects_on_first_use() {
    with_addresses(|net, a, b| {
        let ab = net.a().connect_worker(b).unwrap();
        net.no_event(B);
        assert!(net.a().path(ab).is_none());
        let send = net.a().tag_send(ab, 1, "hello");
        let ba = net.joined(B);
        assert_eq!(net.until(|net| net.b().try_probe(1).unwrap()).sender, ba);
        net.succeeds(send);
        assert_eq!(net.b().connect_worker(a), Ok(ba));
        net.no_event(A);
    });
}

#[test]
fn a_small_send_needs_no_call_by_its_receiver() {
    with_addresses(|net, _, b| {
        let ab = net.a().connect_worker(b).unwrap();
        let send = net.a().tag_send(ab, 1, "hello");
        assert_eq!(net.a().wait_timeout(send, LIMIT).error(), None);
        let receive = net.b().tag_recv(1, vec![0; 9]);
        net.gives(receive, b"hello");
    });
}

#[test]
fn nth_endpoints_pair_in_whatever_order_they_are_used() {
    with_addresses(|net, a, b| {
        let ours = [(); 4].map(|()| net.a().connect_worker(b).unwrap());
        let mut joined = [3, 1].map(|n| {
            let flush = net.a().flush(ours[n]);
            net.succeeds(flush);
            net.joined(B)
        });
        let theirs = [(); 4].map(|()| net.b().connect_worker(a).unwrap());
        joined.reverse();
        assert_eq!(joined, [theirs[1], theirs[3]]);
        for n in [2, 0, 3, 1] {
            net.carries((B, theirs[n]), (A, ours[n]));
            net.carries((A, ours[n]), (B, theirs[n]));
        }
        net.no_event(A);
        net.no_event(B);
    });
}

#[test]
fn crossing_connects_make_one_connection() {
    with_addresses(|net, a, b| {
        for round in 0..40 {
            let (ab, ba) = (net.a().connect_worker(b).unwrap(), net.b().connect_worker(a).unwrap());
            let writes = [
                net.a().stream_send(ab, noise(9, round)),
                net.b().stream_send(ba, noise(7, round)),
            ];
            let there = net.b().stream_recv_all(ba, vec![0; 9]);
            let back = net.a().stream_recv_all(ab, vec![0; 7]);
            net.gives(there, noise(9, round));
            net.gives(back, noise(7, round));
            assert_eq!(writes.map(|op| net.succeeds(op)), [9, 7]);
            let closes = [net.a().close(ab), net.b().close(ba)];
            assert_eq!(closes.map(|op| net.succeeds(op)), [0, 0]);
        }
        net.no_event(A);
        net.no_event(B);
    });
}

#[test]
fn closing_an_unused_endpoint_ends_only_its_own_direction() {
    with_addresses(|net, a, b| {
        let unused = net.a().connect_worker(b).unwrap();
        let close = net.a().close(unused);
        net.succeeds(close);
        let ba = net.b().connect_worker(a).unwrap();
        let send = net.b().tag_send(ba, 1, noise(LARGE, 0));
        let receive = net.a().tag_recv(1, vec![0; LARGE]);
        net.gives(receive, noise(LARGE, 0));
        net.succeeds(send);
        assert_eq!(net.closed(B), ba);
        let (ab, ba) = (net.a().connect_worker(b).unwrap(), net.b().connect_worker(a).unwrap());
        net.carries((A, ab), (B, ba));
    });
}

#[test]
fn pairing_goes_on_after_an_abort() {
    with_addresses(|net, a, b| {
        for _ in 0..3 {
            let (ab, ba) = (net.a().connect_worker(b).unwrap(), net.b().connect_worker(a).unwrap());
            net.carries((A, ab), (B, ba));
            let abort = net.a().abort(ab);
            net.succeeds(abort);
            assert_eq!(net.failed(B), (ba, PeerLost));
        }
    });
}

#[test]
fn a_worker_that_is_gone_is_unreachable() {
    // Shared memory alone, since another test could have taken over a TCP port.
    let mut net = Net::of([(); 2].map(|()| worker(&[("transports", "shm")])));
    let gone = net.workers.pop().unwrap().address().unwrap();
    let ab = net.a().connect_worker(&gone).unwrap();
    let ops = [net.a().tag_send(ab, 1, "anyone?"), net.a().stream_recv(ab, vec![0])];
    ops.into_iter().for_each(|op| _ = net.fails(op, Unreachable));
    assert_eq!(net.failed(A), (ab, Unreachable));
}

#[test]
fn workers_with_no_transport_in_common_say_so() {
    let mut net = Net::of(["shm", "tcp"].map(|only| worker(&[("transports", only)])));
    let b = net.b().address().unwrap();
    let ab = net.a().connect_worker(&b).unwrap();
    let flush = net.a().flush(ab);
    let error = net.wait(flush).ok().unwrap_err();
    assert_eq!(error.kind(), Unreachable);
    assert!(error.to_string().contains("transports"), "{error}");
}

#[test]
fn endpoints_to_the_worker_itself_are_separate_loops() {
    let mut net = Net::of([worker(&[])]);
    let own = net.a().address().unwrap();
    let [first, second] = [(); 2].map(|()| net.a().connect_worker(&own).unwrap());
    let other = pending(net.a().tag_recv(Filter::ANY.sent_by(second), vec![0; 9]));
    net.carries((A, first), (A, first));
    net.stays_pending(other);
    net.no_event(A);
}

#[test]
fn an_abort_before_the_connection_is_made_is_no_graceful_end() {
    with_addresses(|net, a, b| {
        for (used, dialled) in [(false, false), (true, false), (true, true)] {
            let (ab, ba) = (net.a().connect_worker(b).unwrap(), net.b().connect_worker(a).unwrap());
            let write = used.then(|| net.a().stream_send(ab, "lost"));
            if dialled {
                net.a().progress();
            }
            let abort = net.a().abort(ab);
            net.succeeds(abort);
            let sent = write.map_or(0, |write| net.wait(write).transferred());
            let read = net.b().stream_recv_all(ba, vec![0; sent + 1]);
            net.fails(read, PeerLost);
            assert_eq!(net.failed(B), (ba, PeerLost));
        }
        net.no_event(A);
    });
}

#[test]
fn a_close_that_timed_out_before_the_connection_was_made_is_no_graceful_end() {
    with_addresses(|net, a, b| {
        let (ab, ba) = (net.a().connect_worker(b).unwrap(), net.b().connect_worker(a).unwrap());
        let write = net.a().stream_send(ab, "lost");
        let close = pending(net.a().close(ab));
        net.a().cancel(close).unwrap();
        [write, close.into()].into_iter().for_each(|op| _ = net.fails(op, Canceled));
        let read = net.b().stream_recv(ba, vec![0]);
        net.fails(read, PeerLost);
    });
}

#[test]
fn a_receive_alone_learns_that_its_peer_closed_unused() {
    with_addresses(|net, a, b| {
        let (ab, ba) = (net.a().connect_worker(b).unwrap(), net.b().connect_worker(a).unwrap());
        let close = net.a().close(ab);
        net.succeeds(close);
        let receive = net.b().tag_recv(Filter::ANY.sent_by(ba), vec![0]);
        net.fails(receive, Closed);
    });
}

#[test]
fn a_joined_endpoint_that_was_closed_counts_as_made() {
    with_addresses(|net, a, b| {
        let [first, second] = [(); 2].map(|()| net.a().connect_worker(b).unwrap());
        let flush = net.a().flush(first);
        let joined = net.joined(B);
        let ops = [flush, net.b().close(joined)];
        assert_eq!(ops.map(|op| net.succeeds(op)), [0, 0]);
        let ba = net.b().connect_worker(a).unwrap();
        net.carries((B, ba), (A, second));
    });
}

#[test]
fn an_endpoint_that_was_closed_does_not_join_afterwards() {
    let mut net = Net::of([worker(&[]), worker(&[])]);
    let address = net.b().address().unwrap();
    let ab = net.a().connect_worker(&address).unwrap();
    let send = net.a().tag_send(ab, 1, "x");
    let receive = net.b().tag_recv(1, vec![0; 1]);
    let ba = net.wait(receive).endpoint().unwrap();
    let close = net.b().close(ba);
    net.succeeds(close);
    net.succeeds(send);
    net.no_event(B);
}

#[test]
fn an_endpoint_that_the_peer_aborted_is_not_claimed_and_later_ones_still_pair() {
    with_addresses(|net, a, b| {
        for (one, other, there, back) in [(A, B, b, a), (B, A, a, b), (A, B, b, a)] {
            let first = net.workers[one].connect_worker(there).unwrap();
            let flush = net.workers[one].flush(first);
            let joined = net.joined(other);
            net.succeeds(flush);
            let abort = net.workers[one].abort(first);
            net.succeeds(abort);
            assert_eq!(net.failed(other), (joined, PeerLost));

            let single = net.workers[other].connect_worker(back).unwrap();
            assert_ne!(single, joined);
            let flush = net.workers[other].flush(single);
            let its_end = net.joined(one);
            net.succeeds(flush);
            net.carries((other, single), (one, its_end));
            // None of these counts as one more endpoint.
            for (side, endpoint) in [(other, joined), (other, single), (one, its_end)] {
                let abort = net.workers[side].abort(endpoint);
                net.succeeds(abort);
            }
            let (ab, ba) = (net.a().connect_worker(b).unwrap(), net.b().connect_worker(a).unwrap());
            net.carries((A, ab), (B, ba));
        }
    });
}

#[test]
fn an_endpoint_that_failed_with_unread_bytes_is_still_claimed() {
    with_addresses(|net, a, b| {
        let ab = net.a().connect_worker(b).unwrap();
        let sends = [net.a().stream_send(ab, "last"), net.a().tag_send(ab, 1, "words")];
        let joined = net.joined(B);
        net.until(|net| net.b().try_probe(1).unwrap());
        sends.into_iter().for_each(|op| _ = net.succeeds(op));
        let abort = net.a().abort(ab);
        net.succeeds(abort);
        assert_eq!(net.failed(B), (joined, PeerLost));
        assert_eq!(net.b().connect_worker(a), Ok(joined));
        let read = net.b().stream_recv_all(joined, vec![0; 4]);
        net.gives(read, b"last");
    });
}

#[test]
fn an_endpoint_whose_place_was_forgotten_gets_a_connection_of_its_own() {
    let mut net = Net::of([worker(&[]), worker(&[])]);
    let (a, b) = (net.a().address().unwrap(), net.b().address().unwrap());
    // Ending these in two ways by turns makes one run more than is kept.
    for nth in 0..257 {
        let unused = net.a().connect_worker(&b).unwrap();
        let end = if nth % 2 == 0 { net.a().abort(unused) } else { net.a().close(unused) };
        net.succeeds(end);
    }
    let [forgotten, closed] = [(); 2].map(|()| net.b().connect_worker(&a).unwrap());
    let flush = net.b().flush(forgotten);
    let its_end = net.joined(A);
    net.succeeds(flush);
    net.carries((B, forgotten), (A, its_end));
    assert_ne!(net.a().connect_worker(&b), Ok(its_end));
    let receive = net.b().tag_recv(Filter::ANY.sent_by(closed), vec![0]);
    net.fails(receive, Closed);
}
