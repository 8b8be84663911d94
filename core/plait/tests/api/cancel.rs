//! Cancelling, and deadlines.

use crate::active;
use crate::kit::*;
use plait::{Buffer, Delivery, ErrorKind, Filter, Op};
use std::time::{Duration, Instant};

/// With this, only the receiver's answer ends a cancelled send, however slow the machine.
const PATIENT: Overrides = &[("cancel_grace", "60s")];

/// A send that nobody receives is cancelled, its buffer is free, and the endpoint still works.
#[test]
fn an_unmatched_send_is_cancelled() {
    for_pairs(
        |_| true,
        PATIENT,
        |p, _, _| {
            for announced in [true, false] {
                let send = pending(p.send(1, vec![0; 64 * MIB]));
                if announced {
                    p.arrived(1);
                }
                p.a().cancel(send).unwrap();
                p.a().cancel(send).unwrap();
                assert_eq!(p.fails(send, ErrorKind::Canceled).into_vec().unwrap().len(), 64 * MIB);
                p.works();
                assert_eq!(p.b().try_probe(Filter::ANY), Ok(None));
            }
        },
    );
}

#[test]
fn a_send_is_cancelled_even_if_its_receiver_makes_no_call() {
    for_pairs(Way::is_remote, &[("cancel_grace", "5ms")], |p, _, _| {
        for (seen, posted) in [(false, false), (false, true), (true, false)] {
            let early = posted.then(|| p.recv(1, LARGE));
            let send = pending(p.send(1, vec![0xEE; LARGE]));
            if seen {
                p.arrived(1);
            }
            p.a().cancel(send).unwrap();
            assert_eq!(kind(p.a().wait(send).ok()), ErrorKind::Canceled);
            let receive = early.unwrap_or_else(|| p.recv(1, LARGE));
            let next = p.send(1, "next");
            p.gives(receive, b"next");
            p.succeeds(next);
        }
        p.works();
    });
}

#[test]
fn sends_time_out() {
    everywhere(|p, ab, _| {
        let start = Instant::now();
        let sends = [p.send(1, noise(LARGE, 0)), p.a().tag_send_sync(ab, 1, "sync")].map(pending);
        sends.iter().for_each(|&send| p.a().set_timeout(send, SOON).unwrap());
        sends.into_iter().for_each(|send| _ = p.fails(send, ErrorKind::TimedOut));
        assert!(start.elapsed() >= SOON);
        p.works();
        assert_eq!(p.b().try_probe(Filter::ANY), Ok(None));
    });
}

/// The buffer of a receive that timed out stays untouched, and a later receive gets the message.
#[test]
fn a_receive_that_timed_out_takes_nothing() {
    everywhere(|p, _, _| {
        for len in [8, LARGE] {
            let mut memory = vec![0xA5; len];
            // SAFETY: the memory outlives the receive, and is not used until that has completed.
            let buffer = unsafe { Buffer::from_raw_mut(memory.as_mut_ptr(), len) };
            let receive = p.b().tag_recv(1, buffer);
            let got = p.b().wait_timeout(receive, SOON);
            assert_eq!((got.transferred(), got.endpoint()), (0, None));
            assert_eq!(kind(got.ok()), ErrorKind::TimedOut);
            let send = p.send(1, noise(len, 0));
            p.arrived(1);
            let receive = p.recv(1, len);
            p.gives(receive, noise(len, 0));
            p.succeeds(send);
            assert_same(&memory, &vec![0xA5; len]);
        }
    });
}

#[test]
fn a_cancelled_receive_leaves_the_others_in_order() {
    everywhere(|p, _, ba| {
        let filters = [Filter::tag(1), Filter::ANY, Filter::ANY.sent_by(ba)];
        let receives = filters.map(|filter| [(); 2].map(|()| pending(p.recv(filter, 1))));
        receives.iter().for_each(|&[first, _]| p.b().cancel(first).unwrap());
        for (n, [first, second]) in receives.into_iter().enumerate() {
            let send = p.send(1, vec![n as u8]);
            p.gives(second, &[n as u8]);
            p.fails(first, ErrorKind::Canceled);
            p.succeeds(send);
        }
    });
}

/// Cancelling a large receive that has matched gives one completion, with the whole message.
#[test]
fn a_matched_receive_completes_whole() {
    everywhere(|p, _, _| {
        for steps in 0..4 {
            let send = p.send(1, noise(capped(4 * MIB), steps));
            p.arrived(1);
            let receive = p.recv(1, capped(4 * MIB));
            (0..steps).for_each(|_| _ = p.step());
            let request = receive.pending();
            request.into_iter().for_each(|it| p.b().cancel(it).unwrap());
            p.gives(receive, noise(capped(4 * MIB), steps));
            p.succeeds(send);
            assert!(request.is_none_or(|it| p.b().test(it).is_err()));
        }
        assert!(p.b().next_event().is_none());
    });
}

#[test]
fn both_sides_agree_on_a_cancel_that_races_the_match() {
    for_pairs(
        |_| true,
        PATIENT,
        |p, _, _| {
            for (len, steps) in [60 * KIB, 200 * KIB, LARGE]
                .into_iter()
                .flat_map(|n| [0, 1, 2, 3].map(|it| (n, it)))
            {
                let (receive, send) = (p.recv(1, len), p.send(1, noise(len, steps)));
                (0..steps).for_each(|_| _ = p.step());
                send.pending().into_iter().for_each(|it| p.a().cancel(it).unwrap());
                if let Err(error) = p.wait(send).ok() {
                    assert_eq!(error.kind(), ErrorKind::Canceled);
                    let next = p.send(1, "next");
                    p.gives(receive, b"next");
                    p.succeeds(next);
                } else {
                    p.gives(receive, noise(len, steps));
                }
            }
        },
    );
}

#[test]
fn an_active_message_that_waits_for_credit_is_cancelled() {
    for_pairs(
        |_| true,
        &[("eager_budget", "0")],
        |p, ab, _| {
            let [first, second, third] = [1, 2, 3]
                .map(|id| p.a().am_send_with(ab, id, &[], noise(LARGE, 0), Delivery::Eager));
            p.succeeds(first);
            let second = pending(second);
            p.stays_pending(second);
            p.a().cancel(second).unwrap();
            p.fails(second, ErrorKind::Canceled);
            [1, 3].into_iter().for_each(|id| _ = active::expect(p, id, &[], noise(LARGE, 0)));
            p.succeeds(third);
        },
    );
}

#[test]
fn a_later_deadline_replaces_an_earlier_one() {
    everywhere(|p, _, _| {
        let [lifted, moved, advanced] = [1, 2, 3].map(|tag| pending(p.recv(tag, 1)));
        for (request, first, second) in
            [(lifted, Duration::ZERO, Duration::MAX), (moved, SOON, LIMIT), (advanced, LIMIT, SOON)]
        {
            p.b().set_timeout(request, first).unwrap();
            p.b().set_timeout(request, second).unwrap();
        }
        p.fails(advanced, ErrorKind::TimedOut);
        p.stays_pending(lifted);
        p.stays_pending(moved);
    });
}

#[test]
fn a_deadline_ends_with_its_operation() {
    everywhere(|p, _, _| {
        let first = pending(p.recv(1, 1));
        p.b().set_timeout(first, SOON).unwrap();
        p.b().cancel(first).unwrap();
        p.fails(first, ErrorKind::Canceled);
        let second = pending(p.recv(1, 1));
        std::thread::sleep(SOON);
        p.stays_pending(second);
    });
}

#[test]
fn cancelling_after_completion_changes_nothing() {
    everywhere(|p, _, _| {
        let Op::Pending(receive) = p.recv(1, 9) else { panic!("nothing was sent") };
        let send = p.send(1, "done");
        p.works();
        p.b().cancel(receive).unwrap();
        p.gives(receive, b"done");
        p.succeeds(send);
    });
}

#[test]
fn a_deadline_does_not_put_off_a_cancel() {
    for_pairs(Way::is_remote, &[("cancel_grace", "5ms")], |p, _, _| {
        let send = pending(p.send(1, noise(LARGE, 0)));
        p.arrived(1);
        p.a().cancel(send).unwrap();
        p.a().set_timeout(send, Duration::MAX).unwrap();
        let mut sender = Net::of([p.workers.remove(A)]);
        sender.fails(send, ErrorKind::Canceled);
    });
}

#[test]
fn a_wait_of_no_time_gets_what_has_arrived() {
    for_pairs(
        |way| way.is_local(),
        &[],
        |p, _, _| {
            for pause in [Duration::ZERO, SOON] {
                let receive = p.recv(1, 9);
                p.b().wait_event(Some(pause)).unwrap();
                let send = p.send(1, "there");
                assert_eq!(p.a().wait(send).error(), None);
                let got = p.b().wait_timeout(receive, Duration::ZERO);
                assert_eq!((got.error(), got.data()), (None, Some(&b"there"[..])));
            }
        },
    );
}
