//! A socket's place in its worker's epoll set, which it leaves while it is polled for long.
//!
//! The kernel tells the set of every segment that arrives, which is 4% of a loopback message's time.

use plait_base::Result;
use plait_base::os::Epoll;
use std::os::fd::BorrowedFd;
use std::rc::Rc;

/// After this many frames without a sleep, leaving and coming back cost less than staying.
const BUSY_FRAMES: u32 = 64;

pub struct Watch {
    epoll: Rc<Epoll>,
    token: u64,
    /// Frames since the last sleep. From [`BUSY_FRAMES`] on, the socket is out of the set.
    frames: u32,
}

impl Watch {
    /// Adds `socket` to the set, which will report it as `token`.
    pub fn new(epoll: Rc<Epoll>, socket: BorrowedFd<'_>, token: u64) -> Result<Self> {
        epoll.add(socket, token, true)?;
        Ok(Self { epoll, token, frames: 0 })
    }

    #[inline]
    pub fn note_frame(&mut self, socket: BorrowedFd<'_>) {
        if self.frames < BUSY_FRAMES {
            self.frames += 1;
            if self.frames == BUSY_FRAMES {
                self.epoll.remove(socket);
            }
        }
    }

    /// Makes sure that the socket is in the set.
    pub fn resume(&mut self, socket: BorrowedFd<'_>) -> Result<()> {
        if self.frames == BUSY_FRAMES {
            self.epoll.add(socket, self.token, true)?;
        }
        self.frames = 0;
        Ok(())
    }
}
