//! The system calls of userfaultfd, used only to hear of changes to mappings.
//!
//! Ranges are registered for write protection and nothing is ever protected, so no page fault
//! comes our way. None of these calls but `open` allocates or takes a lock.

use plait_base::os::Fd;
use plait_base::{Error, Result, error};
use rustix::io::Errno;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

// From <linux/userfaultfd.h>, whose structures are all made of 64-bit words.
const API: u64 = 0xAA;
const USER_MODE_ONLY: libc::c_int = 1;
const HANDSHAKE: libc::Ioctl = libc::_IOWR::<[u64; 3]>(0xAA, 0x3F);
const REGISTER: libc::Ioctl = libc::_IOWR::<[u64; 4]>(0xAA, 0);
const UNREGISTER: libc::Ioctl = libc::_IOR::<[u64; 2]>(0xAA, 1);
const WRITEPROTECT: libc::Ioctl = libc::_IOWR::<[u64; 3]>(0xAA, 6);
const MODE_WP: u64 = 1 << 1;
const FEATURE_WP: u64 = 1;
const FEATURE_REMAP: u64 = 1 << 2;
const FEATURE_REMOVE: u64 = 1 << 3;
const FEATURE_UNMAP: u64 = 1 << 6;
const FEATURE_EXACT_ADDRESS: u64 = 1 << 11;
const EVENT_REMAP: u8 = 0x14;
const EVENT_REMOVE: u8 = 0x15;
const EVENT_UNMAP: u8 = 0x16;

/// What happened to registered memory. The thread that did it waits until this is read.
pub enum Event {
    /// It has been unmapped, and the addresses may already be in use again.
    Unmapped(Range<usize>),
    /// Its pages will be dropped, some time after this is read.
    Discarding(Range<usize>),
    /// Its pages have been moved.
    Moved { from: Range<usize>, to: Range<usize> },
}

/// A userfaultfd.
pub struct Userfault(Fd);

impl Userfault {
    pub fn open() -> Result<Self> {
        let failed = |cause: io::Error| Error::os("use userfaultfd", cause);
        let fd = Fd::open(|| {
            let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | USER_MODE_ONLY;
            // SAFETY: the call takes no pointer.
            match unsafe { libc::syscall(libc::SYS_userfaultfd, flags) } {
                -1 => Err(io::Error::last_os_error()),
                // SAFETY: the descriptor is new, so nothing else owns it.
                fd => Ok(unsafe { OwnedFd::from_raw_fd(fd as _) }),
            }
        });
        let this = Self(fd.map_err(failed)?);
        let wanted = FEATURE_WP | FEATURE_REMAP | FEATURE_REMOVE | FEATURE_UNMAP;
        let [_, offered, ..] = this.call(HANDSHAKE, [API, wanted, 0, 0]).map_err(failed)?;
        // Older kernels keep a flag and not a count, so `is_changing` can miss the second of two
        // changes. The feature is from 5.18, and tells of a vendor's kernel that has caught up.
        if offered & FEATURE_EXACT_ADDRESS == 0 && kernel_version() < Some((5, 15)) {
            return Err(error!(Unsupported, "cannot rely on userfaultfd before Linux 5.15"));
        }
        Ok(this)
    }

    /// Asks for events on whole pages. Fails if another userfaultfd has any of them.
    pub fn register(&self, pages: &Range<usize>) -> bool {
        self.call(REGISTER, [pages.start as u64, pages.len() as u64, MODE_WP, 0]).is_ok()
    }

    /// Ends the events on whole pages, unless another userfaultfd has any of them.
    pub fn unregister(&self, pages: &Range<usize>) {
        // Many kernels would let us end another's registration, but none lets us take it over.
        if self.register(pages) {
            _ = self.call(UNREGISTER, [pages.start as u64, pages.len() as u64, 0, 0]);
        }
    }

    /// Whether a change to registered memory has begun whose thread has not yet been let go.
    ///
    /// The kernel counts a change before it frees the addresses, which is well before it queues
    /// the event. While any is counted it refuses this request, before it sees that it is empty.
    pub fn is_changing(&self) -> bool {
        let refusal = self.call(WRITEPROTECT, [0; 4]).err().and_then(|it| it.raw_os_error());
        refusal != Some(libc::EINVAL)
    }

    /// Passes on some of the events that wait, and so lets their threads go.
    pub fn read(&self, mut heard: impl FnMut(Event)) -> Result<(), Errno> {
        let mut messages = [0; 32 * 16];
        let len = rustix::io::read(&self.0, &mut messages)?;
        for message in messages[..len].as_chunks::<32>().0 {
            let words = message.as_chunks::<8>().0;
            let [a, b, len] = [1, 2, 3].map(|word| u64::from_ne_bytes(words[word]) as usize);
            match message[0] {
                EVENT_UNMAP => heard(Event::Unmapped(a..b)),
                EVENT_REMOVE => heard(Event::Discarding(a..b)),
                EVENT_REMAP => heard(Event::Moved {
                    from: a..a.saturating_add(len),
                    to: b..b.saturating_add(len),
                }),
                _ => {}
            }
        }
        Ok(())
    }

    /// Ends all registrations and lets all threads go, by putting `other` in the descriptor's
    /// place. Dropping it would need the fork lock, whose holder may be waiting for one of them.
    pub fn shut(&self, other: BorrowedFd<'_>) {
        // SAFETY: the descriptor that is replaced is ours, and stays open.
        unsafe { libc::dup3(other.as_raw_fd(), self.0.as_raw_fd(), libc::O_CLOEXEC) };
    }

    fn call(&self, request: libc::Ioctl, mut words: [u64; 4]) -> io::Result<[u64; 4]> {
        // SAFETY: no request here takes more than four words, or changes what memory holds.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, words.as_mut_ptr()) } {
            0 => Ok(words),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl AsFd for Userfault {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn kernel_version() -> Option<(u32, u32)> {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    let mut numbers = release.split(|it: char| !it.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
