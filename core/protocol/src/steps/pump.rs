//! Moves queued sends into the lane as room and credit allow, and completes those that are out.

use super::gpu::{self, handles};
use super::{demand, ending, flush, issue, serve, stream, supply};
use crate::Delivery;
use crate::peer::Peer;
use crate::request::{Request, Slot, State};
use crate::shared::Shared;
use crate::wire::{ANNOUNCEMENT, Control, Flow, MAX_ANNOUNCED, MAX_EAGER};
use crate::wire::{MESSAGE_COST, MIN_WINDOW, Packet, Words};
use plait_base::Result;
use plait_transport::{Body, Bytes, Span};

/// The three flows, matched transfers, one-sided operations, and the answers to those of the peer.
const SOURCES: usize = 6;

/// Does all the work for a peer that needs no further frame from it.
#[inline(never)]
pub fn push(shared: &mut Shared, peer: &mut Peer) {
    peer.again = false;
    if peer.outlet.blocked {
        peer.outlet.flush();
    }
    if peer.outlet.retry() {
        peer.outbox.turn += 1;
        for source in peer.outbox.turn..peer.outbox.turn + SOURCES {
            match source % SOURCES {
                flow @ 0..3 => pump_flow(shared, peer, Flow::ALL[flow]),
                3 => supply::pump(shared, peer),
                4 if !peer.origin.queue.is_empty() => issue::pump(shared, peer),
                5 if !peer.target.owed.is_empty() => serve::pump(shared, peer),
                _ => {}
            }
        }
        if std::mem::take(&mut peer.origin.holds_sends) {
            Flow::ALL.into_iter().for_each(|flow| pump_flow(shared, peer, flow));
        }
    }
    peer.outlet.flush();
    demand::read(shared, peer);
    if peer.gpu.is_some() {
        gpu::push(shared, peer);
    }
    complete_ticketed(shared, peer);
    flush::complete(shared, peer);
    if peer.ending.stopped.is_some() {
        ending::advance(shared, peer);
    }
}

/// Sends what one flow has queued, on an open outlet.
pub fn pump_flow(shared: &mut Shared, peer: &mut Peer, flow: Flow) {
    if flow == Flow::Stream {
        return stream::pump(shared, peer);
    }
    while finish_partial(shared, peer) {
        let Some(slot) = peer.outbox.queues[flow as usize].first() else {
            return refund(peer, flow);
        };
        if peer.origin.holds(shared.requests[slot].order, shared.fenced_at)
            || !begin(shared, peer, flow, slot)
        {
            return;
        }
    }
}

/// Tells the receiver that the next message needs `bytes` of credit, unless it has been told.
pub fn ask(peer: &mut Peer, flow: Flow, bytes: usize, whole: bool) {
    let credit = &mut peer.outbox.credits[flow as usize];
    if credit.asked.is_none() {
        credit.asked = Some(bytes);
        credit.borrowed |= flow == Flow::Active && bytes > MIN_WINDOW;
        peer.outlet.control(Control::Want { flow, bytes, whole });
    }
}

/// A loan for a large active message may have overdrawn the budget, and others wait for it.
fn refund(peer: &mut Peer, flow: Flow) {
    let credit = &mut peer.outbox.credits[flow as usize];
    if credit.borrowed && credit.asked.is_none() && !peer.ending.end_sent {
        credit.borrowed = false;
        if let Some(bytes @ 1..) = credit.left.checked_sub(MIN_WINDOW) {
            credit.left -= bytes;
            peer.outlet.control(Control::Refund { flow, bytes });
        }
    }
}

/// Sends the first frame of the message at the front of a queue. False if it has to wait.
fn begin(shared: &mut Shared, peer: &mut Peer, flow: Flow, slot: Slot) -> bool {
    let request = &mut shared.requests[slot];
    // Nothing has left while it waits for the program's stream, so it can be cancelled at once.
    if !request.buffer.is_released() {
        gpu::stall(shared, peer);
        return false;
    }
    let credit = peer.outbox.credits[flow as usize];
    let (len, tag) = (request.len, request.tag);
    let refused =
        |len: usize| len + MESSAGE_COST > credit.left && len + MESSAGE_COST >= credit.refused;
    let too_long = len > MAX_EAGER || refused(eager_len(request));
    let is_long = len >= peer.plan.rendezvous_from
        || handles::shareable(peer, &mut request.buffer, len).is_some();
    if request.delivery == Delivery::Auto && (too_long || is_long) {
        request.delivery = Delivery::Rendezvous;
    }
    let announces = request.delivery == Delivery::Rendezvous;
    if peer.outlet.blocked || announces && peer.outbox.transfers.len() >= MAX_ANNOUNCED {
        return false;
    }
    let id = peer.outbox.next_id;
    if announces && flow == Flow::Tag {
        let sent = peer.outlet.try_control(Control::Announce { id, len, tag });
        if sent {
            peer.dequeue(&mut shared.requests, flow, slot);
            supply::announced(shared, peer, slot);
        }
        return sent;
    }

    if announces {
        request.header[..ANNOUNCEMENT].copy_from_slice(Words::new(&[id, len as u64]).as_bytes());
    }
    let len = eager_len(request);
    if refused(len) && peer.ending.gives_up() {
        // The peer is closing too, and has no room for messages that it may never look at.
        peer.dequeue(&mut shared.requests, flow, slot);
        shared.requests.fail(slot, ending::peer_closed());
        return true;
    }
    if len + MESSAGE_COST > credit.left {
        ask(peer, flow, len + MESSAGE_COST, request.delivery == Delivery::Eager);
        return false;
    }
    if !has_eager_body(request, 0) {
        gpu::stall(shared, peer);
        return false;
    }
    let packet = match request.header.len().checked_sub(ANNOUNCEMENT) {
        Some(header_len) => Packet::Active { len, id: tag as u32, header_len, announces },
        None => Packet::Tag { len, tag },
    };
    // SAFETY: the request keeps its buffer until the lane is done with it.
    match eager_body(request, 0).map(|body| unsafe { peer.outlet.send(packet, &body) }) {
        Ok(None) => return false,
        Ok(Some(sent)) => {
            (request.state, request.mark) = (State::Partial, sent.len as u64);
            peer.outbox.credits[flow as usize].left -= len + MESSAGE_COST;
            peer.dequeue(&mut shared.requests, flow, slot);
            peer.outbox.partial = Some(slot);
        }
        Err(error) => {
            peer.dequeue(&mut shared.requests, flow, slot);
            shared.requests.fail(slot, error);
        }
    }
    true
}

/// The two pieces of what a message sends eagerly: a header, and how much of the payload.
fn eager_pieces(request: &Request) -> (Bytes, usize) {
    let header = Bytes::of(&request.header);
    match request.delivery {
        Delivery::Rendezvous => (header, 0),
        _ => (header.skip(ANNOUNCEMENT), request.len),
    }
}

fn eager_len(request: &Request) -> usize {
    let (header, payload) = eager_pieces(request);
    header.len + payload
}

/// Whether [`eager_body`] would not wait for a GPU.
#[inline]
fn has_eager_body(request: &mut Request, offset: usize) -> bool {
    let (header, payload) = eager_pieces(request);
    request.buffer.can_read(offset.saturating_sub(header.len), payload)
}

fn eager_body(request: &mut Request, offset: usize) -> Result<Body> {
    let (header, payload) = eager_pieces(request);
    if let Some(offset) = offset.checked_sub(header.len) {
        return request.buffer.read(offset, payload);
    }
    let data = request.buffer.span().map_or(Span::EMPTY, |span| span.part(0, payload));
    Ok(Body { prefix: header.skip(offset), data })
}

/// Sends the rest of the message that is partly out. False if some of it has to wait.
fn finish_partial(shared: &mut Shared, peer: &mut Peer) -> bool {
    let Some(slot) = peer.outbox.partial else { return true };
    let request = &mut shared.requests[slot];
    while (request.mark as usize) < eager_len(request) {
        if peer.outlet.blocked {
            return false;
        }
        let offset = request.mark as usize;
        if !has_eager_body(request, offset) {
            gpu::stall(shared, peer);
            return false;
        }
        let packet = Packet::More { offset };
        // SAFETY: the request keeps its buffer until the lane is done with it.
        match eager_body(request, offset).map(|body| unsafe { peer.outlet.send(packet, &body) }) {
            Ok(None) => return false,
            Ok(Some(sent)) => request.mark += sent.len as u64,
            Err(error) => {
                (request.error, request.len) = (Some(error), 0);
                peer.outlet.control(Control::Abort { failed: true });
                break;
            }
        }
    }
    peer.outbox.partial = None;
    if request.delivery == Delivery::Rendezvous {
        supply::announced(shared, peer, slot);
    } else {
        handed_over(shared, peer, slot);
    }
    true
}

/// Completes a send that has no more to give the lane, as soon as the lane is done with it.
pub fn handed_over(shared: &mut Shared, peer: &mut Peer, slot: Slot) {
    let request = &mut shared.requests[slot];
    let hurried = request.error.is_some() || request.canceling.is_some();
    let is_free = || !peer.outlet.lane.attributes().borrows && peer.outbox.exposed.is_empty();
    if peer.outlet.is_settled() || hurried && is_free() {
        return shared.requests.complete(slot);
    }
    (request.state, request.mark) = (State::Ticketed, peer.outlet.issued);
    peer.outbox.ticketed.push(&mut shared.requests, slot);
}

pub fn complete_ticketed(shared: &mut Shared, peer: &mut Peer) {
    let (outbox, finished) = (&mut peer.outbox, peer.outlet.finished);
    while let Some(&(_, span)) = outbox.exposed.front().filter(|entry| entry.0 <= finished) {
        outbox.exposed.pop_front();
        peer.outlet.conceal(span);
    }
    while let Some(slot) =
        outbox.ticketed.first().filter(|&slot| shared.requests[slot].mark <= finished)
    {
        outbox.ticketed.remove(&mut shared.requests, slot);
        shared.requests.complete(slot);
    }
}
