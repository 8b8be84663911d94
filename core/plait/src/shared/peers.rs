//! The life of endpoints and listeners: from their arrival to their last handle.

use super::inbox::{self, Parcel};
use super::lines::{self, Queue};
use super::plain::{self, Purpose, Started};
use super::slots::{Job, Line, Outcome};
use super::state::State;
use super::{calls, tags};
use crate::wireup::Arrival;
use crate::{ConnectOptions, ConnectionRequest, Endpoint, Error, Listener, Op, Result};
use plait_base::error;
use plait_base::slab::Key;
use plait_protocol::Parting;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::net::SocketAddr;

/// What waits on an endpoint that has not been closed.
pub struct Peer {
    endpoint: Endpoint,
    /// How many connections, not counting their clones, stand for it.
    handles: usize,
    /// By [kind](inbox::Kind).
    pub inbox: [Queue<Parcel>; 3],
    /// Stream receives whose outcome has not been taken, oldest first.
    pub readers: VecDeque<Key>,
    pub calls: BTreeSet<Key>,
}

#[derive(Default)]
pub struct Peers {
    /// By the number of the endpoint, which the engine reuses only after a close.
    table: Vec<Option<Box<Peer>>>,
    pub listeners: HashMap<Listener, Queue<ConnectionRequest>>,
    pub joined: Queue<Endpoint>,
}

fn number(endpoint: Endpoint) -> usize {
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
        Box::new(Peer { endpoint, handles: 0, inbox, readers, calls })
    }))
}

/// Counts a new handle of an endpoint, which is then no longer offered as one that joined.
pub fn count_handle(state: &mut State, endpoint: Endpoint) -> Result<()> {
    record(state, endpoint)?.handles += 1;
    if let Some(rank) = state.peers.joined.items.iter().position(|&it| it == endpoint) {
        state.peers.joined.remove_item(rank);
        lines::serve(state, Line::Joined);
    }
    Ok(())
}

pub fn hold(state: &mut State, endpoint: Endpoint) -> Outcome {
    count_handle(state, endpoint).map_or_else(Outcome::Failed, |()| Outcome::Connected(endpoint))
}

/// Closes an endpoint in the background if this was its last handle.
pub fn let_go(state: &mut State, endpoint: Endpoint) {
    let Some(peer) = state.peers.get(endpoint) else { return };
    peer.handles -= 1;
    if peer.handles == 0 {
        let op = release(state, endpoint, Parting::Close);
        plain::start_detached(state, op, Purpose::Close);
    }
}

pub fn abort(state: &mut State, endpoint: Endpoint) {
    let op = release(state, endpoint, Parting::Abort);
    plain::start_detached(state, op, Purpose::Other);
}

/// Closes or aborts an endpoint, and ends all that waits for its messages.
pub fn release(state: &mut State, endpoint: Endpoint, parting: Parting) -> Op {
    let (op, why) = match parting {
        Parting::Abort => {
            (state.worker.abort(endpoint), error!(Canceled, "the connection was closed by force"))
        }
        _ => (state.worker.close(endpoint), closed()),
    };
    calls::end_all(state, endpoint, &why);
    let slot = state.peers.table.get_mut(number(endpoint));
    if let Some(peer) = slot.and_then(|slot| slot.take_if(|it| it.endpoint == endpoint)) {
        for queue in peer.inbox {
            let parcels = queue.close(&mut state.slots, &why);
            parcels.into_iter().for_each(|parcel| inbox::discard(state, parcel));
        }
    }
    tags::end_probes(state, endpoint, &why);
    op
}

/// Closes every listener, and every endpoint by force.
pub fn end_all(state: &mut State) {
    let Peers { table, listeners, joined } = &mut state.peers;
    let known = table.iter().flatten().map(|peer| peer.endpoint);
    let mut endpoints: BTreeSet<_> = known.collect();
    while let Some(endpoint) = joined.remove_item(0) {
        endpoints.insert(endpoint);
    }
    let listeners: Vec<_> = listeners.keys().copied().collect();
    listeners.into_iter().for_each(|listener| unlisten(state, listener));
    endpoints.into_iter().for_each(|endpoint| abort(state, endpoint));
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
    Ok((state.worker.flush(endpoint), Purpose::Connect(endpoint)))
}

pub fn connect(state: &mut State, to: SocketAddr, options: ConnectOptions) -> Started {
    match dial(state, &[to], options) {
        Ok((op, purpose)) => plain::start(state, op, purpose),
        Err(error) => Ok(Outcome::Failed(error)),
    }
}

/// Goes on with a connection whose host name has been looked up, unless it was given up.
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
