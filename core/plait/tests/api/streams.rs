//! Byte streams.

use crate::active;
use crate::kit::*;
use plait::{Buffer, Delivery, Endpoint, ErrorKind};

/// Reads until the stream ends.
fn read_to_end(p: &mut Pair, from: Endpoint) -> Vec<u8> {
    let (mut all, mut buffer) = (Vec::new(), Buffer::from(vec![0; 70_001]));
    loop {
        let read = p.b().stream_recv(from, buffer);
        let got = p.wait(read);
        if let Some(error) = got.error() {
            assert_eq!((error.kind(), got.transferred()), (ErrorKind::Closed, 0));
            return all;
        }
        assert_ne!(got.transferred(), 0);
        all.extend_from_slice(got.data().unwrap());
        buffer = got.into_buffer();
    }
}

#[test]
fn writes_and_reads_may_be_cut_anywhere() {
    everywhere(|p, ab, ba| {
        let sizes = p.sizes(MIB);
        let whole = noise(sizes.iter().sum(), 0);
        let (mut unsent, mut unread) = (whole, whole);
        let writes: Vec<_> = (sizes.iter())
            .map(|&len| (len, p.a().stream_send(ab, unsent.split_off(..len).unwrap())))
            .collect();
        for &len in sizes.iter().rev() {
            let read = p.b().stream_recv_all(ba, vec![0; len]);
            p.gives(read, unread.split_off(..len).unwrap());
        }
        writes.into_iter().for_each(|(len, write)| assert_eq!(p.succeeds(write), len));
    });
}

#[test]
fn a_partial_read_of_long_frames_waits_for_no_more_and_leaves_the_end_to_the_next() {
    everywhere(|p, ab, ba| {
        let data = noise(20_000, 0);
        for ends in [false, true] {
            let read = pending(p.b().stream_recv(ba, vec![0; MIB]));
            let write = p.a().stream_send(ab, data);
            let end = ends.then(|| p.a().shutdown(ab));
            let first = p.succeeds(read);
            assert_ne!(first, 0);
            let rest = p.b().stream_recv_all(ba, vec![0; data.len() - first]);
            p.gives(rest, &data[first..]);
            [write].into_iter().chain(end).for_each(|it| _ = p.succeeds(it));
        }
        assert_eq!(read_to_end(p, ba), []);
    });
}

#[test]
fn a_partial_read_takes_what_is_there_and_a_full_one_waits() {
    everywhere(|p, ab, ba| {
        let partial = pending(p.b().stream_recv(ba, vec![0; 100]));
        let full = pending(p.b().stream_recv_all(ba, vec![0; 6]));
        let empty = p.a().stream_send(ab, "");
        assert_eq!(p.succeeds(empty), 0);
        p.stays_pending(partial);
        let first = p.a().stream_send(ab, "abc");
        p.gives(partial, b"abc");
        let second = p.a().stream_send(ab, "def");
        p.stays_pending(full);
        let third = p.a().stream_send(ab, "ghijk");
        p.gives(full, b"defghi");
        let rest = p.b().stream_recv(ba, vec![0; 100]);
        p.gives(rest, b"jk");
        assert_eq!([first, second, third].map(|write| p.succeeds(write)), [3, 3, 5]);
    });
}

#[test]
fn the_end_comes_after_the_last_byte() {
    everywhere(|p, ab, ba| {
        let ops = [p.a().stream_send(ab, noise(3 * MIB, 0)), p.a().shutdown(ab)];
        assert_same(&read_to_end(p, ba), noise(3 * MIB, 0));
        assert_eq!(read_to_end(p, ba), []);
        assert_eq!(ops.map(|op| p.succeeds(op)), [3 * MIB, 0]);
    });
}

#[test]
fn a_full_read_that_meets_the_end_reports_its_bytes() {
    everywhere(|p, ab, ba| {
        let read = p.b().stream_recv_all(ba, vec![0; 100]);
        let ops = [p.a().stream_send(ab, "short"), p.a().shutdown(ab)];
        let got = p.wait(read);
        assert_eq!(got.data(), Some(&b"short"[..]));
        assert_eq!(kind(got.ok()), ErrorKind::Closed);
        assert_eq!(ops.map(|op| p.succeeds(op)), [5, 0]);
    });
}

#[test]
fn a_cancelled_read_reports_its_bytes_and_loses_none() {
    everywhere(|p, ab, ba| {
        let marker = p.b().stream_recv_all(ba, vec![0; 1]);
        let read = pending(p.b().stream_recv_all(ba, vec![0; 100]));
        let first = p.a().stream_send(ab, "-abc");
        p.gives(marker, b"-");
        p.b().cancel(read).unwrap();
        let got = p.wait(read);
        assert_eq!(got.data(), Some(&b"abc"[..]));
        assert_eq!(kind(got.ok()), ErrorKind::Canceled);
        let ops = [first, p.a().stream_send(ab, "def"), p.a().shutdown(ab)];
        assert_eq!(read_to_end(p, ba), b"def");
        assert_eq!(ops.map(|op| p.succeeds(op)), [4, 3, 0]);
    });
}

#[test]
fn a_cancelled_write_reports_exactly_the_bytes_that_arrive() {
    everywhere(|p, ab, ba| {
        let started = pending(p.a().stream_send(ab, noise(40 * MIB, 0)));
        let queued = pending(p.a().stream_send(ab, "never"));
        p.stays_pending(started);
        let [none, some] = [queued, started].map(|write| {
            p.a().cancel(write).unwrap();
            let done = p.wait(write);
            assert_eq!(done.error().map(|it| it.kind()), Some(ErrorKind::Canceled));
            done.transferred()
        });
        assert!(none == 0 && (1..40 * MIB).contains(&some), "{none} and {some} bytes were sent");
        let ops = [p.a().stream_send(ab, "tail"), p.a().shutdown(ab)];
        assert_same(&read_to_end(p, ba), &[noise(some, 0), b"tail"].concat());
        assert_eq!(ops.map(|op| p.succeeds(op)), [4, 0]);
    });
}

#[test]
fn an_unread_stream_blocks_nothing_else() {
    everywhere(|p, ab, ba| {
        let write = pending(p.a().stream_send(ab, noise(12 * MIB, 0)));
        p.stays_pending(write);
        p.works();
        p.carries((B, ba), (A, ab));
        let send = p.a().am_send_with(ab, 1, &[], noise(LARGE, 1), Delivery::Eager);
        active::expect(p, 1, &[], noise(LARGE, 1));
        p.succeeds(send);
        let read = p.b().stream_recv_all(ba, vec![0; 12 * MIB]);
        p.gives(read, noise(12 * MIB, 0));
        p.succeeds(write);
    });
}

#[test]
fn bytes_that_arrived_before_a_failure_can_be_read() {
    between_two(|p, ab, ba| {
        let write = p.a().stream_send(ab, "-last");
        let marker = p.b().stream_recv(ba, vec![0]);
        p.gives(marker, b"-");
        let ops = [write, p.a().abort(ab)];
        assert_eq!(ops.map(|op| p.succeeds(op)), [5, 0]);
        assert_eq!(p.failed(B), (ba, ErrorKind::PeerLost));
        let read = p.b().stream_recv(ba, vec![0; 9]);
        p.gives(read, b"last");
        let read = p.b().stream_recv(ba, vec![0; 9]);
        p.fails(read, ErrorKind::PeerLost);
    });
}
