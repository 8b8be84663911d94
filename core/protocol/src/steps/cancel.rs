//! Cancelling, by a call or by a deadline.
//!
//! Only the receiver knows whether a send that has started is matched, so it is asked. If it does
//! not answer within the grace time, the sender withdraws the message on its own.

use super::{failure, flush, issue, pump};
use crate::peer::{Peer, Peers};
use crate::request::{Parting, Slot, State};
use crate::shared::Shared;
use crate::wire::{Control, Flow};
use plait_base::{Error, error};

/// Cancels any request, unless it is too late for that.
pub fn cancel_any(shared: &mut Shared, peers: &mut Peers, slot: Slot, why: Error) {
    if shared.requests.cancel_turn(slot, &why) {
        return;
    }
    let request = &shared.requests[slot];
    match request.endpoint.and_then(|endpoint| peers.get_mut(endpoint.0)) {
        Some(peer) => cancel(shared, peer, slot, why),
        None if request.state == State::Posted => {
            shared.posted.remove(&mut shared.requests, slot);
            shared.requests.fail(slot, why);
        }
        None if request.state == State::Gathering => {
            shared.requests[slot].error.get_or_insert(why.clone());
            shared.requests.complete(slot);
            // A stopped peer would otherwise keep a part of every flush that ran out of time.
            let whole = shared.requests.id(slot).to_bits();
            let parts = shared.requests.slots_where(|it| {
                matches!(it.state, State::Confirming | State::Flushing) && it.tag == whole
            });
            parts.into_iter().for_each(|part| cancel_any(shared, peers, part, why.clone()));
        }
        None => {}
    }
}

/// Cancels a request of `peer`, unless it is too late for that.
pub fn cancel(shared: &mut Shared, peer: &mut Peer, slot: Slot, why: Error) {
    let requests = &mut shared.requests;
    let request = &mut requests[slot];
    if request.canceling.is_some() {
        return;
    }
    match request.state {
        State::Free | State::Done | State::Reported | State::Gathering => return,
        State::Copying { .. } => return,
        State::Posted => {
            peer.inbox.posted.remove(requests, slot);
            shared.posted.remove(requests, slot);
            return requests.fail(slot, why);
        }
        State::Reading { .. } => {
            peer.inbox.readers.remove(requests, slot);
            // With no bytes, it has no place in the stream's order.
            return match requests[slot].len {
                0 => requests.fail(slot, why),
                _ => requests.cut_read_short(slot, why),
            };
        }
        State::Flushing => {
            peer.outbox.flushes.remove(requests, slot);
            flush::fail(requests, slot, why);
        }
        State::Ending(parting) => {
            peer.ending.waiters.remove(requests, slot);
            requests.fail(slot, why.clone());
            if parting == Parting::Close {
                failure::fail(shared, peer, why);
            }
        }
        // It matters only if the message is withdrawn.
        State::Filling => return request.canceling = Some(why),
        // What is left completes as soon as the lane lets go of it.
        _ if peer.is_over() => return,
        State::Accessing | State::Asking | State::Confirming => {
            issue::cancel(shared, peer, slot, why);
        }
        State::Queued(Flow::Stream) if request.len > 0 => {
            request.error.get_or_insert(why);
            peer.dequeue(requests, Flow::Stream, slot);
            pump::handed_over(shared, peer, slot);
        }
        State::Queued(flow) => {
            peer.dequeue(requests, flow, slot);
            requests.fail(slot, why);
        }
        // The lane has a copy, which will leave by itself, and no direct write is unfinished.
        State::Ticketed
            if !peer.outlet.lane.attributes().borrows && peer.outbox.exposed.is_empty() =>
        {
            peer.outbox.ticketed.remove(requests, slot);
            requests.complete(slot);
        }
        State::Ticketed => return,
        State::Announced if peer.outbox.transfers[&request.mark].is_matched() => return,
        State::Announced | State::Partial => {
            if request.state == State::Announced {
                peer.outlet.control(Control::Cancel { id: request.mark });
            }
            request.canceling = Some(why);
            requests.set_deadline(slot, Some((shared.clock)().saturating_add(shared.cancel_grace)));
        }
    }
    peer.again = true;
    shared.schedule.heat(peer);
}

/// Acts on every deadline and grace time that has passed. Returns whether there was one.
pub fn expire(shared: &mut Shared, peers: &mut Peers) -> bool {
    let (now, mut any) = ((shared.clock)(), false);
    while let Some(slot) = shared.requests.next_expired(now) {
        any = true;
        let request = &shared.requests[slot];
        match request.endpoint.and_then(|endpoint| peers.get_mut(endpoint.0)) {
            Some(peer) if request.canceling.is_some() => withdraw(shared, peer, slot),
            _ => {
                cancel_any(shared, peers, slot, error!(TimedOut, "the operation's deadline passed"))
            }
        }
    }
    any
}

/// Ends a send whose receiver has not answered its cancellation.
fn withdraw(shared: &mut Shared, peer: &mut Peer, slot: Slot) {
    let request = &mut shared.requests[slot];
    let control = match request.state {
        _ if peer.is_over() => return,
        State::Partial => {
            peer.outbox.partial = None;
            Control::Abort { failed: false }
        }
        State::Announced => {
            peer.outbox.transfers.remove(&request.mark);
            Control::Withdraw { id: request.mark, failed: false }
        }
        _ => return,
    };
    (request.error, request.len) = (request.canceling.take(), 0);
    if request.state == State::Partial {
        pump::handed_over(shared, peer, slot);
    } else {
        shared.requests.complete(slot);
    }
    peer.again = true;
    shared.signal(peer, control);
}
