//! The receive with no request, by which collectives take short messages.

use crate::counters::read;
use crate::kit::*;
use plait::counters::Scope;
use plait::{Endpoint, Filter};

/// With no budget to borrow from, credit that is not given back stops the sender.
fn over_shm(test: PairTest) {
    for_pairs(
        |way| way.transport == "shm" && way.direct_copy == "auto",
        &[("eager_budget", "0")],
        test,
    );
}

/// What [`B`] takes at once. It checks that no other byte is written.
fn take(p: &mut Pair, ba: Endpoint, tag: u64, len: usize) -> Option<Vec<u8>> {
    let mut room = vec![0; len + 1];
    // SAFETY: the room is longer than that.
    let is_taken = unsafe { p.b().engine().try_tag_recv(ba, tag, (room.as_mut_ptr(), len), true) };
    let rest = room.split_off(if is_taken { len } else { 0 });
    assert!(rest.iter().all(|&byte| byte == 0));
    is_taken.then_some(room)
}

/// Leaves both ends polled, and with credit.
fn warm_up(p: &mut Pair) {
    p.works();
    p.settle();
}

fn put_in_ring(p: &mut Pair, tag: u64, data: &'static [u8]) {
    assert!(p.send(tag, data).pending().is_none());
}

#[test]
fn only_the_next_message_is_taken_and_only_if_it_is_just_as_asked() {
    over_shm(|p, _, ba| {
        warm_up(p);
        assert_eq!(take(p, ba, 1, 8), None, "nothing has come");
        for len in 0..=40 {
            put_in_ring(p, 1, noise(len, len));
            put_in_ring(p, 2, noise(len, 0));
            for (tag, len) in [(2, len), (1, len + 1), (1, len.abs_diff(1))] {
                assert_eq!(take(p, ba, tag, len), None);
            }
            for (tag, data) in [(1, noise(len, len)), (2, noise(len, 0))] {
                assert_eq!(take(p, ba, tag, len).as_deref(), Some(data));
            }
            p.settle();
        }
        put_in_ring(p, 1, noise(41, 0));
        assert_eq!([40, 41].map(|len| take(p, ba, 1, len)), [None, None]);
        let receive = p.recv(1, 41);
        p.gives(receive, noise(41, 0));
    });
}

#[test]
fn it_overtakes_neither_a_receive_nor_a_message() {
    over_shm(|p, _, ba| {
        warm_up(p);
        let earlier = p.recv(Filter::ANY, 8);
        put_in_ring(p, 1, noise(8, 1));
        assert_eq!(take(p, ba, 1, 8), None);
        p.gives(earlier, noise(8, 1));

        put_in_ring(p, 1, noise(8, 2));
        p.arrived(1);
        put_in_ring(p, 1, noise(8, 3));
        assert_eq!(take(p, ba, 1, 8), None);
        let receive = p.recv(1, 8);
        p.gives(receive, noise(8, 2));
        assert_eq!(take(p, ba, 1, 8).as_deref(), Some(noise(8, 3)));
    });
}

#[test]
fn a_long_stream_gets_its_slots_and_credit_back_and_is_counted() {
    const MESSAGES: usize = 50_000;
    over_shm(|p, _, ba| {
        warm_up(p);
        let count = |p: &mut Pair| read(p.b(), "eager_received", Scope::Worker);
        let (before, mut taken) = (count(p), 0);
        for number in 0..MESSAGES {
            let data = noise(8, number % 100);
            let send = p.send(number as u64, data);
            match take(p, ba, number as u64, 8) {
                Some(got) => {
                    assert_eq!(got, data);
                    taken += 1;
                }
                None => {
                    let receive = p.recv(number as u64, 8);
                    p.gives(receive, data);
                }
            }
            p.succeeds(send);
        }
        assert!(taken > MESSAGES * 9 / 10, "only {taken} were taken at once");
        assert_eq!(count(p) - before, MESSAGES);
    });
}
