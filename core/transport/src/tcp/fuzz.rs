//! The frame decoder, run on arbitrary bytes and checked against a plain reading of them.

use super::frame::{self, HEADER_BYTES};
use super::incoming::{Incoming, Source};
use crate::{Bytes, Head, Span};
use plait_base::{ErrorKind, Result, error};

/// A stream that arrives in uneven pieces.
struct Script<'a> {
    stream: &'a [u8],
    state: u64,
}

impl Script<'_> {
    fn choose(&mut self, choices: usize) -> usize {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (self.state >> 33) as usize % choices
    }
}

impl Source for Script<'_> {
    unsafe fn read(&mut self, first: Span, second: Span) -> Result<usize> {
        if self.stream.is_empty() {
            return Err(error!(PeerLost, "the input has ended"));
        }
        let scale = 1 << self.choose(21);
        let arrived = Bytes::of(self.stream).take(self.choose(scale));
        let pieces = [(arrived, first), (arrived.skip(first.len), second)];
        // SAFETY: the caller vouches for the spans, and no piece is longer than its span.
        pieces.iter().for_each(|(from, to)| unsafe { from.take(to.len).copy_to(to.addr) });
        let len = arrived.len.min(first.len + second.len);
        self.stream = &self.stream[len..];
        Ok(len)
    }
}

/// Decodes a TCP stream and returns how many frames it had. The first eight bytes are not part of
/// it: they choose how it is split, which offers are taken or given up, and when bodies are released.
///
/// # Panics
/// If a frame or the final error is wrong, or a body changes before it is released.
#[doc(hidden)]
pub fn fuzz_tcp_frames(bytes: &[u8]) -> usize {
    let Some((seed, mut expected)) = bytes.split_first_chunk() else { return 0 };
    let mut script = Script { stream: expected, state: u64::from_le_bytes(*seed) };
    let (mut target, mut lent, mut frames) = (Vec::new(), Vec::new(), 0);
    let mut incoming = Incoming::new(Default::default());
    let end = loop {
        match incoming.next(&mut script) {
            Err(end) => break end,
            Ok(None) => {
                if script.choose(16) == 0 {
                    incoming.unplace();
                    target = Vec::new();
                }
            }
            Ok(Some(offer)) if offer.is_offer() => {
                if script.choose(2) == 0 {
                    target = vec![0; offer.body.len];
                    // SAFETY: `target` is left alone until the frame has arrived.
                    unsafe { incoming.place(Span::host(target.as_mut_ptr(), target.len())) };
                }
            }
            Ok(Some(frame)) => {
                let (head, body) = take_frame(&mut expected).expect("a frame came from nowhere");
                assert_eq!((frame.head, frame.body.len), (head, body.len()));
                assert!(
                    frame.is_whole() || target.is_empty() || target == body,
                    "a placed body is wrong"
                );
                lent.extend(frame.is_whole().then_some((frame.body, body)));
                frames += 1;
            }
        }
        if script.choose(4) == 0 {
            check_lent(&mut lent);
            incoming.release();
        }
    };
    check_lent(&mut lent);
    assert!(take_frame(&mut expected).is_none(), "a frame was lost");
    let malformed = expected.first_chunk().is_some_and(|header| frame::decode(header).is_err());
    assert_eq!(end.kind() == ErrorKind::Protocol, malformed);
    frames
}

fn take_frame<'a>(stream: &mut &'a [u8]) -> Option<(Head, &'a [u8])> {
    let (head, len) = frame::decode(stream.first_chunk()?).ok()?;
    let (body, rest) = stream[HEADER_BYTES..].split_at_checked(len)?;
    *stream = rest;
    Some((head, body))
}

fn check_lent(lent: &mut Vec<(Bytes, &[u8])>) {
    for (body, expected) in lent.drain(..) {
        // SAFETY: the body has not been released.
        let body = unsafe { std::slice::from_raw_parts(body.addr, body.len) };
        assert!(body == expected, "a lent body is wrong");
    }
}
