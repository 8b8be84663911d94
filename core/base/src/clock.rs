//! Monotonic time as plain nanoseconds, so that a simulator can supply its own.

use rustix::time::{ClockId, clock_gettime};
use std::time::Duration;

/// Nanoseconds since an arbitrary start, or a span of them.
pub type Nanos = u64;

/// The monotonic clock.
#[inline]
pub fn now() -> Nanos {
    read(ClockId::Monotonic)
}

/// The monotonic clock as of the last kernel tick: 1 to 10 ms stale, and several times cheaper.
#[inline]
pub fn coarse() -> Nanos {
    read(ClockId::MonotonicCoarse)
}

/// A duration in nanoseconds, saturating at some 584 years.
pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

#[inline]
fn read(clock: ClockId) -> Nanos {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
