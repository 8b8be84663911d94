//! The Unix socket beside a pair of rings: a byte wakes the peer, and a hang-up tells of its death.

use plait_base::os::{Fd, ForkGuard};
use plait_base::{Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown};
use std::cell::Cell;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;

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

    /// Rings, and sends along the pool that takes the place of the handshake's.
    pub fn send_pool(&self, pool: &Fd) -> Result<()> {
        let (mut space, fds) =
            ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [pool.as_fd()]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&fds));
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        match net::sendmsg(&self.socket, &[IoSlice::new(&[0])], &mut control, flags) {
            // The lane will report a peer that has gone.
            Ok(_) | Err(Errno::PIPE | Errno::CONNRESET) => Ok(()),
            Err(cause) => Err(Error::os("send shared memory to the client", cause)),
        }
    }

    /// Swallows the rings so far. Returns false if the peer has hung up.
    pub fn answer(&self) -> bool {
        self.swallow(|| {
            net::recv(&self.socket, &mut [0; 256], RecvFlags::DONTWAIT).map(|got| got.0)
        })
    }

    /// As [`answer`](Self::answer), and also gives a pool that came with a ring.
    pub fn answer_for_pool(&self) -> (bool, Result<Option<Fd>>) {
        let mut pool = Ok(None);
        let connected = self.swallow(|| {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let (mut control, mut rings) = (RecvAncillaryBuffer::new(&mut space), [0; 256]);
            let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
            let mut guard = ForkGuard::hold();
            let got = net::recvmsg(
                &self.socket,
                &mut [IoSliceMut::new(&mut rings)],
                &mut control,
                flags,
            )?;
            let came = control.drain().find_map(|item| match item {
                RecvAncillaryMessage::ScmRights(mut fds) => fds.next().map(|fd| guard.adopt(fd)),
                _ => None,
            });
            drop((control, guard));
            if came.is_some() {
                pool = Ok(came);
            } else if got.flags.contains(ReturnFlags::CTRUNC) {
                pool = Err(Error::os("receive shared memory", Errno::MFILE));
            }
            Ok(got.bytes)
        });
        (connected, pool)
    }

    fn swallow(&self, mut read: impl FnMut() -> Result<usize, Errno>) -> bool {
        // An honest peer rings once per sleep; one that never stops must not hold us here.
        for _ in 0..64 {
            match read() {
                Ok(1..) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return true,
                Ok(0) | Err(_) => break,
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
