//! What the devices and the wire say of who carried the bytes.

use crate::guest::{self, growth};
use crate::kit::*;
use crate::pair::*;
use crate::tap::{Tap, Verb};

/// Fails unless `act` brings `len` bytes to `device` by `verb`, and next to none go by TCP.
#[track_caller]
fn assert_brings(device: usize, verb: Verb, len: usize, act: impl FnOnce()) {
    let (tap, verb) = (Tap::on(device), if is_rc() { verb } else { Verb::Datagram });
    let names = ["sent_pkts", "rcvd_pkts"];
    let (before, by_tcp) = (names.map(guest::counters), guest::bytes_in("lo"));
    act();
    let [sent, received] = [0, 1].map(|at| growth(before[at], guest::counters(names[at])));
    let (packets, bytes) = (len / 4096, tap.bytes(verb));
    assert!(bytes >= len, "{bytes} of {len} bytes came to rxe{device} by {verb:?}");
    assert!(sent[device ^ 1] >= packets && received[device] >= packets, "{sent:?} {received:?}");
    assert!(guest::bytes_in("lo") - by_tcp < len / 8);
}

fn carry_everything() {
    let ((mut party, mut peer), ours) = (pair(), param::<usize>("device"));
    let (party, theirs, to) = (&mut party, ours + 1, peer.endpoint);
    let path = peer.path(party);
    assert_eq!((path.devices, path.direct_copy), (vec![format!("rxe{ours}:1")], is_rc()));
    peer.order(party, format!("path {} rxe{theirs}:1", path.transport));
    for (verb, count, len) in [
        (Verb::Send, 100, 1000),
        (Verb::Write, 1, 256 << 10),
        (Verb::Write, 1, (512 << 10) - 1),
        (Verb::ReadAnswer, 1, 512 << 10),
    ] {
        let all = count as usize * len;
        assert_brings(theirs, verb, all, || peer.send(party, Kind::Tagged, count, len));
        assert_brings(ours, verb, all, || peer.receive(party, Kind::Tagged, count, len));
    }
    let (key, data) = (peer.region(party, WRITTEN), sample(7, WRITTEN));
    assert_brings(theirs, Verb::Write, WRITTEN, || {
        party.succeed(|it| it.put(to, &key, 0, data));
        party.succeed(|it| it.flush(to));
    });
    assert_brings(ours, Verb::ReadAnswer, WRITTEN, || party.read_back(to, &key, 0, data));
    peer.part(party);
}

fn on_cable(mode: Mode, cable: usize) {
    let near = near(mode, carry_everything).with("device", 2 * cable);
    let near = near.set("net_devices", format!("rxe{}", 2 * cable));
    guest::run(&near.with("far_devices", format!("rxe{}", 2 * cable + 1)));
}

#[test]
fn rc_carries_messages_puts_and_gets_by_the_verb_that_suits_each() {
    on_cable(CLASSIC, 0);
    on_cable(EXTENDED, 1);
}

#[test]
fn ud_carries_messages_puts_and_gets_as_datagrams() {
    on_cable(UD, 0);
    on_cable(UD, 1);
}
