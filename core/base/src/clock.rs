//! Monotonic time as plain nanoseconds, so that a simulator can supply its own.

use std::time::Duration;

/// Nanoseconds since an arbitrary start, or a span of them.
pub type Nanos = u64;

/// The monotonic clock.
#[inline]
pub fn now() -> Nanos {
    read(libc::CLOCK_MONOTONIC)
}

/// The monotonic clock as of the last kernel tick: 1 to 10 ms stale, and several times cheaper.
#[inline]
pub fn coarse() -> Nanos {
    read(libc::CLOCK_MONOTONIC_COARSE)
}

/// A duration in nanoseconds, saturating at some 584 years.
pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

/// Through libc: rustix looks for the vDSO by itself, which crashes under Valgrind.
#[inline]
fn read(clock: libc::clockid_t) -> Nanos {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable. The call cannot fail for these clocks.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
