//! A bulk rail that is lost under a message.

use crate::guest::{self, growth};
use crate::kit::*;
use crate::pair::*;
use std::time::Duration;

/// `fault` comes when both rails have carried a share of a long message.
fn survive(fault: fn(&mut Party)) {
    let (mut party, mut peer) = pair();
    let party = &mut party;
    assert_eq!(peer.path(party).devices, ["rxe0:1", "rxe2:1"]);
    peer.order(party, "path rc rxe1:1,rxe3:1");
    // The first large message in each direction asks for the rail.
    for (device, carry) in [(2, Peer::receive as fn(&mut _, &mut _, _, _, _)), (3, Peer::send)] {
        let before = guest::arrived()[device];
        until(|| {
            carry(&mut peer, party, Kind::Tagged, 1, READ);
            guest::arrived()[device] > before + READ / 4
        });
    }
    let (before, is_incoming) = (guest::arrived(), param("incoming"));
    let op = if is_incoming { peer.receive_part(party) } else { peer.send_part(party) };
    let [first, second] = if is_incoming { [0, 2] } else { [1, 3] };
    let shares = || growth(before, guest::arrived());
    until(|| shares()[first].min(shares()[second]) >= 256 << 10);
    fault(party);
    assert!(shares()[first] + shares()[second] < LONG, "the fault came too late");
    if is_incoming {
        finish_long(party, op).unwrap();
        peer.expect(party, "ok");
    } else {
        peer.order(party, "finish");
        party.settle(op);
    }
    assert!(shares()[first] > shares()[second], "{:?}", shares());
    peer.chat(party);
    peer.part(party);
}

fn run(mode: Mode, is_incoming: bool, timeout: &str, body: fn()) {
    let near = with_two_rails(near(mode, body)).with("incoming", is_incoming);
    guest::run(&near.set("rdma_timeout", timeout));
}

#[test]
fn a_rail_whose_link_goes_down_gives_its_work_to_the_other() {
    run(CLASSIC, false, "250ms", || survive(|_| guest::take_down(2)));
}

#[test]
fn a_rail_that_goes_silent_gives_its_work_to_the_other() {
    run(EXTENDED, true, "100ms", || survive(|_| guest::lose(1, 100)));
}

/// The device would go on trying for longer than the test waits.
#[test]
fn reads_that_are_in_flight_when_a_link_goes_down_are_made_again_at_once() {
    run(CLASSIC, true, "30s", || {
        survive(|party| {
            guest::lose(1, 100);
            until(|| {
                party.expect_nothing(Duration::from_millis(10));
                guest::dropped(2) > 0
            });
            guest::take_down(2);
        })
    });
}
