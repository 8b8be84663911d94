//! The lane over a TCP socket.

use super::frame::{self, HEADER_BYTES, MAX_BODY};
use super::incoming::{Incoming, Source};
use super::outgoing::Outgoing;
use super::tls::Opener;
use super::{ATTRIBUTES, Buffers, Parts, Watch, socket, tender};
use crate::service::Spawner;
use crate::{Attributes, Body, Frame, Head, Lane, Sent, Span, Ticket};
use plait_base::clock::{self, Nanos};
use plait_base::counters::LaneMeter;
use plait_base::os::Lineage;
use plait_base::{Result, error, lock};
use rustix::event::PollFlags;
use rustix::io::Errno;
use std::cell::RefCell;
use std::mem;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A frame that follows a write this closely is part of a burst.
const BURST_GAP_NS: Nanos = 2000;
/// The longest body that is worth copying to save a write.
const HELD_BODY: usize = 17 << 10;
/// While a placed body lacks this much after a read, the next read waits for [`REST_NS`].
const FAR_OFF_BYTES: usize = 60 << 10;
/// Reading flat out slows the kernel's delivery: this took a quarter off 1 MiB over loopback.
const REST_NS: Nanos = 12_000;

pub struct TcpLane {
    incoming: Incoming,
    link: Link,
    watch: Watch,
    /// When the last write ended, or 0 if a frame has come since: an answer is never held.
    last_write: Nanos,
    /// The last ticket given out, and the last whose finishing the engine was told of.
    issued: Ticket,
    reported: Ticket,
    /// A frame was refused, and the engine has not been told of room since.
    refused: bool,
    lineage: Lineage,
}

/// The socket, which is read without the lock.
struct Link {
    /// The descriptor in `out`, until the lane closes it. Nobody else does.
    fd: Option<RawFd>,
    out: Arc<Mutex<Outgoing>>,
    /// Set if the lane is encrypted.
    opener: Option<Box<RefCell<Opener>>>,
    /// No input is lost on a rest: the lane asks for the socket's level before it parks.
    rests_until: Nanos,
}

impl Link {
    #[inline]
    fn socket(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the lane clears `fd` before it closes the descriptor.
        self.fd.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) })
    }

    /// How many bytes a read of the socket gave.
    #[inline(always)]
    fn count(&self, read: Result<usize, Errno>) -> Result<usize> {
        match read {
            Ok(0) => Err(lock(&self.out)
                .fail(error!(PeerLost, "the peer's process ended or closed the TCP connection"))),
            Ok(len) => Ok(len),
            Err(Errno::AGAIN) => Ok(0),
            Err(cause) => Err(lock(&self.out).fail_with(cause)),
        }
    }

    /// # Safety
    /// The spans must be writable.
    #[inline(never)]
    unsafe fn decrypt(&self, opener: &mut Opener, to: [Span; 2]) -> Result<usize> {
        let Some(socket) = self.socket() else { return self.count(Ok(0)) };
        if !opener.has_input() && self.count(opener.fill(socket))? == 0 {
            return Ok(0);
        }
        // SAFETY: the caller vouches for the spans.
        lock(&self.out).session().map_or(Ok(0), |session| unsafe { opener.open(session, to) })
    }
}

impl Source for Link {
    #[inline]
    unsafe fn read(&mut self, first: Span, second: Span) -> Result<usize> {
        if let Some(opener) = &self.opener {
            // SAFETY: the caller vouches for the spans.
            return unsafe { self.decrypt(&mut opener.borrow_mut(), [first, second]) };
        }
        if first.len >= FAR_OFF_BYTES && clock::now() < self.rests_until {
            return Ok(0);
        }
        // SAFETY: the caller vouches for the spans.
        let read = self.socket().map_or(Ok(0), |it| unsafe { socket::read(it, first, second) });
        let len = self.count(read)?;
        if first.len >= len + FAR_OFF_BYTES {
            self.rests_until = clock::now() + REST_NS;
        }
        Ok(len)
    }
}

impl TcpLane {
    pub fn new(
        mut parts: Parts,
        watch: Watch,
        buffers: Rc<Buffers>,
        spawner: &Spawner,
        keepalive: Option<Duration>,
    ) -> Self {
        let fd = Some(parts.socket.as_raw_fd());
        let opener =
            parts.session.as_mut().map(|it| Box::new(Opener::new(it, buffers.clone()).into()));
        let out = Arc::new(Mutex::new(Outgoing::new(parts, keepalive)));
        let shared = out.clone();
        spawner.spawn(move || async move { tender::run(&shared, keepalive).await });
        Self {
            incoming: Incoming::new(buffers),
            link: Link { fd, out, opener, rests_until: 0 },
            watch,
            last_write: 0,
            issued: 0,
            reported: 0,
            refused: false,
            lineage: Lineage::current(),
        }
    }

    /// Drops the first frame whose head begins with `word`.
    pub fn ignore_once(&mut self, word: u64) {
        self.incoming.ignored = Some(word);
    }

    /// Writes what is staged, and returns the last ticket that is finished.
    fn drain(&mut self) -> Ticket {
        if self.issued == self.reported {
            return self.reported;
        }
        let mut out = lock(&self.link.out);
        if out.backlog() > 0 {
            out.drain();
            self.last_write = clock::now();
        }
        out.finished()
    }
}

impl Lane for TcpLane {
    fn attributes(&self) -> &Attributes {
        &ATTRIBUTES
    }

    fn count_into(&mut self, meter: LaneMeter) {
        lock(&self.link.out).meter = meter;
    }

    unsafe fn send(&mut self, head: Head, body: &Body) -> Option<Sent> {
        let len = body.size().min(MAX_BODY);
        let (header, runs) = (frame::encode(head, len), body.runs(len));
        let mut out = lock(&self.link.out);
        let in_burst = || self.last_write != 0 && clock::now() - self.last_write < BURST_GAP_NS;
        let ticket = if len <= HELD_BODY
            && out.can_hold(HEADER_BYTES + len)
            && (out.backlog() > 0 || in_burst())
        {
            // SAFETY: the caller vouches for the body.
            unsafe { out.hold(&header, runs) }
        } else {
            // SAFETY: as above.
            let ticket = unsafe { out.send(&header, runs) };
            self.last_write = clock::now();
            self.refused |= ticket.is_none();
            ticket?
        };
        self.issued = self.issued.max(ticket);
        Some(Sent { len, ticket })
    }

    fn flush(&mut self) -> Ticket {
        self.reported = self.drain();
        self.reported
    }

    fn recv(&mut self) -> Result<Option<Frame>> {
        match self.incoming.next(&mut self.link) {
            Ok(None) => Ok(None),
            Ok(frame) => {
                self.last_write = 0;
                self.link.socket().into_iter().for_each(|socket| self.watch.note_frame(socket));
                Ok(frame)
            }
            Err(why) => {
                lock(&self.link.out).fail(why.clone());
                Err(why)
            }
        }
    }

    unsafe fn place(&mut self, to: Span) {
        if self.link.fd.is_some() {
            // SAFETY: the caller keeps `to` writable until the frame arrives or the socket is closed.
            unsafe { self.incoming.place(to) };
        }
    }

    fn can_unplace(&self) -> bool {
        true
    }

    fn unplace(&mut self) {
        self.incoming.unplace();
    }

    fn release(&mut self) {
        self.incoming.release();
    }

    fn park(&mut self, blocked: bool) -> bool {
        let finished = self.drain();
        let Some(socket) = self.link.socket() else { return true };
        let progressed = blocked && mem::replace(&mut self.reported, finished) != finished;
        let has_records = self.link.opener.as_ref().is_some_and(|it| it.borrow().has_input());
        if progressed || has_records || self.incoming.has_news() {
            return false;
        }
        if let Err(why) = self.watch.resume(socket) {
            lock(&self.link.out).fail(why);
            return false;
        }
        // Edges that came while the lane was polled are spent, so ask for the level.
        let wants_room = blocked && (self.refused || finished != self.issued);
        let room = if wants_room { PollFlags::OUT } else { PollFlags::empty() };
        let ready = socket::poll(socket, PollFlags::IN | room);
        self.refused &= !ready.contains(PollFlags::OUT);
        ready.is_empty()
    }

    fn shut(&mut self) -> bool {
        // In a forked child the descriptor is gone, and the lock may be held for ever.
        if self.link.fd.take().is_some() && !self.lineage.is_inherited() {
            let socket = lock(&self.link.out).close();
            drop(socket);
        }
        true
    }
}

impl Drop for TcpLane {
    fn drop(&mut self) {
        self.shut();
    }
}
