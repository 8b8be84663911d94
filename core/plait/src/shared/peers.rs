//! The life of endpoints and listeners: from their arrival to their last handle.

use super::inbox::{self, Parcel};
use super::lines::{self, Queue};
use super::plain::{self, Purpose};
use super::roaming::Roaming;
use super::slots::{Job, Line, Outcome};
use super::state::State;
use super::{calls, roaming, tags};
use crate::wireup::Arrival;
use crate::{ConnectOptions, Endpoint, Error, Incoming, Listener, Op, Result};
use plait_base::error;
use plait_base::slab::Key;
use plait_protocol::Parting;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::mem;
use std::net::SocketAddr;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// It was connected or accepted, so closing it ends both directions.
    Socket,
    /// It joined, and stays open for whoever takes it out of that line.
    Offered {
        was_used: bool,
    },
    Other,
}

/// What waits on an endpoint that has not been closed.
pub struct Peer {
    endpoint: Endpoint,
    /// How many connections, not counting their clones, stand for it.
    handles: usize,
    origin: Origin,
    /// By [kind](inbox::Kind).
    pub inbox: [Queue<Parcel>; 4],
    /// Its place among the [stocked](Roaming::stocked) inboxes.
    pub turn: Option<u64>,
    /// Stream receives whose outcome has not been taken, oldest first.
    pub readers: VecDeque<Key>,
    pub calls: BTreeSet<Key>,
}

/// A graceful close that is under way.
pub struct Closing {
    pub key: Key,
    /// Further operations that end as it does.
    pub followers: Vec<Key>,
}

#[derive(Default)]
pub struct Peers {
    /// By the number of the endpoint, which the engine reuses only after a close.
    table: Vec<Option<Box<Peer>>>,
    pub listeners: HashMap<Listener, Queue<Incoming>>,
    pub closing: HashMap<Endpoint, Closing>,
    pub joined: Queue<Endpoint>,
    pub roaming: Roaming,
    /// How many operations have joined a line.
    pub joins: u64,
}

pub fn number(endpoint: Endpoint) -> usize {
    endpoint.to_bits() as u32 as usize
}

impl Peers {
    #[inline]
    pub fn get(&mut self, endpoint: Endpoint) -> Option<&mut Peer> {
        self.table.get_mut(number(endpoint))?.as_deref_mut().filter(|it| it.endpoint == endpoint)
    }
}

pub fn closed() -> Error {
    error!(Closed, "the connection was closed")
}

/// The record of an endpoint, made if need be. It fails if the endpoint has been closed.
pub fn record(state: &mut State, endpoint: Endpoint) -> Result<&mut Peer> {
    state.engine().check(endpoint)?;
    let table = &mut state.peers.table;
    if table.len() <= number(endpoint) {
        table.resize_with(number(endpoint) + 1, || None);
    }
    Ok(table[number(endpoint)].get_or_insert_with(|| {
        let (inbox, readers, calls) = Default::default();
        Box::new(Peer {
            endpoint,
            handles: 0,
            origin: Origin::Other,
            inbox,
            turn: None,
            readers,
            calls,
        })
    }))
}

/// Counts one more handle of an endpoint.
pub fn count_handle(state: &mut State, endpoint: Endpoint) -> Result<()> {
    let peer = record(state, endpoint)?;
    peer.handles += 1;
    if let Origin::Offered { was_used } = &mut peer.origin {
        *was_used = true;
    }
    Ok(())
}

/// Counts the first handle of an endpoint that was connected or accepted.
pub fn hold_socket(state: &mut State, endpoint: Endpoint) -> Result<()> {
    record(state, endpoint)?.origin = Origin::Socket;
    count_handle(state, endpoint)
}

/// Counts a handle of an endpoint from a worker address, which is then no longer offered.
pub fn hold_paired(state: &mut State, endpoint: Endpoint) -> Result<()> {
    if mem::replace(&mut record(state, endpoint)?.origin, Origin::Other) != Origin::Other {
        withdraw_offer(state, endpoint);
    }
    count_handle(state, endpoint)
}

/// Counts a handle of an endpoint that has just left the line of those that joined.
pub fn take_offer(state: &mut State, endpoint: Endpoint) -> Result<()> {
    record(state, endpoint)?.origin = Origin::Other;
    count_handle(state, endpoint)
}

fn withdraw_offer(state: &mut State, endpoint: Endpoint) {
    if let Some(rank) = state.peers.joined.items.iter().position(|&it| it == endpoint) {
        state.peers.joined.remove_item(rank);
        lines::serve(state, Line::Joined);
    }
}

/// Closes the offered endpoints on which the program may have sent. It is for the worker's end.
pub fn close_used_offers(state: &mut State) {
    let is_used = |peer: &&Peer| peer.origin == Origin::Offered { was_used: true };
    let peers = state.peers.table.iter().filter_map(Option::as_deref);
    let used: Vec<_> = peers.filter(is_used).map(|peer| peer.endpoint).collect();
    used.into_iter().for_each(|endpoint| close(state, endpoint));
}

/// Closes an endpoint in the background if this was its last handle.
pub fn let_go(state: &mut State, endpoint: Endpoint) {
    let Some(peer) = state.peers.get(endpoint) else { return };
    peer.handles -= 1;
    if peer.handles == 0 && !matches!(peer.origin, Origin::Offered { .. }) {
        close(state, endpoint);
    }
}

pub fn close(state: &mut State, endpoint: Endpoint) {
    let op = release(state, endpoint, Parting::Close);
    plain::start_detached(state, op, Purpose::Close(endpoint));
}

fn forced() -> Error {
    error!(Canceled, "the connection was closed by force")
}

pub fn abort(state: &mut State, endpoint: Endpoint) {
    if let Some(&Closing { key, .. }) = state.peers.closing.get(&endpoint) {
        return state.cancel(key, forced());
    }
    let op = release(state, endpoint, Parting::Abort);
    plain::start_detached(state, op, Purpose::Other);
}

/// Closes or aborts an endpoint, and ends all that waits for its messages.
pub fn release(state: &mut State, endpoint: Endpoint, parting: Parting) -> Op {
    let (op, why) = match parting {
        Parting::Abort => (state.worker.abort(endpoint), forced()),
        _ => (state.worker.close(endpoint), closed()),
    };
    calls::end_all(state, endpoint, &why);
    let slot = state.peers.table.get_mut(number(endpoint));
    if let Some(peer) = slot.and_then(|slot| slot.take_if(|it| it.endpoint == endpoint)) {
        for mut queue in peer.inbox {
            queue.waiters.retain(|&key| !roaming::come_back(state, key));
            let parcels = queue.close(&mut state.slots, &why);
            parcels.into_iter().for_each(|parcel| inbox::discard(state, parcel));
        }
        peer.turn.into_iter().for_each(|turn| _ = state.peers.roaming.stocked.remove(&turn));
        roaming::serve(state);
        if let Origin::Offered { .. } = peer.origin {
            withdraw_offer(state, endpoint);
        }
    }
    tags::end_probes(state, endpoint, &why);
    op
}

/// Closes every listener, and has `end` end every endpoint.
pub fn end_all(state: &mut State, end: fn(&mut State, Endpoint)) {
    let Peers { table, listeners, .. } = &mut state.peers;
    let endpoints: Vec<_> = table.iter().flatten().map(|peer| peer.endpoint).collect();
    let listeners: Vec<_> = listeners.keys().copied().collect();
    listeners.into_iter().for_each(|listener| unlisten(state, listener));
    endpoints.into_iter().for_each(|endpoint| end(state, endpoint));
}

pub fn arrive(state: &mut State, arrival: Arrival) {
    match arrival {
        Arrival::Incoming(client) => {
            let listener = client.listener();
            match state.peers.listeners.get_mut(&listener) {
                Some(queue) => queue.items.push_back(client),
                // The listener is older than the sharing, so nobody can accept there.
                None => {
                    state.worker.driver.port.decided(listener.token);
                    _ = state.worker.reject(client);
                }
            }
            lines::serve(state, Line::Clients(listener));
        }
        Arrival::Joined(endpoint) => {
            let Ok(peer) = record(state, endpoint) else { return };
            peer.origin = Origin::Offered { was_used: false };
            state.peers.joined.items.push_back(endpoint);
            lines::serve(state, Line::Joined);
        }
    }
}

pub fn unlisten(state: &mut State, listener: Listener) {
    if let Some(queue) = state.peers.listeners.remove(&listener) {
        queue.close(&mut state.slots, &lines::listener_closed());
        _ = state.worker.unlisten(listener);
    }
}

fn dial(state: &mut State, to: &[SocketAddr], options: ConnectOptions) -> Result<(Op, Purpose)> {
    let endpoint = state.worker.connect_with(to, options)?;
    Ok((state.engine().flush(endpoint), Purpose::Connect(endpoint)))
}

/// Goes on with a connection whose addresses are known, unless it was given up.
pub fn resolved(state: &mut State, key: Key, to: Result<Vec<SocketAddr>>, options: ConnectOptions) {
    if !matches!(state.slots.job(key), Some(Job::Lookup)) {
        return;
    }
    let outcome = match to.and_then(|to| dial(state, &to, options)) {
        Ok((Op::Pending(request), purpose)) => return plain::occupy(state, key, request, purpose),
        Ok((Op::Done(completion), purpose)) => plain::conclude(state, purpose, completion),
        Err(error) => Outcome::Failed(error),
    };
    state.slots.finish(key, outcome);
}
