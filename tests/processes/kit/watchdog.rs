//! A time limit on a call that blocks.

use super::PATIENCE;
use std::panic::Location;
use std::ptr::{self, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

static WAITER: AtomicPtr<Location<'static>> = AtomicPtr::new(null_mut());

/// Ends the role, naming the caller, if `wait` hangs. plait's own deadlines would not do: they are
/// under test, and do not end a matched operation.
#[track_caller]
pub fn limited<T>(wait: impl FnOnce() -> T) -> T {
    extern "C" fn report(_signal: libc::c_int) {
        // SAFETY: a static location is stored before the alarm is set.
        eprintln!("the wait at {} hangs", unsafe { &*WAITER.load(Relaxed) });
        // SAFETY: this only ends the process.
        unsafe { libc::_exit(102) }
    }
    WAITER.store(ptr::from_ref(Location::caller()).cast_mut(), Relaxed);
    // SAFETY: the handler never returns to the code that it interrupts.
    let earlier = unsafe {
        libc::alarm(PATIENCE.as_secs() as u32);
        libc::signal(libc::SIGALRM, report as extern "C" fn(_) as usize)
    };
    let outcome = wait();
    // SAFETY: this puts back what was there.
    unsafe {
        libc::alarm(0);
        libc::signal(libc::SIGALRM, earlier);
    }
    outcome
}
