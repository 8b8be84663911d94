//! What happens to a striped message when a rail, a peer or an endpoint ends under it.

use crate::kit::net::FAR;
use crate::kit::*;
use crate::rails::{Heading, Hosts, census, near_side};
use plait::ErrorKind::{Canceled, PeerLost};
use std::time::Duration;

const KEEPALIVE: Duration = Duration::from_secs(2);
/// The far end of the second cable.
const SECOND: &str = "10.77.1.2";

/// Runs `body` for a message that comes in, and for one that goes out.
fn run(body: fn()) {
    let near = near_side(body).set("keepalive_timeout", KEEPALIVE.as_secs()).set("max_rails", 3);
    let copies = [true, false].map(|incoming| near.clone().with("incoming", incoming).start());
    copies.into_iter().for_each(Process::finish);
}

fn heading() -> Heading {
    if param("incoming") { Heading::In } else { Heading::Out }
}

/// Returns after a message has come through `fault`, which ends the second of three rails.
fn survive(fault: fn()) -> Hosts {
    let mut hosts = Hosts::with_rails(3);
    let op = hosts.start_midway(heading());
    fault();
    hosts.finish(heading(), op);
    hosts.assert_uses(&[0, 2]);
    hosts
}

#[test]
fn a_rail_whose_link_goes_down_gives_its_work_to_the_others() {
    run(|| survive(|| net::ip("link set dev eth1 down")).part());
}

#[test]
fn a_rail_that_goes_silent_gives_its_work_to_the_others() {
    run(|| survive(|| net::lose_packets_to(SECOND)).part());
}

#[test]
fn a_rail_that_is_reset_gives_its_work_to_the_others() {
    run(|| survive(|| net::reset_connection_to(SECOND)).part());
}

#[test]
fn the_header_lane_carries_on_alone_until_a_rail_is_made_again() {
    run(|| {
        let mut hosts = Hosts::with_rails(2);
        let op = hosts.start_midway(heading());
        net::reset_connection_to(SECOND);
        hosts.finish(heading(), op);
        until(|| {
            std::thread::sleep(Duration::from_secs(1));
            hosts.used(heading()) == [0, 1]
        });
        hosts.part();
    });
}

fn fail(fault: fn()) {
    let mut hosts = Hosts::with_rails(2);
    let op = hosts.start_midway(heading());
    fault();
    assert_fails(hosts.party.finish(op), PeerLost);
    hosts.party.expect_lost(hosts.endpoint);
    hosts.expect(Err(PeerLost));
    assert_eq!(census(), [0, 1]);
    hosts.dismiss();
}

#[test]
fn a_header_lane_that_goes_silent_fails_the_endpoint() {
    run(|| fail(|| net::lose_packets_to(FAR)));
}

#[test]
fn a_header_lane_that_is_reset_fails_the_endpoint() {
    run(|| fail(|| net::reset_connection_to(FAR)));
}

#[test]
fn a_killed_peer_fails_the_endpoint() {
    run(|| {
        let mut hosts = Hosts::with_rails(2);
        let op = hosts.start_midway(heading());
        hosts.far.kill();
        assert_fails(hosts.party.finish(op), PeerLost);
        hosts.party.expect_lost(hosts.endpoint);
        assert_eq!(census(), [0, 1]);
    });
}

#[test]
fn a_stopped_peer_keeps_its_rails() {
    run(|| {
        let mut hosts = Hosts::with_rails(2);
        let op = hosts.start_midway(heading());
        hosts.far.stop();
        hosts.party.expect_nothing(KEEPALIVE * 2);
        hosts.far.resume();
        hosts.finish(heading(), op);
        assert_eq!(census()[0], 2);
        hosts.assert_uses(&[0, 1]);
        hosts.part();
    });
}

#[test]
fn sends_and_flushes_do_not_wait_for_a_read_from_a_stopped_peer() {
    near_side(|| {
        let mut hosts = Hosts::with_rails(2);
        let (op, endpoint) = (hosts.start_midway(Heading::In), hosts.endpoint);
        hosts.far.stop();
        hosts.party.expect_nothing(Duration::from_millis(100));
        let burst: Vec<_> =
            (0..50).map(|n| hosts.party.tag_send(endpoint, n, sample(n, 8))).collect();
        burst.into_iter().for_each(|send| hosts.party.settle(send));
        hosts.party.succeed(|it| it.flush(endpoint));
        hosts.far.resume();
        hosts.finish(Heading::In, op);
        for n in 0..50 {
            hosts.far.say(format!("note {n}"));
            hosts.expect(Ok(()));
        }
        hosts.part();
    })
    .run();
}

#[test]
fn a_cancel_comes_too_late() {
    run(|| {
        let mut hosts = Hosts::with_rails(2);
        let op = hosts.start_midway(heading());
        _ = hosts.party.cancel(op.pending().unwrap());
        hosts.finish(heading(), op);
        hosts.part();
    });
}

#[test]
fn a_close_lets_the_message_finish() {
    run(|| {
        let mut hosts = Hosts::with_rails(2);
        let op = hosts.start_midway(heading());
        let close = hosts.party.close(hosts.endpoint);
        hosts.finish(heading(), op);
        hosts.far.say("serve");
        hosts.party.settle(close);
        hosts.party.progress_until(|_| census() == [0, 1]);
        hosts.dismiss();
    });
}

#[test]
fn an_abort_closes_every_rail() {
    run(|| {
        let mut hosts = Hosts::with_rails(2);
        let op = hosts.start_midway(heading());
        hosts.party.succeed(|it| it.abort(hosts.endpoint));
        assert_fails(hosts.party.finish(op), Canceled);
        assert_eq!(census(), [0, 1]);
        hosts.expect(Err(PeerLost));
        hosts.dismiss();
    });
}

#[test]
fn a_forked_child_leaves_the_rails_alone() {
    run(|| {
        let mut hosts = Hosts::with_rails(2);
        let op = hosts.start_midway(heading());
        // SAFETY: the child ends without touching the original again.
        os::join(os::fork(|| drop(unsafe { std::ptr::read(&hosts.party) })));
        hosts.finish(heading(), op);
        assert_eq!(census()[0], 2);
        hosts.part();
    });
}
