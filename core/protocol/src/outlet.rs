//! A peer's lane, with the rule that control frames go before all others.

use crate::tally;
use crate::wire::{Control, Packet};
use plait_base::Result;
use plait_base::counters::Meter;
use plait_transport::{
    AnyLane, Attributes, Body, Bytes, Direction, Exposure, Frame, Head, Lane, Remote, Sent, Span,
    Ticket,
};
use std::collections::VecDeque;
use std::ops::Range;

/// About the most bulk bytes that one progress moves for a peer each way, so that other work waits
/// no more than some 100 us.
pub const SLICE_BYTES: usize = 1 << 20;

pub struct Outlet {
    pub lane: AnyLane,
    /// Frames may be sent.
    pub open: bool,
    /// The lane has refused a frame since the last [`retry`](Self::retry).
    pub blocked: bool,
    /// Control frames that had to wait.
    controls: VecDeque<Control>,
    /// The last ticket that the lane gave out, and the last that it finished.
    pub issued: Ticket,
    pub finished: Ticket,
    /// The ticket of the last read, which `issued` leaves out. A read may need the peer's program,
    /// so no send or flush waits for one.
    pub read: Ticket,
    /// Counts frames and copies, which shows that work is moving.
    pub moves: u64,
    pub meter: Meter,
}

impl Outlet {
    pub fn new(meter: Meter) -> Self {
        Self {
            lane: Box::new(NoLane).into(),
            open: false,
            blocked: false,
            controls: VecDeque::new(),
            issued: 0,
            finished: 0,
            read: 0,
            moves: 0,
            meter,
        }
    }

    /// Gives up a lane that has been shut.
    pub fn detach(&mut self) -> AnyLane {
        (self.open, self.blocked, self.controls) = Default::default();
        (self.issued, self.finished, self.read) = Default::default();
        std::mem::replace(&mut self.lane, Box::new(NoLane).into())
    }

    #[inline]
    pub fn waiting_controls(&self) -> usize {
        self.controls.len()
    }

    /// Whether the lane is done with every frame and write that it took.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.issued <= self.finished
    }

    /// Whether it is done with every read too.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.issued.max(self.read) <= self.finished
    }

    /// Notes work that the lane took on.
    #[inline(always)]
    pub fn note(&mut self, sent: Sent) -> Sent {
        self.issued = self.issued.max(sent.ticket);
        self.moves += 1;
        sent
    }

    /// Sends as much of `body` as the lane takes, on an open outlet.
    ///
    /// # Safety
    /// As for [`Lane::send`].
    #[inline(always)]
    pub unsafe fn send(&mut self, packet: Packet, body: &Body) -> Option<Sent> {
        if !self.controls.is_empty() {
            return None;
        }
        // SAFETY: the caller vouches for the body.
        let sent = unsafe { self.put(packet.head(), body) }?;
        tally::sent(&mut self.meter, packet, sent.len);
        Some(sent)
    }

    #[inline(always)]
    unsafe fn put(&mut self, head: Head, body: &Body) -> Option<Sent> {
        // SAFETY: the caller vouches for the body.
        let sent = unsafe { self.lane.send(head, *body) };
        if sent.is_none() {
            self.blocked = true;
        }
        sent.map(|sent| self.note(sent))
    }

    fn put_control(&mut self, control: Control) -> bool {
        let (head, words) = control.encode();
        let body = Body { prefix: Bytes::of(words.as_bytes()), data: Span::EMPTY };
        // SAFETY: a prefix is copied before the call returns.
        let sent = unsafe { self.put(head, &body) };
        sent.inspect(|it| tally::sent(&mut self.meter, Packet::Control(control), it.len)).is_some()
    }

    /// Sends a control frame now or not at all.
    pub fn try_control(&mut self, control: Control) -> bool {
        self.open && self.controls.is_empty() && self.put_control(control)
    }

    /// Sends a control frame as soon as possible.
    pub fn control(&mut self, control: Control) {
        if !self.try_control(control) {
            self.controls.push_back(control);
        }
    }

    /// Sends the control frames that wait. Returns whether other frames may follow.
    #[inline]
    pub fn retry(&mut self) -> bool {
        self.blocked = false;
        while let Some(&control) = self.controls.front() {
            if !(self.open && self.put_control(control)) {
                return false;
            }
            self.controls.pop_front();
        }
        self.open
    }

    /// Pushes out what the lane holds, and learns which tickets are finished.
    #[inline]
    pub fn flush(&mut self) {
        if !self.is_idle() {
            self.finished = self.finished.max(self.lane.flush());
        }
    }

    /// Whether the lane's direct copies and offloaded operations can reach such memory.
    #[inline]
    pub fn reaches(&self, span: &Span) -> bool {
        !span.memory.is_gpu() || self.lane.attributes().domain.memory_types.contains(&span.memory)
    }

    /// Lets the peer reach `span`, if the lane can.
    ///
    /// # Safety
    /// As for [`Direct::expose`](plait_transport::Direct::expose).
    pub unsafe fn expose(&mut self, mut span: Span, role: Exposure) -> Option<(Span, Remote)> {
        // SAFETY: the caller vouches for the memory.
        let remote = unsafe { self.lane.direct()?.expose(&mut span, role) };
        let remote = remote.inspect_err(|why| plait_transport::log_fallback("sending frames", why));
        Some((span, remote.ok()?))
    }

    pub fn conceal(&mut self, span: Span) {
        if let Some(direct) = self.lane.direct() {
            direct.conceal(span);
        }
    }

    /// Copies the first of the bytes in `range` of two exposed buffers, and moves its start past
    /// them. False if the copy failed.
    ///
    /// # Safety
    /// As for [`Direct::copy`](plait_transport::Direct::copy).
    pub unsafe fn copy(
        &mut self,
        way: Direction,
        local: Span,
        remote: Remote,
        range: &mut Range<usize>,
    ) -> bool {
        let Some(direct) = self.lane.direct() else { return false };
        let local = local.part(range.start, range.len().min(SLICE_BYTES));
        let remote = Remote { addr: remote.addr.wrapping_add(range.start as u64), ..remote };
        // SAFETY: the caller vouches for the memory.
        match unsafe { direct.copy(way, local, remote) } {
            Ok(mut sent) => {
                if way == Direction::Read {
                    self.read = self.read.max(std::mem::take(&mut sent.ticket));
                }
                range.start += self.note(sent).len;
                sent.len > 0
            }
            Err(error) => {
                plait_base::log!(INFO, "sending frames instead of copying directly: {error}");
                false
            }
        }
    }

    pub fn trim(&mut self) {
        self.controls.shrink_to(64);
    }
}

/// Stands in before a peer is connected and after it has gone. It carries nothing.
struct NoLane;

impl Lane for NoLane {
    fn attributes(&self) -> &Attributes {
        plait_transport::transports()[0]
    }

    unsafe fn send(&mut self, _head: Head, _body: &Body) -> Option<Sent> {
        None
    }

    fn recv(&mut self) -> Result<Option<Frame>> {
        Ok(None)
    }

    fn release(&mut self) {}

    fn park(&mut self, _blocked: bool) -> bool {
        true
    }

    fn shut(&mut self) -> bool {
        true
    }
}
