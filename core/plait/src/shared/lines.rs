//! Queues of clients and messages, and of the operations that wait for them.
//!
//! The nth operation in line is due the nth item, but takes it only when its outcome is asked for.
//! So one that is given up has nothing to give back: those behind it move up.

use super::slots::{Job, Line, Outcome, Slots};
use super::state::State;
use super::{inbox, peers, roaming};
use crate::Error;
use plait_base::error;
use plait_base::slab::Key;
use std::collections::VecDeque;

/// How an operation waits in its line.
#[derive(Clone, Copy)]
pub struct Wish {
    /// Its place among all that joined a line.
    pub order: u64,
    /// It leaves a payload where it is.
    pub claims: bool,
    /// It takes from any peer.
    pub roams: bool,
}

pub struct Queue<T> {
    pub items: VecDeque<T>,
    pub waiters: VecDeque<Key>,
    /// How many waiters have been introduced to their items.
    paired: usize,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { items: VecDeque::new(), waiters: VecDeque::new(), paired: 0 }
    }
}

impl<T> Queue<T> {
    pub fn paired(&self) -> usize {
        self.paired
    }

    /// The rank of the next waiter and item that have not met.
    pub fn next_pair(&mut self) -> Option<usize> {
        let rank = Some(self.paired).filter(|&it| it < self.items.len().min(self.waiters.len()));
        rank.inspect(|_| self.paired += 1)
    }

    /// For items that are ready as soon as they come.
    pub fn wake_pairs(&mut self, slots: &mut Slots) {
        while let Some(rank) = self.next_pair() {
            slots.wake(self.waiters[rank]);
        }
    }

    /// The rank of a waiter that has an item.
    pub fn rank(&self, key: Key) -> Option<usize> {
        self.waiters.range(..self.paired).position(|&it| it == key)
    }

    /// Takes out a waiter with its item.
    pub fn take(&mut self, rank: usize) -> Option<T> {
        self.paired -= 1;
        self.waiters.remove(rank);
        self.items.remove(rank)
    }

    pub fn remove_item(&mut self, rank: usize) -> Option<T> {
        self.paired = self.paired.min(rank);
        self.items.remove(rank)
    }

    pub fn remove_waiter(&mut self, key: Key) {
        if let Some(rank) = self.waiters.iter().position(|&it| it == key) {
            self.paired = self.paired.min(rank);
            self.waiters.remove(rank);
        }
    }

    /// Fails the waiters, and returns the items.
    pub fn close(self, slots: &mut Slots, why: &Error) -> VecDeque<T> {
        self.waiters.into_iter().for_each(|key| slots.finish(key, Outcome::Failed(why.clone())));
        self.items
    }
}

pub fn listener_closed() -> Error {
    error!(Closed, "the listener was closed")
}

pub fn join(state: &mut State, line: Line, claims: bool) -> Key {
    let peers = &mut state.peers;
    peers.joins += 1;
    let wish = Wish { order: peers.joins, claims, roams: matches!(line, Line::AnyInbox) };
    let key = state.slots.add(Job::Take(line, wish));
    let waiters = match line {
        Line::AnyInbox => {
            peers.roaming.waiters.insert(wish.order, key);
            roaming::serve(state);
            return key;
        }
        Line::Clients(listener) => {
            peers.listeners.get_mut(&listener).map(|it| &mut it.waiters).ok_or_else(listener_closed)
        }
        Line::Joined => Ok(&mut peers.joined.waiters),
        Line::Inbox(from, kind) => {
            peers.get(from).map(|it| &mut it.inbox[kind as usize].waiters).ok_or_else(peers::closed)
        }
    };
    match waiters {
        Ok(waiters) => waiters.push_back(key),
        Err(why) => state.slots.finish(key, Outcome::Failed(why)),
    }
    serve(state, line);
    key
}

/// Tells the waiters that have newly come by an item.
pub fn serve(state: &mut State, line: Line) {
    let State { peers, slots, .. } = state;
    match line {
        Line::Clients(it) => {
            peers.listeners.get_mut(&it).into_iter().for_each(|it| it.wake_pairs(slots))
        }
        Line::Joined => peers.joined.wake_pairs(slots),
        Line::Inbox(from, kind) => inbox::serve(state, from, kind),
        Line::AnyInbox => {}
    }
}

pub fn take(state: &mut State, key: Key, line: Line, wish: Wish) -> Option<Outcome> {
    let outcome = match line {
        Line::Clients(listener) => {
            let queue = state.peers.listeners.get_mut(&listener)?;
            let client = queue.take(queue.rank(key)?)?;
            state.worker.driver.port.decided(listener.token);
            Outcome::Client(client)
        }
        Line::Joined => {
            let endpoint = state.peers.joined.take(state.peers.joined.rank(key)?)?;
            let held = peers::take_offer(state, endpoint);
            held.map_or_else(Outcome::Failed, |()| Outcome::Connected(endpoint))
        }
        Line::Inbox(from, kind) => inbox::take(state, key, from, kind, wish.claims)?,
        Line::AnyInbox => return None,
    };
    state.slots.remove(key);
    Some(outcome)
}

pub fn leave(state: &mut State, key: Key, line: Line, wish: Wish) {
    let peers = &mut state.peers;
    match line {
        Line::Clients(it) => {
            peers.listeners.get_mut(&it).into_iter().for_each(|it| it.remove_waiter(key))
        }
        Line::Joined => peers.joined.remove_waiter(key),
        Line::AnyInbox => _ = peers.roaming.waiters.remove(&wish.order),
        Line::Inbox(from, kind) => {
            peers.get(from).into_iter().for_each(|it| it.inbox[kind as usize].remove_waiter(key));
        }
    }
    serve(state, line);
}
