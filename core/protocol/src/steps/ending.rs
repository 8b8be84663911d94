//! The graceful end of an endpoint: each direction drains, says `End`, and hears `EndAck`.

use super::{cancel, failure, issue, pump, stream, violation};
use crate::peer::{Peer, Peers, Phase, Role};
use crate::request::{Parting, State};
use crate::shared::{Pending, Shared};
use crate::wire::{Control, Flow};
use crate::{Buffer, Endpoint, Op};
use plait_base::{Error, Result, error};

/// What the receives of an endpoint fail with when the program closes it.
pub fn closed() -> Error {
    error!(Closed, "the endpoint was closed")
}

pub fn peer_closed() -> Error {
    error!(Closed, "the peer closed the endpoint")
}

/// The peer of an endpoint that the program has not given up.
#[inline(always)]
pub fn held(peers: &mut Peers, endpoint: Endpoint) -> Result<&mut Peer> {
    #[cold]
    fn stale() -> Error {
        error!(InvalidInput, "the endpoint was closed, or is another worker's")
    }
    peers.get_mut(endpoint.0).filter(|peer| !peer.ending.released).ok_or_else(stale)
}

/// The peer of an endpoint from which more may come.
#[inline]
pub fn speaking(peers: &mut Peers, endpoint: Endpoint) -> Result<&mut Peer> {
    let peer = held(peers, endpoint)?;
    peer.ending.ended.clone().map_or(Ok(peer), Err)
}

/// Begins to end an endpoint, and returns the operation that waits for it.
pub fn part(shared: &mut Shared, peer: &mut Peer, parting: Parting) -> Op {
    let slot = shared.start(State::Ending(parting), Some(peer.endpoint), Buffer::EMPTY);
    peer.ending.waiters.push(&mut shared.requests, slot);
    begin(shared, peer, parting);
    shared.requests.submitted(slot)
}

pub fn begin(shared: &mut Shared, peer: &mut Peer, parting: Parting) {
    let why = match parting {
        Parting::Shutdown => error!(Closed, "the endpoint was shut down for sending"),
        Parting::Close => closed(),
        Parting::Abort => error!(Canceled, "the endpoint was closed by force"),
    };
    if parting != Parting::Shutdown {
        peer.ending.released = true;
        end_receives(shared, peer, &why);
        stream::discard_unread(shared, peer);
    }
    shared.schedule.heat(peer);
    match (peer.phase, parting) {
        (Phase::Dead, _) => return complete_waiters(shared, peer),
        (Phase::Dying, _) => return,
        (Phase::Idle, Parting::Close) => return failure::finish(shared, peer),
        (_, Parting::Abort) => return failure::fail(shared, peer, why),
        (_, Parting::Close) => {
            peer.outlet.control(Control::Closing { both: peer.role != Role::Paired })
        }
        (_, Parting::Shutdown) => shared.engage(peer),
    }
    peer.stop(why);
    shared.board.update(peer);
    give_up_announced(shared, peer);
    pump::push(shared, peer);
}

/// Ends the receives that wait for this peer alone.
pub fn end_receives(shared: &mut Shared, peer: &mut Peer, why: &Error) {
    while let Some(slot) = peer.inbox.posted.pop(&mut shared.requests) {
        shared.posted.remove(&mut shared.requests, slot);
        shared.requests.fail(slot, why.clone());
    }
    stream::end_readers(shared, peer, why);
}

/// Without this, two sides that close with unmatched sends would wait for each other.
fn give_up_announced(shared: &mut Shared, peer: &mut Peer) {
    if peer.ending.released && peer.ending.peer_closing.is_some() {
        // Our program may be waiting for its close, and so take no active messages.
        peer.inbox.windows[Flow::Active as usize].prompt = true;
        shared.grant(peer, Flow::Active);
    }
    if peer.ending.gives_up() {
        let mut sends: Vec<_> =
            peer.outbox.transfers.iter().map(|(&id, it)| (id, it.slot)).collect();
        sends.sort_unstable();
        let why = peer_closed();
        sends.into_iter().for_each(|(_, slot)| cancel::cancel(shared, peer, slot, why.clone()));
        issue::give_up(shared, peer);
    }
}

pub fn on_closing(shared: &mut Shared, peer: &mut Peer, both: bool) {
    peer.ending.peer_closing = Some(both);
    if both {
        let why = peer_closed();
        for flow in Flow::ALL {
            while let Some(slot) = peer.outbox.queues[flow as usize].first() {
                cancel::cancel(shared, peer, slot, why.clone());
            }
        }
        peer.stop(why);
        shared.board.update(peer);
    }
    give_up_announced(shared, peer);
}

pub fn on_end(shared: &mut Shared, peer: &mut Peer) -> Result<()> {
    if peer.ending.ended.is_some() || peer.inbox.partial.is_some() || peer.inbox.has_transfers() {
        return Err(violation("it ended twice, or in the middle of a message"));
    }
    let why = peer_closed();
    end_receives(shared, peer, &why);
    peer.ending.ended = Some(why);
    shared.board.update(peer);
    peer.inbox.windows.iter_mut().for_each(|window| window.retire(&mut shared.budget));
    // It ends with questions unanswered only if it has given them up.
    peer.target.owed.clear();
    peer.gpu.iter_mut().for_each(|it| it.get = None);
    peer.outlet.control(Control::EndAck);
    if !peer.ending.released {
        shared.notices.push_back(Pending::Closed(peer.endpoint));
    }
    Ok(())
}

/// Takes an endpoint that sends no more as far towards its end as it can go.
pub fn advance(shared: &mut Shared, peer: &mut Peer) {
    let (origin, gives_up) = (&peer.origin, peer.ending.gives_up());
    if origin.unsynced && origin.queue.is_empty() && !gives_up && !peer.ending.end_sent {
        issue::sync(peer, shared.next_order());
    }
    if gives_up && peer.origin.holds_sends {
        give_up_fenced(shared, peer);
    }
    let confirmed = peer.origin.is_confirmed();
    let (outbox, outlet, ending) = (&peer.outbox, &mut peer.outlet, &mut peer.ending);
    if !ending.end_sent {
        let drained = outbox.queues.iter().all(|queue| queue.is_empty())
            && outbox.partial.is_none()
            && outbox.transfers.is_empty()
            // A device needs no program to answer, and `End` could overtake its work.
            && (confirmed || gives_up && peer.origin.offloaded.is_empty());
        ending.end_sent = drained && outlet.try_control(Control::End);
    }
    let settled = outlet.is_settled() && outlet.waiting_controls() == 0;
    if ending.end_acked && ending.ended.is_some() && settled {
        failure::finish(shared, peer);
    } else if ending.end_acked || ending.end_sent && settled && outlet.lane.attributes().durable {
        complete_waiters(shared, peer);
    }
}

/// Fails the sends behind a fence, whose answers a peer that has closed may never give.
fn give_up_fenced(shared: &mut Shared, peer: &mut Peer) {
    for flow in Flow::ALL {
        while let Some(slot) = peer.outbox.queues[flow as usize].first()
            && peer.origin.holds(shared.requests[slot].order, shared.fenced_at)
        {
            cancel::cancel(shared, peer, slot, peer_closed());
        }
    }
}

pub fn complete_waiters(shared: &mut Shared, peer: &mut Peer) {
    if shared.ends_after_copies && !peer.ending.waiters.is_empty() {
        shared.requests.finish_copies_of(|it| it.endpoint == Some(peer.endpoint));
    }
    while let Some(slot) = peer.ending.waiters.pop(&mut shared.requests) {
        let request = &mut shared.requests[slot];
        if request.state != State::Ending(Parting::Abort) {
            let in_doubt = !peer.ending.end_acked && peer.origin.is_unconfirmed();
            request.error = (peer.ending.failure.clone())
                .or_else(|| peer.origin.refusal.take())
                .or_else(|| in_doubt.then(peer_closed));
            (peer.origin.touched, peer.origin.lost) = (false, false);
        }
        shared.requests.complete(slot);
    }
}
