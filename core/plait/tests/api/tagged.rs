//! Tagged messages of every size.

use crate::kit::*;
use plait::{Buffer, Endpoint, ErrorKind, Filter, Op};

/// Moves one message, with the receive posted before or after its arrival.
fn transfer(p: &mut Pair, ab: Endpoint, ba: Endpoint, len: usize, expected: bool) {
    let (data, tag) = (noise(len, len + usize::from(expected)), !(len as u64));
    let early = expected.then(|| p.recv(tag, len + 3));
    let send = p.send(tag, data);
    let receive = early.unwrap_or_else(|| {
        let envelope = p.arrived(tag);
        assert_eq!((envelope.tag, envelope.len, envelope.sender), (tag, len, ba));
        p.recv(tag, len + 3)
    });
    let got = p.wait(receive).ok().unwrap();
    assert_eq!((got.tag(), got.message_len(), got.endpoint()), (tag, len, Some(ba)));
    assert_same(got.data().unwrap(), data);
    assert_eq!(got.into_buffer().as_slice().unwrap()[len..], [0; 3]);
    let sent = p.wait(send).ok().unwrap();
    assert_eq!((sent.tag(), sent.transferred(), sent.endpoint()), (tag, len, Some(ab)));
}

fn every_size(p: &mut Pair, ab: Endpoint, ba: Endpoint) {
    for len in p.sizes(MIB) {
        transfer(p, ab, ba, len, true);
        transfer(p, ab, ba, len, false);
    }
}

#[test]
fn every_size_arrives_expected_or_not() {
    everywhere(every_size);
}

#[test]
fn every_size_arrives_by_rendezvous_alone() {
    for_pairs(|_| true, &[("rndv_threshold", "0")], every_size);
}

#[test]
fn every_size_arrives_eagerly() {
    for_pairs(|_| true, &[("rndv_threshold", "inf")], every_size);
}

#[test]
fn tens_of_mebibytes_arrive() {
    everywhere(|p, ab, ba| {
        transfer(p, ab, ba, capped(33 * MIB + 7), true);
        transfer(p, ab, ba, capped(20 * MIB - 1), false);
    });
}

#[test]
fn tens_of_mebibytes_stay_within_a_shorter_buffer() {
    for_pairs(
        |way| way.direct_copy == "off",
        &[],
        |p, _, _| {
            let (data, len) = (noise(17 * MIB, 0), 16 * MIB + 77);
            let mut room = vec![0; len + 4];
            // SAFETY: the room outlives the receive, and is left alone until that is over.
            let middle = unsafe { Buffer::from_raw_mut(room.as_mut_ptr().add(3), len) };
            let (send, receive) = (p.send(1, data), p.b().tag_recv(1, middle));
            p.fails(receive, ErrorKind::Truncated);
            p.succeeds(send);
            assert_same(&room[3..][..len], &data[..len]);
            assert_eq!([room[2], room[3 + len]], [0, 0]);
        },
    );
}

#[test]
fn large_messages_cross() {
    everywhere(|p, ab, ba| {
        let len = capped(5 * MIB + 1);
        let sends = [p.send(1, noise(len, 1)), p.b().tag_send(ba, 2, noise(len, 2))];
        let there = p.recv(1, len);
        let back = p.a().tag_recv(Filter::tag(2).sent_by(ab), vec![0; len]);
        p.gives(there, noise(len, 1));
        p.gives(back, noise(len, 2));
        sends.into_iter().for_each(|send| assert_eq!(p.succeeds(send), len));
    });
}

/// A receive that completes at once reports tag, length and sender as one that had to wait.
#[test]
fn an_immediate_receive_reports_everything() {
    everywhere(|p, _, ba| {
        let send = p.send(0x1234, "hello");
        p.succeeds(send);
        p.arrived(0x1234);
        let Op::Done(got) = p.recv(Filter::ANY, 100) else { panic!("the message was there") };
        assert_eq!((got.tag(), got.message_len(), got.transferred()), (0x1234, 5, 5));
        assert_eq!((got.endpoint(), got.data()), (Some(ba), Some(&b"hello"[..])));
    });
}

#[test]
fn a_synchronous_send_waits_for_its_match() {
    everywhere(|p, ab, _| {
        for len in [0, 8, 40 * KIB, LARGE] {
            let send = pending(p.a().tag_send_sync(ab, 1, noise(len, 0)));
            p.arrived(1);
            p.stays_pending(send);
            let receive = p.recv(1, len);
            assert_eq!(p.succeeds(send), len);
            p.gives(receive, noise(len, 0));

            let receive = p.recv(2, len);
            let send = p.a().tag_send_sync(ab, 2, noise(len, 1));
            assert_eq!(p.succeeds(send), len);
            p.gives(receive, noise(len, 1));
        }
    });
}

#[test]
fn a_short_buffer_is_filled_and_not_overrun() {
    const GUARD: usize = 256;
    everywhere(|p, _, _| {
        let lens = [1, 40, 41, 1025, 40 * KIB, 200 * KIB, LARGE];
        let cases = lens.into_iter().flat_map(|len| [0, len / 2, len - 1].map(|room| (len, room)));
        for ((len, room), expected) in cases.flat_map(|case| [(case, true), (case, false)]) {
            let memory = vec![0xA5u8; room + 2 * GUARD].leak();
            // SAFETY: the memory is never freed early, nor used until the receive has completed.
            let buffer = unsafe { Buffer::from_raw_mut(memory.as_mut_ptr().add(GUARD), room) };
            let send = p.send(7, noise(len, room));
            if !expected {
                p.arrived(7);
            }
            let receive = p.b().tag_recv(7, buffer);
            let got = p.wait(receive);
            assert_eq!(got.error().map(|it| it.kind()), Some(ErrorKind::Truncated));
            assert_eq!((got.tag(), got.message_len(), got.transferred()), (7, len, room));
            p.succeeds(send);
            let guard = [0xA5; GUARD];
            assert_same(memory, &[&guard, noise(room, room), &guard].concat());
        }
        p.works();
    });
}

#[test]
fn a_completed_send_arrives_with_no_further_call() {
    between_two(|p, _, _| {
        // As many as every lane takes while its receiver makes no call.
        let sends: Vec<_> = (0..60).map(|tag| p.send(tag, noise(16, tag as usize))).collect();
        sends.into_iter().for_each(|send| _ = p.a().wait(send).ok().unwrap());
        for tag in 0..60 {
            let receive = p.recv(Filter::ANY, 16);
            let got = p.b().wait_timeout(receive, LIMIT).ok().unwrap();
            assert_eq!((got.tag(), got.data()), (tag, Some(noise(16, tag as usize))));
        }
    });
}
