//! Shows the program its active messages and the ends of its endpoints, in order.

use super::{ending, post};
use crate::matching::Holder;
use crate::peer::Peers;
use crate::shared::{Pending, Shared};
use crate::wire::Flow;
use crate::{ActiveMessage, Endpoint};
use plait_base::Error;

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

/// Drops the notices at the front that have lost their meaning. Returns whether any is left.
#[inline(always)]
pub fn any(shared: &mut Shared, peers: &mut Peers) -> bool {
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

/// Takes the first notice. An active message becomes the one that is shown, and gives `None`.
#[inline(always)]
fn show(shared: &mut Shared, peers: &mut Peers) -> Option<Notice<'static>> {
    unshow(shared, peers);
    match shared.notices.pop_front()? {
        Pending::Closed(endpoint) => Some(Notice::Closed(endpoint)),
        Pending::Failed(endpoint, error) => Some(Notice::Failed(endpoint, error)),
        Pending::Active(arrival) => {
            shared.lent -= usize::from(arrival.stash.is_none());
            shared.free_from(peers, arrival.sender, Flow::Active, arrival.cost);
            if let Some(stored) =
                arrival.announced.and_then(|it| shared.messages.table.get_mut(it.0))
            {
                stored.holder = Holder::Program;
            }
            shared.shown = Some(arrival);
            None
        }
    }
}

#[inline(always)]
pub fn next<'a>(shared: &'a mut Shared, peers: &mut Peers) -> Option<Notice<'a>> {
    if !any(shared, peers) {
        unshow(shared, peers);
        return None;
    }
    if let Some(notice) = show(shared, peers) {
        return Some(notice);
    }
    let Shared { shown, messages, spare, .. } = shared;
    Some(Notice::Active(ActiveMessage { arrival: shown.as_mut()?, messages, spare }))
}

/// Lets go of the active message that was shown last.
#[inline(always)]
fn unshow(shared: &mut Shared, peers: &mut Peers) {
    let Some(arrival) = shared.shown.take() else { return };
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
