//! A low limit on locked memory, as containers often have.

use crate::guest::{self, growth};
use crate::kit::*;
use crate::pair::*;

const LARGE: usize = 4 << 20;

fn limited(mode: Mode, [ours, theirs]: [u64; 2], body: fn()) -> Role {
    near(mode, body).with("memlock", ours).with("far_memlock", theirs)
}

/// The peer starts first, so that it does not inherit our limit.
fn start() -> (Party, Process) {
    let process = far().start();
    limit_locked_memory(param("memlock"));
    (Party::new(), process)
}

#[test]
fn what_cannot_be_pinned_goes_through_bounce_buffers() {
    for (mode, limits) in [(CLASSIC, [1 << 20, 0]), (EXTENDED, [1 << 20; 2])] {
        guest::run(&limited(mode, limits, || {
            let (mut party, process) = start();
            let (mut peer, before) = (Peer::welcome(&mut party, process), guest::arrived());
            assert_eq!(peer.path(&party).transport, "rc");
            peer.send(&mut party, Kind::Tagged, 1, LARGE);
            peer.receive(&mut party, Kind::Tagged, 1, LARGE);
            let key = peer.region(&mut party, LARGE);
            peer.put_and_get(&mut party, &key, LARGE);
            let arrived = growth(before, guest::arrived());
            assert!(arrived[0].min(arrived[1]) >= 2 * LARGE, "{arrived:?}");
            peer.part(&mut party);
        }));
    }
}

/// The buffers of `ud` are smaller, and still fit.
#[test]
fn with_no_room_for_the_buffers_of_rc_it_falls_back_and_says_why() {
    let cases = [(64 << 10, 0, "tcp"), (0, 64 << 10, "tcp"), (64 << 10, 64 << 10, "ud")];
    for (ours, theirs, next) in cases {
        let near = near_with_tcp(|| {
            let (mut party, process) = start();
            let mut peer = Peer::welcome(&mut party, process);
            crate::choice::assert_passed_over(
                &peer.path(&party),
                &param::<String>("next"),
                "ulimit -l",
            );
            peer.send(&mut party, Kind::Tagged, 1, WRITTEN);
            peer.receive(&mut party, Kind::Tagged, 1, WRITTEN);
            peer.part(&mut party);
        });
        let near = near.set("transports", if next == "ud" { "rc,ud,tcp" } else { "rc,tcp" });
        guest::run(&near.with("next", next).with("memlock", ours).with("far_memlock", theirs));
    }
}

#[test]
fn with_no_room_and_no_other_transport_it_fails_and_says_why() {
    for (mode, limits) in [(CLASSIC, [64 << 10, 0]), (EXTENDED, [0, 64 << 10])] {
        guest::run(&limited(mode, limits, || {
            let dialler = on_far_side(|| {
                limit_locked_memory(param("far_memlock"));
                crate::choice::fail_to_dial();
            });
            let dialler = dialler.with("reason", "ulimit -l").start();
            limit_locked_memory(param("memlock"));
            let mut party = Party::new();
            dialler.say(party.contact());
            dialler.finish();
        }));
    }
}

/// Sends new buffers of 1 MiB, whose pins are then idle, and gives them back.
fn send_and_keep(party: &mut Party, peer: &mut Peer, count: u64) -> Vec<plait::Buffer> {
    let send = |index| {
        peer.process.say(format!("receive Tagged {index} 1 {READ}"));
        let sent =
            party.complete(|it| it.tag_send(peer.endpoint, index, sample(index, READ).to_vec()));
        peer.expect(party, "ok");
        sent.ok().unwrap().into_buffer()
    };
    (0..count).map(send).collect()
}

#[test]
fn idle_pins_make_way_for_a_region() {
    guest::run(&limited(CLASSIC, [8 << 20, 0], || {
        let (mut party, process) = start();
        let mut peer = Peer::welcome(&mut party, process);
        let _kept = send_and_keep(&mut party, &mut peer, 6);
        assert!(os::memory("VmPin") > 6 << 20, "the pins were not kept");
        let region = party.context.register(vec![0; LARGE], plait::Rights::ALL).unwrap();
        assert!(region.key().as_bytes().len() > 48, "the key names no device");
        peer.part(&mut party);
    }));
}

#[test]
fn memory_that_is_freed_is_unpinned_with_no_further_call() {
    guest::run(&near(EXTENDED, || {
        // SAFETY: it only makes the allocator map and unmap such buffers one by one.
        unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 19) };
        let (mut party, mut peer) = pair();
        let before = os::memory("VmPin");
        for _ in 0..2 {
            let kept = send_and_keep(&mut party, &mut peer, 2);
            assert!(os::memory("VmPin") >= before + 2 * READ, "the pins were not kept");
            drop(kept);
            until(|| os::memory("VmPin") == before);
            // Discarded addresses are not kept again at once.
            std::thread::sleep(std::time::Duration::from_millis(300));
        }
        peer.part(&mut party);
    }));
}

/// Under this limit a worker has 31 buffers for datagrams, and each peer may fill 7.
#[test]
fn a_busy_worker_whose_buffers_are_full_is_still_reached_by_ud() {
    const PEERS: u64 = 8;
    let busy = limited(UD, [1 << 20, 0], || {
        let dialler = on_far_side(|| {
            let (mut party, contact) = (Party::new(), hear());
            for peer in 0..PEERS {
                let to = party.dial(&contact);
                party.succeed(|it| it.flush(to));
                (7 * peer..7 * peer + 7)
                    .for_each(|tag| party.succeed(|it| it.tag_send(to, tag, "hi")));
            }
            say("sent");
            serve(&mut party, std::io::stdin());
        });
        let dialler = dialler.start();
        limit_locked_memory(param("memlock"));
        let mut party = Party::new();
        dialler.say(party.contact());
        dialler.expect("sent");
        (0..7 * PEERS).for_each(|tag| party.succeed(|it| it.tag_recv(tag, vec![0; 2])));
        dialler.say("done");
        dialler.finish();
    });
    guest::run(&busy.with("contact", "address"));
}
