//! Which transport a connection takes, what it says of the others, and the settings of the network.

use crate::guest;
use crate::kit::*;
use crate::pair::*;
use crate::tap::Tap;
use plait::Path;
use std::time::Duration;

#[track_caller]
pub fn assert_passed_over(path: &Path, taken: &str, reason: &str) {
    let passed = if taken == "ud" { "rc" } else { "rdma" };
    let is_told = path.passed_over.iter().any(|(way, why)| *way == passed && why.contains(reason));
    assert!(path.transport == taken && is_told, "{path:?}");
}

/// The whole of a role whose connection fails for the parameter `reason`.
pub fn fail_to_dial() {
    let mut party = Party::new();
    let endpoint = party.dial(&hear());
    let why = party.complete(|it| it.flush(endpoint)).ok().unwrap_err();
    assert!(why.to_string().contains(&param::<String>("reason")), "{why:?}");
}

#[test]
fn rc_goes_before_tcp_and_ud_takes_the_peers_past_its_limit() {
    for contact in CONTACTS {
        let near = near_with_tcp(|| {
            let mut party = Party::new();
            let [first, second] = [(); 2].map(|()| Peer::welcome(&mut party, far().start()));
            assert_eq!(first.path(&party).transport, "rc");
            assert_passed_over(&second.path(&party), "ud", "max_rc_peers");
            for mut peer in [first, second] {
                peer.send(&mut party, Kind::Tagged, 1, WRITTEN);
                peer.part(&mut party);
            }
        });
        guest::run(&near.set("max_rc_peers", 1).with("contact", contact));
    }
}

#[test]
fn a_blocked_way_falls_back_to_tcp_and_says_why() {
    guest::run(&near_with_tcp(|| {
        guest::lose(0, 100);
        let mut party = Party::new();
        let mut peer = Peer::welcome(&mut party, far().start());
        assert_passed_over(&peer.path(&party), "tcp", "nothing gets through rxe1");
        peer.chat(&mut party);
        peer.part(&mut party);
    }));
}

#[test]
fn a_partition_or_an_address_that_the_port_lacks_is_named() {
    guest::run(&near_with_tcp(|| {
        let mut party = Party::new();
        for (setting, value) in [("rdma_pkey", "0x1234"), ("rdma_gid_index", "77")] {
            let peer = Peer::welcome(&mut party, far().set(setting, value).start());
            assert_passed_over(&peer.path(&party), "tcp", setting);
            peer.part(&mut party);

            let dialler = on_far_side(fail_to_dial).set(setting, value).set("transports", "rc,ud");
            let dialler = dialler.with("reason", setting).start();
            dialler.say(party.contact());
            dialler.finish();
        }
    }));
}

#[test]
fn the_settings_of_the_network_are_taken_and_the_traffic_class_is_on_every_packet() {
    for mode in [EXTENDED, UD] {
        let near = near(mode, || {
            let taps = [0, 1].map(Tap::on);
            let (mut party, mut peer) = pair();
            peer.chat(&mut party);
            let key = peer.region(&mut party, 8);
            peer.put_and_get(&mut party, &key, 8);
            for packets in taps.map(|tap| tap.take()) {
                assert!(!packets.is_empty() && packets.iter().all(|it| it.type_of_service == 104));
            }
            peer.part(&mut party);
        });
        let near = near.set("rdma_service_level", 3).set("rdma_traffic_class", 104);
        let near = near.set("rdma_pkey", "0x7fff").set("rdma_gid_index", 1);
        guest::run(&near.set("rdma_relaxed_ordering", "off"));
    }
}

#[test]
fn an_idle_connection_wakes_nobody() {
    for mode in [CLASSIC, UD] {
        guest::run(&with_two_rails(near(mode, || {
            let (mut party, mut peer) = pair();
            peer.chat(&mut party);
            let key = peer.region(&mut party, 8);
            peer.put_and_get(&mut party, &key, 8);
            // The last acknowledgements may take a while.
            let mut sent = [0; 4];
            until(|| {
                party.expect_nothing(Duration::from_millis(300));
                std::mem::replace(&mut sent, guest::arrived()) == sent
            });
            let (before, packets) = (peer.process.usage(), guest::counters("sent_pkts"));
            party.expect_nothing(Duration::from_secs(1));
            peer.process.usage().assert_idle_since(&before);
            assert_eq!(guest::counters("sent_pkts"), packets);
            peer.part(&mut party);
        })));
    }
}
