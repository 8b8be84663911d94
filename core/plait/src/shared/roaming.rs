//! Receives of active messages from any peer.
//!
//! Such a receive waits in the worker's line until some inbox has a message for it. It then waits
//! in that inbox like any other, and comes back if the message is lost.

use super::inbox::{self, Kind, Parcel};
use super::lines::{Queue, Wish};
use super::slots::{Job, Line};
use super::state::State;
use crate::Endpoint;
use plait_base::slab::Key;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Roaming {
    /// The receives that have no message, by their order.
    pub waiters: BTreeMap<u64, Key>,
    /// The inboxes that may have a message to spare, which take turns.
    pub stocked: BTreeMap<u64, Endpoint>,
    turns: u64,
}

pub fn wish(state: &mut State, key: Key) -> Option<Wish> {
    match state.slots.job(key)? {
        &mut Job::Take(_, wish) => Some(wish),
        _ => None,
    }
}

fn move_to(state: &mut State, key: Key, line: Line) {
    if let Some(Job::Take(old, _)) = state.slots.job(key) {
        *old = line;
    }
}

/// Brings the oldest receive into an inbox, if it is due the next message there.
pub fn enter(state: &mut State, from: Endpoint, queue: &mut Queue<Parcel>) -> bool {
    let Some((&order, &key)) = state.peers.roaming.waiters.first_key_value() else { return false };
    let rank = queue.paired();
    let rival = queue.waiters.get(rank).and_then(|&it| wish(state, it));
    if rank >= queue.items.len() || rival.is_some_and(|rival| rival.order < order) {
        return false;
    }
    state.peers.roaming.waiters.pop_first();
    queue.waiters.insert(rank, key);
    move_to(state, key, Line::Inbox(from, Kind::Active));
    true
}

/// Takes back a receive that is left without a message. False if it is for one peer alone.
pub fn come_back(state: &mut State, key: Key) -> bool {
    let Some(wish) = wish(state, key).filter(|wish| wish.roams) else { return false };
    state.peers.roaming.waiters.insert(wish.order, key);
    move_to(state, key, Line::AnyInbox);
    true
}

/// Notes that an inbox has more messages than receives.
pub fn stock(state: &mut State, from: Endpoint) {
    let turn = state.peers.roaming.turns;
    if let Some(peer) = state.peers.get(from).filter(|peer| peer.turn.is_none()) {
        peer.turn = Some(turn);
        state.peers.roaming.stocked.insert(turn, from);
        state.peers.roaming.turns += 1;
    }
}

pub fn serve(state: &mut State) {
    while !state.peers.roaming.waiters.is_empty()
        && let Some((_, from)) = state.peers.roaming.stocked.pop_first()
    {
        state.peers.get(from).into_iter().for_each(|peer| peer.turn = None);
        inbox::pair(state, from, Kind::Active);
    }
}
