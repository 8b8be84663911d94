//! Active messages that a worker takes from whichever peer has one.

use crate::kit::*;
use plait::shared::Connection;
use plait::{ErrorKind, SharedWorker};

/// Clients with no background driver, and the server's ends.
fn star<const N: usize>(transport: &str) -> (SharedWorker, [(Connection, Connection); N]) {
    let server = worker(transport, &[]);
    server.start_progress_thread().unwrap();
    let links = [(); N].map(|()| link(&worker(transport, &[]), &server));
    (server, links)
}

/// Returns once the receiver has all that was sent before.
fn deliver(a: &Connection, b: &Connection) {
    a.send_frames([""]).wait().unwrap();
    b.recv_frames().wait().unwrap();
}

#[test]
fn peers_take_turns_and_each_keeps_its_order() {
    over(REMOTE, |transport| {
        let (server, links) = star::<3>(transport);
        for (a, b) in &links {
            (0..4).for_each(|id| _ = a.am_send(id, &[], "").wait().unwrap());
            deliver(a, b);
        }
        for (id, (_, b)) in (0..4).flat_map(|id| links.iter().map(move |it| (id, it))) {
            let message = server.am_recv().wait().unwrap();
            assert_eq!((message.id, message.sender), (id, b.endpoint()));
        }
        assert_pending(&mut server.am_recv());
    });
}

#[test]
fn receives_on_the_worker_and_on_a_connection_match_in_the_order_made() {
    over(REMOTE, |transport| {
        let (server, [(a, b)]) = star(transport);
        a.worker().start_progress_thread().unwrap();
        for len in [1, LARGE] {
            let dropped = server.am_recv();
            let receives = [b.am_recv(), server.am_recv(), b.am_recv(), server.am_recv()];
            (0..4).for_each(|id| _ = a.am_send(id, &[], noise(len, 0)).wait().unwrap());
            deliver(&a, &b);
            drop(dropped);
            for (receive, id) in receives.into_iter().zip(0..4).rev() {
                let message = receive.wait().unwrap();
                assert!(message.id == id && message.payload == noise(len, 0));
            }
        }
    });
}

#[test]
fn a_receive_whose_message_is_lost_takes_another_peers() {
    over(REMOTE, |transport| {
        for sender_aborts in [true, false] {
            let (server, [(a, b), (other, served)]) = star(transport);
            a.am_send(1, &[], noise(LARGE, 0)).detach();
            deliver(&a, &b);
            // The sender is not driven, so the payload cannot come.
            let mut receive = server.am_recv();
            other.am_send(2, &[], "").wait().unwrap();
            deliver(&other, &served);
            assert_pending(&mut receive);
            if sender_aborts { &a } else { &b }.abort();
            assert_eq!(block_on(receive).unwrap().sender, served.endpoint());
            assert_eq!(kind(server.am_claim().wait_timeout(SOON)), ErrorKind::TimedOut);
        }
    });
}

#[test]
fn a_peer_that_joined_can_be_answered_again_and_again() {
    over(REMOTE, |transport| {
        let (client, server) = (worker(transport, &[]), worker(transport, &[]));
        client.start_progress_thread().unwrap();
        let a = client.connect_worker(&server.address().unwrap()).unwrap();
        (0..3).for_each(|id| a.am_send(id, &[], "").detach());
        for id in 0..3 {
            let message = server.am_recv().wait().unwrap();
            assert_eq!(message.id, id);
            let sender = server.connection(message.sender).unwrap();
            sender.tag_send(id.into(), noise(LARGE, 0)).detach();
        }
        drop(server);
        (0..3).for_each(|tag| assert!(a.tag_recv_vec(tag).wait().unwrap().0 == noise(LARGE, 0)));
        a.ended().wait().unwrap();
    });
}
