//! Byte streams. They are always eager: credit alone holds a sender back.

use super::{gpu, pump};
use crate::peer::{Peer, Peers};
use crate::request::{Request, State};
use crate::seams::Seams;
use crate::shared::Shared;
use crate::spare::Spare;
use crate::wire::{Flow, Packet};
use crate::{Buffer, Op};
use plait_base::{Error, Result};
use plait_transport::Bytes;
use std::collections::VecDeque;

/// A sender asks for credit rather than send a frame shorter than this.
const WORTHWHILE_BYTES: usize = 8 << 10;
/// A frame this long is likely a part of a longer send. A receive then takes the rest of its batch too.
pub const LONG_FRAME_BYTES: usize = 8 << 10;
/// The largest piece in which unread bytes are kept.
const PIECE_BYTES: usize = 64 << 10;

/// Bytes that have arrived before their receive.
#[derive(Default)]
pub struct Unread {
    pieces: VecDeque<Vec<u8>>,
    /// How much of the first piece has been read.
    start: usize,
    len: usize,
    /// How many of the first bytes were read before, and so hold no credit.
    repeated: usize,
    pub seams: Seams,
    /// Nobody will read any more, so bytes are dropped as they come.
    is_unwanted: bool,
}

impl Unread {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Makes bytes that were read the next to be read.
    pub fn put_back(&mut self, bytes: Vec<u8>) {
        if let Some(first) = self.pieces.front_mut() {
            first.drain(..std::mem::take(&mut self.start));
        }
        self.len += bytes.len();
        self.repeated += bytes.len();
        self.pieces.push_front(bytes);
        self.seams.join(self.len);
    }

    /// The credit that the `taken` bytes which were just read held.
    fn credit_of(&mut self, taken: usize) -> usize {
        let repeated = self.repeated.min(taken);
        self.repeated -= repeated;
        taken - repeated
    }

    unsafe fn append(&mut self, spare: &mut Spare, mut bytes: Bytes) {
        self.len += bytes.len;
        if bytes.len > 0 {
            self.seams.push(bytes.len);
        }
        while bytes.len > 0 {
            let Some(last) = self.pieces.back_mut().filter(|last| last.len() < last.capacity())
            else {
                self.pieces.push_back(spare.take(self.len.min(PIECE_BYTES)));
                continue;
            };
            let room = last.capacity() - last.len();
            // SAFETY: the caller vouches for the bytes.
            unsafe { bytes.take(room).append_to(last) };
            bytes = bytes.skip(room);
        }
    }

    /// Moves as many bytes as fit into a receive, and returns how many.
    fn read(&mut self, spare: &mut Spare, request: &mut Request) -> usize {
        let before = self.len;
        while let Some(first) = self.pieces.front().filter(|_| !is_full(request)) {
            // SAFETY: the bytes are ours.
            let taken = unsafe { append(request, Bytes::of(&first[self.start..])) };
            (self.start, self.len) = (self.start + taken, self.len - taken);
            if self.start == first.len() {
                self.start = 0;
                spare.give(self.pieces.pop_front().unwrap_or_default());
            }
        }
        self.seams.pass(before - self.len);
        before - self.len
    }
}

fn is_full(request: &Request) -> bool {
    request.len == request.buffer.len() || request.error.is_some()
}

/// Adds as many bytes as fit to a receive, and returns how many. If its unpacking fails, that is
/// none: they stay for the next receive.
#[inline]
unsafe fn append(request: &mut Request, bytes: Bytes) -> usize {
    let bytes = bytes.take(request.buffer.len() - request.len);
    // SAFETY: the caller vouches for the bytes.
    unsafe { request.fill(request.len, bytes) };
    let taken = if request.error.is_none() { bytes.len } else { 0 };
    request.len += taken;
    taken
}

pub fn receive(shared: &mut Shared, peer: &mut Peer, mut buffer: Buffer, all: bool) -> Op {
    if let Err(error) = buffer.begin_receive() {
        return Op::failed(error, Some(peer.endpoint), buffer);
    }
    let slot = shared.start(State::Reading { all }, Some(peer.endpoint), buffer);
    let request = &mut shared.requests[slot];
    // Bytes lie unread only while no receive waits.
    let taken = peer.inbox.unread.read(&mut shared.spare, request);
    if is_full(request) || taken > 0 && !all {
        shared.requests.complete_read(slot);
    } else if let Some(why) = &peer.ending.ended {
        shared.requests.cut_read_short(slot, why.clone());
    } else {
        peer.inbox.readers.push(&mut shared.requests, slot);
        shared.engage(peer);
    }
    if taken > 0 {
        peer.count_unread();
        let credit = peer.inbox.unread.credit_of(taken);
        shared.free(peer, Flow::Stream, credit);
    }
    shared.requests.submitted(slot)
}

/// Returns whether the bytes completed the last receive.
///
/// # Safety
/// The bytes must be readable.
pub unsafe fn on_bytes(shared: &mut Shared, peer: &mut Peer, all_bytes: Bytes) -> Result<bool> {
    let inbox = &mut peer.inbox;
    inbox.windows[Flow::Stream as usize].charge(all_bytes.len)?;
    let (mut bytes, awaited) = (all_bytes, !inbox.readers.is_empty());
    while let Some(slot) = inbox.readers.first().filter(|_| bytes.len > 0) {
        let request = &mut shared.requests[slot];
        // SAFETY: the caller vouches for the bytes.
        bytes = bytes.skip(unsafe { append(request, bytes) });
        let takes_more = all_bytes.len >= LONG_FRAME_BYTES
            && request.buffer.len() - request.len >= all_bytes.len;
        if is_full(request) || request.state == (State::Reading { all: false }) && !takes_more {
            inbox.readers.remove(&mut shared.requests, slot);
            shared.requests.complete_read(slot);
        }
    }
    if inbox.unread.is_unwanted {
        bytes = Bytes::EMPTY;
    }
    // SAFETY: as above.
    unsafe { inbox.unread.append(&mut shared.spare, bytes) };
    peer.count_unread();
    shared.free(peer, Flow::Stream, all_bytes.len - bytes.len);
    Ok(awaited && peer.inbox.readers.is_empty())
}

/// Completes a receive that has bytes, and stayed only for those behind them in the batch.
#[inline(never)]
pub fn end_batch(shared: &mut Shared, peer: &mut Peer) {
    if let Some(slot) = peer.inbox.readers.first()
        && shared.requests[slot].state == (State::Reading { all: false })
        && shared.requests[slot].len > 0
    {
        peer.inbox.readers.remove(&mut shared.requests, slot);
        shared.requests.complete_read(slot);
    }
}

/// Ends the receives that wait. Each reports the bytes that it has.
pub fn end_readers(shared: &mut Shared, peer: &mut Peer, why: &Error) {
    end_batch(shared, peer);
    while let Some(slot) = peer.inbox.readers.pop(&mut shared.requests) {
        shared.requests.cut_read_short(slot, why.clone());
    }
}

/// Fails the stream receives, and the receives that are ending, which have bytes that have not set off
/// for their GPU. The program may be about to free that memory.
pub fn forget_writes(shared: &mut Shared, peers: &mut Peers, why: &Error) {
    let requests = &mut shared.requests;
    for slot in requests.agenda.copying.clone() {
        requests.forget_writes(slot, why);
    }
    for readers in peers.values_mut().map(|peer| peer.inbox.readers) {
        let mut next = readers.first();
        while let Some(slot) = next {
            requests.forget_writes(slot, why);
            next = readers.after(requests, slot);
        }
    }
}

/// Drops the bytes that nobody will read now, and those to come.
pub fn discard_unread(shared: &mut Shared, peer: &mut Peer) {
    let Unread { len, repeated, .. } = std::mem::take(&mut peer.inbox.unread);
    peer.inbox.unread.is_unwanted = true;
    peer.count_unread();
    shared.free(peer, Flow::Stream, len - repeated);
}

/// Sends what is queued, on an open outlet.
pub fn pump(shared: &mut Shared, peer: &mut Peer) {
    const FLOW: usize = Flow::Stream as usize;
    while let Some(slot) = peer.outbox.queues[FLOW].first() {
        let request = &mut shared.requests[slot];
        let (offset, end) = (request.len, request.buffer.len());
        let credit = peer.outbox.credits[FLOW].left;
        if offset == end || request.error.is_some() {
            peer.dequeue(&mut shared.requests, Flow::Stream, slot);
            pump::handed_over(shared, peer, slot);
            continue;
        }
        if credit < WORTHWHILE_BYTES.min(end - offset) {
            return pump::ask(peer, Flow::Stream, WORTHWHILE_BYTES, false);
        }
        if peer.outlet.blocked || peer.origin.holds(request.order, shared.fenced_at) {
            return;
        }
        if !request.buffer.can_read(offset, end) {
            return gpu::stall(shared, peer);
        }
        let body = request.buffer.read(offset, end.min(offset.saturating_add(credit)));
        // SAFETY: the request keeps its buffer until the lane is done with it.
        match body.map(|body| unsafe { peer.outlet.send(Packet::Stream, &body) }) {
            Ok(None) => return,
            Ok(Some(sent)) => {
                request.len += sent.len;
                peer.outbox.credits[FLOW].left -= sent.len;
            }
            Err(error) => request.error = Some(error),
        }
    }
}
