//! The engine's face: each call checks its handles and passes on to a step.

mod counting;
mod handing;
mod one_sided;
mod operations;
mod outcomes;
mod sharing;
mod shortcuts;

use crate::peer::{Peer, Peers, Phase, Role};
use crate::plan::Plan;
use crate::request::{Parting, State};
use crate::shared::Shared;
use crate::steps::ending::{self, held};
use crate::steps::{access, failure, gpu, poll, stream};
use crate::wire::Control;
use crate::{Endpoint, Registry};
use plait_base::clock::Nanos;
use plait_base::settings::Values;
use plait_base::{Error, Result, error};
use plait_transport::AnyLane;
use std::sync::Arc;

/// What an engine is made from.
pub struct Config {
    /// The settings.
    pub values: Values,
    /// Unguessable bits, for hashing and to tell this engine's handles from another's.
    pub seed: u64,
    /// How many bytes follow each request for the front end's own use.
    pub tail_bytes: u16,
    /// The regions that it serves to its peers.
    pub regions: Arc<Registry>,
    /// The time. It is read only for deadlines and to time large transfers.
    pub clock: Box<dyn Fn() -> Nanos>,
}

/// The protocol state of one worker. `plait::Worker` documents the operations.
///
/// Before it is dropped, [`shut_all`](Self::shut_all) must have returned true.
pub struct Engine {
    // Lanes are dropped before the buffers that they may refer to.
    peers: Peers,
    shared: Shared,
    values: Values,
    seed: u64,
}

/// Connections, progress and sleep: what the engine's owner does.
impl Engine {
    /// Makes an engine with no endpoints.
    pub fn new(config: Config) -> Self {
        let (values, seed) = (config.values.clone(), config.seed);
        Self {
            peers: Peers::salted((seed >> 16) as u32),
            shared: Shared::new(config),
            values,
            seed,
        }
    }

    /// Makes an endpoint that waits for its lane. A paired one asks for it by
    /// [`next_dial`](Self::next_dial) when it is first used.
    pub fn add_endpoint(&mut self, role: Role) -> Endpoint {
        let plan = Plan::new(plait_transport::transports()[0], &self.values);
        self.shared.budget.peers += 1;
        let peer = |endpoint, meter| Peer::new(endpoint, role, plan, self.seed, meter);
        self.shared.board.add(&mut self.peers, peer)
    }

    /// Whether [`next_dial`](Self::next_dial) has an endpoint.
    #[inline]
    pub fn wants_dial(&self) -> bool {
        !self.shared.dials.is_empty()
    }

    /// An endpoint that now wants its lane.
    pub fn next_dial(&mut self) -> Option<Endpoint> {
        self.shared.dials.pop_front()
    }

    /// Whether an endpoint has yet to get its lane, and can still use one.
    pub fn wants_lane(&self, endpoint: Endpoint) -> bool {
        self.peers
            .get(endpoint.0)
            .is_some_and(|peer| matches!(peer.phase, Phase::Idle | Phase::Dialling))
    }

    /// Fails unless the program holds the endpoint.
    pub fn check(&mut self, endpoint: Endpoint) -> Result<()> {
        held(&mut self.peers, endpoint).map(drop)
    }

    /// Gives an endpoint its lane, if it [wants](Self::wants_lane) one.
    pub fn attach(&mut self, endpoint: Endpoint, lane: impl Into<AnyLane>) {
        let mut lane = lane.into();
        if !self.wants_lane(endpoint) {
            lane.shut();
            return;
        }
        let peer = &mut self.peers[endpoint.0.index()];
        peer.plan = Plan::new(lane.attributes(), &self.values);
        (peer.phase, peer.poll_ns) = (Phase::Connected, lane.attributes().poll_ns);
        peer.outlet.lane = lane;
        if peer.role != Role::Client {
            peer.open();
        }
        if peer.role == Role::Server {
            peer.outlet.control(Control::Accept);
        }
        self.shared.board.attach(peer);
        peer.outlet.lane.count_into(peer.outlet.meter.for_lane());
        self.shared.schedule.heat(peer);
    }

    /// Tells the client at the other end of a new endpoint's lane that it is rejected, and forgets the
    /// endpoint once the lane has shut.
    pub fn reject(&mut self, endpoint: Endpoint, lane: Option<AnyLane>) {
        let Some(peer) = self.peers.get_mut(endpoint.0) else { return };
        if let Some(lane) = lane {
            (peer.outlet.lane, peer.outlet.open) = (lane, true);
            peer.outlet.control(Control::Reject);
        }
        peer.ending.released = true;
        failure::fail(&mut self.shared, peer, error!(Rejected, "the client was rejected"));
    }

    /// Fails an endpoint, as when it could not be connected.
    pub fn fail(&mut self, endpoint: Endpoint, cause: Error) {
        if let Some(peer) = self.peers.get_mut(endpoint.0) {
            failure::fail(&mut self.shared, peer, cause);
        }
    }

    /// Closes an endpoint gracefully, with no operation to wait for.
    pub fn abandon(&mut self, endpoint: Endpoint) {
        if let Ok(peer) = held(&mut self.peers, endpoint) {
            ending::begin(&mut self.shared, peer, Parting::Close);
        }
    }

    /// Passes on the wake-up of an endpoint's lane.
    pub fn wake(&mut self, endpoint: Endpoint) {
        if let Some(peer) = self.peers.get_mut(endpoint.0) {
            peer.outlet.lane.woken();
            access::check_neighbour(peer);
            self.shared.schedule.heat(peer);
        }
    }

    /// Does the work that needs no waiting. Returns whether anything moved.
    #[inline]
    pub fn progress(&mut self) -> bool {
        self.poll(false)
    }

    /// As [`progress`](Self::progress). For a caller that is `waiting`, it may poll for a microsecond.
    #[inline(always)]
    pub fn poll(&mut self, waiting: bool) -> bool {
        poll::progress(&mut self.shared, &mut self.peers, waiting)
    }

    /// Asks every lane for a wake-up. If true, nothing can move before one comes, or the
    /// [next deadline](Self::next_deadline). It may complete operations.
    pub fn park(&mut self) -> bool {
        poll::park(&mut self.shared, &mut self.peers)
    }

    /// Frees the memory that is kept for reuse, once the last endpoint and its messages have gone.
    /// Returns whether it did.
    #[inline]
    pub fn shed(&mut self) -> bool {
        let shared = &mut self.shared;
        let is_due = self.peers.is_empty() && shared.may_shed && shared.messages.table.is_empty();
        if is_due {
            self.peers.shed();
            shared.shed();
        }
        is_due
    }

    /// How many requests are taken. It visits the whole table.
    pub fn requests_in_use(&mut self) -> usize {
        self.shared.requests.slots_where(|it| it.state != State::Free).len()
    }

    /// When [`progress`](Self::progress) must run even with no wake-up.
    pub fn next_deadline(&self) -> Option<Nanos> {
        let Shared { requests, imports, .. } = &self.shared;
        let times = [requests.next_deadline(), requests.agenda.next_look(), imports.next_expiry()];
        times.into_iter().flatten().min()
    }

    /// Lets go of what was cached and has not been used lately. A busy worker calls it now and then.
    pub fn sweep(&mut self) {
        gpu::sweep(&mut self.shared);
    }

    /// The estimated nanoseconds spent on polling so far; `None` while no lane is being polled.
    #[inline]
    pub fn effort(&self) -> Option<u64> {
        (!self.shared.schedule.hot.is_empty()).then_some(self.shared.schedule.effort)
    }

    /// Whether some endpoint is not being polled.
    #[inline]
    pub fn has_parked(&self) -> bool {
        self.peers.len() > self.shared.schedule.hot.len()
    }

    /// How much of the eager budget is granted.
    pub fn budget_granted(&self) -> usize {
        self.shared.budget.granted()
    }

    /// Fails every endpoint. Returns true once nothing can touch any buffer; until then, call
    /// again after each wake-up.
    pub fn shut_all(&mut self) -> bool {
        let why = error!(Canceled, "the worker was dropped");
        stream::forget_writes(&mut self.shared, &mut self.peers, &why);
        let all = self.peers.values_mut().fold(true, |all, peer| {
            failure::fail(&mut self.shared, peer, why.clone());
            failure::bury(&mut self.shared, peer);
            all && peer.phase == Phase::Dead
        });
        self.shared.requests.finish_copies_of(|_| true);
        all
    }

    /// Whether leaking the engine would keep alive all memory that a peer may still write.
    pub fn owns_exposed_memory(&mut self) -> bool {
        let requests = &self.shared.requests;
        self.peers.values_mut().all(|peer| {
            let exposed = peer.inbox.transfers.values().filter(|it| it.exposed.is_some());
            let lent = peer.gpu.as_ref().and_then(|it| it.loan).map(|loan| loan.slot);
            exposed.map(|it| it.slot).chain(lent).all(|slot| requests[slot].buffer.is_owned())
        })
    }
}
