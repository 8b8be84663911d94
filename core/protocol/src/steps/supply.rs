//! The sender's half of a rendezvous: from the announcement to the last byte.

use super::gpu::{self, handles};
use super::{cancel, ending, pump, violation};
use crate::outlet::SLICE_BYTES;
use crate::peer::Peer;
use crate::request::{Slot, State};
use crate::shared::Shared;
use crate::wire::{Control, Flow, Packet};
use plait_base::counters::Stat;
use plait_base::settings::DirectCopy;
use plait_base::{Error, Result, error, span, trace};
use plait_transport::{Direction, Exposure, Remote, Span};
use std::ops::Range;

/// The two sides' parts meet at a page, so that they share no cache line.
const SPLIT_ALIGN: usize = 4096;
/// The sender's part of a direct copy is counted in this many shares. It follows which side finishes
/// first, within these bounds: two cores often differ in speed by a fifth.
pub const SHARES: usize = 128;
const SHARE_BOUNDS: (usize, usize) = (48, 80);
/// A shorter copy is halved. The sender writes many of those between two looks at its lane, so it
/// would always seem to finish first.
const SHARED_BYTES: usize = SLICE_BYTES / 2;

/// An announced send.
pub struct Outbound {
    pub slot: Slot,
    stage: Stage,
    /// What we have yet to move of the first part, and of the part that the receiver failed to read.
    head: Range<usize>,
    tail: Range<usize>,
    exposed: Option<Span>,
    /// Where we write the first part, until we have said how far we came.
    target: Option<Remote>,
    /// The receiver is reading the second part.
    being_read: bool,
    /// It is in the queue of transfers with bytes to move.
    supplying: bool,
    /// Even an empty transfer sends a frame, which tells that it was not withdrawn.
    owes_frame: bool,
    has_sent_frames: bool,
    _span: trace::Span,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Announced,
    Matched,
    Ready,
}

impl Outbound {
    pub fn is_matched(&self) -> bool {
        self.stage != Stage::Announced
    }

    pub fn exposed(&self) -> Option<Span> {
        self.exposed
    }
}

/// Makes a transfer of a send whose announcement has just gone out.
pub fn announced(shared: &mut Shared, peer: &mut Peer, slot: Slot) {
    let id = peer.outbox.next_id;
    peer.outbox.next_id += 1;
    let request = &mut shared.requests[slot];
    (request.state, request.mark) = (State::Announced, id);
    let transfer = Outbound {
        slot,
        stage: Stage::Announced,
        head: 0..0,
        tail: 0..0,
        exposed: None,
        target: None,
        being_read: false,
        supplying: false,
        owes_frame: true,
        has_sent_frames: false,
        _span: span!("send", "{} bytes to {:?}", request.len, peer.endpoint),
    };
    peer.outbox.transfers.insert(id, transfer);
    if request.canceling.is_some() {
        peer.outlet.control(Control::Cancel { id });
    } else if peer.ending.gives_up() {
        cancel::cancel(shared, peer, slot, ending::peer_closed());
    }
}

/// The transfer that a frame names, before its `Ready`. `None` if we withdrew it meanwhile.
fn unready(peer: &mut Peer, id: u64) -> Result<Option<&mut Outbound>> {
    match peer.outbox.transfers.get_mut(&id) {
        Some(transfer) if transfer.stage != Stage::Ready => Ok(Some(transfer)),
        None if id < peer.outbox.next_id => Ok(None),
        _ => Err(violation("it answered a message that waits for no answer")),
    }
}

/// The message is matched, so it is too late for a cancel or a deadline.
pub fn on_matched(shared: &mut Shared, peer: &mut Peer, id: u64) -> Result<()> {
    if let Some(transfer) = unready(peer, id)? {
        transfer.stage = Stage::Matched;
        shared.requests[transfer.slot].canceling = None;
        shared.requests.set_deadline(transfer.slot, None);
    }
    Ok(())
}

pub fn on_ready(
    shared: &mut Shared,
    peer: &mut Peer,
    id: u64,
    len: usize,
    target: Option<Remote>,
) -> Result<()> {
    on_matched(shared, peer, id)?;
    // A receiver that matches may have made room.
    peer.outbox.credits[Flow::Tag as usize].refused = usize::MAX;
    let Some(transfer) = peer.outbox.transfers.get_mut(&id) else { return Ok(()) };
    let request = &mut shared.requests[transfer.slot];
    if len > request.len {
        return Err(violation("it asked for more bytes than the message has"));
    }
    (transfer.stage, transfer.head, transfer.supplying) = (Stage::Ready, 0..len, true);
    peer.outbox.supplying.push_back(id);
    if target.is_some()
        && peer.plan.direct != DirectCopy::Off
        && let Some(span) = request.buffer.exposable().filter(|span| peer.outlet.reaches(span))
        // SAFETY: the request keeps its buffer until it is concealed or the lane is shut.
        && let Some((span, source)) = unsafe { peer.outlet.expose(span.part(0, len), Exposure::Source) }
    {
        let split = match peer.outlet.lane.attributes().reads_from {
            None if len < SHARED_BYTES => len / 2 / SPLIT_ALIGN * SPLIT_ALIGN,
            None => len / SHARES * peer.outbox.share / SPLIT_ALIGN * SPLIT_ALIGN,
            Some(reads_from) if len < reads_from => len,
            Some(_) => 0,
        };
        (transfer.head, transfer.tail) = (0..split, len..len);
        (transfer.exposed, transfer.target, transfer.being_read) = (Some(span), target, true);
        transfer.owes_frame = false;
        peer.outlet.control(Control::Source { id, split, source });
    }
    Ok(())
}

/// As [`on_ready`], from a receiver that can copy from our GPU by itself.
pub fn on_pull(shared: &mut Shared, peer: &mut Peer, id: u64, len: usize) -> Result<()> {
    on_ready(shared, peer, id, len, None)?;
    let Some(slot) = peer.outbox.transfers.get(&id).map(|it| it.slot) else { return Ok(()) };
    if let Some((lent_at, _)) = handles::share(peer, &mut shared.requests[slot].buffer, len)
        && let Some(transfer) = peer.outbox.transfers.get_mut(&id)
    {
        (transfer.head, transfer.tail, transfer.being_read) = (0..0, len..len, true);
        (transfer.owes_frame, transfer.supplying) = (false, false);
        peer.outbox.supplying.pop_back();
        peer.outlet.control(Control::Lend { id, lent_at });
    }
    Ok(())
}

pub fn on_read(shared: &mut Shared, peer: &mut Peer, id: u64, upto: usize) -> Result<()> {
    let transfer = (peer.outbox.transfers.get_mut(&id))
        .filter(|it| it.being_read && (it.head.end..=it.tail.end).contains(&upto))
        .ok_or_else(|| violation("it read what it was not offered"))?;
    (transfer.being_read, transfer.tail.start) = (false, upto);
    if transfer.exposed.is_some() && transfer.tail.end >= SHARED_BYTES {
        let share = if transfer.supplying { peer.outbox.share - 1 } else { peer.outbox.share + 1 };
        peer.outbox.share = share.clamp(SHARE_BOUNDS.0, SHARE_BOUNDS.1);
    }
    if !transfer.supplying && transfer.tail.is_empty() {
        // The end of the connection may be in this same batch, and would fail a delivered send.
        finish(shared, peer, id);
    } else if !std::mem::replace(&mut transfer.supplying, true) {
        peer.outbox.supplying.push_front(id);
    }
    Ok(())
}

/// What a send fails with if its receiver declines it.
pub fn declined() -> Error {
    error!(Rejected, "the receiver declined the message")
}

/// The receiver forgot the announcement. With no `why`, that was at our own wish.
pub fn on_dropped(shared: &mut Shared, peer: &mut Peer, id: u64, why: Option<Error>) -> Result<()> {
    let Some(slot) = unready(peer, id)?.map(|transfer| transfer.slot) else { return Ok(()) };
    let why = why.or_else(|| shared.requests[slot].canceling.take());
    let why = why.ok_or_else(|| violation("it cancelled a message unasked"))?;
    peer.outbox.transfers.remove(&id);
    shared.requests.fail(slot, why);
    Ok(())
}

/// Moves the bytes of matched transfers, one transfer after another.
pub fn pump(shared: &mut Shared, peer: &mut Peer) {
    let mut moved = 0;
    while let Some(&id) = peer.outbox.supplying.front() {
        let outlet = &mut peer.outlet;
        let transfer = peer.outbox.transfers.get_mut(&id).expect("a queued transfer stays");
        let request = &mut shared.requests[transfer.slot];
        let left = transfer.head.len() + transfer.tail.len();
        if outlet.blocked || moved >= SLICE_BYTES && left > 0 {
            peer.again |= !outlet.blocked;
            return;
        }
        if let (Some(target), Some(span)) = (transfer.target, transfer.exposed) {
            if transfer.head.is_empty() || peer.plan.direct == DirectCopy::Off {
                if outlet.try_control(Control::Wrote { id, upto: transfer.head.start }) {
                    transfer.target = None;
                }
            // SAFETY: the request keeps its buffer; a receiver in this process keeps its own until
            // it hears from us.
            } else if !unsafe { outlet.copy(Direction::Write, span, target, &mut transfer.head) } {
                peer.plan.direct = DirectCopy::Off;
            }
        } else if (left > 0 || transfer.owes_frame) && request.error.is_none() {
            let use_head = !transfer.head.is_empty() || transfer.owes_frame;
            let range = if use_head { &mut transfer.head } else { &mut transfer.tail };
            if !request.buffer.can_read(range.start, range.end) {
                return gpu::stall(shared, peer);
            }
            let packet = Packet::Data { id, offset: range.start };
            let body = request.buffer.read(range.start, range.end);
            // SAFETY: the request keeps its buffer until the lane is done with it.
            match body.map(|body| unsafe { outlet.send(packet, &body) }) {
                Ok(None) => return,
                Ok(Some(sent)) => range.start += sent.len,
                Err(error) => (request.error, request.len) = (Some(error), 0),
            }
            (transfer.owes_frame, transfer.has_sent_frames) = (false, true);
        } else {
            transfer.supplying = false;
            peer.outbox.supplying.pop_front();
            if !transfer.being_read {
                finish(shared, peer, id);
            }
            continue;
        }
        moved += left - transfer.head.len() - transfer.tail.len();
    }
}

fn finish(shared: &mut Shared, peer: &mut Peer, id: u64) {
    let Some(transfer) = peer.outbox.transfers.remove(&id) else { return };
    let outlet = &mut peer.outlet;
    if shared.requests[transfer.slot].error.is_none() {
        outlet.meter.add(Stat::RendezvousBytesSent, transfer.head.end.max(transfer.tail.end));
        outlet.meter.add(Stat::DirectSent, (!transfer.has_sent_frames).into());
    } else {
        // Only now, since the receiver may have been reading its own part.
        outlet.control(Control::Withdraw { id, failed: true });
    }
    match transfer.exposed {
        Some(span) if outlet.is_settled() => outlet.conceal(span),
        Some(span) => peer.outbox.exposed.push_back((outlet.issued, span)),
        None => {}
    }
    // A send may be waiting for the number of transfers to fall.
    peer.again = true;
    pump::handed_over(shared, peer, transfer.slot);
}
