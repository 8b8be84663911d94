//! The Unix socket beside a pair of rings: a byte wakes the peer, and a hang-up tells of its death.

use plait_base::os::Fd;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, Shutdown};
use std::cell::Cell;

pub struct Doorbell {
    socket: Fd,
    /// What the port calls the socket's wake-ups.
    pub token: Cell<u64>,
}

impl Doorbell {
    pub fn new(socket: Fd) -> Self {
        Self { socket, token: Cell::new(0) }
    }

    #[cold]
    pub fn ring(&self) {
        // A full socket has wake-ups enough in it, and a dead peer needs none.
        _ = net::send(&self.socket, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }

    /// Swallows the rings so far. Returns false if the peer has hung up.
    pub fn answer(&self) -> bool {
        // An honest peer rings once per sleep; one that never stops must not hold us here.
        for _ in 0..64 {
            match net::recv(&self.socket, &mut [0; 256], RecvFlags::DONTWAIT) {
                Ok((1.., _)) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return true,
                Ok(_) | Err(_) => break,
            }
        }
        false
    }

    /// Tells the peer that we will never read its chunks again, while still hearing from it.
    /// Shutting a lane does not do this, since a body that was lent outlives that.
    pub fn hang_up(&self) {
        _ = net::shutdown(&self.socket, Shutdown::Write);
    }

    /// Whether the peer has dropped its lane or died.
    pub fn has_hung_up(&self) -> bool {
        let mut fds = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        _ = rustix::io::retry_on_intr(|| poll(&mut fds, Some(&Timespec::default())));
        fds[0].revents().intersects(PollFlags::RDHUP | PollFlags::HUP)
    }
}
