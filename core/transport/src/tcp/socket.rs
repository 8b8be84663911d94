//! The system calls on a TCP socket. None blocks, and none raises SIGPIPE.

use super::keepalive;
use crate::{Bytes, Span};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, RecvFlags, SendFlags, sockopt};
use std::mem::{self, MaybeUninit};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{io, slice};

/// Up to this many bytes are gathered on the stack, since `send` is quicker than `sendmsg`.
const GATHER_BYTES: usize = 512;

/// Sets the options that a lane wants on a connected socket. One that is refused costs only speed
/// or the prompt report of a silent host.
pub fn tune(socket: impl AsFd, keepalive: Option<Duration>) {
    let socket = socket.as_fd();
    _ = sockopt::set_tcp_nodelay(socket, true);
    if stays_on_host(socket) {
        // There is no network to protect, and pacing, as BBR does, only adds timers.
        _ = ["cubic", "reno"].iter().any(|name| sockopt::set_tcp_congestion(socket, name).is_ok());
    }
    if let Some(timeout) = keepalive {
        keepalive::tune(socket, timeout);
    }
}

fn stays_on_host(socket: BorrowedFd<'_>) -> bool {
    addresses(socket).is_some_and(|[ours, theirs]| theirs.is_loopback() || theirs == ours)
}

/// Our address, and the peer's.
pub fn addresses(socket: BorrowedFd<'_>) -> Option<[IpAddr; 2]> {
    let ip = |addr| SocketAddr::try_from(addr).ok().map(|addr| addr.ip().to_canonical());
    Some([ip(net::getsockname(socket).ok()?)?, ip(net::getpeername(socket).ok()??)?])
}

/// Which of `events` hold now, with any hang-up or error. Asking for `OUT` in vain also makes the
/// kernel raise an edge when there is room.
pub fn poll(socket: BorrowedFd<'_>, events: PollFlags) -> PollFlags {
    let mut fds = [PollFd::from_borrowed_fd(socket, events)];
    match retry_on_intr(|| rustix::event::poll(&mut fds, Some(&Timespec::default()))) {
        Ok(_) => fds[0].revents(),
        Err(_) => events,
    }
}

/// Writes the runs, in order, as far as there is room.
///
/// # Safety
/// They must be readable.
pub unsafe fn write(socket: BorrowedFd<'_>, runs: [Bytes; 4]) -> Result<usize, Errno> {
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    if runs.iter().map(|run| run.len).sum::<usize>() <= GATHER_BYTES {
        let mut space = MaybeUninit::<[u8; GATHER_BYTES]>::uninit();
        let (base, mut len) = (space.as_mut_ptr().cast::<u8>(), 0);
        for run in runs {
            // SAFETY: the runs are readable, and all fit.
            unsafe { run.copy_to(base.add(len)) };
            len += run.len;
        }
        // SAFETY: that many bytes were just written.
        let gathered = unsafe { slice::from_raw_parts(base, len) };
        return retry_on_intr(|| net::send(socket, gathered, flags));
    }
    let mut runs = runs.map(|run| iovec(run.addr.cast_mut(), run.len));
    let message = message(&mut runs);
    retry_on_intr(|| {
        // SAFETY: the message names only the runs.
        count(unsafe { libc::sendmsg(socket.as_raw_fd(), &message, flags.bits() as _) })
    })
}

/// Reads into `first` and then `second`. Zero is the end of the stream.
///
/// # Safety
/// Both must be writable.
#[inline]
pub unsafe fn read(socket: BorrowedFd<'_>, first: Span, second: Span) -> Result<usize, Errno> {
    if first.len == 0 {
        // SAFETY: `second` is writable, and nothing else refers to it during the call.
        let to = unsafe { slice::from_raw_parts_mut(second.addr.cast(), second.len) };
        let to: &mut [MaybeUninit<u8>] = to;
        return retry_on_intr(|| net::recv(socket, &mut *to, RecvFlags::DONTWAIT).map(|got| got.1));
    }
    let mut runs = [first, second].map(|run| iovec(run.addr, run.len));
    let mut message = message(&mut runs);
    retry_on_intr(|| {
        // SAFETY: the message names only the two spans.
        count(unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_DONTWAIT) })
    })
}

/// Throws away unread input. Closing with any would reset the connection and drop unsent output.
pub fn discard_input(socket: BorrowedFd<'_>) {
    let flags = libc::MSG_DONTWAIT | libc::MSG_TRUNC;
    // With MSG_TRUNC nothing is copied, but a checker such as Valgrind wants a real buffer.
    let mut room = [const { std::mem::MaybeUninit::<u8>::uninit() }; 32 << 10];
    // SAFETY: the room is as long as is said.
    let mut discard =
        || unsafe { libc::recv(socket.as_raw_fd(), room.as_mut_ptr().cast(), room.len(), flags) };
    // A peer that goes on sending must not keep us here.
    _ = (0..4096).all(|_| discard() > 0);
}

fn iovec(addr: *mut u8, len: usize) -> libc::iovec {
    libc::iovec { iov_base: addr.cast(), iov_len: len }
}

fn message(runs: &mut [libc::iovec]) -> libc::msghdr {
    // SAFETY: all zeros is a message with no address, data or control data.
    let mut message: libc::msghdr = unsafe { mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (runs.as_mut_ptr(), runs.len() as _);
    message
}

fn count(returned: isize) -> Result<usize, Errno> {
    usize::try_from(returned)
        .map_err(|_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
}
