//! Thin wrappers over Linux that keep plait a polite guest in its process.

pub mod barrier;
mod fork;
mod mapping;
mod pages;
mod poll;

pub use fork::{Fd, ForkGuard, Lineage};
pub use mapping::Mapping;
pub use pages::Pages;
pub use poll::{Alarm, Bell, Epoll};

use crate::{Error, Result};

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
