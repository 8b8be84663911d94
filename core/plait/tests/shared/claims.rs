//! Messages that are matched first, and fetched or declined afterwards.

use crate::kit::*;
use plait::{Delivery, ErrorKind, Filter};

#[test]
fn a_claimed_tagged_message_goes_to_its_fetch_alone() {
    for_pairs(ALL, &[], |a, b| {
        for len in [0, 100, LARGE] {
            let claims = (b.claim(Filter::ANY), b.worker().claim(2));
            let sends = [1, 2].map(|tag| a.tag_send(tag, noise(len, tag as usize)));
            let claimed = [block_on(claims.0).unwrap(), claims.1.wait().unwrap()];
            assert_eq!(b.try_probe(Filter::ANY).unwrap(), None);
            for (claimed, tag) in claimed.into_iter().zip(1..3).rev() {
                let envelope = claimed.envelope();
                assert_eq!((envelope.tag, envelope.len), (tag as u64, len));
                assert_eq!(envelope.sender, b.endpoint());
                let done = claimed.fetch(vec![0; LARGE]).wait().unwrap();
                assert!(done.data() == Some(noise(len, tag)));
            }
            sends.into_iter().for_each(|send| _ = send.wait().unwrap());
        }
    });
}

#[test]
fn a_claimed_message_that_is_not_fetched_frees_its_sender() {
    for_pairs(ALL, &[], |a, b| {
        let sends = [a.tag_send(1, noise(LARGE, 0)), a.am_send(1, &[], noise(LARGE, 0))];
        b.claim(1).wait().unwrap().decline();
        let read_only = b.am_claim().wait().unwrap().fetch("read-only");
        assert_eq!(kind(read_only.wait()), ErrorKind::InvalidInput);
        sends.into_iter().for_each(|send| assert_eq!(kind(send.wait()), ErrorKind::Rejected));
    });
}

#[test]
fn claims_and_receives_pass_a_message_on_when_they_are_dropped() {
    for_pairs(ALL, &[], |a, b| {
        for len in [100, LARGE] {
            let (claims, receives) =
                ((b.claim(1), b.am_claim()), || (b.tag_recv_vec(1), b.am_recv()));
            let sends = [a.tag_send(1, noise(len, 0)), a.am_send(7, b"head", noise(len, 0))];
            b.probe(1).wait().unwrap();
            drop(claims);
            let receives = receives();
            sends.into_iter().for_each(|send| _ = send.wait().unwrap());
            a.tag_send(1, "later").wait().unwrap();
            drop(receives);

            let claimed = [b.claim(1).wait().unwrap(), b.am_claim().wait().unwrap()];
            assert_eq!((claimed[1].envelope().tag, claimed[1].header()), (7, &b"head"[..]));
            for claimed in claimed {
                assert_eq!(claimed.envelope().len, len);
                let cut = claimed.fetch(vec![0; len - 1]).wait().unwrap_err();
                assert_eq!(cut.kind(), ErrorKind::Truncated);
                assert!(cut.into_completion().data() == Some(noise(len - 1, 0)));
            }
            assert_eq!(b.tag_recv_vec(1).wait().unwrap().0, b"later");
        }
    });
}

#[test]
fn an_active_message_is_fetched_into_the_programs_buffer_whatever_the_allocation_limit() {
    for_pairs(ALL, &[("max_allocation", "1000")], |a, b| {
        for len in [0, 1000, LARGE] {
            let send = a.am_send(3, b"head", noise(len, 0));
            let claimed = b.am_claim().wait().unwrap();
            assert_eq!((claimed.envelope().len, claimed.header()), (len, &b"head"[..]));
            let done = claimed.fetch(vec![0; LARGE]).wait().unwrap();
            assert!(done.data() == Some(noise(len, 0)));
            assert_eq!(done.endpoint(), Some(b.endpoint()));
            send.wait().unwrap();
        }
    });
}

#[test]
fn the_sender_chooses_how_a_payload_travels() {
    for_pairs(ALL, &[], |a, b| {
        a.am_send_with(1, &[], noise(LARGE, 0), Delivery::Eager).wait().unwrap();
        assert!(b.am_recv().wait().unwrap().payload == noise(LARGE, 0));

        let mut send = a.am_send_with(2, &[], "x", Delivery::Rendezvous);
        let claimed = b.am_claim().wait().unwrap();
        assert_pending(&mut send);
        assert_eq!(kind(send.wait_timeout(SOON)), ErrorKind::TimedOut);
        a.am_send(3, &[], "").wait().unwrap();
        b.am_recv().wait().unwrap();
        assert_eq!(kind(claimed.fetch(vec![0]).wait()), ErrorKind::Canceled);
    });
}
