//! Contiguous, scattered and packed data, in every mix.

use crate::active;
use crate::kit::*;
use plait::{Buffer, Delivery, ErrorKind, Pack, Unpack};
use std::error::Error;
use std::sync::Arc;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Clone, Copy)]
enum Fault {
    Error,
    Panic,
    /// Packing claims to have written this many bytes.
    Count(usize),
}

impl Fault {
    fn strike(self) -> Outcome<usize> {
        match self {
            Self::Error => Err("out of ink".into()),
            // Unlike `panic!`, this prints nothing.
            Self::Panic => std::panic::resume_unwind(Box::new(())),
            Self::Count(count) => Ok(count),
        }
    }
}

/// Packs in odd pieces, and strikes at an offset.
struct Source(&'static [u8], Option<(usize, Fault)>);

impl Pack for Source {
    fn packed_len(&self) -> usize {
        self.0.len()
    }

    fn pack(&mut self, offset: usize, out: &mut [u8]) -> Outcome<usize> {
        assert_eq!(out.len(), (self.0.len() - offset).min(64 * KIB));
        let len = out.len().min(10_007);
        if let Some((_, fault)) = self.1.filter(|&(at, _)| at < offset + len) {
            return fault.strike();
        }
        out[..len].copy_from_slice(&self.0[offset..][..len]);
        Ok(len)
    }
}

struct Sink {
    bytes: Vec<u8>,
    capacity: usize,
    fault: Option<(usize, Fault)>,
}

fn sink(capacity: usize, fault: Option<(usize, Fault)>) -> Buffer {
    Buffer::unpacking(Sink { bytes: Vec::new(), capacity, fault })
}

impl Unpack for Sink {
    fn capacity(&self) -> usize {
        self.capacity
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Outcome<()> {
        assert_eq!(offset, self.bytes.len());
        self.bytes.extend_from_slice(bytes);
        let due = self.fault.filter(|&(at, _)| at < self.bytes.len());
        due.map_or(Ok(()), |(_, fault)| fault.strike().map(drop))
    }
}

/// Cuts into empty, tiny and long parts.
fn cut(mut data: &[u8], phase: usize) -> Vec<&[u8]> {
    let mut lens = [0, 1, 7, 0, 300, 9000, 33, 70_000].into_iter().cycle().skip(phase);
    let mut parts = Vec::new();
    while !data.is_empty() {
        parts.extend(data.split_off(..lens.next().unwrap().min(data.len())));
    }
    parts
}

pub fn sources(data: &'static [u8]) -> [Buffer; 6] {
    [
        data.into(),
        data.to_vec().into(),
        Arc::<[u8]>::from(data).into(),
        // SAFETY: the data is static.
        unsafe { Buffer::from_raw(data.as_ptr(), data.len()) },
        Buffer::from_parts(cut(data, 0)),
        Buffer::packing(Source(data, None)),
    ]
}

pub const ROOMS: [fn(usize) -> Buffer; 3] = [
    |len| vec![0; len].into(),
    |len| Buffer::from_parts(cut(noise(len, 0), 2).iter().map(|part| vec![0; part.len()])),
    |len| sink(len, None),
];

pub fn contents(buffer: Buffer) -> Vec<u8> {
    match buffer.into_inner::<Sink>() {
        Ok(sink) => sink.bytes,
        Err(other) => {
            let parts = other.into_parts().into_iter().map(|part| part.into_vec().unwrap());
            parts.collect::<Vec<_>>().concat()
        }
    }
}

fn for_mixes(mut test: impl FnMut(&'static [u8], Buffer, Buffer)) {
    for (len, room) in
        [0, 30, 5000, 100_001, 400_003].into_iter().flat_map(|n| ROOMS.map(|it| (n, it)))
    {
        let data = noise(len, len);
        sources(data).into_iter().for_each(|source| test(data, source, room(len)));
    }
}

#[test]
fn tagged_messages_mix_all_shapes() {
    everywhere(|p, _, _| {
        for expected in [true, false] {
            for_mixes(|data, source, room| {
                let send = p.send(1, source);
                if !expected {
                    p.arrived(1);
                }
                let receive = p.b().tag_recv(1, room);
                assert_same(&contents(p.wait(receive).ok().unwrap().into_buffer()), data);
                assert_eq!(p.succeeds(send), data.len());
            });
        }
    });
}

#[test]
fn active_messages_mix_all_shapes() {
    everywhere(|p, ab, _| {
        for delivery in [Delivery::Eager, Delivery::Rendezvous] {
            for_mixes(|data, source, room| {
                let send = p.a().am_send_with(ab, 1, b"header", source, delivery);
                let (header, kept) = active::next(p, B, |it| (it.header().to_vec(), it.keep()));
                assert_eq!(header, b"header");
                let fetch = p.b().fetch(kept, room);
                assert_same(&contents(p.wait(fetch).ok().unwrap().into_buffer()), data);
                assert_eq!(p.succeeds(send), data.len());
            });
        }
    });
}

#[test]
fn streams_mix_all_shapes() {
    everywhere(|p, ab, ba| {
        for_mixes(|data, source, room| {
            let (write, read) = (p.a().stream_send(ab, source), p.b().stream_recv_all(ba, room));
            assert_same(&contents(p.wait(read).ok().unwrap().into_buffer()), data);
            assert_eq!(p.succeeds(write), data.len());
        });
    });
}

#[test]
fn every_shape_is_truncated_at_its_length() {
    everywhere(|p, _, _| {
        for (len, room) in [100, LARGE].into_iter().flat_map(|len| ROOMS.map(|it| (len, it))) {
            let (send, receive) = (p.send(1, noise(len, 0)), p.b().tag_recv(1, room(len / 2)));
            assert_same(&contents(p.fails(receive, ErrorKind::Truncated)), noise(len / 2, 0));
            p.succeeds(send);
        }
    });
}

#[test]
fn buffers_come_back_and_serve_again() {
    everywhere(|p, _, _| {
        let data = noise(LARGE, 0);
        for mut source in sources(data) {
            let mut room = Buffer::from(vec![0; LARGE]);
            let memory = room.as_slice().unwrap().as_ptr();
            for _ in 0..2 {
                let (send, receive) = (p.send(1, source), p.b().tag_recv(1, room));
                source = p.wait(send).ok().unwrap().into_buffer();
                let mut bytes = p.wait(receive).ok().unwrap().into_buffer().into_vec().unwrap();
                assert_same(&bytes, data);
                assert_eq!(bytes.as_ptr(), memory);
                bytes.fill(0);
                room = bytes.into();
            }
        }
    });
}

#[test]
fn a_buffer_of_the_wrong_direction_is_refused_and_takes_no_message() {
    everywhere(|p, _, ba| {
        let nested = Buffer::from_parts([Buffer::from_parts([vec![1]])]);
        for unsendable in [sink(1, None), nested] {
            let send = p.send(1, unsendable);
            assert_eq!(p.fails(send, ErrorKind::InvalidInput).len(), 1);
        }
        let send = p.send(1, "waiting");
        let (message, _) = p.until(|net| net.b().try_claim(1).unwrap());
        // Only a vector among them serves both ways.
        for source in sources(noise(7, 0)).into_iter().filter_map(|it| it.into_vec().err()) {
            let receive = p.b().tag_recv(1, source);
            let source = p.fails(receive, ErrorKind::InvalidInput);
            let read = p.b().stream_recv(ba, source);
            let source = p.fails(read, ErrorKind::InvalidInput);
            let fetch = p.b().fetch(message, source);
            p.fails(fetch, ErrorKind::InvalidInput);
        }
        let fetch = p.b().fetch(message, vec![0; 7]);
        p.gives(fetch, b"waiting");
        p.succeeds(send);
    });
}

#[test]
fn failed_packing_fails_that_send_alone() {
    everywhere(|p, _, _| {
        let faults = [Fault::Error, Fault::Panic, Fault::Count(0), Fault::Count(usize::MAX)];
        for (len, at) in [(9, 0), (30_000, 25_000), (LARGE, 0), (LARGE, MIB / 2)] {
            for fault in faults {
                let receive = p.recv(1, len);
                let send = p.send(1, Buffer::packing(Source(noise(len, 0), Some((at, fault)))));
                assert!(p.fails(send, ErrorKind::Callback).into_inner::<Source>().is_ok());
                // The receive takes the next message or fails; half a message is never a success.
                let next = p.send(1, "next");
                p.succeeds(next);
                let receive = match p.wait(receive).ok() {
                    Ok(got) => plait::Op::Done(got),
                    Err(_) => p.recv(1, 4),
                };
                p.gives(receive, b"next");
            }
        }
        p.works();
    });
}

#[test]
fn failed_unpacking_fails_that_receive_alone() {
    everywhere(|p, _, _| {
        for (len, at) in [(9, 0), (100_000, 90_000), (LARGE, 0), (LARGE, MIB / 2)] {
            for (fault, expected) in
                [(Fault::Error, true), (Fault::Error, false), (Fault::Panic, true)]
            {
                let send = p.send(1, noise(len, 0));
                if !expected {
                    p.arrived(1);
                }
                let receive = p.b().tag_recv(1, sink(len, Some((at, fault))));
                let error = p.wait(receive).ok().unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Callback);
                assert_eq!(error.to_string().contains("out of ink"), matches!(fault, Fault::Error));
                p.succeeds(send);
            }
        }
        p.works();
    });
}

#[test]
fn failed_callbacks_leave_a_stream_whole() {
    everywhere(|p, ab, ba| {
        let source = Source(noise(LARGE, 0), Some((25_000, Fault::Panic)));
        let write = p.a().stream_send(ab, Buffer::packing(source));
        let written = p.wait(write);
        assert_eq!(written.error().map(|it| it.kind()), Some(ErrorKind::Callback));
        let tail = p.a().stream_send(ab, "tail");
        let read = p.b().stream_recv(ba, sink(100, Some((0, Fault::Error))));
        p.fails(read, ErrorKind::Callback);
        let read = p.b().stream_recv_all(ba, vec![0; written.transferred() + 4]);
        p.gives(read, &[noise(written.transferred(), 0), b"tail"].concat());
        p.succeeds(tail);
    });
}
