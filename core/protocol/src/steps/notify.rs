//! Shows the program its active messages and the ends of its endpoints, in order.

use super::{ending, post};
use crate::active::Arrival;
use crate::matching::Holder;
use crate::peer::Peers;
use crate::shared::{self, Pending, Shared};
use crate::wire::Flow;
use crate::{ActiveMessage, Endpoint};
use plait_base::Error;
use std::collections::VecDeque;
use std::mem;

/// Something that happened, other than a completion.
#[derive(Debug)]
pub enum Notice<'a> {
    /// An active message arrived.
    Active(ActiveMessage<'a>),
    /// The peer has sent its last message.
    Closed(Endpoint),
    /// The endpoint failed.
    Failed(Endpoint, Error),
}

/// Queues the notice of an active message.
#[inline(always)]
pub fn queue(notices: &mut VecDeque<Pending>, arrival: impl FnOnce() -> Arrival) {
    #[cold]
    fn grow(notices: &mut VecDeque<Pending>) {
        notices.reserve(1);
    }
    // With room known, the notice is built in place. A move of it would stall on its own stores.
    while notices.len() == notices.capacity() {
        grow(notices);
    }
    notices.push_back(Pending::Active(arrival()));
}

/// Drops the notices at the front that were seen or have lost their meaning. Returns whether any
/// is left.
#[inline(always)]
pub fn any(shared: &mut Shared, peers: &mut Peers) -> bool {
    unshow(shared, peers);
    match shared.notices.front() {
        None => false,
        Some(Pending::Active(arrival)) if arrival.announced.is_none() => true,
        Some(_) => skip_stale(shared, peers),
    }
}

#[inline(never)]
fn skip_stale(shared: &mut Shared, peers: &mut Peers) -> bool {
    loop {
        match shared.notices.front() {
            None => return false,
            Some(Pending::Active(arrival)) => {
                if arrival.announced.is_none_or(|it| shared.messages.table.get(it.0).is_some()) {
                    return true;
                }
                // Its sender cancelled it before the program saw it.
                show(shared, peers);
                unshow(shared, peers);
            }
            Some(Pending::Closed(endpoint) | Pending::Failed(endpoint, _)) => {
                if ending::held(peers, *endpoint).is_ok() {
                    return true;
                }
                shared.notices.pop_front();
            }
        }
    }
}

/// Shows the first notice, if it is an active message. It stays in the queue meanwhile.
#[inline(always)]
fn show<'a>(shared: &'a mut Shared, peers: &mut Peers) -> Option<ActiveMessage<'a>> {
    let Shared { notices, messages, spare, budget, schedule, .. } = shared;
    let Some(Pending::Active(arrival)) = notices.front_mut() else { return None };
    shared.lent -= usize::from(arrival.stash.is_none());
    shared.shown = true;
    if let Some(stored) = arrival.announced.and_then(|it| messages.table.get_mut(it.0)) {
        stored.holder = Holder::Program;
    }
    let mut peer = peers.get_mut(arrival.sender.0);
    if let Some(peer) = peer.as_mut().filter(|_| shared.lent == 0) {
        peer.outlet.lane.claim_answer();
    }
    shared::free(budget, schedule, peer, Flow::Active, arrival.cost);
    Some(ActiveMessage { arrival, messages, spare })
}

/// Whether a notice may be waiting. Unlike [`any`], it leaves the one that is shown alone.
#[inline(always)]
pub fn maybe_any(shared: &Shared) -> bool {
    shared.notices.len() > usize::from(shared.shown)
}

/// The next notice, if it is an active message.
#[inline(always)]
pub fn next_active<'a>(shared: &'a mut Shared, peers: &mut Peers) -> Option<ActiveMessage<'a>> {
    if any(shared, peers) { show(shared, peers) } else { None }
}

#[inline(always)]
pub fn next<'a>(shared: &'a mut Shared, peers: &mut Peers) -> Option<Notice<'a>> {
    if !any(shared, peers) {
        return None;
    }
    if let Some(Pending::Active(_)) = shared.notices.front() {
        return show(shared, peers).map(Notice::Active);
    }
    match shared.notices.pop_front()? {
        Pending::Closed(endpoint) => Some(Notice::Closed(endpoint)),
        Pending::Failed(endpoint, error) => Some(Notice::Failed(endpoint, error)),
        Pending::Active(_) => None,
    }
}

/// Lets go of the active message that was shown last.
#[inline(always)]
fn unshow(shared: &mut Shared, peers: &mut Peers) {
    if mem::take(&mut shared.shown) {
        match shared.notices.front() {
            Some(Pending::Active(Arrival { stash: None, announced: None, .. })) => {
                // It owns nothing.
                mem::forget(shared.notices.pop_front());
            }
            _ => drop_shown(shared, peers),
        }
    }
}

#[inline(never)]
fn drop_shown(shared: &mut Shared, peers: &mut Peers) {
    let Some(Pending::Active(arrival)) = shared.notices.pop_front() else { return };
    if let Some(stash) = arrival.stash {
        shared.spare.give(stash);
    }
    if let Some(message) = arrival.announced.filter(|it| shared.messages.table.get(it.0).is_some())
    {
        post::decline(shared, peers, message.0.index());
    }
}

/// Ends all lending, so that lanes may be released: messages not yet seen are copied out.
#[inline(never)]
pub fn end_loans(shared: &mut Shared, peers: &mut Peers) {
    unshow(shared, peers);
    let mut notices = shared.notices.iter_mut().rev();
    while shared.lent > 0
        && let Some(notice) = notices.next()
    {
        if let Pending::Active(arrival) = notice {
            shared.lent -= usize::from(arrival.unlend(&mut shared.spare));
        }
    }
    shared.graveyard.clear();
}

/// Keeps the queue short for a program that closes endpoints and never asks for notices.
pub fn forget_closed(shared: &mut Shared, peers: &mut Peers) {
    if shared.notices.len() >= 256.max(4 * peers.len()) && shared.notices.len().is_power_of_two() {
        shared.notices.retain(|notice| match notice {
            Pending::Active(_) => true,
            Pending::Closed(endpoint) | Pending::Failed(endpoint, _) => {
                peers.get(endpoint.0).is_some()
            }
        });
    }
}
