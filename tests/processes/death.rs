//! Peers that are killed. As in every role, SIGPIPE would end the survivor.

use crate::kit::*;
use plait::ErrorKind::{PeerLost, Unreachable};
use plait::{Endpoint, Event, Filter};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

const LARGE: usize = 4 << 20;

/// Runs `survivor` with each sort of traffic, and with the kill at several points in it.
fn amid_traffic(survivor: Role) {
    for (kind, len) in KINDS.into_iter().flat_map(|kind| [(kind, 100), (kind, LARGE)]) {
        for (contact, delay_us) in [("listener", 0), ("address", 700), ("listener", 4000)] {
            let survivor = survivor.clone().with("kind", kind).with("len", len);
            survivor.with("contact", contact).with("delay_us", delay_us).run_over(WAYS_AND_TLS);
        }
    }
}

fn pour_for_ever(party: &mut Party, to: Endpoint, each: &mut dyn FnMut(u64)) -> plait::Error {
    let len = param("len");
    let window = if len == LARGE { 4 } else { 2000 };
    party.pour((param("kind"), len), to, (u64::MAX, window), each).unwrap_err()
}

fn drain_for_ever(party: &mut Party, from: Endpoint, each: &mut dyn FnMut(u64)) -> plait::Error {
    let (kind, len) = (param("kind"), param("len"));
    let next = |index| {
        each(index);
        party.check(kind, from, index, len).err()
    };
    (0..).find_map(next).unwrap()
}

fn victim() {
    let (mut party, endpoint) = Party::join();
    if param("forks") {
        say(os::fork(|| thread::sleep(2 * PATIENCE)).as_raw_pid());
    }
    let flow = if param("victim_sends") { pour_for_ever } else { drain_for_ever };
    panic!("the victim outlived its endpoint: {}", flow(&mut party, endpoint, &mut drop));
}

fn survivor() {
    let (mut party, endpoint, victim) = Party::meet(&role("victim", victim));
    let heir = param::<bool>("forks").then(|| victim.hear());
    let flow = if param("victim_sends") { drain_for_ever } else { pour_for_ever };
    let under_way = if param::<usize>("len") == LARGE { 5 } else { 5000 };
    let mut was_killed = false;
    let why = thread::scope(|scope| {
        flow(&mut party, endpoint, &mut |index| {
            if index == under_way {
                was_killed = true;
                scope.spawn(|| {
                    thread::sleep(Duration::from_micros(param("delay_us")));
                    victim.kill();
                });
            }
        })
    });
    assert!(was_killed && why.kind() == PeerLost, "{why:?}");
    assert_fails(party.complete(|it| it.tag_send_sync(endpoint, 0, "late")), PeerLost);
    assert_fails(party.complete(|it| it.close(endpoint)), PeerLost);
    if let Some(pid) = heir {
        assert!(!os::status(&format!("/proc/{pid}"), "State").starts_with('Z'));
    }
    party.leave();
}

#[test]
fn a_sender_killed_mid_transfer_fails_the_receives() {
    amid_traffic(role("receiver", survivor).with("victim_sends", true).with("forks", false));
}

#[test]
fn a_receiver_killed_mid_transfer_fails_the_sends() {
    amid_traffic(role("sender", survivor).with("victim_sends", false).with("forks", false));
}

#[test]
fn a_forked_child_does_not_hide_the_death_of_a_sender() {
    amid_traffic(role("receiver", survivor).with("victim_sends", true).with("forks", true));
}

#[test]
fn a_forked_child_does_not_hide_the_death_of_a_receiver() {
    amid_traffic(role("sender", survivor).with("victim_sends", false).with("forks", true));
}

fn bystander() {
    let _connected = Party::join();
    expect("no cue, but death");
}

#[test]
fn sending_to_a_peer_whose_death_is_unnoticed_raises_no_signal() {
    let survivor = role("survivor", || {
        let (mut party, endpoint, victim) = Party::meet(&role("victim", bystander));
        victim.kill();
        until(|| victim.has_ended());
        // The first write draws a reset, and only later ones find the pipe broken.
        for index in 0..5 {
            _ = party.tag_send(endpoint, index, "anyone?");
            thread::sleep(Duration::from_millis(5));
        }
        assert_fails(party.complete(|it| it.tag_send_sync(endpoint, 0, "no")), PeerLost);
    });
    survivor.run_over(&[SHM_DIRECT, TCP, TLS]);
}

#[test]
fn a_death_wakes_a_survivor_that_sleeps_on_the_descriptor() {
    let survivor = role("survivor", || {
        let (mut party, endpoint, victim) = Party::meet(&role("victim", bystander));
        let pending = [
            party.tag_recv(Filter::ANY.sent_by(endpoint), vec![0; 8]),
            party.stream_recv(endpoint, vec![0; 8]),
            party.tag_send(endpoint, 0, sample(0, LARGE)),
            party.stream_send(endpoint, sample(0, LARGE)),
        ];
        party.progress_until(|it| {
            it.arm().unwrap() && !os::any_readable(&[it.as_fd()], Duration::from_millis(100))
        });
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(50));
                victim.kill();
            });
            assert!(os::any_readable(&[party.as_fd()], PATIENCE), "nothing woke the sleeper");
        });
        while party.progress() {}
        for op in pending {
            let done = party.test(op.pending().unwrap()).unwrap();
            assert_fails(done.expect("the wake-up brought no completion"), PeerLost);
        }
        party.expect_lost(endpoint);
        party.progress_until(|it| it.arm().unwrap());
    });
    survivor.run_over(WAYS_AND_TLS);
}

#[test]
fn a_receive_from_any_peer_outlives_one_and_takes_the_message_of_another() {
    let survivor = role("survivor", || {
        let (mut party, doomed, victim) = Party::meet(&role("victim", bystander));
        let (other, sender) = party.invite(&role("sender", || {
            let (mut party, endpoint) = Party::join();
            expect("send");
            party.succeed(|it| it.tag_send(endpoint, 1, sample(1, LARGE)));
        }));
        let receive = party.tag_recv(1, vec![0; LARGE]);
        victim.kill();
        party.expect_lost(doomed);
        sender.say("send");
        let done = party.finish(receive).ok().unwrap();
        assert_eq!(done.endpoint(), Some(other));
        assert!(done.data() == Some(sample(1, LARGE)));
        sender.finish();
    });
    survivor.run_over(WAYS);
}

#[test]
fn what_a_dead_peer_delivered_can_be_received_but_not_what_it_announced() {
    let survivor = role("survivor", || {
        let (mut party, endpoint, victim) = Party::meet(&role("victim", || {
            let (mut party, endpoint) = Party::join();
            party.succeed(|it| it.tag_send(endpoint, 0, sample(0, 100)));
            party.succeed(|it| it.stream_send(endpoint, sample(1, 100)));
            party.succeed(|it| it.tag_send(endpoint, 2, sample(2, LARGE)));
        }));
        party.progress_until(|it| it.try_probe(2).unwrap().is_some());
        victim.kill();
        party.expect_lost(endpoint);
        party.check(Kind::Tagged, endpoint, 0, 100).unwrap();
        party.check(Kind::Stream, endpoint, 1, 100).unwrap();
        assert_eq!(party.try_probe(Filter::ANY).unwrap(), None);
    });
    survivor.run_over(WAYS);
}

#[test]
fn a_restarted_peer_is_reached_by_a_new_endpoint_only() {
    fn server() {
        let mut party = Party::new();
        say(party.contact());
        let endpoint = party.admit();
        party.answer(endpoint);
        party.progress_until_cue(std::io::stdin());
    }
    let client = role("client", || {
        net::ip("link set dev lo up");
        let (mut party, first) = (Party::new(), role("server", server).start());
        let contact = first.hear();
        let old = party.dial(&contact);
        party.converse(old);
        first.kill();
        party.expect_lost(old);
        until(|| first.has_ended());

        let mut second = role("second server", server);
        if contact.contains(':') {
            second = second.with("contact", &contact);
        } else {
            let stale = party.dial(&contact);
            assert_fails(party.complete(|it| it.flush(stale)), Unreachable);
            assert!(matches!(party.event(), Event::Failed(it, _) if it == stale));
        }
        let second = second.start();
        let new = party.dial(&second.hear());
        party.converse(new);
        assert_fails(party.complete(|it| it.tag_send(old, 0, "still there?")), PeerLost);
        assert_fails(party.complete(|it| it.stream_recv(old, vec![0])), PeerLost);
    });
    // On a host of its own, nobody else can take the port in between.
    for contact in CONTACTS {
        client.clone().on_own_host().with("contact", contact).run_over(WAYS);
    }
}

#[test]
fn clients_killed_while_they_connect_leave_nothing_open() {
    let server = role("server", || {
        let (mut party, endpoint, first) = Party::meet(&role("client", Party::answerer));
        party.converse(endpoint);
        party.see_off(endpoint, first);
        party.succeed(|it| it.close(endpoint));
        let contact = party.contact();
        let open = || os::list("/proc/self/fd").len();
        let at_rest = open();

        let client = role("client", || {
            let (mut party, contact) = (Party::new(), hear());
            say("dialling");
            let endpoints = [(); 50].map(|()| party.dial(&contact));
            endpoints.into_iter().for_each(|to| _ = party.tag_send(to, 0, "hello"));
            party.progress_until(|_| false);
        });
        for delay_us in (0..4000).step_by(200) {
            let client = client.start();
            client.say(&contact);
            client.expect("dialling");
            thread::sleep(Duration::from_micros(delay_us));
            client.kill();
        }
        party.progress_until(|it| {
            while let Some(event) = it.next_event() {
                match event {
                    Event::Incoming(request) => _ = it.accept(request),
                    Event::Failed(endpoint, _) => _ = it.abort(endpoint),
                    other => assert!(matches!(other, Event::Joined(_)), "{other:?}"),
                }
            }
            open() <= at_rest
        });
    });
    for contact in CONTACTS {
        server.clone().with("contact", contact).run_over(TRANSPORTS);
    }
}
