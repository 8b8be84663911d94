//! Calls and their replies, and peers that break their format.

use crate::kit::*;
use plait::shared::RESERVED_IDS;
use plait::{Buffer, Delivery, ErrorKind};

#[test]
fn many_calls_are_answered_in_any_order() {
    for_pairs(ALL, &[], |a, b| {
        let len = |number: usize| if number % 100 == 3 { LARGE } else { number };
        let calls: Vec<_> =
            (0..1000).map(|it| a.call(it as u32, [noise(3, it), noise(len(it), it)])).collect();
        let mut requests: Vec<_> = (0..1000).map(|_| b.recv_request().wait().unwrap()).collect();
        assert!(requests.iter().map(|it| it.method()).eq(0..1000));
        let mut dice = Dice(7);
        while !requests.is_empty() {
            let mut request = requests.swap_remove(dice.below(requests.len()));
            let frames = request.take_frames();
            // A reply goes on when it is dropped.
            drop(request.reply(frames.into_iter().rev()));
        }
        for (it, call) in calls.into_iter().enumerate() {
            assert!(call.wait().unwrap() == [noise(len(it), it), noise(3, it)]);
        }
    });
}

#[test]
fn a_call_that_gets_no_reply_fails_with_the_reason() {
    for_pairs(ALL, &[], |a, b| {
        let calls = [a.call(0, ["x"]), a.call(0, ["y"]), a.call(0, ["z"]), a.call(0, ["w"])];
        let next = || b.recv_request().wait().unwrap();
        next().fail("no such key").wait().unwrap();
        drop(next());
        let nested = [Buffer::from_parts(["a"]), "b".into()];
        assert_eq!(kind(next().reply(nested).wait()), ErrorKind::InvalidInput);
        next().fail(format!("x{}", "é".repeat(5000))).wait().unwrap();

        let errors = calls.map(|call| call.wait().unwrap_err());
        assert!(errors.iter().all(|it| it.kind() == ErrorKind::Rejected));
        let [failed, dropped, unsent, long] = errors.map(|it| it.to_string());
        assert_eq!((&*failed, long.len()), ("no such key", 4095));
        assert!(dropped.contains("unanswered") && unsent.contains("could not reply"));
    });
}

#[test]
fn calls_fail_when_either_side_ends() {
    use ErrorKind::*;
    over(REMOTE, |transport| {
        for (ending, wanted) in [Closed, Closed, PeerLost, Closed, Canceled].into_iter().enumerate()
        {
            let (a, b) = pair(transport, &[]);
            a.worker().start_progress_thread().unwrap();
            b.worker().start_progress_thread().unwrap();
            let calls = [a.call(0, ["held"]), a.call(0, ["unread"]), a.call(0, [noise(LARGE, 0)])];
            let _held = b.recv_request().wait().unwrap();
            match ending {
                0 => b.close().wait().unwrap(),
                1 => b.shutdown().wait().unwrap(),
                2 => b.abort(),
                3 => a.close().detach(),
                _ => a.abort(),
            }
            calls.into_iter().for_each(|call| assert_eq!(kind(call.wait()), wanted, "{ending}"));
            assert_ne!(kind(a.call(0, ["late"]).wait()), InvalidInput);
        }
    });
}

#[test]
fn a_late_reply_reaches_no_other_call() {
    for_pairs(ALL, &[], |a, b| {
        for len in [5, LARGE] {
            assert_eq!(kind(a.call(1, ["slow"]).wait_timeout(SOON)), ErrorKind::TimedOut);
            let slow = b.recv_request().wait().unwrap();
            let call = a.call(2, ["quick"]);
            let late = slow.reply([noise(len, 0)]).wait();
            assert_eq!(
                late.err().map(|it| it.kind()),
                (len == LARGE).then_some(ErrorKind::Rejected)
            );
            b.recv_request().wait().unwrap().reply(["right"]).wait().unwrap();
            assert_eq!(call.wait().unwrap(), [b"right"]);
        }
    });
}

#[test]
fn a_request_or_a_reply_past_the_allocation_limit_fails_its_call() {
    for_pairs(ALL, &[("max_allocation", "1000")], |a, b| {
        for len in [1001, LARGE] {
            assert_eq!(kind(a.call(0, [noise(len, 0)]).wait()), ErrorKind::Limit);
            assert_eq!(kind(b.recv_request().wait()), ErrorKind::Limit);
            let call = a.call(0, ["small"]);
            _ = b.recv_request().wait().unwrap().reply([noise(len, 0)]).wait();
            assert_eq!(kind(call.wait()), ErrorKind::Limit);
        }
    });
}

fn header(call: u64, code: u32, count: u32, lengths: &[u64]) -> Vec<u8> {
    let words = [call, u64::from(code) | u64::from(count) << 32];
    words.iter().chain(lengths).flat_map(|it| it.to_le_bytes()).collect()
}

/// A plain worker speaks the format as `docs/wire-calls.md` gives it, rightly and wrongly.
#[test]
fn a_peer_that_breaks_the_format_fails_alone() {
    over(REMOTE, |transport| {
        let server = worker(transport, &[]);
        server.start_progress_thread().unwrap();
        let (honest, served) = link(&worker(transport, &[]), &server);
        let listener = server.listen("127.0.0.1:0").unwrap();
        let mut raw = context(transport, &[]).worker().unwrap();
        let mut send = |id: u32, header: Vec<u8>, payload: Vec<u8>| {
            let endpoint = raw.connect(listener.local_addr()).unwrap();
            let connection = listener.accept().wait().unwrap();
            let op =
                raw.am_send_with(endpoint, RESERVED_IDS + id, &header, payload, Delivery::Eager);
            raw.wait(op).ok().unwrap();
            connection.recv_frames().wait()
        };
        assert_eq!(send(0, header(0, 0, 2, &[1, 2]), b"abc".into()).unwrap(), [&b"a"[..], b"bc"]);
        let broken = [
            (0, vec![0; 15], 0),
            (0, header(0, 0, 2, &[1, 1]), 3),
            (0, header(0, 0, 2, &[u64::MAX, 4]), 3),
            (1, header(1, 0, 3, &[3]), 3),
            (2, header(1, 0, u32::MAX, &[]), 3),
            (0, header(0, 0, 3000, &[]), 8 * 3000 + 1),
            (3, header(1, 0, 0, &[]), 1),
        ];
        for (id, header, len) in broken {
            assert_eq!(kind(send(id, header, vec![0; len])), ErrorKind::Protocol);
        }
        honest.send_frames(["fine"]).wait().unwrap();
        assert_eq!(served.recv_frames().wait().unwrap(), [b"fine"]);
    });
}

#[test]
fn a_peer_cannot_answer_a_call_to_another() {
    over(REMOTE, |transport| {
        let caller = worker(transport, &[]);
        caller.start_progress_thread().unwrap();
        let (a, b) = link(&caller, &worker(transport, &[]));
        let listener = caller.listen("127.0.0.1:0").unwrap();
        let mut raw = context(transport, &[]).worker().unwrap();
        let endpoint = raw.connect(listener.local_addr()).unwrap();
        let stranger = listener.accept().wait().unwrap();

        let call = a.call(0, ["question"]);
        // These cover the numbers of a new worker's first calls.
        for number in (0..4).flat_map(|slot| (1..6).map(move |use_| use_ << 32 | slot)) {
            for (id, header) in [(2, header(number, 0, 0, &[])), (3, header(number, 0, 0, &[]))] {
                let op = raw.am_send(endpoint, RESERVED_IDS + id, &header, "");
                raw.wait(op).ok().unwrap();
            }
        }
        let op = raw.am_send(endpoint, 1, &[], "");
        raw.wait(op).ok().unwrap();
        stranger.am_recv().wait().unwrap();
        b.recv_request().wait().unwrap().reply(["answer"]).wait().unwrap();
        assert_eq!(call.wait().unwrap(), [b"answer"]);
    });
}
