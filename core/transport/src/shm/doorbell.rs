//! The Unix socket beside a pair of rings: a byte wakes the peer, and a hang-up tells of its death.

use plait_base::os::Fd;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, Shutdown};

pub struct Doorbell(pub Fd);

impl Doorbell {
    #[cold]
    pub fn ring(&self) {
        // A full socket has wake-ups enough in it, and a dead peer needs none.
        _ = net::send(&self.0, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }

    /// Swallows the rings so far. Returns false if the peer has hung up.
    pub fn answer(&self) -> bool {
        // An honest peer rings once per sleep; one that never stops must not hold us here.
        for _ in 0..64 {
            match net::recv(&self.0, &mut [0; 256], RecvFlags::DONTWAIT) {
                Ok((1.., _)) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return true,
                Ok(_) | Err(_) => break,
            }
        }
        false
    }

    /// Tells the peer that the connection is over, while still hearing from it.
    pub fn hang_up(&self) {
        _ = net::shutdown(&self.0, Shutdown::Write);
    }

    /// Whether the peer has hung up or died.
    pub fn has_hung_up(&self) -> bool {
        self.state().intersects(PollFlags::RDHUP | PollFlags::HUP)
    }

    /// Whether the peer has let go of the socket altogether.
    pub fn is_closed(&self) -> bool {
        // Only a closed socket stops queueing what it was sent; see `probe`.
        self.has_hung_up() && self.unread_by_peer() == 0
    }

    fn state(&self) -> PollFlags {
        let mut fds = [PollFd::new(&self.0, PollFlags::RDHUP)];
        _ = rustix::io::retry_on_intr(|| poll(&mut fds, Some(&Timespec::default())));
        fds[0].revents()
    }
}
