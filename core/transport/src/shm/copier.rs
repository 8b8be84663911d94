//! Copies bodies into chunks, through the cache or past it, whichever measures faster.
//!
//! A chunk was last read by the peer. If the two cores share a cache, writing it again is cheap. If
//! they do not, every line must first be fetched back, and going through memory is three times as
//! fast: 0.75 us for 8 KiB against 2.5, between two core complexes of an EPYC 7003.

use super::pool;
use crate::{Body, wide};
use plait_base::clock;
use std::ptr;

/// Shorter bodies always go through the cache: the fence after a streamed copy would outweigh it.
const STREAMED_BYTES: usize = 4096;
/// A trial begins after so many copies. The scheduler moves processes at any time.
const PERIOD: u32 = 1024;
/// How many copies of the present way a trial times.
const SAMPLES: u32 = 3;
/// The nanoseconds a byte by which streaming must win. The reader then loads from memory, which we
/// cannot time, and the stores seem done long before they are there.
const MARGIN: f32 = 0.1;

/// The cost of a way depends on how the chunk was written the time before. So a trial writes one
/// chunk the other way twice, and times only the second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Trial {
    #[default]
    Due,
    Priming(u16),
    Primed(u16),
    TimingOther,
    TimingPresent(u32),
    Over,
}

#[derive(Default)]
pub struct Copier {
    copies: u32,
    streams: bool,
    trial: Trial,
    last_place: Option<u16>,
    /// The least nanoseconds a byte in this trial: cached, and streamed.
    best: [f32; 2],
}

impl Copier {
    /// Copies the first `len` bytes of `body` to a `place` in a chunk. A later release store orders them for
    /// the peer.
    ///
    /// # Safety
    /// The body must be readable, and `len` bytes at `to` writable.
    #[inline]
    pub unsafe fn copy(&mut self, body: &Body, place: u16, to: *mut u8, len: usize) {
        // SAFETY: the caller vouches for both sides.
        let copy = |streamed| unsafe { copy(body, to, len, streamed) };
        if len < STREAMED_BYTES {
            return copy(false);
        }
        let (streamed, timed) = self.choose(place);
        let start = timed.then(clock::now);
        copy(streamed);
        if let Some(start) = start {
            self.record(streamed, (clock::now() - start) as f32 / len as f32);
        }
    }

    /// Whether long bodies go past the cache at present.
    pub fn streams(&self) -> bool {
        self.streams
    }

    /// Whether to stream the next copy, and whether to time it.
    fn choose(&mut self, place: u16) -> (bool, bool) {
        // A lane that sleeps between its messages gets the same chunk again.
        let (chunk, last) = (pool::chunk_of(place), self.last_place.replace(place));
        let is_new = last.is_none_or(|last| place <= last || pool::chunk_of(last) != chunk);
        self.copies = (self.copies + 1) % PERIOD;
        self.trial = match self.trial {
            // The primed chunk may have gone to another lane.
            _ if self.copies == 0 => Trial::Due,
            Trial::Due if is_new => {
                self.best = [f32::INFINITY; 2];
                Trial::Priming(chunk)
            }
            Trial::Priming(primed) if is_new => Trial::Primed(primed),
            Trial::Primed(primed) if primed == chunk => Trial::TimingOther,
            Trial::TimingOther if is_new => Trial::TimingPresent(1),
            Trial::TimingPresent(SAMPLES) => {
                self.streams = self.best[1] + MARGIN < self.best[0];
                Trial::Over
            }
            Trial::TimingPresent(count) => Trial::TimingPresent(count + 1),
            trial => trial,
        };
        let is_other = matches!(self.trial, Trial::Priming(_) | Trial::TimingOther);
        (
            self.streams != is_other,
            matches!(self.trial, Trial::TimingOther | Trial::TimingPresent(_)),
        )
    }

    fn record(&mut self, streamed: bool, cost: f32) {
        let best = &mut self.best[usize::from(streamed)];
        *best = best.min(cost);
    }
}

#[inline]
unsafe fn copy(body: &Body, to: *mut u8, len: usize, streamed: bool) {
    let [prefix, data] = body.runs(len);
    // SAFETY: the two runs add up to at most `len` bytes.
    unsafe {
        for (run, to) in [(prefix, to), (data, to.add(prefix.len))] {
            if run.len > 0 && !(streamed && wide::stream(run, to) || wide::dodge(run, to)) {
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

    /// The share of streamed copies in 20 periods, four to a chunk. A cached copy costs `cached`
    /// after another, and a middling amount after a streamed one. The costs are an EPYC 7003's.
    fn streamed_share(copier: &mut Copier, was_streamed: &mut [bool; 256], cached: f32) -> f32 {
        let streamed = (0..20 * PERIOD as usize).filter(|turn| {
            let (streamed, timed) = copier.choose((turn % 256 * 16) as u16);
            let after_streamed = std::mem::replace(&mut was_streamed[turn % 256], streamed);
            if timed {
                let cached = if after_streamed { 0.1 } else { cached };
                copier.record(streamed, if streamed { 0.022 } else { cached });
            }
            streamed
        });
        streamed.count() as f32 / (20 * PERIOD) as f32
    }

    #[test]
    fn it_follows_the_way_that_is_faster_when_kept_to() {
        let (mut copier, mut was_streamed) = (Copier::default(), [false; 256]);
        // Between near cores the streamed stores seem the quicker, and the message is the slower.
        let (far, near) = (0.25, 0.085);
        assert!(streamed_share(&mut copier, &mut was_streamed, far) > 0.9);
        assert!(streamed_share(&mut copier, &mut was_streamed, near) < 0.1);
        assert!(streamed_share(&mut copier, &mut was_streamed, far) > 0.9);
    }

    #[test]
    fn a_cached_copy_is_exact_to_every_place_just_past_its_source() {
        let len = wide::LONG_BYTES + 77;
        for distance in 8192..8192 + 70 {
            let mut room: Vec<u8> = (0..len).map(|at| (at % 251) as u8 + 1).collect();
            room.resize(distance + len + 1, 0);
            let from = room.as_mut_ptr();
            let body = Body { prefix: Bytes::of(&[]), data: Span::host(from, len) };
            // SAFETY: the room holds both the body and its copy, apart.
            unsafe { copy(&body, from.add(distance), len, false) };
            assert_eq!(room[distance..][..len], room[..len]);
            assert_eq!([room[distance - 1], room[distance + len]], [0, 0]);
        }
    }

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
