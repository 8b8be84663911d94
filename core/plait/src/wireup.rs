//! Joins the port, which makes connections, to the engine, which uses them.

use crate::listener::Client;
use crate::{Address, ConnectOptions, ConnectionRequest, Endpoint, Listener, Op, Path};
use plait_base::{Error, Result, error};
use plait_protocol::{Engine, Parting, Role};
use plait_transport::{Link, News, Port};
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

/// An event of connecting.
pub(crate) enum Arrival {
    Incoming(ConnectionRequest),
    Joined(Endpoint),
}

/// Our endpoints to one other worker. The nth pairs with that worker's nth to us.
#[derive(Default)]
struct Pairs {
    /// The ordinal of the next endpoint that the program asks for.
    next: u64,
    /// Those before `next` wait for their connection; the others, for the program.
    open: BTreeMap<u64, Endpoint>,
    /// Those that were closed gracefully before their first use. The peer may still connect.
    unused: BTreeSet<u64>,
}

impl Pairs {
    /// Forgets the next endpoints if they joined and have been closed since: they count as made.
    fn skip_closed(&mut self, engine: &mut Engine) {
        while self.open.get(&self.next).is_some_and(|&joined| engine.check(joined).is_err()) {
            self.open.remove(&self.next);
            self.next += 1;
        }
        if self.open.is_empty() {
            // An empty map keeps its node, and this entry stays for as long as the worker.
            self.open = BTreeMap::new();
        }
    }
}

#[derive(Default)]
pub(crate) struct Wireup {
    listeners: HashMap<u64, Listener>,
    listeners_made: u64,
    pairs: HashMap<u64, Pairs>,
    /// The peer and ordinal of each endpoint from a worker address, until it is connected.
    targets: HashMap<Endpoint, (Address, u64)>,
    /// The peer of each endpoint that joined.
    joined: HashMap<Endpoint, u64>,
    paths: HashMap<Endpoint, Path>,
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

impl Wireup {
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
        self.listeners.insert(token, listener);
        Ok(listener)
    }

    pub fn unlisten(&mut self, port: &mut Port, listener: Listener) -> Result<()> {
        (self.listeners.remove(&listener.token)).ok_or_else(|| {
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
        port.dial(endpoint.to_bits(), to, options.local_addr, options.client_id);
        Ok(endpoint)
    }

    pub fn connect_worker(
        &mut self,
        port: &Port,
        engine: &mut Engine,
        address: &Address,
    ) -> Endpoint {
        if address.worker_id() == port.id() {
            let endpoint = engine.add_endpoint(Role::Paired);
            engine.attach(endpoint, plait_transport::own_lane(port.context_id()));
            self.paths.insert(endpoint, Path::own());
            return endpoint;
        }
        let pairs = self.pairs.entry(address.worker_id()).or_default();
        pairs.skip_closed(engine);
        let ordinal = pairs.next;
        pairs.next += 1;
        if let Some(joined) = pairs.open.remove(&ordinal) {
            self.forget_arrival(joined);
            return joined;
        }
        let endpoint = engine.add_endpoint(Role::Paired);
        pairs.open.insert(ordinal, endpoint);
        self.targets.insert(endpoint, (address.clone(), ordinal));
        endpoint
    }

    pub fn accept(
        &mut self,
        port: &mut Port,
        engine: &mut Engine,
        request: ConnectionRequest,
    ) -> Result<Endpoint> {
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

    pub fn reject(port: &mut Port, request: ConnectionRequest) -> Result<()> {
        port.attach(request.0.link, u64::MAX).map(Engine::reject)
    }

    pub fn path(&self, endpoint: Endpoint) -> Option<&Path> {
        self.paths.get(&endpoint)
    }

    /// Closes or aborts an endpoint, and forgets it.
    pub fn release(
        &mut self,
        port: &mut Port,
        engine: &mut Engine,
        endpoint: Endpoint,
        parting: Parting,
    ) -> Op {
        let was_unconnected = engine.wants_lane(endpoint);
        let op = engine.part(endpoint, parting);
        self.paths.remove(&endpoint);
        if let Some(peer) = self.joined.remove(&endpoint) {
            self.pairs.entry(peer).or_default().skip_closed(engine);
            self.forget_arrival(endpoint);
        }
        if was_unconnected && !engine.wants_lane(endpoint) {
            match self.untarget(endpoint) {
                Some((pairs, ordinal)) if parting == Parting::Close => {
                    _ = pairs.unused.insert(ordinal)
                }
                Some(_) => {}
                None => port.abandon(endpoint.to_bits()),
            }
        }
        op
    }

    fn forget_arrival(&mut self, joined: Endpoint) {
        self.arrivals.retain(|it| !matches!(it, Arrival::Joined(it) if *it == joined));
    }

    /// Ends an endpoint's wait to be paired, if it has one, and returns its place.
    fn untarget(&mut self, endpoint: Endpoint) -> Option<(&mut Pairs, u64)> {
        let (address, ordinal) = self.targets.remove(&endpoint)?;
        let pairs = self.pairs.entry(address.worker_id()).or_default();
        pairs.open.remove(&ordinal);
        Some((pairs, ordinal))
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
        if engine.check(endpoint).is_ok() {
            self.paths.insert(endpoint, path);
        }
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
            if let Some((address, ordinal)) = self.targets.get(&endpoint) {
                port.pair(address, *ordinal);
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
                    if let Some(&listener) = self.listeners.get(&listener) {
                        let client = Client { listener, client_id, link };
                        let request = ConnectionRequest(Box::new(client));
                        self.arrivals.push_back(Arrival::Incoming(request));
                    }
                }
                News::Paired { peer, ordinal, result } => {
                    self.paired(port, engine, peer, ordinal, result)
                }
            }
        }
    }

    fn paired(
        &mut self,
        port: &mut Port,
        engine: &mut Engine,
        peer: u64,
        ordinal: u64,
        link: Result<Link>,
    ) {
        let pairs = self.pairs.entry(peer).or_default();
        let is_new = ordinal >= pairs.next;
        if let Some(&endpoint) = pairs.open.get(&ordinal).filter(|_| !is_new) {
            self.untarget(endpoint);
            self.conclude(port, engine, endpoint, link);
        } else if link.is_ok() && (is_new || pairs.unused.remove(&ordinal)) {
            let endpoint = engine.add_endpoint(Role::Paired);
            if is_new {
                pairs.open.insert(ordinal, endpoint);
                self.joined.insert(endpoint, peer);
                self.arrivals.push_back(Arrival::Joined(endpoint));
            }
            self.conclude(port, engine, endpoint, link);
            if !is_new {
                // Closing our side ended only its sending direction.
                engine.abandon(endpoint);
                self.paths.remove(&endpoint);
            }
        }
        // Any other link is for an endpoint that failed or was aborted. Dropping it tells the peer.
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
