//! The progress loop, and the way to sleep.

use super::{cancel, failure, gpu, notify, post, pump, receive};
use crate::peer::{Peer, Peers, Phase};
use crate::shared::Shared;
use crate::wire::Flow;

/// The estimated time of a round, apart from its lanes.
const ROUND_NS: u64 = 10;
/// The estimated time of a frame or a copy that had to wait its turn.
const MOVE_NS: u64 = 500;

/// Polls every hot lane once. Returns whether anything moved. If the caller is `waiting`, the only
/// hot lane may be polled for a little longer.
#[inline(always)]
pub fn progress(shared: &mut Shared, peers: &mut Peers, waiting: bool) -> bool {
    prepare(shared, peers);
    shared.schedule.effort += ROUND_NS;
    let (mut position, mut moved) = (0, false);
    while let Some(&slot) = shared.schedule.hot.get(position) {
        let peer = &mut peers[slot];
        if peer.is_over() {
            retire(shared, peers, position);
            moved = true;
            continue;
        }
        shared.schedule.effort += peer.poll_ns;
        release_loans(peer);
        if shared.schedule.hot.len() == 1 && !has_work(peer) {
            shared.schedule.effort += peer.outlet.lane.linger(waiting);
        }
        let received = receive::receive(shared, peer);
        if received {
            // Only a lane that was polled alone knows how long its frames took.
            peer.outlet.lane.expect_answer(peer.lending && shared.schedule.hot.len() == 1);
        }
        if push(shared, peer) || received {
            (peer.last_active, moved) = (shared.schedule.effort, true);
            if let Some(slot) = shared.repost.take() {
                post::repost(shared, peers, slot);
            }
        } else if shared.schedule.is_idle(peer)
            && !peer.is_over()
            && shared.schedule.cool(position, peer)
        {
            continue;
        }
        position += 1;
    }
    if shared.requests.agenda.is_busy() {
        moved |= gpu::tend(shared, peers);
    }
    // Deadlines come last, so that a message which is already here wins.
    moved | (shared.requests.has_deadlines() && cancel::expire(shared, peers))
}

/// Parks every lane. Returns false if one has work, so that the caller must not sleep.
pub fn park(shared: &mut Shared, peers: &mut Peers) -> bool {
    prepare(shared, peers);
    while let Some(position) = shared.schedule.hot.len().checked_sub(1) {
        let peer = &mut peers[shared.schedule.hot[position]];
        release_loans(peer);
        push(shared, peer);
        if peer.is_over() {
            retire(shared, peers, position);
        } else if !shared.schedule.cool(position, peer) {
            return false;
        }
    }
    gpu::park(shared, peers) && !shared.budget.can_relieve() && shared.dials.is_empty()
}

#[inline(always)]
fn prepare(shared: &mut Shared, peers: &mut Peers) {
    if shared.lent > 0 || shared.shown || !shared.graveyard.is_empty() {
        notify::end_loans(shared, peers);
    }
    shared.posted.note_peak();
    if shared.budget.can_relieve() {
        relieve(shared, peers);
    }
}

#[cold]
fn relieve(shared: &mut Shared, peers: &mut Peers) {
    for endpoint in std::mem::take(&mut shared.budget.starved) {
        if let Some(peer) = peers.get_mut(endpoint.0) {
            shared.grant(peer, Flow::Active);
        }
    }
}

#[inline(always)]
fn release_loans(peer: &mut Peer) {
    if peer.lending {
        peer.lending = false;
        peer.outlet.lane.release();
    }
}

/// Whether the peer has something to send or to copy, which takes a progress.
#[inline(always)]
pub fn has_work(peer: &Peer) -> bool {
    peer.again || peer.outlet.blocked || peer.origin.holds_sends || !peer.outlet.is_idle()
}

/// Returns whether anything moved.
#[inline(always)]
fn push(shared: &mut Shared, peer: &mut Peer) -> bool {
    if !has_work(peer) || peer.is_over() {
        return false;
    }
    let before = (peer.outlet.moves, peer.outlet.finished, peer.again);
    pump::push(shared, peer);
    // A frame or a copy of bulk data takes long, and the worker must not forget its other lanes.
    shared.schedule.effort += (peer.outlet.moves - before.0) * MOVE_NS;
    before != (peer.outlet.moves, peer.outlet.finished, false)
}

/// Stops polling a peer whose connection is over, and forgets it if nobody refers to it.
#[cold]
fn retire(shared: &mut Shared, peers: &mut Peers, position: usize) {
    let slot = shared.schedule.hot[position];
    let peer = &mut peers[slot];
    failure::bury(shared, peer);
    shared.schedule.cool(position, peer);
    if peer.phase == Phase::Dead && peer.ending.released {
        shared.board.remove(peer);
        peers.remove(slot);
        shared.may_shed = true;
        notify::forget_closed(shared, peers);
    }
}
