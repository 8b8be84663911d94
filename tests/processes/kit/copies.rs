//! Stands between plait and the system calls that copy between processes, to count and upset them.
//!
//! The linker prefers these two functions to those of the C library.

use libc::{c_long, c_ulong, iovec, pid_t};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// Bytes that this process has copied from or to another.
pub static COPIED: AtomicUsize = AtomicUsize::new(0);
/// The most that one call copies.
pub static MOST_PER_CALL: AtomicUsize = AtomicUsize::new(usize::MAX);
/// Once [`COPIED`] reaches this, calls fail as they do at a page that the kernel cannot pin.
pub static MOST_IN_ALL: AtomicUsize = AtomicUsize::new(usize::MAX);
/// The process stops, as by SIGSTOP, just before its next write.
pub static STOP_IN_WRITE: AtomicBool = AtomicBool::new(false);

type Runs = *const iovec;

#[unsafe(no_mangle)]
unsafe extern "C" fn process_vm_readv(
    pid: pid_t,
    ours: Runs,
    _: c_ulong,
    theirs: Runs,
    _: c_ulong,
    _: c_ulong,
) -> isize {
    // SAFETY: the caller vouches for the runs.
    unsafe { copy(libc::SYS_process_vm_readv, pid, *ours, *theirs) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn process_vm_writev(
    pid: pid_t,
    ours: Runs,
    _: c_ulong,
    theirs: Runs,
    _: c_ulong,
    _: c_ulong,
) -> isize {
    // SAFETY: the caller vouches for the runs.
    unsafe {
        if STOP_IN_WRITE.swap(false, Relaxed) {
            libc::raise(libc::SIGSTOP);
        }
        copy(libc::SYS_process_vm_writev, pid, *ours, *theirs)
    }
}

/// Copies from the first run only, which is a short copy like any other.
unsafe fn copy(call: c_long, pid: pid_t, mut ours: iovec, theirs: iovec) -> isize {
    let left = MOST_IN_ALL.load(Relaxed).saturating_sub(COPIED.load(Relaxed));
    if left == 0 {
        // SAFETY: errno is this thread's.
        unsafe { *libc::__errno_location() = libc::EFAULT };
        return -1;
    }
    ours.iov_len = ours.iov_len.min(MOST_PER_CALL.load(Relaxed)).min(left);
    // SAFETY: it copies no more than the caller asked for.
    let copied = unsafe { libc::syscall(call, pid, &ours, 1usize, &theirs, 1usize, 0usize) };
    COPIED.fetch_add(copied.max(0) as usize, Relaxed);
    copied as isize
}
