//! Copies bodies into chunks, through the cache or past it, whichever measures faster.
//!
//! A chunk was last read by the peer. If the two cores share a cache, writing it again is cheap. If
//! they do not, every line must first be fetched back, and going through memory is three times as
//! fast: 0.75 us for 8 KiB against 2.5, between two core complexes of an EPYC 7003.

use crate::{Body, wide};
use plait_base::clock;
use std::ptr;

/// Shorter bodies always go through the cache: the fence after a streamed copy would outweigh it.
const STREAMED_BYTES: usize = 4096;
/// Of so many copies, [`TRIALS`] are timed each way. The scheduler moves processes at any time.
const PERIOD: u32 = 1024;
const TRIALS: u32 = 3;
/// Streaming also costs the reader, which we cannot time, so it must win by this factor.
const MARGIN: f32 = 1.3;

#[derive(Default)]
pub struct Copier {
    copies: u32,
    streams: bool,
    /// The least nanoseconds a byte in this period's trials: cached, and streamed.
    best: [f32; 2],
}

impl Copier {
    /// Copies the first `len` bytes of `body`. A later release store orders them for the peer.
    ///
    /// # Safety
    /// The body must be readable, and `len` bytes at `to` writable.
    #[inline]
    pub unsafe fn copy(&mut self, body: &Body, to: *mut u8, len: usize) {
        // SAFETY: the caller vouches for both sides.
        let copy = |streamed| unsafe { copy(body, to, len, streamed) };
        if len < STREAMED_BYTES {
            return copy(false);
        }
        let turn = self.copies;
        self.copies = (turn + 1) % PERIOD;
        if turn >= 2 * TRIALS {
            return copy(self.streams);
        }
        let (streamed, start) = (turn >= TRIALS, clock::now());
        copy(streamed);
        let cost = (clock::now() - start) as f32 / len as f32;
        let best = &mut self.best[usize::from(streamed)];
        *best = if turn.is_multiple_of(TRIALS) { cost } else { best.min(cost) };
        self.streams = self.best[1] * MARGIN < self.best[0];
    }
}

#[inline]
unsafe fn copy(body: &Body, to: *mut u8, len: usize, streamed: bool) {
    let [prefix, data] = body.runs(len);
    // SAFETY: the two runs add up to at most `len` bytes.
    unsafe {
        for (run, to) in [(prefix, to), (data, to.add(prefix.len))] {
            if run.len > 0 && !(streamed && wide::stream(run, to)) {
                // The C library's copy claims whole lines without reading them; ours would not.
                ptr::copy_nonoverlapping(run.addr, to, run.len);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Bytes, Span};

    #[test]
    fn a_streamed_copy_is_exact_at_every_alignment() {
        let mut source: Vec<u8> = (0..600).map(|at| (at % 251) as u8 + 1).collect();
        for (skew, prefix, len) in
            (0..70).flat_map(|skew| [0, 5, 130].map(|it| (skew, it, 300 + skew * 3)))
        {
            let data = Span::host(source.as_mut_ptr().wrapping_add(prefix), 600 - prefix);
            let body = Body { prefix: Bytes { addr: source.as_ptr(), len: prefix }, data };
            let mut room = vec![0; 700];
            // SAFETY: the body is the source, and the room is longer than the skew and the copy.
            unsafe { copy(&body, room.as_mut_ptr().add(skew), len, true) };
            assert_eq!(room[skew..skew + len], source[..len]);
            assert!(room[..skew].iter().chain(&room[skew + len..]).all(|&byte| byte == 0));
        }
    }
}
