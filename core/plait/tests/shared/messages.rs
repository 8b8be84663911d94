//! Each kind of message, when nothing goes wrong and when it is too large.

use crate::kit::*;
use plait::shared::RESERVED_IDS;
use plait::{Atomic, Buffer, ErrorKind, Filter, Rights};
use std::io::{self, Read, Write};
use std::thread;

const SIZES: [usize; 6] = [0, 1, 41, 9000, 100_000, LARGE];

#[test]
fn tagged_messages_arrive_in_a_buffer_or_in_a_vector_of_their_size() {
    for_pairs(ALL, &[], |a, b| {
        for (len, posted_first) in SIZES.into_iter().flat_map(|len| [(len, true), (len, false)]) {
            let receives = || (b.tag_recv(1, vec![0; LARGE]), b.worker().tag_recv_vec(Filter::ANY));
            let early = posted_first.then(receives);
            let sends = [a.tag_send(1, noise(len, 1)), a.tag_send(2, noise(len, 2))];
            if !posted_first {
                assert_eq!(b.probe(2).wait().unwrap().len, len);
                assert_eq!(b.try_probe(Filter::ANY).unwrap().unwrap().tag, 1);
            }
            let (first, second) = early.unwrap_or_else(receives);
            assert!(first.wait().unwrap().data() == Some(noise(len, 1)));
            let (bytes, envelope) = second.wait().unwrap();
            assert!(bytes == noise(len, 2));
            assert_eq!((envelope.tag, envelope.sender), (2, b.endpoint()));
            sends.into_iter().for_each(|send| assert_eq!(send.wait().unwrap().transferred(), len));
        }
    });
}

#[test]
fn a_synchronous_send_waits_for_its_receive() {
    for_pairs(ALL, &[], |a, b| {
        let mut send = a.tag_send_sync(1, "x");
        assert_pending(&mut send);
        b.tag_recv_vec(1).wait().unwrap();
        send.wait().unwrap();
    });
}

#[test]
fn a_failure_hands_the_buffer_back() {
    for_pairs(ALL, &[], |a, b| {
        for len in [100, LARGE] {
            let send = a.tag_send(1, noise(len, 0));
            let failure = b.tag_recv(1, vec![0; 10]).wait().unwrap_err();
            assert_eq!(failure.kind(), ErrorKind::Truncated);
            let cut = failure.into_completion();
            assert_eq!((cut.message_len(), cut.data()), (len, Some(noise(10, 0))));
            send.wait().unwrap();
        }
        let late = b.tag_recv(1, vec![7; 3]).wait_timeout(SOON).unwrap_err();
        assert_eq!(late.kind(), ErrorKind::TimedOut);
        assert_eq!(late.into_buffer().into_vec().unwrap(), [7; 3]);

        let send = a.tag_send(1, vec![8; LARGE]);
        send.cancel();
        let cancelled = send.wait().unwrap_err();
        assert_eq!((cancelled.kind(), cancelled.into_buffer().len()), (ErrorKind::Canceled, LARGE));
        assert_eq!(kind(b.tag_recv(1, "read-only").wait()), ErrorKind::InvalidInput);
        assert_eq!(kind(b.probe(1).wait_timeout(SOON)), ErrorKind::TimedOut);
    });
}

#[test]
fn active_messages_keep_their_order_whatever_their_sizes() {
    for_pairs(ALL, &[], |a, b| {
        let sizes = || SIZES.into_iter().rev().zip(0..);
        let sends: Vec<_> =
            sizes().map(|(len, id)| a.am_send(id, b"head", noise(len, 3))).collect();
        for (len, id) in sizes() {
            let message = b.am_recv().wait().unwrap();
            assert_eq!((message.id, &message.header[..]), (id, &b"head"[..]));
            assert!(message.payload == noise(len, 3));
        }
        sends.into_iter().for_each(|send| _ = send.wait().unwrap());
        assert_eq!(kind(a.am_send(RESERVED_IDS, &[], "").wait()), ErrorKind::InvalidInput);
    });
}

#[test]
fn frames_arrive_as_they_were_sent() {
    for_pairs(ALL, &[], |a, b| {
        let many =
            |count: usize| (0..count).map(|it| if it == 7 { LARGE } else { it % 5 }).collect();
        let lists: [Vec<usize>; 10] = [
            vec![],
            vec![0],
            vec![0, 0, 0],
            vec![3, 0, 5],
            vec![LARGE],
            vec![9, LARGE, 0, 3 * MIB, 1],
            many(2048),
            many(2049),
            many(50_000),
            vec![0; 5000],
        ];
        for lens in lists {
            let frames: Vec<_> =
                lens.iter().zip(0..).map(|(&len, seed)| noise(len, seed)).collect();
            let send = a.send_frames(frames.clone());
            assert!(b.recv_frames().wait().unwrap() == frames, "{} frames", lens.len());
            let back = send.wait().unwrap().into_buffer().into_parts();
            if !lens.is_empty() {
                assert_eq!(back.iter().map(Buffer::len).collect::<Vec<_>>(), lens);
            }
        }
    });
}

#[test]
fn a_message_past_the_allocation_limit_fails_its_receive_and_frees_its_sender() {
    const LIMITED: usize = 1000;
    for_pairs(ALL, &[("max_allocation", "1000")], |a, b| {
        for len in [LIMITED, LIMITED + 1, LARGE] {
            let data = noise(len, 0);
            let sends = [a.tag_send(1, data), a.am_send(1, &[], data), a.send_frames([data])];
            let outcomes = [
                b.tag_recv_vec(1).wait().map(|it| it.0),
                b.am_recv().wait().map(|it| it.payload),
                b.recv_frames().wait().map(|it| it.concat()),
            ];
            for outcome in outcomes {
                let wanted = if len > LIMITED { Err(ErrorKind::Limit) } else { Ok(data.to_vec()) };
                assert_eq!(outcome.map_err(|it| it.kind()), wanted);
            }
            for failure in sends.into_iter().filter_map(|send| send.wait().err()) {
                assert_eq!((len, failure.kind()), (LARGE, ErrorKind::Rejected));
            }
        }
        // Empty frames take memory too. A buffer of the program's own is not limited.
        a.send_frames([""; 100]).wait().unwrap();
        assert_eq!(kind(b.recv_frames().wait()), ErrorKind::Limit);
        a.tag_send(1, noise(LARGE, 0)).detach();
        assert!(b.tag_recv(1, vec![0; LARGE]).wait().unwrap().data() == Some(noise(LARGE, 0)));
    });
}

#[test]
fn a_stream_reads_to_its_end_which_is_no_failure() {
    for_pairs(REMOTE, &[], |a, b| {
        let writer = thread::spawn(move || {
            a.stream().write_all(noise(5 * MIB, 0)).unwrap();
            a.shutdown().wait().unwrap();
            assert_eq!(a.stream().write(b"x").unwrap_err().kind(), io::ErrorKind::BrokenPipe);
            a
        });
        let first = b.stream_recv_all(vec![0; 100_000]).wait().unwrap();
        let mut all = first.data().unwrap().to_vec();
        b.stream().read_to_end(&mut all).unwrap();
        assert!(all == noise(5 * MIB, 0));

        let a = writer.join().unwrap();
        b.stream_send("answer").wait().unwrap();
        let mut answer = [0; 6];
        a.stream().read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"answer");
        b.abort();
        let error = a.stream().read(&mut answer).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
        assert_eq!(error.downcast::<plait::Error>().unwrap().kind(), ErrorKind::PeerLost);
    });
}

#[test]
fn a_stream_that_was_cut_off_on_this_side_has_no_end() {
    for_pairs(REMOTE, &[], |a, b| {
        a.stream_send("unread").wait().unwrap();
        a.close().wait().unwrap();
        b.ended().wait().unwrap();
        b.abort();
        assert!(b.stream().read(&mut [0; 9]).is_err());
    });
}

#[test]
fn one_sided_operations_are_served_in_the_background() {
    over(REMOTE, |transport| {
        let context = context(transport, &[]);
        let (a, b) = link(&worker(transport, &[]), &context.shared_worker().unwrap());
        b.worker().start_progress_thread().unwrap();
        let allocated = context.allocate(2 * MIB, Rights::ALL).unwrap();
        for region in [&allocated, &context.register(vec![0; 2 * MIB], Rights::ALL).unwrap()] {
            let key = region.key();
            a.put(key, 8, noise(LARGE, 0)).detach();
            a.atomic(key, 0, Atomic::Add(5u64)).detach();
            a.worker().fence();
            assert_eq!(a.fetch_atomic(key, 0, Atomic::Add(1u64)).wait().unwrap(), 5);
            a.worker().flush_all().wait().unwrap();
            assert!(a.get(key, 8, vec![0; LARGE]).wait().unwrap().data() == Some(noise(LARGE, 0)));
            assert_eq!(kind(a.get(key, 2 * MIB, vec![0]).wait()), ErrorKind::AccessDenied);
        }
        assert_eq!(a.pointer(allocated.key()).is_ok(), transport == "shm");
    });
}
