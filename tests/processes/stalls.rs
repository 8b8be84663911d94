//! Peers that live, but are stopped or make no call for a long time.

use crate::kit::*;
use plait::ErrorKind::{Canceled, PeerLost, TimedOut};
use plait::{Buffer, Delivery, Endpoint, Filter};
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

/// More than the socket buffers of both sides hold.
pub const BULK: usize = 32 << 20;
const SHORT: Duration = Duration::from_millis(50);

/// Matches the starter's bulk message, and returns its receive without reading any of it.
pub fn match_bulk(party: &mut Party) -> plait::Op {
    party.progress_until(|it| it.try_probe(0).unwrap().is_some());
    let receive = party.tag_recv(0, vec![0; BULK]);
    party.progress();
    say("matched");
    receive
}

/// Sends a bulk message to a peer that calls [`match_bulk`], until the connection takes no more.
pub fn clog(party: &mut Party, to: Endpoint, peer: &Process) -> plait::Op {
    let send = party.tag_send(to, 0, sample(0, BULK));
    party.succeed(|it| it.flush(to));
    peer.expect("matched");
    party.expect_nothing(SHORT);
    party.progress_until(|it| {
        let path = it.path(to).unwrap();
        path.transport != "tcp" || net::faces_full_window(path)
    });
    send
}

#[test]
fn a_stopped_or_busy_peer_is_spared_and_then_gets_everything() {
    const COUNT: u64 = 3000;
    fn clogged() {
        let (mut party, endpoint) = Party::join();
        let bulk = match_bulk(&mut party);
        expect("go on");
        assert!(party.finish(bulk).ok().unwrap().data() == Some(sample(0, BULK)));
        for kind in [Kind::Active, Kind::Tagged, Kind::Stream] {
            (0..COUNT).for_each(|index| party.check(kind, endpoint, index, 100).unwrap());
        }
        party.succeed(|it| it.close(endpoint));
    }
    fn idle() {
        let (mut party, endpoint) = Party::join();
        expect("go on");
        party.answer(endpoint);
        party.succeed(|it| it.close(endpoint));
    }
    let sender = role("sender", || {
        let mut party = Party::new();
        let quiet = [(); 2].map(|()| party.invite(&role("idle peer", idle)));
        let full = [(); 2].map(|()| party.invite(&role("clogged peer", clogged)));
        let mut sends: Vec<_> = full.iter().map(|(to, peer)| clog(&mut party, *to, peer)).collect();
        // One of each is stopped, and the other only makes no call.
        let stopped = [&quiet[0].1, &full[0].1];
        stopped.into_iter().for_each(Process::stop);
        for (to, kind) in full.iter().flat_map(|(to, _)| KINDS.map(|kind| (*to, kind))) {
            sends.extend((0..COUNT).map(|index| party.send(kind, to, index, sample(index, 100))));
        }
        let nobody = party.tag_recv(u64::MAX, Buffer::EMPTY);
        assert_fails(party.wait_timeout(nobody, Duration::from_secs(7)), TimedOut);

        stopped.into_iter().for_each(Process::resume);
        full.iter().for_each(|(_, peer)| peer.say("go on"));
        sends.into_iter().for_each(|send| party.settle(send));
        for (endpoint, peer) in full {
            party.progress_until(|_| peer.has_ended());
            peer.finish();
            party.succeed(|it| it.close(endpoint));
        }
        while party.next_event().is_some() {}
        for (endpoint, peer) in quiet {
            peer.say("go on");
            party.converse(endpoint);
            party.see_off(endpoint, peer);
        }
    });
    sender.set("keepalive_timeout", "2s").run_over(WAYS_AND_TLS);
}

#[test]
fn cancels_and_deadlines_need_no_answer_from_a_stopped_peer() {
    let sender = role("sender", || {
        let (mut party, to, peer) = Party::meet(&role("receiver", || {
            let (mut party, from) = Party::join();
            expect("go on");
            party.progress_until(|it| it.try_probe(7).unwrap().is_some());
            party.check(Kind::Tagged, from, 7, 1 << 20).unwrap();
            party.progress_until_cue(std::io::stdin());
        }));
        peer.stop();
        for why in [Canceled, TimedOut] {
            let ops = [
                party.tag_send(to, 1, sample(1, BULK)),
                party.tag_send_sync(to, 2, "small"),
                party.am_send_with(to, 3, b"", sample(3, BULK), Delivery::Rendezvous),
                party.am_send_with(to, 4, b"", sample(4, BULK), Delivery::Eager),
                party.stream_send(to, sample(5, BULK)),
                party.tag_recv(Filter::ANY.sent_by(to), vec![0; BULK]),
                party.stream_recv(to, vec![0; 8]),
            ];
            party.expect_nothing(SHORT);
            for request in ops.iter().map(|op| op.pending().unwrap()) {
                match why {
                    Canceled => party.cancel(request).unwrap(),
                    _ => party.set_timeout(request, SHORT).unwrap(),
                }
            }
            ops.into_iter().for_each(|op| assert_fails(party.finish(op), why));
        }
        peer.resume();
        peer.say("go on");
        party.succeed(|it| it.tag_send(to, 7, sample(7, 1 << 20)));
        peer.say("sent");
        peer.finish();
    });
    sender.run_over(WAYS_AND_TLS);
}

#[test]
fn a_sender_can_leave_a_receiver_that_stopped_mid_transfer() {
    let sender = role("sender", || {
        let (mut party, to, peer) = Party::meet(&role("receiver", || {
            let (mut party, from) = Party::join();
            let bulk = match_bulk(&mut party);
            expect("go on");
            assert_fails(party.finish(bulk), PeerLost);
            party.expect_lost(from);
        }));
        let send = clog(&mut party, to, &peer);
        peer.stop();
        match &*param::<String>("leave_by") {
            "drop" => party.leave(),
            "abort" => {
                party.succeed(|it| it.abort(to));
                assert_fails(party.finish(send), Canceled);
            }
            _ => {
                let close = party.close(to);
                party.set_timeout(close.pending().unwrap(), SHORT).unwrap();
                assert_fails(party.finish(close), TimedOut);
                assert!(party.finish(send).error().is_some());
            }
        }
        peer.resume();
        peer.say("go on");
        peer.finish();
    });
    for leave_by in ["drop", "abort", "close with a deadline"] {
        sender.clone().with("leave_by", leave_by).run_over(WAYS_AND_TLS);
    }
}

#[test]
fn a_receiver_can_leave_a_sender_that_stopped_after_announcing() {
    let receiver = role("receiver", || {
        let (mut party, from, peer) = Party::meet(&role("sender", || {
            let (mut party, to) = Party::join();
            let send = party.tag_send(to, 0, sample(0, BULK));
            expect("go on");
            assert_fails(party.finish(send), PeerLost);
        }));
        party.progress_until(|it| it.try_probe(0).unwrap().is_some());
        peer.stop();
        let receive = party.tag_recv(0, vec![0; BULK]);
        party.expect_nothing(SHORT);
        let mut kept = None;
        if param("drops") {
            party.leave();
        } else {
            party.succeed(|it| it.abort(from));
            let done = party.finish(receive);
            assert_eq!(done.error().map(plait::Error::kind), Some(Canceled));
            kept = done.into_buffer().into_vec().ok();
        }
        peer.resume();
        peer.say("go on");
        peer.finish();
        assert!(kept.is_none_or(|it| it == vec![0; BULK]), "written after its completion");
    });
    for drops in [false, true] {
        receiver.clone().with("drops", drops).run_over(WAYS_AND_TLS);
    }
}

/// Starts a receive whose sender stops at the last moment before it writes into the buffer.
fn stopped_writer() -> (Party, Endpoint, Process, plait::Op) {
    let (mut party, from, peer) = Party::meet(&role("writer", || {
        let (mut party, to) = Party::join();
        copies::STOP_IN_WRITE.store(true, Relaxed);
        assert_fails(party.complete(|it| it.tag_send(to, 0, sample(0, BULK))), PeerLost);
    }));
    let receive = party.tag_recv(0, vec![0; BULK]);
    party.progress_until(|_| peer.is_stopped());
    (party, from, peer, receive)
}

#[test]
fn an_abort_waits_for_a_stopped_direct_write_until_it_ends_or_dies() {
    let receiver = role("receiver", || {
        let (mut party, from, peer, receive) = stopped_writer();
        let abort = party.abort(from);
        party.expect_nothing(6 * SHORT);
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(SHORT);
                if param("kills") { peer.kill() } else { peer.resume() }
            });
            party.settle(abort);
        });
        let done = party.finish(receive);
        assert_eq!(done.error().map(plait::Error::kind), Some(Canceled));
        let mut buffer = done.into_buffer().into_vec().unwrap();
        buffer.fill(0);
        until(|| peer.has_ended());
        assert!(buffer == vec![0; BULK], "written after its completion");
    });
    for kills in [false, true] {
        receiver.clone().with("kills", kills).over(SHM_DIRECT).run();
    }
}

#[test]
fn a_dropped_worker_frees_no_buffer_that_a_stopped_peer_will_write() {
    let receiver = role("receiver", || {
        let (party, _, peer, _receive) = stopped_writer();
        party.leave();
        // Were the buffer freed, one of these would take its addresses.
        let heirs = [(); 3].map(|()| vec![1u8; BULK]);
        peer.resume();
        peer.finish();
        assert!(heirs.iter().all(|it| *it == vec![1; BULK]));
    });
    receiver.over(SHM_DIRECT).run();
}

#[test]
fn a_receiver_may_first_make_progress_after_the_handshake_time_limit() {
    let receiver = role("receiver", || {
        let mut party = Party::new();
        let sender = role("sender", || {
            let mut party = Party::new();
            let to = party.dial(&hear());
            let first = party.tag_send(to, 99, sample(99, 8));
            party.progress();
            say("dialling");
            party.settle(first);
            party.answer(to);
            party.succeed(|it| it.close(to));
        });
        let sender = sender.start();
        sender.say(party.contact());
        sender.expect("dialling");
        thread::sleep(Duration::from_millis(2500));
        let from = party.admit();
        party.check(Kind::Tagged, from, 99, 8).unwrap();
        party.converse(from);
        party.see_off(from, sender);
    });
    let receiver = receiver.set("handshake_timeout", "2s");
    thread::scope(|scope| {
        for contact in CONTACTS {
            let receiver = receiver.clone().with("contact", contact);
            scope.spawn(move || receiver.run_over(TRANSPORTS));
        }
    });
}

#[test]
fn sends_arrive_while_the_sender_makes_no_further_call() {
    const BURST: u64 = 100;
    let receiver = role("receiver", || {
        let (mut party, from, sender) = Party::meet(&role("sender", || {
            let (mut party, to) = Party::join();
            for (kind, count) in KINDS.into_iter().flat_map(|kind| [(kind, 1), (kind, BURST)]) {
                // On TCP, those that closely follow the first are held back to leave together.
                (0..count).for_each(|index| _ = party.send(kind, to, index, sample(index, 8)));
                expect("arrived");
            }
        }));
        for (kind, count) in KINDS.into_iter().flat_map(|kind| [(kind, 1), (kind, BURST)]) {
            (0..count).for_each(|index| party.check(kind, from, index, 8).unwrap());
            // Long enough for the sender's service thread to fall asleep.
            thread::sleep(SHORT);
            sender.say("arrived");
        }
        sender.finish();
    });
    receiver.run_over(&[SHM_DIRECT, TCP, TLS]);
}

#[test]
fn a_stopped_peer_that_holds_every_shared_chunk_holds_up_no_other() {
    const ENDPOINTS: usize = 40;
    /// More than a lane has in flight.
    const LEN: usize = 3 << 20;
    let sender = role("sender", || {
        let mut party = Party::new();
        let hoarder = role("hoarder", || {
            let (mut party, contact) = (Party::new(), hear());
            let endpoints = [(); ENDPOINTS].map(|()| party.dial(&contact));
            let receives =
                endpoints.map(|from| party.tag_recv(Filter::ANY.sent_by(from), vec![0; LEN]));
            endpoints.into_iter().for_each(|to| party.succeed(|it| it.flush(to)));
            expect("announced");
            party.expect_nothing(SHORT);
            say("matched");
            expect("go on");
            for receive in receives {
                assert!(party.finish(receive).ok().unwrap().data() == Some(sample(0, LEN)));
            }
        });
        let hoarder = hoarder.start();
        hoarder.say(party.contact());
        let endpoints = [(); ENDPOINTS].map(|()| party.admit());
        let (other, peer) = party.invite(&role("other peer", Party::answerer));
        let sends = endpoints.map(|to| party.tag_send(to, 0, sample(0, LEN)));
        hoarder.say("announced");
        hoarder.expect("matched");
        hoarder.stop();
        party.expect_nothing(SHORT);

        party.converse(other);
        party.see_off(other, peer);
        hoarder.resume();
        hoarder.say("go on");
        sends.into_iter().for_each(|send| party.settle(send));
        hoarder.finish();
    });
    sender.over(SHM).run();
}
