//! A socket during its handshake: whole messages, with descriptors, and not a byte more.

use super::message::{self, Message};
use crate::service::{Watched, sleep};
use plait_base::clock::{self, Nanos};
use plait_base::os::{Fd, ForkGuard};
use plait_base::{Error, Result, error};
use rustix::io::Errno;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

/// The most descriptors that one message carries.
const MAX_FDS: usize = 2;
/// The pause before descriptors are sent again. No event tells when there is room for them.
const RESEND_PAUSE: Nanos = 5_000_000;

pub struct Stream {
    /// First, so that it is dropped before the socket.
    watched: Watched,
    socket: Fd,
}

/// A message as it arrived.
#[derive(Default)]
pub struct Parcel {
    pub bytes: Vec<u8>,
    fds: Vec<Fd>,
    /// The kernel dropped descriptors that we had no room for.
    truncated: bool,
}

impl Stream {
    pub fn new(socket: Fd) -> Result<Self> {
        Ok(Self { watched: Watched::new(socket.as_fd())?, socket })
    }

    pub fn socket(&self) -> &Fd {
        &self.socket
    }

    pub fn into_socket(self) -> Fd {
        self.socket
    }

    pub async fn writable(&self) {
        self.watched.writable().await;
    }

    pub async fn receive(&self) -> Result<Parcel> {
        let (mut parcel, mut filled) = (Parcel::default(), 0);
        loop {
            let len = message::known_length(&parcel.bytes[..filled])?;
            if filled == len {
                return Ok(parcel);
            }
            parcel.bytes.resize(len, 0);
            match parcel.read(&self.socket, filled) {
                Ok(0) | Err(Errno::CONNRESET) => return Err(hung_up()),
                Ok(more) => filled += more,
                Err(Errno::AGAIN) => self.watched.readable().await,
                Err(cause) => return Err(Error::os("read the handshake", cause)),
            }
            if parcel.fds.len() > MAX_FDS {
                return Err(error!(Protocol, "the peer sent more than {MAX_FDS} descriptors"));
            }
        }
    }
}

/// Sends a message without waiting, so that sending and acting on it are one step. The two sides
/// take turns, so the socket is empty and has room.
pub fn send(socket: &Fd, message: &Message) -> Result<()> {
    write(socket, message, &[]).map_err(unsent)
}

/// Sends a message with descriptors, and returns in the same step in which it leaves.
///
/// The kernel counts those on their way between all processes of a user against the sender's
/// limit on open files, so a burst of connections elsewhere can leave no room for a moment. This
/// waits for a quarter of `time_limit`, which leaves the handshake time to fall back to TCP.
pub async fn send_with(
    socket: &Fd,
    message: &Message,
    fds: &[BorrowedFd<'_>],
    time_limit: Duration,
) -> Result<()> {
    let give_up = clock::now().saturating_add(clock::nanos(time_limit / 4));
    loop {
        match write(socket, message, fds) {
            Err(Errno::TOOMANYREFS) if clock::now() < give_up => sleep(RESEND_PAUSE).await,
            outcome => return outcome.map_err(unsent),
        }
    }
}

fn write(socket: &Fd, message: &Message, fds: &[BorrowedFd]) -> Result<(), Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(fds));
    }
    let bytes = message.encode();
    let sent = net::sendmsg(socket, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL)?;
    if sent == bytes.len() { Ok(()) } else { Err(Errno::AGAIN) }
}

fn unsent(cause: Errno) -> Error {
    match cause {
        Errno::PIPE | Errno::CONNRESET => hung_up(),
        Errno::AGAIN => Error::os("send the handshake", Errno::NOBUFS),
        Errno::TOOMANYREFS => {
            Error::os("add to the descriptors that this user has in transit", Errno::MFILE)
        }
        _ => Error::os("send the handshake", cause),
    }
}

fn hung_up() -> Error {
    error!(Unreachable, "the peer hung up during the handshake")
}

pub fn out_of_turn() -> Error {
    error!(Protocol, "the peer sent a handshake message out of turn")
}

impl Parcel {
    pub fn message(&self) -> Result<Message> {
        Message::decode(&self.bytes)
    }

    /// The descriptors, of which there must be `N`.
    pub fn into_fds<const N: usize>(self) -> Result<[Fd; N]> {
        let count = self.fds.len();
        self.fds.try_into().map_err(|_| {
            if self.truncated && count < N {
                Error::os("receive shared memory", Errno::MFILE)
            } else {
                error!(Protocol, "the peer sent {count} descriptors in place of {N}")
            }
        })
    }

    fn read(&mut self, socket: &Fd, offset: usize) -> Result<usize, Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let room = &mut [IoSliceMut::new(&mut self.bytes[offset..])];
        let mut guard = ForkGuard::hold();
        let got = net::recvmsg(socket, room, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        for item in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = item {
                self.fds.extend(fds.map(|fd| guard.adopt(fd)));
            }
        }
        self.truncated |= got.flags.contains(ReturnFlags::CTRUNC);
        Ok(got.bytes)
    }
}
