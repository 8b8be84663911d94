//! The timed loops of one-sided tests. Each numbers its operations on from the earlier rounds'.

use super::access::{Access, Effect, Origin};
use crate::Result;
use crate::perf::memory::{Memory, Shared};
use crate::perf::samples::ticks;
use std::ops::Range;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

/// A put to mapped memory succeeds even if the peer is dead, so a flood looks for events after this
/// many operations, or fewer if they would pass [`BYTES_PER_LOOK`].
const OPERATIONS_PER_LOOK: usize = 1 << 16;
const BYTES_PER_LOOK: usize = 256 << 20;
/// Nothing wakes a thread when its memory changes, so a ping-pong polls. After this many polls it
/// looks for events and yields, in case the peer needs the same core.
const POLLS_PER_YIELD: u32 = 256;

/// The bytes by which the two sides of a ping-pong count their turns.
#[derive(Clone, Copy)]
pub struct Turns {
    /// The last byte of a put's data.
    ours: *mut u8,
    /// Where the peer's count shows: the last byte of its put, or the lowest of its adds' word.
    theirs: *mut u8,
}

impl Turns {
    /// # Safety
    /// The buffers must not be empty, and must outlive the result.
    pub unsafe fn new<A: Access>(memory: &Shared) -> Self {
        let (source, sink) = (memory.source.bytes, memory.sink.bytes);
        let is_last = A::EFFECT == Effect::Write || cfg!(target_endian = "big");
        let at = if is_last { sink.len() - 1 } else { 0 };
        let byte = |bytes: *mut [u8]| bytes.cast::<u8>().wrapping_add(at);
        Self { ours: byte(source), theirs: byte(sink) }
    }

    #[inline(always)]
    fn take<A: Access, M: Memory + ?Sized>(
        self,
        origin: &mut Origin<'_, M>,
        window: usize,
        earlier: u64,
    ) -> Result<()> {
        origin.await_room::<A>(window)?;
        if A::EFFECT == Effect::Write {
            // SAFETY: the byte is alive, and the peer's answer shows that the last put has read it.
            unsafe { AtomicU8::from_ptr(self.ours) }.store((earlier + 1) as u8, Relaxed);
        }
        origin.start::<A>(earlier)
    }

    #[inline(always)]
    fn await_peer<A: Access, M: Memory + ?Sized>(
        self,
        origin: &mut Origin<'_, M>,
        earlier: u64,
    ) -> Result<()> {
        // SAFETY: the byte is alive, and no reference to it exists.
        let theirs = unsafe { AtomicU8::from_ptr(self.theirs) };
        loop {
            for _ in 0..POLLS_PER_YIELD {
                if theirs.load(Acquire) == (earlier + 1) as u8 {
                    return Ok(());
                }
                origin.worker.progress();
            }
            origin.look_around::<A>()?;
            std::thread::yield_now();
        }
    }
}

/// Runs a round trip for each of the `stamps` but the first and the last.
#[inline(never)]
pub fn ping<A: Access, M: Memory + ?Sized>(
    origin: &mut Origin<'_, M>,
    turns: Turns,
    window: usize,
    numbers: Range<u64>,
    stamps: &mut [u64],
) -> Result<()> {
    let [start, trips @ .., end] = stamps else { return Ok(()) };
    *start = ticks();
    for (earlier, stamp) in numbers.zip(trips) {
        turns.take::<A, M>(origin, window, earlier)?;
        // This overlaps the operation's flight.
        *stamp = ticks();
        turns.await_peer::<A, M>(origin, earlier)?;
    }
    *end = ticks();
    Ok(())
}

#[inline(never)]
pub fn pong<A: Access, M: Memory + ?Sized>(
    origin: &mut Origin<'_, M>,
    turns: Turns,
    window: usize,
    numbers: Range<u64>,
) -> Result<()> {
    for earlier in numbers {
        turns.await_peer::<A, M>(origin, earlier)?;
        turns.take::<A, M>(origin, window, earlier)?;
    }
    Ok(())
}

#[inline(never)]
pub fn flood<A: Access, M: Memory + ?Sized>(
    origin: &mut Origin<'_, M>,
    size: usize,
    window: usize,
    numbers: Range<u64>,
) -> Result<()> {
    let stretch = (BYTES_PER_LOOK / size.max(1)).clamp(1, OPERATIONS_PER_LOOK);
    for first in numbers.clone().step_by(stretch) {
        origin.look_around::<A>()?;
        for earlier in first..numbers.end.min(first.saturating_add(stretch as u64)) {
            origin.await_room::<A>(window)?;
            origin.start::<A>(earlier)?;
        }
    }
    Ok(())
}
