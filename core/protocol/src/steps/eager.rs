//! The arrival of tagged and active messages that bring their bytes, in one frame or several.

use super::{demand, failure, notify, poll, post, violation};
use crate::active::Arrival;
use crate::matching::{Content, Holder};
use crate::peer::Peer;
use crate::request::Slot;
use crate::shared::Shared;
use crate::wire::{ANNOUNCEMENT, Flow, MAX_EAGER, MAX_HEADER, MESSAGE_COST, Packet, Words};
use crate::{Envelope, Message, tally};
use plait_base::counters::Stat;
use plait_base::{Error, Result, error};
use plait_transport::{Bytes, Span, WHOLE_FRAME};

/// The message whose frames are still coming.
pub struct Partial {
    len: usize,
    got: usize,
    pub sink: Sink,
}

/// Where the rest of a message goes.
pub enum Sink {
    Request(Slot),
    Stored(u32),
    Active(Label, Vec<u8>),
    /// The program declined it.
    Nowhere,
}

/// What the first frame says of an active message, apart from its length.
#[derive(Clone, Copy)]
pub struct Label {
    pub id: u32,
    pub header_len: usize,
    pub announces: bool,
}

#[inline(always)]
fn admit(peer: &mut Peer, flow: Flow, len: usize, body: Bytes) -> Result<usize> {
    if body.len > len || len > MAX_EAGER + MAX_HEADER || peer.inbox.partial.is_some() {
        return Err(violation("its frames do not add up to its messages"));
    }
    peer.inbox.windows[flow as usize].charge(len + MESSAGE_COST)?;
    Ok(len + MESSAGE_COST)
}

/// Returns whether the message took the last posted receive.
///
/// # Safety
/// The body must be readable.
#[inline(always)]
pub unsafe fn on_tag(
    shared: &mut Shared,
    peer: &mut Peer,
    len: usize,
    tag: u64,
    body: Bytes,
) -> Result<bool> {
    let cost = admit(peer, Flow::Tag, len, body)?;
    let Some(slot) = post::take_posted(shared, peer, tag, len) else {
        // SAFETY: the caller vouches for the body.
        return unsafe { store(shared, peer, len, tag, body) }.map(|()| false);
    };
    count_expected(peer, len);
    let request = &mut shared.requests[slot];
    // SAFETY: as above, and a receive's buffer is writable.
    unsafe {
        match request.buffer.span() {
            Some(span) if body.len == len && len <= span.len => {
                body.copy_to(span.addr);
                shared.requests.complete_now(slot);
            }
            _ => begin_filling(shared, peer, slot, body),
        }
    }
    shared.free(peer, Flow::Tag, cost);
    Ok(shared.posted.is_empty() && peer.inbox.partial.is_none())
}

/// Takes the peer's next message straight from its lane, with no request, if it has this tag and
/// fills `room` from one short frame. A caller that is `waiting` has the lane polled for a moment.
/// Returns false if it takes a receive and progress.
///
/// # Safety
/// The room must be writable.
#[inline(always)]
pub unsafe fn take_at_once(
    shared: &mut Shared,
    peer: &mut Peer,
    tag: u64,
    room: Span,
    waiting: bool,
) -> bool {
    let is_next = shared.messages.none_queued() && shared.posted.is_empty();
    let is_ready = peer.hot && !peer.is_over() && !peer.lending && !poll::has_work(peer);
    if !(room.len <= WHOLE_FRAME && is_next && is_ready && shared.messages.keeper.is_none()) {
        return false;
    }
    if waiting {
        shared.schedule.effort += peer.outlet.lane.linger(true);
    }
    let head = Packet::Tag { len: room.len, tag }.head();
    // SAFETY: the caller vouches for the room.
    let Some(body) = (unsafe { peer.outlet.lane.take_short(head, room) }) else { return false };
    let Ok(cost) =
        admit(peer, Flow::Tag, body.len, body).map_err(|why| failure::fail(shared, peer, why))
    else {
        return false;
    };
    count_expected(peer, body.len);
    shared.history.note(tag, peer.endpoint);
    shared.free(peer, Flow::Tag, cost);
    peer.last_active = shared.schedule.effort;
    peer.outlet.lane.release();
    peer.outlet.lane.expect_answer(false);
    true
}

#[inline(always)]
fn count_expected(peer: &mut Peer, len: usize) {
    peer.outlet.meter.add(Stat::EagerTagsExpected, 1);
    peer.outlet.meter.add(Stat::EagerBytesReceived, len);
}

#[inline(never)]
unsafe fn begin_filling(shared: &mut Shared, peer: &mut Peer, slot: Slot, body: Bytes) {
    let request = &mut shared.requests[slot];
    // SAFETY: the caller vouches for the body.
    unsafe { request.fill(0, body) };
    if body.len == request.len {
        return shared.requests.complete_receive(slot);
    }
    peer.inbox.partial =
        Some(Partial { len: request.len, got: body.len, sink: Sink::Request(slot) });
    post::await_bytes(shared, slot);
}

#[inline(never)]
unsafe fn store(
    shared: &mut Shared,
    peer: &mut Peer,
    len: usize,
    tag: u64,
    body: Bytes,
) -> Result<()> {
    peer.outlet.meter.add(Stat::EagerTagsUnexpected, 1);
    peer.outlet.meter.add(Stat::EagerBytesReceived, len);
    let envelope = Envelope { tag, len, sender: peer.endpoint };
    let mut bytes = room_for(shared, peer, Flow::Tag, len)?;
    // SAFETY: the caller vouches for the body.
    unsafe { body.append_to(&mut bytes) };
    let content = Content::Here { bytes, skip: 0 };
    let message = shared.messages.insert(envelope, content, Holder::Queue, len + MESSAGE_COST);
    if body.len < len {
        peer.inbox.partial = Some(Partial { len, got: body.len, sink: Sink::Stored(message) });
    }
    Ok(())
}

/// Memory for a message that has been admitted.
fn room_for(shared: &mut Shared, peer: &mut Peer, flow: Flow, len: usize) -> Result<Vec<u8>> {
    shared.spare.try_take(len).inspect_err(|_| shared.free(peer, flow, len + MESSAGE_COST))
}

/// # Safety
/// The body must be readable until the lane is released.
#[inline(always)]
pub unsafe fn on_active(
    shared: &mut Shared,
    peer: &mut Peer,
    len: usize,
    label: Label,
    body: Bytes,
) -> Result<()> {
    let rest = len.wrapping_sub(label.header_len);
    let sound = if label.announces { rest == ANNOUNCEMENT } else { rest <= MAX_EAGER };
    if !sound || label.header_len > MAX_HEADER {
        return Err(violation("it sent an active message of an impossible length"));
    }
    admit(peer, Flow::Active, len, body)?;
    if body.len == len {
        // SAFETY: the caller vouches for the body.
        return unsafe { arrive(shared, peer, label, body, None) };
    }
    let mut stash = room_for(shared, peer, Flow::Active, len)?;
    // SAFETY: as above.
    unsafe { body.append_to(&mut stash) };
    peer.inbox.partial = Some(Partial { len, got: body.len, sink: Sink::Active(label, stash) });
    Ok(())
}

/// As [`on_active`], for a message that is all in one frame with its payload.
///
/// # Safety
/// As for that.
#[inline(always)]
pub unsafe fn on_whole_active(
    shared: &mut Shared,
    peer: &mut Peer,
    id: u32,
    header_len: usize,
    body: Bytes,
) -> Result<()> {
    admit(peer, Flow::Active, body.len, body)?;
    let packet = Packet::Active { len: body.len, id, header_len, announces: false };
    tally::received(&mut peer.outlet.meter, packet, body.len);
    // SAFETY: the caller vouches for the body.
    unsafe { arrive(shared, peer, Label { id, header_len, announces: false }, body, None) }
}

/// Queues the event of an active message whose `bytes` lie in `stash`, or else in the lane.
#[inline(always)]
unsafe fn arrive(
    shared: &mut Shared,
    peer: &mut Peer,
    label: Label,
    mut bytes: Bytes,
    stash: Option<Vec<u8>>,
) -> Result<()> {
    let (sender, cost) = (peer.endpoint, bytes.len + MESSAGE_COST);
    let mut announced = None;
    if label.announces {
        // SAFETY: the caller vouches for the bytes.
        let [id, len] = unsafe { Words::read(bytes) }?;
        let envelope = Envelope { tag: 0, len: len as usize, sender };
        let message = demand::store(shared, peer, id, envelope, Holder::Event)
            .inspect_err(|_| shared.free(peer, Flow::Active, cost))?;
        announced = Some(Message(shared.messages.table.key(message)));
        bytes = bytes.skip(ANNOUNCEMENT);
    }
    if stash.is_none() {
        shared.lent += 1;
        peer.lending = true;
    }
    let (id, header_len) = (label.id, label.header_len as u32);
    notify::queue(
        &mut shared.notices,
        #[inline(always)]
        || Arrival { sender, id, header_len, cost, bytes, stash, announced },
    );
    Ok(())
}

/// Returns whether the message ended in the last posted receive.
///
/// # Safety
/// The body must be readable.
pub unsafe fn on_more(
    shared: &mut Shared,
    peer: &mut Peer,
    offset: usize,
    body: Bytes,
) -> Result<bool> {
    let partial = (peer.inbox.partial.as_mut())
        .filter(|partial| offset == partial.got && body.len <= partial.len - offset)
        .ok_or_else(|| violation("its frames do not add up to its messages"))?;
    partial.got += body.len;
    // SAFETY: the caller vouches for the body.
    unsafe {
        match &mut partial.sink {
            Sink::Request(slot) => shared.requests[*slot].fill(offset, body),
            Sink::Stored(message) => {
                if let Content::Here { bytes, .. } = &mut shared.messages.table[*message].content {
                    body.append_to(bytes);
                }
            }
            Sink::Active(_, stash) => body.append_to(stash),
            Sink::Nowhere => {}
        }
    }
    match peer.inbox.partial.take_if(|partial| partial.got == partial.len).map(|it| it.sink) {
        Some(Sink::Request(slot)) => {
            shared.requests.complete_receive(slot);
            return Ok(shared.posted.is_empty());
        }
        Some(Sink::Active(label, stash)) => {
            // SAFETY: the bytes are those of the stash, which goes with them.
            unsafe { arrive(shared, peer, label, Bytes::of(&stash), Some(stash)) }?;
        }
        _ => {}
    }
    Ok(false)
}

pub fn withdrawn(failed: bool) -> Error {
    match failed {
        true => {
            error!(Callback, "the sender failed to pack the message, or to copy it from its GPU")
        }
        false => error!(Canceled, "the sender withdrew the message, having had no answer in time"),
    }
}

pub fn on_abort(shared: &mut Shared, peer: &mut Peer, failed: bool) -> Result<()> {
    if peer.inbox.partial.is_none() {
        return Err(violation("it broke off a message that it had not begun"));
    }
    if let Some(slot) = break_off(shared, peer, &withdrawn(failed)) {
        post::unmatch(shared, slot, failed);
    }
    Ok(())
}

/// Forgets the message whose frames were still coming. Returns the receive that it was filling.
pub fn break_off(shared: &mut Shared, peer: &mut Peer, why: &Error) -> Option<Slot> {
    let Partial { len, sink, .. } = peer.inbox.partial.take()?;
    match sink {
        Sink::Request(slot) => return Some(slot),
        Sink::Stored(message) => {
            shared.messages.revoke(message, why);
            shared.free(peer, Flow::Tag, len + MESSAGE_COST);
        }
        Sink::Active(..) => shared.free(peer, Flow::Active, len + MESSAGE_COST),
        Sink::Nowhere => {}
    }
    None
}
