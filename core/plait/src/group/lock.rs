//! A mutex that one favoured thread can take for a moment with plain loads and stores.
//!
//! A mutex's two atomic steps wait for the cache misses of the message before them, which took a fifth
//! of a short broadcast's time. Here the rare side pays instead: any other thread first withdraws the
//! favour, with a `membarrier` call, and the favourite earns it again.

use plait_base::os::{barrier, this_thread};
use plait_base::{lock, try_lock};
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

/// So many uses in a row earn the favour. They save about what withdrawing it costs.
const EARNING_USES: u32 = 256;
/// A thread that waits for the favourite to leave yields so often, and then sleeps between looks.
const YIELDS: usize = 100;
const NAP: Duration = Duration::from_micros(200);

pub struct Lock<T> {
    /// It holds how often the favourite has [used](Held::earn_favour) the lock since anyone else.
    mutex: Mutex<u32>,
    /// The first thread to earn the favour. It stays, so only one thread ever writes `is_inside`.
    favourite: AtomicUsize,
    /// Written under the mutex.
    is_favoured: AtomicBool,
    is_inside: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: as for a mutex, one thread at a time has the value.
unsafe impl<T: Send> Sync for Lock<T> {}

/// The value, for the favourite if there is no mutex in it.
pub struct Held<'a, T>(&'a Lock<T>, Option<MutexGuard<'a, u32>>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        let (mutex, favourite, is_favoured, is_inside) = Default::default();
        Self { mutex, favourite, is_favoured, is_inside, value: UnsafeCell::new(value) }
    }

    /// Takes it if this thread has the favour. Others poll meanwhile, so it must not be kept for long.
    #[inline(always)]
    pub fn by_favour(&self) -> Option<Held<'_, T>> {
        if self.favourite.load(Relaxed) != this_thread() || self.is_inside.load(Relaxed) {
            return None;
        }
        self.is_inside.store(true, Relaxed);
        // With the fence in WITHDRAW: either this sees the favour gone, or the other sees us inside.
        compiler_fence(SeqCst);
        // This thread itself restored the favour, under the mutex.
        Some(Held(self, None)).filter(|_| self.is_favoured.load(Acquire))
    }

    pub fn try_lock(&self) -> Option<Held<'_, T>> {
        let mutex = self.withdraw_favour(try_lock(&self.mutex)?);
        self.is_vacant().then(|| Held(self, Some(mutex)))
    }

    pub fn lock(&self) -> Held<'_, T> {
        let mutex = self.withdraw_favour(lock(&self.mutex));
        for look in (0..).take_while(|_| !self.is_vacant()) {
            if look < YIELDS { thread::yield_now() } else { thread::sleep(NAP) }
        }
        Held(self, Some(mutex))
    }

    fn is_vacant(&self) -> bool {
        // Pairs with LEAVE.
        !self.is_inside.load(Acquire)
    }

    /// The favourite loses it too, or a call from within its own turn could take the lock again.
    fn withdraw_favour<'a>(&self, mut uses: MutexGuard<'a, u32>) -> MutexGuard<'a, u32> {
        if [0, this_thread()].contains(&self.favourite.load(Relaxed)) {
            self.is_favoured.store(false, Relaxed);
            return uses;
        }
        *uses = 0;
        // WITHDRAW
        if self.is_favoured.swap(false, SeqCst) && !barrier::fence_own() {
            // A filter has forbidden the call since. No store stays in a processor for this long.
            thread::sleep(50 * NAP);
        }
        uses
    }

    #[inline(never)]
    fn release(&self, uses: MutexGuard<'_, u32>) {
        if *uses >= EARNING_USES && self.favourite.load(Relaxed) == this_thread() {
            self.is_favoured.store(true, Relaxed);
        }
    }
}

impl<T> Held<'_, T> {
    pub fn is_by_favour(&self) -> bool {
        self.1.is_none()
    }

    /// Counts a use that [`Lock::by_favour`] would have served, if the process is [enlisted](barrier::enlist_own).
    pub fn earn_favour(&mut self) {
        let (lock, Some(uses)) = (self.0, &mut self.1) else { return };
        **uses = uses.saturating_add(1);
        if **uses >= EARNING_USES && barrier::can_fence_own() {
            _ = lock.favourite.compare_exchange(0, this_thread(), Relaxed, Relaxed);
        }
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: it has the mutex while the favourite is out and stays so, or else the favour.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Held<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Held<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.1.take() {
            Some(mutex) => self.0.release(mutex),
            // LEAVE
            None => self.0.is_inside.store(false, Release),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::hint::black_box;

    #[test]
    fn the_favourite_and_other_threads_exclude_each_other() {
        const VISITS: u64 = 300;
        barrier::enlist_own();
        let (lock, is_over) = (Lock::new(0u64), AtomicBool::new(false));
        let count = |value: &mut u64| *value = (0..20).fold(*value, |it, _| black_box(it)) + 1;
        let (own, by_favour) = thread::scope(|scope| {
            let favourite = scope.spawn(|| {
                let (mut own, mut by_favour) = (0, 0);
                while !is_over.load(Relaxed) {
                    let mut held =
                        lock.by_favour().inspect(|_| by_favour += 1).unwrap_or_else(|| lock.lock());
                    held.earn_favour();
                    assert!(lock.by_favour().is_none());
                    count(&mut held);
                    own += 1;
                }
                (own, by_favour)
            });
            for _ in 0..VISITS {
                while !lock.is_favoured.load(Relaxed)
                    && barrier::can_fence_own()
                    && !favourite.is_finished()
                {
                    thread::yield_now();
                }
                assert!(lock.by_favour().is_none());
                count(&mut lock.try_lock().unwrap_or_else(|| lock.lock()));
            }
            is_over.store(true, Relaxed);
            favourite.join().unwrap()
        });
        assert_eq!((*lock.lock(), by_favour > 0), (own + VISITS, barrier::can_fence_own()));
    }
}
