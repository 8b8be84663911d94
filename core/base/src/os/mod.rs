//! Thin wrappers over Linux that keep plait a polite guest in its process.

pub mod barrier;
mod fork;
mod mapping;
mod output;
mod pages;
mod poll;

pub use fork::{Borrowed, Fd, ForkGuard, Lineage, fork_phase};
pub use mapping::Mapping;
pub use output::{append, without_signals};
pub use pages::{Pages, prepare_to_fill};
pub use poll::{Alarm, Bell, Epoll};

use crate::{Error, Result};
use std::ffi::OsString;
use std::mem::MaybeUninit;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// A number that no other living thread has, and is not zero.
#[inline(always)]
pub fn this_thread() -> usize {
    let thread: usize;
    // SAFETY: the ABI keeps the thread's own pointer there. A call would cost every caller
    // registers, even on the paths that need no lock.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(nostack, pure, readonly, preserves_flags));
    }
    // SAFETY: the call has no requirements.
    #[cfg(not(target_arch = "x86_64"))]
    unsafe {
        thread = libc::pthread_self() as usize;
    }
    thread
}

/// Unguessable bytes from the kernel.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    let mut filled = 0;
    while filled < N {
        let flags = rustix::rand::GetRandomFlags::empty();
        filled +=
            rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes[filled..], flags))
                .map_err(|cause| Error::os("get random bytes", cause))?;
    }
    Ok(bytes)
}

/// A path with this process's id in place of each `%p`.
pub fn expand_path(pattern: &Path) -> PathBuf {
    let (mut rest, mut path) = (pattern.as_os_str().as_bytes(), Vec::new());
    while let Some(at) = rest.windows(2).position(|pair| pair == b"%p") {
        path.extend(rest[..at].iter().chain(std::process::id().to_string().as_bytes()));
        rest = &rest[at + 2..];
    }
    path.extend(rest);
    OsString::from_vec(path).into()
}

/// A new thread inherits its maker's mask, so it never has a moment in which to take a signal.
pub fn with_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let spawned = spawn();
    // SAFETY: `before` was filled in above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    spawned
}
