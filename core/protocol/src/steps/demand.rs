//! The receiver's half of a rendezvous: from the announcement to the last byte.

use super::gpu::{self, handles};
use super::{eager, post, violation};
use crate::Envelope;
use crate::matching::{Content, Holder};
use crate::outlet::SLICE_BYTES;
use crate::peer::{Inbox, Peer};
use crate::request::Slot;
use crate::shared::Shared;
use crate::wire::{Control, MAX_ANNOUNCED, MAX_MESSAGE};
use plait_base::clock::Nanos;
use plait_base::counters::Stat;
use plait_base::settings::DirectCopy;
use plait_base::trace;
use plait_base::{Result, error, span};
use plait_transport::{Direction, Exposure, Frame, Remote, Span, Ticket};
use std::ops::Range;

/// A message this long, with its source, fills the 32 MiB of cache that near cores of an EPYC share.
const UNCACHED_BYTES: usize = 16 << 20;

/// An announced message that a receive has matched.
pub struct Transfer {
    pub slot: Slot,
    /// What is missing of the part that the sender moves, and of the part that we read.
    head: Range<usize>,
    tail: Range<usize>,
    pub exposed: Option<Span>,
    /// The sender has offered its memory.
    shared_work: bool,
    /// The sender has yet to say how far it wrote.
    being_written: bool,
    /// Where we read from, and the ticket of our last copy, until we have said how far we came.
    reading: Option<(Remote, Ticket)>,
    /// When it started, if it is being timed.
    started: Option<Nanos>,
    /// The timed transfer by frames that came last before it. Our reading would count as its time.
    behind: Option<u64>,
    has_had_frames: bool,
    gpu: GpuStage,
    _span: trace::Span,
}

/// How far a transfer into GPU memory has come, where that differs from any other.
#[derive(Clone, Copy, PartialEq, Eq)]
enum GpuStage {
    None,
    /// It asks for its bytes when the program's stream has released the buffer.
    Gated,
    /// It has offered to copy from the sender's GPU.
    Offered,
    Pulling,
}

impl Transfer {
    fn new(peer: &Peer, slot: Slot, len: usize, gpu: GpuStage) -> Self {
        Self {
            slot,
            head: 0..len,
            tail: len..len,
            exposed: None,
            shared_work: false,
            being_written: false,
            reading: None,
            started: None,
            behind: peer.inbox.last_framed,
            has_had_frames: false,
            gpu,
            _span: span!("receive", "{len} bytes from {:?}", peer.endpoint),
        }
    }

    /// Its request, if that waits for the program's stream.
    pub fn gated(&self) -> Option<Slot> {
        (self.gpu == GpuStage::Gated).then_some(self.slot)
    }

    /// Takes over all the copying. Gives the request, and how many bytes it wants.
    pub fn begin_pull(&mut self) -> Result<(Slot, usize)> {
        if self.gpu != GpuStage::Offered || self.has_had_frames {
            return Err(violation("it lent its GPU memory out of turn"));
        }
        (self.head.end, self.tail.start) = (0, 0);
        (self.shared_work, self.gpu) = (true, GpuStage::Pulling);
        Ok((self.slot, self.tail.end))
    }

    /// Gives how many bytes it has now.
    pub fn end_pull(&mut self, has_all: bool) -> usize {
        (self.tail.start, self.gpu) = (if has_all { self.tail.end } else { 0 }, GpuStage::None);
        self.tail.start
    }

    fn is_being_copied(&self) -> bool {
        self.being_written || self.reading.is_some() || self.gpu == GpuStage::Pulling
    }

    /// The part that `len` bytes at `offset` continue.
    fn part_for(&mut self, offset: usize, len: usize) -> Result<&mut Range<usize>> {
        let tail_is_next = self.shared_work && self.head.is_empty();
        let copying = self.being_written || tail_is_next && self.is_being_copied();
        let part = if tail_is_next { &mut self.tail } else { &mut self.head };
        let is_asked = !copying && self.gpu != GpuStage::Gated;
        let fits = is_asked && offset == part.start && len <= part.len();
        if fits { Ok(part) } else { Err(violation("it sent bytes that were not asked for")) }
    }
}

fn check_new(peer: &Peer, id: u64, len: usize) -> Result<()> {
    let Inbox { announced, transfers, .. } = &peer.inbox;
    if announced.len() + transfers.len() >= MAX_ANNOUNCED {
        return Err(violation("it announced more messages than the limit"));
    }
    let known = announced.contains_key(&id) || transfers.contains_key(&id);
    if len > MAX_MESSAGE || known || peer.ending.ended.is_some() {
        return Err(violation("it announced an impossible message"));
    }
    Ok(())
}

/// Stores an announcement until somebody receives it, and returns the message's slot.
pub fn store(
    shared: &mut Shared,
    peer: &mut Peer,
    id: u64,
    envelope: Envelope,
    holder: Holder,
) -> Result<u32> {
    check_new(peer, id, envelope.len)?;
    let message = shared.messages.insert(envelope, Content::Announced(id), holder, 0);
    peer.inbox.announced.insert(id, message);
    Ok(message)
}

pub fn on_announce(
    shared: &mut Shared,
    peer: &mut Peer,
    id: u64,
    len: usize,
    tag: u64,
) -> Result<()> {
    check_new(peer, id, len)?;
    let posted = post::take_posted(shared, peer, tag, len);
    let stat = posted.map_or(Stat::AnnouncedTagsUnexpected, |_| Stat::AnnouncedTagsExpected);
    peer.outlet.meter.add(stat, 1);
    match posted {
        Some(slot) => start(shared, peer, id, slot),
        None => {
            _ = store(
                shared,
                peer,
                id,
                Envelope { tag, len, sender: peer.endpoint },
                Holder::Queue,
            )?
        }
    }
    Ok(())
}

/// Goes on with a message that a receive has matched.
pub fn start(shared: &mut Shared, peer: &mut Peer, id: u64, slot: Slot) {
    post::await_bytes(shared, slot);
    peer.inbox.announced.remove(&id);
    if shared.requests[slot].buffer.is_released() {
        return ask(shared, peer, id, slot);
    }
    let transfer = Transfer::new(peer, slot, shared.requests[slot].len, GpuStage::Gated);
    peer.inbox.transfers.insert(id, transfer);
    gpu::state(peer).gated.push(id);
    gpu::stall(shared, peer);
    shared.signal(peer, Control::Matched { id });
}

/// Asks for its bytes.
pub fn ask(shared: &mut Shared, peer: &mut Peer, id: u64, slot: Slot) {
    let request = &mut shared.requests[slot];
    let len = request.len.min(request.buffer.len());
    if handles::shareable(peer, &mut request.buffer, len).is_some() {
        let transfer = Transfer::new(peer, slot, len, GpuStage::Offered);
        peer.inbox.transfers.insert(id, transfer);
        return shared.signal(peer, Control::Pull { id, len });
    }
    let possible = peer.plan.direct != DirectCopy::Off && len >= peer.plan.direct_from;
    let span = (request.buffer.exposable()).filter(|span| {
        possible && peer.outlet.reaches(span) && peer.outlet.lane.direct().is_some()
    });
    let timed = span.is_some() && peer.plan.direct == DirectCopy::Auto;
    let span = span.filter(|_| !timed || peer.inbox.chooser.get_or_insert_default().choose(len));
    // SAFETY: the request keeps its buffer until it is concealed or the lane is shut.
    let exposed =
        span.and_then(|span| unsafe { peer.outlet.expose(span.part(0, len), Exposure::Target) });
    let mut transfer = Transfer::new(peer, slot, len, GpuStage::None);
    (transfer.exposed, transfer.started) = (exposed.map(|it| it.0), timed.then(&shared.clock));
    if timed && exposed.is_none() {
        peer.inbox.last_framed = Some(id);
    }
    peer.inbox.transfers.insert(id, transfer);
    shared.signal(peer, Control::Ready { id, len, target: exposed.map(|(_, target)| target) });
}

pub fn moving(peer: &mut Peer, id: u64) -> Result<&mut Transfer> {
    let transfer = peer.inbox.transfers.get_mut(&id);
    transfer.ok_or_else(|| violation("it named a transfer that is not under way"))
}

/// Lets the lane receive a frame's body straight into the buffer or its staging, where it has one run.
pub fn on_offer(
    shared: &mut Shared,
    peer: &mut Peer,
    id: u64,
    offset: usize,
    len: usize,
) -> Result<()> {
    let transfer = moving(peer, id)?;
    transfer.part_for(offset, len)?;
    if let Some(span) = shared.requests[transfer.slot].buffer.room(offset, len) {
        // SAFETY: the bytes fit, and the receive cannot complete without them unless the lane is shut.
        unsafe { peer.outlet.lane.place(span) };
    }
    Ok(())
}

/// # Safety
/// The body of a whole frame must be readable.
pub unsafe fn on_data(
    shared: &mut Shared,
    peer: &mut Peer,
    id: u64,
    offset: usize,
    frame: Frame,
) -> Result<()> {
    let transfer = moving(peer, id)?;
    transfer.part_for(offset, frame.body.len)?.start += frame.body.len;
    transfer.has_had_frames = true;
    let request = &mut shared.requests[transfer.slot];
    let is_long = |span: &Span| {
        span.len.min(request.len) >= UNCACHED_BYTES && offset + frame.body.len <= span.len
    };
    // SAFETY: the caller vouches for the body, and a receive's buffer is writable.
    unsafe {
        match request.buffer.span().filter(is_long) {
            _ if !frame.is_whole() => request.buffer.placed(frame.body.len),
            Some(span) => frame.body.copy_past_cache(span.addr.add(offset)),
            None => request.fill(offset, frame.body),
        }
    }
    finish_if_whole(shared, peer, id);
    Ok(())
}

pub fn on_source(peer: &mut Peer, id: u64, split: usize, source: Remote) -> Result<()> {
    let transfer = moving(peer, id)?;
    let untouched = !transfer.shared_work && transfer.head.start == 0;
    if !(untouched && transfer.exposed.is_some() && split <= transfer.head.end) {
        return Err(violation("it offered its memory out of turn"));
    }
    (transfer.head.end, transfer.tail.start) = (split, split);
    (transfer.shared_work, transfer.being_written) = (true, true);
    transfer.reading = Some((source, 0));
    peer.inbox.reading.push_back(id);
    Ok(())
}

pub fn on_wrote(shared: &mut Shared, peer: &mut Peer, id: u64, upto: usize) -> Result<()> {
    let transfer = moving(peer, id)?;
    if !transfer.being_written || upto > transfer.head.end {
        return Err(violation("it wrote what it was not offered"));
    }
    (transfer.being_written, transfer.head.start) = (false, upto);
    finish_if_whole(shared, peer, id);
    Ok(())
}

/// Copies our parts of the transfers that are shared with the sender. Where a lane finishes copies
/// late, the next transfer's begin meanwhile.
pub fn read(shared: &mut Shared, peer: &mut Peer) {
    let mut moved = 0;
    loop {
        report_reads(shared, peer);
        let Inbox { reading, begun, transfers, .. } = &mut peer.inbox;
        let Some(id) = reading.get(*begun) else { return };
        let behind = transfers.get(id).and_then(|it| it.behind);
        if behind
            .is_some_and(|behind| transfers.get(&behind).is_some_and(|it| it.exposed.is_none()))
        {
            return;
        }
        let Some(transfer) = transfers.get_mut(id) else { return };
        let (Some((source, ticket)), Some(span)) = (&mut transfer.reading, transfer.exposed) else {
            return;
        };
        let before = transfer.tail.start;
        if transfer.tail.is_empty() || peer.plan.direct == DirectCopy::Off {
            *begun += 1;
        } else if moved >= SLICE_BYTES {
            peer.again = true;
            return;
        } else {
            // SAFETY: the request keeps its buffer; a sender in this process keeps its own until
            // it hears from us.
            if !unsafe { peer.outlet.copy(Direction::Read, span, *source, &mut transfer.tail) } {
                peer.plan.direct = DirectCopy::Off;
            }
            moved += transfer.tail.start - before;
            *ticket = peer.outlet.read;
        }
    }
}

/// Tells the sender how far we came with the transfers whose copies are finished.
fn report_reads(shared: &mut Shared, peer: &mut Peer) {
    while peer.inbox.begun > 0
        && let Some(&id) = peer.inbox.reading.front()
        && let Some(transfer) = peer.inbox.transfers.get_mut(&id)
        && transfer.reading.take_if(|(_, ticket)| *ticket <= peer.outlet.finished).is_some()
    {
        peer.outlet.control(Control::Read { id, upto: transfer.tail.start });
        peer.inbox.reading.pop_front();
        peer.inbox.begun -= 1;
        finish_if_whole(shared, peer, id);
    }
}

pub fn finish_if_whole(shared: &mut Shared, peer: &mut Peer, id: u64) {
    let Ok(transfer) = moving(peer, id) else { return };
    let missing = !transfer.head.is_empty() || !transfer.tail.is_empty();
    if missing || transfer.is_being_copied() {
        return;
    }
    let Transfer { slot, exposed, started, has_had_frames, tail: Range { end: len, .. }, .. } =
        *transfer;
    peer.inbox.transfers.remove(&id);
    peer.again |= !peer.inbox.reading.is_empty();
    if let Some(span) = exposed {
        peer.outlet.conceal(span);
    }
    peer.outlet.meter.add(Stat::RendezvousBytesReceived, len);
    peer.outlet.meter.add(Stat::DirectReceived, (!has_had_frames).into());
    if let (Some(started), Some(chooser)) = (started, &mut peer.inbox.chooser) {
        chooser.record(len, exposed.is_some(), started, (shared.clock)());
    }
    shared.requests.complete_receive(slot);
}

pub fn on_cancel(shared: &mut Shared, peer: &mut Peer, id: u64) {
    // For any other, our `Ready`, `Matched` or `Decline` is on its way.
    let Some(&message) = peer.inbox.announced.get(&id) else { return };
    if shared.messages.table[message].holder == Holder::Probe {
        return peer.outlet.control(Control::Matched { id });
    }
    peer.inbox.announced.remove(&id);
    shared.messages.revoke(message, &error!(Canceled, "the sender cancelled the message"));
    peer.outlet.control(Control::Canceled { id });
}

pub fn on_withdraw(shared: &mut Shared, peer: &mut Peer, id: u64, failed: bool) -> Result<()> {
    if moving(peer, id).is_ok_and(|transfer| transfer.is_being_copied()) {
        return Err(violation("it withdrew a message that is being copied"));
    }
    if let Some(message) = peer.inbox.announced.remove(&id) {
        shared.messages.revoke(message, &eager::withdrawn(failed));
    } else if let Some(transfer) = peer.inbox.transfers.remove(&id) {
        if let Some(span) = transfer.exposed {
            peer.outlet.conceal(span);
        }
        post::unmatch(shared, transfer.slot, failed);
    }
    Ok(())
}

/// Tells the sender that a message will not be fetched.
pub fn decline(shared: &mut Shared, peer: &mut Peer, id: u64) {
    peer.inbox.announced.remove(&id);
    shared.signal(peer, Control::Decline { id });
}
