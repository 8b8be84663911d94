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
