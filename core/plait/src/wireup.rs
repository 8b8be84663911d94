//! Joins the port, which makes connections, to the engine, which uses them.

mod fates;
mod front_end;
mod ledger;
mod pairs;

use crate::inspect::Sheet;
use crate::listener::Client;
use crate::{Address, ConnectOptions, Endpoint, Incoming, Listener, Op, Path};
use fates::{Fate, Latecomer};
use ledger::Ledger;
use pairs::{Pairs, Place};
use plait_base::{Error, Result, error, lock};
use plait_protocol::{Engine, Parting, Role};
use plait_transport::{Link, News, Port};
use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

/// An event of connecting.
pub(crate) enum Arrival {
    Incoming(Incoming),
    Joined(Endpoint),
}

/// Where an endpoint from a worker address leads.
struct Target {
    address: Address,
    ordinal: u64,
    is_dialled: bool,
}

/// Whose pairs an endpoint is among.
struct Paired {
    peer: u64,
    /// Its ordinal, if it joined.
    joined_as: Option<u64>,
}

pub(crate) struct Wireup {
    sheet: Arc<Sheet>,
    listeners_made: u64,
    pairs: Ledger,
    /// The endpoints from a worker address that are not connected yet.
    targets: HashMap<Endpoint, Target>,
    /// The endpoints to other workers by address, until the program closes them.
    paired: HashMap<Endpoint, Paired>,
    paths: HashMap<Endpoint, Arc<Path>>,
    arrivals: VecDeque<Arrival>,
}

pub(crate) fn resolve(addr: impl ToSocketAddrs) -> Result<Vec<SocketAddr>> {
    let found: Vec<_> = (addr.to_socket_addrs())
        .map_err(|cause| match cause.kind() {
            io::ErrorKind::InvalidInput => {
                error!(InvalidInput, "{cause}: write it as host:port, 127.0.0.1:port or [::1]:port")
            }
            _ => error!(Unreachable, "cannot resolve the host name: {cause}"),
        })?
        .collect();
    if found.is_empty() {
        Err(error!(InvalidInput, "no socket address was given"))
    } else {
        Ok(found)
    }
}

fn add_paired(engine: &mut Engine, peer: u64) -> Endpoint {
    let endpoint = engine.add_endpoint(Role::Paired);
    engine.board().name_peer(endpoint, format!("worker {peer:016x}"));
    endpoint
}

impl Wireup {
    pub fn new(sheet: Arc<Sheet>, own_id: u64) -> Self {
        let (listeners_made, targets, paired, paths, arrivals) = Default::default();
        Self { sheet, listeners_made, pairs: Ledger::new(own_id), targets, paired, paths, arrivals }
    }

    pub fn listen(
        &mut self,
        port: &mut Port,
        addr: impl ToSocketAddrs,
        backlog: u32,
    ) -> Result<Listener> {
        self.listeners_made += 1;
        let token = port.id().wrapping_add(self.listeners_made);
        let mut bound = Err(error!(InvalidInput, "no socket address was given"));
        for addr in resolve(addr)? {
            bound = port.listen(token, addr, backlog);
            // A name may also stand for an address family that this host lacks.
            if !bound.as_ref().is_err_and(|error| error.kind() == crate::ErrorKind::System) {
                break;
            }
        }
        let listener = Listener { token, addr: bound? };
        lock(&self.sheet.listeners).insert(token, listener.addr);
        Ok(listener)
    }

    pub fn unlisten(&mut self, port: &mut Port, listener: Listener) -> Result<()> {
        lock(&self.sheet.listeners).remove(&listener.token).ok_or_else(|| {
            error!(InvalidInput, "the listener was closed, or is another worker's")
        })?;
        port.unlisten(listener.token);
        self.arrivals
            .retain(|it| !matches!(it, Arrival::Incoming(it) if it.listener() == listener));
        Ok(())
    }

    pub fn connect(
        &mut self,
        port: &mut Port,
        engine: &mut Engine,
        addr: impl ToSocketAddrs,
        options: ConnectOptions,
    ) -> Result<Endpoint> {
        let to = resolve(addr)?;
        let endpoint = engine.add_endpoint(Role::Client);
        let names: Vec<_> = to.iter().map(SocketAddr::to_string).collect();
        engine.board().name_peer(endpoint, names.join(" or "));
        port.dial(endpoint.to_bits(), to, options.local_addr, options.client_id);
        Ok(endpoint)
    }

    pub fn connect_worker(
        &mut self,
        port: &Port,
        engine: &mut Engine,
        address: &Address,
    ) -> Endpoint {
        self.pair(port, engine, address, |engine, joined| {
            !engine.has_failed(joined) || engine.unread(joined).is_ok()
        })
    }

    /// Makes the next endpoint to a worker. That is the one that joined in its place, if `usable`.
    fn pair(
        &mut self,
        port: &Port,
        engine: &mut Engine,
        address: &Address,
        usable: fn(&mut Engine, Endpoint) -> bool,
    ) -> Endpoint {
        if address.worker_id() == port.id() {
            let endpoint = add_paired(engine, port.id());
            engine.attach(endpoint, plait_transport::own_lane(port.context_id()));
            self.set_path(engine, endpoint, Path::own());
            return endpoint;
        }
        let peer = address.worker_id();
        let pairs = self.pairs.with(peer);
        match pairs.take(|joined| usable(engine, joined)) {
            Place::Joined(joined) => {
                self.forget_arrival(joined);
                joined
            }
            Place::Vacant(ordinal) => {
                let endpoint = add_paired(engine, peer);
                pairs.open.insert(ordinal, endpoint);
                self.hold(endpoint, Paired { peer, joined_as: None });
                let target = Target { address: address.clone(), ordinal, is_dialled: false };
                self.targets.insert(endpoint, target);
                endpoint
            }
        }
    }

    fn hold(&mut self, endpoint: Endpoint, paired: Paired) {
        self.pairs.with(paired.peer).held += 1;
        self.paired.insert(endpoint, paired);
    }

    /// The peer and ordinal of an endpoint that joined.
    fn joined(&self, endpoint: Endpoint) -> Option<(u64, u64)> {
        self.paired.get(&endpoint).and_then(|it| Some((it.peer, it.joined_as?)))
    }

    pub fn accept(
        &mut self,
        port: &mut Port,
        engine: &mut Engine,
        request: Incoming,
    ) -> Result<Endpoint> {
        if let Err(why) = port.check_admitted(&request.0.link) {
            _ = Self::reject(port, engine, request);
            return Err(why);
        }
        let endpoint = engine.add_endpoint(Role::Server);
        match self.attach(port, engine, endpoint, request.0.link) {
            Ok(()) => Ok(endpoint),
            Err(error) => {
                engine.abandon(endpoint);
                engine.fail(endpoint, error.clone());
                Err(error)
            }
        }
    }

    pub fn reject(port: &mut Port, engine: &mut Engine, request: Incoming) -> Result<()> {
        let endpoint = engine.add_endpoint(Role::Server);
        let lane = port.attach(request.0.link, endpoint.to_bits());
        let outcome = lane.as_ref().map(drop).map_err(Clone::clone);
        engine.reject(endpoint, lane.ok());
        outcome
    }

    pub fn path(&self, endpoint: Endpoint) -> Option<&Path> {
        self.paths.get(&endpoint).map(Arc::as_ref)
    }

    fn set_path(&mut self, engine: &mut Engine, endpoint: Endpoint, path: Path) {
        let path = Arc::new(path);
        engine.board().set_path(endpoint, path.clone());
        if engine.check(endpoint).is_ok() {
            self.paths.insert(endpoint, path);
        }
    }

    /// Closes or aborts an endpoint, and forgets it.
    pub fn release(
        &mut self,
        port: &mut Port,
        engine: &mut Engine,
        endpoint: Endpoint,
        parting: Parting,
    ) -> Op {
        let latecomer =
            if parting == Parting::Close { Latecomer::Closes } else { Latecomer::Fails };
        self.part(port, engine, endpoint, parting, latecomer)
    }

    fn part(
        &mut self,
        port: &mut Port,
        engine: &mut Engine,
        endpoint: Endpoint,
        parting: Parting,
        latecomer: Latecomer,
    ) -> Op {
        let was_unconnected = engine.wants_lane(endpoint);
        let op = engine.part(endpoint, parting);
        self.paths.remove(&endpoint);
        if was_unconnected && !engine.wants_lane(endpoint) {
            match self.untarget(endpoint) {
                // Only we dial a single connection.
                Some((_, target)) if Pairs::is_single(target.ordinal) && !target.is_dialled => {}
                Some((pairs, target)) => pairs.expect(target.ordinal, latecomer),
                None => port.abandon(endpoint.to_bits()),
            }
        }
        if let Some(Paired { peer, joined_as }) = self.paired.remove(&endpoint) {
            self.pairs.with(peer).held -= 1;
            if let Some(ordinal) = joined_as {
                self.pairs.with(peer).end_offer(ordinal, endpoint, Fate::Closed);
                self.forget_arrival(endpoint);
            }
            self.pairs.settle(peer);
        }
        op
    }

    fn forget_arrival(&mut self, joined: Endpoint) {
        self.arrivals.retain(|it| !matches!(it, Arrival::Joined(it) if *it == joined));
    }

    /// Ends an endpoint's wait to be paired, if it has one, and returns its place.
    fn untarget(&mut self, endpoint: Endpoint) -> Option<(&mut Pairs, Target)> {
        let target = self.targets.remove(&endpoint)?;
        let pairs = self.pairs.with(target.address.worker_id());
        pairs.open.remove(&target.ordinal);
        Some((pairs, target))
    }

    fn attach(
        &mut self,
        port: &mut Port,
        engine: &mut Engine,
        endpoint: Endpoint,
        link: Link,
    ) -> Result<()> {
        let path = link.path.clone();
        engine.attach(endpoint, port.attach(link, endpoint.to_bits())?);
        self.set_path(engine, endpoint, path);
        Ok(())
    }

    fn conclude(
        &mut self,
        port: &mut Port,
        engine: &mut Engine,
        endpoint: Endpoint,
        link: Result<Link, Error>,
    ) {
        if let Err(error) = link.and_then(|link| self.attach(port, engine, endpoint, link)) {
            engine.fail(endpoint, error);
        }
    }

    /// Starts the connections that the engine wants, and gives it those that have been made.
    #[inline(never)]
    pub fn exchange(&mut self, port: &mut Port, engine: &mut Engine) {
        while let Some(endpoint) = engine.next_dial() {
            if let Some(target) = self.targets.get_mut(&endpoint) {
                port.pair(&target.address, target.ordinal);
                target.is_dialled = true;
            }
        }
        while let Some(news) = port.next_news() {
            match news {
                News::Dialled { token, result } => {
                    if let Some(endpoint) = Endpoint::from_bits(token) {
                        self.conclude(port, engine, endpoint, result);
                    }
                }
                News::Requested { listener, client_id, link } => {
                    let addr = lock(&self.sheet.listeners).get(&listener).copied();
                    if let Some(addr) = addr {
                        let listener = Listener { token: listener, addr };
                        let client = Client { listener, client_id, link };
                        let request = Incoming(Box::new(client));
                        self.arrivals.push_back(Arrival::Incoming(request));
                    }
                }
                News::Paired { peer, ordinal, result } => {
                    self.take_pairing(port, engine, peer, ordinal, result);
                    self.pairs.settle(peer);
                }
            }
        }
    }

    fn take_pairing(
        &mut self,
        port: &mut Port,
        engine: &mut Engine,
        peer: u64,
        ordinal: u64,
        link: Result<Link>,
    ) {
        let pairs = self.pairs.with(peer);
        // When our dial has failed, the peer's may still succeed.
        let is_last = link.is_ok() || Pairs::is_single(ordinal);
        if let Some(endpoint) = pairs.waiting(ordinal) {
            if !is_last {
                pairs.expect(ordinal, Latecomer::Fails);
            }
            self.untarget(endpoint);
            return self.conclude(port, engine, endpoint, link);
        }
        let latecomer = if is_last { pairs.latecomer(ordinal) } else { Latecomer::Fails };
        if link.is_err() || latecomer == Latecomer::Fails {
            return;
        }
        let endpoint = add_paired(engine, peer);
        self.conclude(port, engine, endpoint, link);
        if latecomer == Latecomer::Joins {
            self.pairs.with(peer).offer(ordinal, endpoint);
            self.hold(endpoint, Paired { peer, joined_as: Some(ordinal) });
            self.arrivals.push_back(Arrival::Joined(endpoint));
        } else {
            // Closing our side ended only its sending direction.
            engine.abandon(endpoint);
            self.paths.remove(&endpoint);
        }
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        !self.arrivals.is_empty()
    }

    /// The next arrival. A client counts towards its listener's backlog until [`Port::decided`].
    pub fn next_undecided(&mut self) -> Option<Arrival> {
        self.arrivals.pop_front()
    }

    #[cold]
    pub fn next_arrival(&mut self, port: &mut Port) -> Option<Arrival> {
        let arrival = self.arrivals.pop_front()?;
        if let Arrival::Incoming(request) = &arrival {
            port.decided(request.listener().token);
        }
        Some(arrival)
    }
}
