//! The lock of a worker that threads share. Callbacks run under it, and may take it again.

use plait_base::lock;
use plait_base::os::this_thread;
use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
use std::{hint, thread};

/// Taking it free is one atomic step, and leaving it none. A thread that finds others waiting
/// queues behind them, so one that polls flat out starves nobody.
#[derive(Default)]
pub struct Lock {
    /// The thread that has it, or zero.
    owner: AtomicUsize,
    /// How often the owner has taken it again.
    depth: Cell<usize>,
    waiters: AtomicUsize,
    /// Held by the one waiter that is next. The others sleep here.
    turnstile: Mutex<()>,
}

impl Lock {
    #[inline(always)]
    pub fn take(&self) {
        if !self.try_take() {
            self.wait(this_thread());
        }
    }

    /// Takes it, unless that would mean waiting.
    #[inline(always)]
    pub fn try_take(&self) -> bool {
        let us = this_thread();
        if self.owner.load(Relaxed) == us {
            self.depth.set(self.depth.get() + 1);
            return true;
        }
        self.waiters.load(Relaxed) == 0 && self.seize(us)
    }

    #[inline(always)]
    fn seize(&self, us: usize) -> bool {
        // Pairs with LEAVE.
        self.owner.compare_exchange(0, us, Acquire, Relaxed).is_ok()
    }

    #[cold]
    fn wait(&self, us: usize) {
        self.waiters.fetch_add(1, Relaxed);
        let _next = lock(&self.turnstile);
        for round in (0u64..).take_while(|_| self.owner.load(Relaxed) != 0 || !self.seize(us)) {
            match round {
                ..100 => hint::spin_loop(),
                100..200 => thread::yield_now(),
                // A callback is taking long.
                _ => thread::sleep(Duration::from_micros(50)),
            }
        }
        self.waiters.fetch_sub(1, Relaxed);
    }

    /// Only its owner may leave it.
    #[inline(always)]
    pub fn leave(&self) {
        match self.depth.get() {
            // LEAVE
            0 => self.owner.store(0, Release),
            depth => self.depth.set(depth - 1),
        }
    }
}
