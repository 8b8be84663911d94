//! Peers that die or stop, and ways that end while both peers live.

use crate::guest;
use crate::kit::*;
use crate::pair::*;
use plait::ErrorKind::PeerLost;
use plait::{Filter, Op};
use std::os::fd::AsFd;
use std::time::Duration;

fn invite(party: &mut Party) -> Peer {
    let peer = Peer::welcome(party, far().start());
    assert_eq!(peer.path(party).transport, param::<String>("transport"));
    peer
}

#[track_caller]
fn assert_lost(party: &mut Party, peer: &Peer, pending: impl IntoIterator<Item = Op>) {
    for op in pending {
        assert_fails(party.finish(op), PeerLost);
    }
    party.expect_lost(peer.endpoint);
    assert_fails(party.complete(|it| it.close(peer.endpoint)), PeerLost);
}

fn kill(peer: &Peer) {
    peer.process.kill();
    until(|| peer.process.has_ended());
}

/// One worker outlives a peer in each state, and the next peer shows that it is sound.
fn outlive_peers() {
    let (mut party, peer) = pair();
    let (party, to) = (&mut party, peer.endpoint);
    let pending = [
        party.tag_recv(Filter::ANY.sent_by(to), vec![0; 8]),
        party.stream_recv(to, vec![0; 8]),
        party.tag_send(to, 0, sample(0, READ)),
    ];
    party.progress_until(|it| {
        it.arm().unwrap() && !os::any_readable(&[it.as_fd()], Duration::from_millis(100))
    });
    kill(&peer);
    assert!(os::any_readable(&[party.as_fd()], PATIENCE), "the death woke nobody");
    assert_lost(party, &peer, pending);

    let peer = invite(party);
    let send = peer.send_part(party);
    kill(&peer);
    assert_lost(party, &peer, [send]);

    let peer = invite(party);
    let receive = peer.receive_part(party);
    kill(&peer);
    assert_lost(party, &peer, [receive]);

    // A get may beat the kill, but the last one cannot.
    let mut peer = invite(party);
    let key = peer.region(party, READ);
    peer.put_and_get(party, &key, 8);
    let gets: Vec<_> =
        (0..20).map(|_| party.get(peer.endpoint, &key, 8, vec![0; WRITTEN])).collect();
    kill(&peer);
    let last = party.get(peer.endpoint, &key, 8, vec![0; WRITTEN]);
    for get in gets {
        match party.finish(get).ok() {
            Ok(done) => assert!(done.data() == Some(&sample(0, READ)[8..][..WRITTEN])),
            Err(why) => assert_eq!(why.kind(), PeerLost, "{why}"),
        }
    }
    assert_lost(party, &peer, [last]);

    let mut peer = invite(party);
    peer.chat(party);
    peer.part(party);
}

#[test]
fn a_killed_peer_fails_what_is_pending_on_rc() {
    guest::run(&near(EXTENDED, outlive_peers));
}

#[test]
fn a_killed_peer_fails_what_is_pending_on_ud() {
    guest::run(&near(UD, outlive_peers));
}

fn wait_for_stopped_peer() {
    let (mut party, mut stopped) = pair();
    let party = &mut party;
    let mut other = invite(party);
    let (to, key) = (stopped.endpoint, stopped.region(party, 8));
    stopped.process.stop();
    // More than its window, and than a peer's share of the buffers.
    let mut pending: Vec<_> = (0..300).map(|n| party.tag_send(to, n, sample(n, 5000))).collect();
    pending.push(party.get(to, &key, 0, vec![0; 8]));
    other.chat(party);
    party.expect_nothing(Duration::from_millis(2500));
    other.send(party, Kind::Tagged, 50, 5000);
    stopped.process.resume();
    stopped.order(party, "receive Tagged 0 300 5000");
    pending.into_iter().for_each(|op| party.settle(op));
    stopped.put_and_get(party, &key, 8);
    stopped.part(party);
    other.part(party);
}

#[test]
fn a_stopped_peer_is_not_dead_and_holds_up_no_other() {
    for mode in [CLASSIC, UD] {
        guest::run(&near(mode, wait_for_stopped_peer).set("rdma_timeout", "100ms"));
    }
}

/// Both sides learn of `fault`, and once it is mended a new connection works.
fn lose_the_way(fault: fn()) {
    let (mut party, peer) = pair();
    let party = &mut party;
    let receive = peer.receive_part(party);
    fault();
    let send = party.tag_send_sync(peer.endpoint, 1, "anyone?");
    assert_lost(party, &peer, [receive, send]);
    peer.expect(party, "PeerLost");
    peer.order(party, "lost");
    guest::mend();
    let mut peer = invite(party);
    peer.chat(party);
    peer.part(party);
}

#[test]
fn a_way_that_goes_silent_fails_the_endpoint_on_both_sides() {
    for mode in [CLASSIC, UD] {
        let near = near(mode, || lose_the_way(|| guest::lose(0, 100)));
        guest::run(&near.set("rdma_timeout", "100ms"));
    }
}

#[test]
fn a_header_port_that_goes_down_fails_the_endpoint_on_both_sides() {
    for mode in [EXTENDED, UD] {
        let near = near(mode, || lose_the_way(|| guest::take_down(0)));
        guest::run(&near.set("rdma_timeout", "100ms"));
    }
}

#[test]
fn a_port_that_stays_down_ends_an_idle_connection() {
    let near = near(CLASSIC, || {
        let (mut party, peer) = pair();
        guest::take_down(0);
        party.expect_lost(peer.endpoint);
        peer.order(&mut party, "lost");
    });
    guest::run(&near.set("rdma_timeout", "100ms"));
}

/// A first get on `rc`, and silence on `ud`, each leave a message unacknowledged on the socket.
#[test]
fn a_silent_host_is_reported_while_its_socket_has_output() {
    for mode in [CLASSIC, UD] {
        let near = near(mode, || {
            let (mut party, peer) = pair();
            let key = peer.region(&mut party, 8);
            guest::lose(0, 100);
            guest::silence_sockets();
            let get = party.get(peer.endpoint, &key, 0, vec![0; 8]);
            assert_lost(&mut party, &peer, [get]);
            peer.order(&mut party, "lost");
        });
        guest::run(&near.set("keepalive_timeout", "3s").set("rdma_timeout", "1 min"));
    }
}
