//! How long a wait polls before it sleeps, and when it lets other threads have the core.

use plait_base::clock::{self, Nanos};

/// An answer from a core of its own mostly comes within this time, so there is no yielding yet.
const EAGER_NS: Nanos = 4_000;
/// A yield that takes this long has run another thread.
const SHARED_NS: Nanos = 2_000;
/// One that takes this long went to a thread that computes. A sleeper would have got the core back
/// at its wake-up, so for [`HOG_MEMORY_NS`] waits sleep instead of yielding.
const HOG_NS: Nanos = 500_000;
const HOG_MEMORY_NS: Nanos = 100_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Spin {
    longest: Nanos,
    /// How long to poll: less while polling has been in vain.
    patience: Nanos,
    /// The last yield ran another thread, which may be the peer.
    pub shares_core: bool,
    yield_from: Nanos,
}

impl Spin {
    pub fn new(longest: Nanos) -> Self {
        Self { longest, patience: longest, shares_core: false, yield_from: 0 }
    }

    /// Whether to poll on, when nothing has moved for `idle`.
    pub fn goes_on(&mut self, idle: Nanos, now: Nanos) -> bool {
        idle < self.patience && self.shares(idle, now)
    }

    /// As [`goes_on`](Self::goes_on), for a caller with a patience of its own.
    pub fn shares(&mut self, idle: Nanos, now: Nanos) -> bool {
        if idle < EAGER_NS && !self.shares_core {
            return true;
        }
        if now < self.yield_from {
            return false;
        }
        std::thread::yield_now();
        let took = clock::now() - now;
        self.shares_core = (SHARED_NS..HOG_NS).contains(&took);
        if took >= HOG_NS {
            self.yield_from = now + took + HOG_MEMORY_NS;
        }
        true
    }

    /// Learns from a wait that slept, and woke when nothing had moved for `idle`.
    pub fn woke(&mut self, idle: Nanos) {
        let in_vain = idle / 2 > self.longest;
        self.patience =
            if in_vain { (self.patience / 2).max(self.longest / 8) } else { self.longest };
    }
}
