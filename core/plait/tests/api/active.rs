//! Active messages.

use crate::kit::*;
use plait::{ActiveMessage, Buffer, Delivery, ErrorKind, Event, Filter, MAX_HEADER};

const DELIVERIES: [Delivery; 3] = [Delivery::Auto, Delivery::Eager, Delivery::Rendezvous];

#[track_caller]
pub fn next<T>(net: &mut Net, at: usize, mut look: impl FnMut(ActiveMessage) -> T) -> T {
    net.event(at, |event| match event {
        Event::Active(message) => look(message),
        other => panic!("expected an active message, got {other:?}"),
    })
}

/// Checks the next message at [`B`]. Returns whether its payload came with it.
#[track_caller]
pub fn expect(net: &mut Net, id: u32, header: &[u8], payload: &[u8]) -> bool {
    let waiting = next(net, B, |message| {
        assert_eq!((message.id(), message.payload_len()), (id, payload.len()));
        assert_same(&message.header().to_vec(), header);
        match message.payload() {
            Some(lent) => assert_same(&lent.to_vec(), payload),
            None => return Some(message.keep()),
        }
        None
    });
    if let Some(message) = waiting {
        let fetch = net.b().fetch(message, vec![0; payload.len()]);
        net.gives(fetch, payload);
    }
    waiting.is_none()
}

#[test]
fn every_size_arrives_by_every_delivery() {
    everywhere(|p, ab, _| {
        for (len, delivery) in p.sizes(MIB).into_iter().flat_map(|n| DELIVERIES.map(|it| (n, it))) {
            let (id, header, payload) = (!(len as u32), noise(len % 23, 1), noise(len, len));
            let send = p.a().am_send_with(ab, id, header, payload, delivery);
            let came_along = expect(p, id, header, payload);
            assert_eq!(p.succeeds(send), len);
            match delivery {
                Delivery::Auto if (200..MIB).contains(&len) => {}
                Delivery::Auto => assert_eq!(came_along, len < 200, "{len} bytes"),
                _ => assert_eq!(came_along, delivery == Delivery::Eager, "{len} bytes"),
            }
        }
    });
}

#[test]
fn headers_reach_their_limit_and_no_further() {
    everywhere(|p, ab, _| {
        for delivery in DELIVERIES {
            for header_len in [0, 1, 40, KIB, MAX_HEADER - 1, MAX_HEADER] {
                for payload in [noise(0, 0), noise(100 * KIB, 1)] {
                    let mut header = noise(header_len, 2).to_vec();
                    let send = p.a().am_send_with(ab, 1, &header, payload, delivery);
                    header.fill(0);
                    expect(p, 1, noise(header_len, 2), payload);
                    p.succeeds(send);
                }
            }
            let send = p.a().am_send_with(ab, 1, noise(MAX_HEADER + 1, 0), vec![7], delivery);
            assert_eq!(p.fails(send, ErrorKind::Limit).into_vec().unwrap(), [7]);
        }
        p.no_event(B);
    });
}

#[test]
fn an_eager_payload_reaches_64_mib_and_no_further() {
    for_pairs(
        |way| way.direct_copy == "auto" && !way.by_listener,
        &[("eager_budget", "1 MiB")],
        |p, ab, _| {
            let send = p.a().am_send_with(ab, 1, &[], noise(64 * MIB + 1, 0), Delivery::Eager);
            p.fails(send, ErrorKind::Limit);
            let (header, payload) = (noise(MAX_HEADER, 1), noise(capped(64 * MIB), 2));
            let send = p.a().am_send_with(ab, 2, header, payload, Delivery::Eager);
            assert!(expect(p, 2, header, payload));
            p.succeeds(send);
        },
    );
}

#[test]
fn a_reply_goes_back_by_the_sender() {
    everywhere(|p, ab, ba| {
        let ask = p.a().am_send(ab, 1, b"ask", Buffer::EMPTY);
        let sender = next(p, B, |message| message.sender());
        assert_eq!(sender, ba);
        let reply = p.b().am_send(sender, 2, b"answer", "payload");
        next(p, A, |message| {
            let (mut short, mut long) = ([0; 3], [0; 9]);
            assert_eq!((message.id(), message.sender()), (2, ab));
            assert_eq!((message.header().copy_to(&mut short), &short), (3, b"ans"));
            assert_eq!((message.payload().unwrap().copy_to(&mut long), &long), (7, b"payload\0\0"));
        });
        assert_eq!([ask, reply].map(|send| p.succeeds(send)), [0, 7]);
        assert_eq!(p.b().try_probe(Filter::ANY), Ok(None));
    });
}

#[test]
fn messages_unseen_for_long_come_whole_and_in_order() {
    everywhere(|p, ab, _| {
        let payload = |n: usize| noise([8, 3000, 0, 50 * KIB, 41, 300 * KIB, 700][n % 7], n);
        let sends: Vec<_> = (0..300)
            .map(|n| p.a().am_send_with(ab, n as u32, noise(n, n), payload(n), DELIVERIES[n % 3]))
            .collect();
        (0..2000).for_each(|_| _ = p.step());
        p.works();
        (0..300).for_each(|n| _ = expect(p, n as u32, noise(n, n), payload(n)));
        sends.into_iter().for_each(|send| _ = p.succeeds(send));
    });
}

#[test]
fn kept_messages_block_nothing_and_are_fetched_in_any_order() {
    for_pairs(
        |_| true,
        &[("eager_budget", "256 KiB")],
        |p, ab, _| {
            let payload = |n: usize| noise([0, 30, 900, 20 * KIB][n % 4], n);
            let sends: Vec<_> = (0..600)
                .map(|n| p.a().am_send_with(ab, 1, b"header", payload(n), DELIVERIES[n % 3]))
                .collect();
            let kept: Vec<_> = (0..600).map(|_| next(p, B, |message| message.keep())).collect();
            p.works();
            for (n, message) in kept.into_iter().enumerate().rev() {
                let fetch = p.b().fetch(message, vec![0; 20 * KIB]);
                p.gives(fetch, payload(n));
            }
            sends.into_iter().for_each(|send| _ = p.succeeds(send));
        },
    );
}

#[test]
fn a_payload_that_is_declined_or_ignored_fails_its_send() {
    everywhere(|p, ab, _| {
        let send = pending(p.a().am_send(ab, 1, &[], noise(LARGE, 0)));
        let message = next(p, B, |message| message.keep());
        p.stays_pending(send);
        p.b().decline(message).unwrap();
        p.fails(send, ErrorKind::Rejected);

        let send = p.a().am_send_with(ab, 2, &[], "ignored", Delivery::Rendezvous);
        next(p, B, |message| assert!(message.payload().is_none()));
        p.fails(send, ErrorKind::Rejected);

        let send = p.a().am_send_with(ab, 3, &[], "eager", Delivery::Eager);
        let message = next(p, B, |message| message.keep());
        p.b().decline(message).unwrap();
        p.succeeds(send);
        p.no_event(B);
    });
}

#[test]
fn a_kept_payload_outlives_its_endpoint_if_it_had_arrived() {
    between_two(|p, ab, ba| {
        let sends = [Delivery::Eager, Delivery::Rendezvous]
            .map(|delivery| p.a().am_send_with(ab, 1, &[], "payload", delivery));
        let [arrived, waiting] = [(); 2].map(|()| next(p, B, |message| message.keep()));
        let abort = p.b().abort(ba);
        p.succeeds(abort);
        let fetch = p.b().fetch(arrived, vec![0; 9]);
        p.gives(fetch, b"payload");
        let fetch = p.b().fetch(waiting, vec![0; 9]);
        p.fails(fetch, ErrorKind::Canceled);
        let [eager, announced] = sends;
        p.succeeds(eager);
        p.fails(announced, ErrorKind::PeerLost);
    });
}

#[test]
fn a_deadline_does_not_beat_a_message_that_arrived_behind_an_active_one() {
    for_pairs(
        |way| way.transport == "shm",
        &[],
        |p, ab, _| {
            p.works();
            p.settle();
            let receive = p.recv(1, 8);
            let sends = [p.a().am_send(ab, 1, b"", "first"), p.send(1, "second")];
            assert!(sends.iter().all(|send| send.pending().is_none()));
            let done = p.b().wait_timeout(receive, std::time::Duration::ZERO).ok().unwrap();
            assert_eq!(done.data().unwrap(), b"second");
        },
    );
}
