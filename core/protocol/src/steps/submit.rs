//! The start of a send: straight into the lane if nothing is in its way, or else into a queue.

use super::pump;
use crate::peer::Peer;
use crate::request::{Request, Slot, State};
use crate::shared::Shared;
use crate::wire::{ANNOUNCEMENT, Flow, MAX_EAGER, MAX_HEADER, MAX_MESSAGE, MESSAGE_COST, Packet};
use crate::{Buffer, Completion, Delivery, Op, tally};
use plait_base::counters::Stat;
use plait_base::{Result, error};
use plait_transport::{Body, Bytes, Span, WHOLE_FRAME};

/// A send, apart from its payload.
#[derive(Clone, Copy)]
pub struct Send<'a> {
    pub flow: Flow,
    /// The tag, or the active message's id.
    pub tag: u64,
    pub header: &'a [u8],
    pub delivery: Delivery,
}

impl Send<'_> {
    /// Whether it may go straight to the lane with `len` bytes of payload.
    #[inline(always)]
    fn is_clear(self, shared: &Shared, peer: &Peer, len: usize) -> bool {
        let outbox = &peer.outbox;
        len < outbox.eager_below
            && self.header.len() <= MAX_HEADER
            && self.header.len() + len + MESSAGE_COST <= outbox.credits[self.flow as usize].left
            && self.delivery != Delivery::Rendezvous
            && outbox.queues[self.flow as usize].is_empty()
            && outbox.partial.is_none()
            && (self.flow != Flow::Stream || len > 0)
            && (shared.fenced_at == 0 || peer.origin.oldest().is_none())
    }

    /// What its first frame says, if it brings `len` bytes in all.
    #[inline(always)]
    fn packet(self, len: usize) -> Packet {
        let Self { flow, tag, header, .. } = self;
        match flow {
            Flow::Tag => Packet::Tag { len, tag },
            Flow::Active => {
                Packet::Active { len, id: tag as u32, header_len: header.len(), announces: false }
            }
            Flow::Stream => Packet::Stream,
        }
    }
}

/// Sends a tagged or active message in one short frame of a lane that is being polled, or else does
/// nothing. Returns which.
///
/// # Safety
/// The data must be readable.
#[inline(always)]
pub unsafe fn at_once(shared: &mut Shared, peer: &mut Peer, send: Send<'_>, data: Span) -> bool {
    let body = Body { prefix: Bytes::of(send.header), data };
    let len = body.size();
    let is_ready = len <= WHOLE_FRAME && peer.hot && peer.outlet.waiting_controls() == 0;
    if !(is_ready && send.is_clear(shared, peer, data.len)) {
        return false;
    }
    let head = send.packet(len).head();
    // A closure would be left out of line, where it no longer knows the kind of packet.
    macro_rules! account {
        () => {
            peer.outbox.credits[send.flow as usize].left -= len + MESSAGE_COST;
            peer.last_active = shared.schedule.effort;
            tally::sent(&mut peer.outlet.meter, send.packet(len), len);
        };
    }
    if let Some(room) = peer.outlet.lane.short_room() {
        account!();
        // SAFETY: the caller vouches for the data, and the body is short.
        unsafe { room.send(head, body) };
    } else if let Some(room) = peer.outlet.lane.inline_room().filter(|_| send.header.is_empty()) {
        account!();
        // SAFETY: as above.
        unsafe { room.send(head, data.bytes()) };
    } else {
        return false;
    }
    true
}

#[inline(always)]
pub fn submit(shared: &mut Shared, peer: &mut Peer, send: Send<'_>, buffer: Buffer) -> Op {
    let Send { flow, tag, header, delivery } = send;
    let mut begun = None;
    if let Some(data) = buffer.span()
        && send.is_clear(shared, peer, data.len)
    {
        let body = Body { prefix: Bytes::of(header), data };
        let len = body.size();
        let (packet, credit) = (send.packet(len), &mut peer.outbox.credits[flow as usize].left);
        // SAFETY: the buffer is readable, and a request keeps it if the lane is not done with it.
        if let Some(sent) = unsafe { peer.outlet.send(packet, &body) } {
            *credit -= if flow == Flow::Stream { sent.len } else { len + MESSAGE_COST };
            shared.schedule.heat(peer);
            if flow == Flow::Stream {
                peer.outlet.meter.add(Stat::StreamSends, 1);
            }
            if sent.len == len && sent.ticket == 0 {
                return Op::Done(Completion::new(data.len, tag, Some(peer.endpoint), buffer));
            }
            begun = Some(sent.len);
        }
    }
    // Buffers and completions that no call sees stay in registers.
    let slot = shared.requests.start(State::Queued(flow), Some(peer.endpoint), buffer);
    (shared.requests[slot].tag, shared.requests[slot].delivery) = (tag, delivery);
    match begun {
        Some(sent) => carry_on(shared, peer, slot, flow, header, sent),
        None => enqueue(shared, peer, slot, flow, header),
    }
    shared.requests.submitted(slot)
}

#[inline(always)]
fn describe(shared: &mut Shared, slot: Slot, flow: Flow, header: &[u8]) {
    let order = shared.next_order();
    let request = &mut shared.requests[slot];
    request.order = order;
    request.len = if flow == Flow::Stream { 0 } else { request.buffer.len() };
    request.header.clear();
    if flow == Flow::Active {
        request.header.resize(ANNOUNCEMENT, 0);
        request.header.extend_from_slice(header);
    }
}

/// Goes on with a send whose first `sent` bytes are in the lane.
#[inline(never)]
fn carry_on(
    shared: &mut Shared,
    peer: &mut Peer,
    slot: Slot,
    flow: Flow,
    header: &[u8],
    sent: usize,
) {
    describe(shared, slot, flow, header);
    let request = &mut shared.requests[slot];
    if flow == Flow::Stream {
        request.len = sent;
        peer.enqueue(&mut shared.requests, flow, slot);
    } else if sent == header.len() + request.len {
        return pump::handed_over(shared, peer, slot);
    } else {
        (request.state, request.mark) = (State::Partial, sent as u64);
        peer.outbox.partial = Some(slot);
    }
    pump::pump_flow(shared, peer, flow);
}

#[inline(never)]
fn enqueue(shared: &mut Shared, peer: &mut Peer, slot: Slot, flow: Flow, header: &[u8]) {
    if let Err(error) = check(peer, &mut shared.requests[slot], header.len()) {
        return shared.requests.fail(slot, error);
    }
    describe(shared, slot, flow, header);
    // Behind a fence, a get may yet change the bytes.
    if let Some(staging) = shared.requests[slot].buffer.staging()
        && (shared.fenced_at == 0 || peer.origin.oldest().is_none())
    {
        staging.prefetch();
    }
    let is_next = peer.outbox.queues[flow as usize].is_empty();
    peer.enqueue(&mut shared.requests, flow, slot);
    if flow == Flow::Stream {
        peer.outlet.meter.add(Stat::StreamSends, 1);
    }
    shared.engage(peer);
    // A sender that runs ahead of a full ring must leave it to the reader for a while.
    if is_next && peer.outlet.open && !peer.outlet.blocked {
        pump::pump_flow(shared, peer, flow);
    }
}

fn check(peer: &Peer, request: &mut Request, header: usize) -> Result<()> {
    let len = request.buffer.len();
    if let Some(why) = &peer.ending.stopped {
        return Err(why.clone());
    }
    if header > MAX_HEADER {
        return Err(error!(Limit, "a header of {header} bytes is past the limit of {MAX_HEADER}"));
    }
    if len > MAX_MESSAGE {
        return Err(error!(Limit, "a message of {len} bytes is past the limit of {MAX_MESSAGE}"));
    }
    if request.delivery == Delivery::Eager && len > MAX_EAGER {
        return Err(error!(
            Limit,
            "an eager payload of {len} bytes is past the limit of {MAX_EAGER}: \
             let the receiver fetch it"
        ));
    }
    request.buffer.begin_send()
}
