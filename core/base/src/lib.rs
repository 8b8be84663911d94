//! What every layer of plait needs: errors, settings, counters, time, slabs and OS wrappers.
//!
//! This crate is internal. Its API may change in any release; use the `plait` crate.

pub mod cache;
pub mod clock;
pub mod counters;
mod error;
pub mod json;
pub mod launcher;
pub mod log;
pub mod os;
pub mod settings;
pub mod slab;
pub mod trace;

pub use error::{Error, ErrorKind, Result};

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

/// Locks a mutex even if a thread panicked while holding it: one panic must not spread.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// As [`lock`], but gives `None` if the mutex is taken.
#[inline]
pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(guard)) => Some(guard.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}
