//! Joins the port, which makes connections, to the engine, which uses them.

use crate::{Address, ConnectOptions, ConnectionRequest, Endpoint, Event, Listener, Path};
use plait_base::{Error, Result, error};
use plait_protocol::{Engine, Role};
use plait_transport::{Link, News, Port};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

/// An event of connecting.
enum Arrival {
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
}

#[derive(Default)]
pub(crate) struct Wireup {
    listeners: HashMap<u64, Listener>,
    listeners_made: u64,
    pairs: HashMap<u64, Pairs>,
    /// The peer and ordinal of each endpoint from a worker address, until it is connected.
    targets: HashMap<Endpoint, (Address, u64)>,
    paths: HashMap<Endpoint, Path>,
    arrivals: VecDeque<Arrival>,
}

fn resolve(addr: impl ToSocketAddrs) -> Result<Vec<SocketAddr>> {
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
        self.arrivals.retain(|it| !matches!(it, Arrival::Incoming(it) if it.listener == listener));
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
            engine.attach(endpoint, plait_transport::own_lane());
            self.paths.insert(endpoint, Path::own());
            return endpoint;
        }
        let pairs = self.pairs.entry(address.worker_id()).or_default();
        loop {
            let ordinal = pairs.next;
            pairs.next += 1;
            let Some(joined) = pairs.open.remove(&ordinal) else {
                let endpoint = engine.add_endpoint(Role::Paired);
                pairs.open.insert(ordinal, endpoint);
                self.targets.insert(endpoint, (address.clone(), ordinal));
                return endpoint;
            };
            // One that the program has closed since it joined counts as made.
            if engine.check(joined).is_ok() {
                self.arrivals.retain(|it| !matches!(it, Arrival::Joined(it) if *it == joined));
                return joined;
            }
        }
    }

    pub fn accept(
        &mut self,
        port: &mut Port,
        engine: &mut Engine,
        request: ConnectionRequest,
    ) -> Result<Endpoint> {
        let endpoint = engine.add_endpoint(Role::Server);
        match self.attach(port, engine, endpoint, *request.link) {
            Ok(()) => Ok(endpoint),
            Err(error) => {
                engine.abandon(endpoint);
                engine.fail(endpoint, error.clone());
                Err(error)
            }
        }
    }

    pub fn reject(port: &mut Port, request: ConnectionRequest) -> Result<()> {
        port.attach(*request.link, u64::MAX).map(Engine::reject)
    }

    pub fn path(&self, endpoint: Endpoint) -> Option<&Path> {
        self.paths.get(&endpoint)
    }

    /// Forgets an endpoint that the program has just given up. `was_unconnected` is from before.
    pub fn release(
        &mut self,
        port: &mut Port,
        engine: &Engine,
        endpoint: Endpoint,
        was_unconnected: bool,
    ) {
        self.paths.remove(&endpoint);
        if was_unconnected && !engine.wants_lane(endpoint) && !self.untarget(endpoint) {
            port.abandon(endpoint.to_bits());
        }
    }

    /// Returns whether the endpoint was waiting to be paired.
    fn untarget(&mut self, endpoint: Endpoint) -> bool {
        let target = self.targets.remove(&endpoint);
        if let Some((address, ordinal)) = &target {
            self.pairs.entry(address.worker_id()).or_default().open.remove(ordinal);
        }
        target.is_some()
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
                        let request = ConnectionRequest { listener, client_id, link: link.into() };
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
        } else if link.is_ok() {
            let endpoint = engine.add_endpoint(Role::Paired);
            if is_new {
                pairs.open.insert(ordinal, endpoint);
                self.arrivals.push_back(Arrival::Joined(endpoint));
            }
            self.conclude(port, engine, endpoint, link);
            if !is_new {
                // Our side ended before it was connected, which ends only its sending direction.
                engine.abandon(endpoint);
                self.paths.remove(&endpoint);
            }
        }
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        !self.arrivals.is_empty()
    }

    #[cold]
    pub fn next_event(&mut self, port: &mut Port) -> Option<Event<'static>> {
        Some(match self.arrivals.pop_front()? {
            Arrival::Joined(endpoint) => Event::Joined(endpoint),
            Arrival::Incoming(request) => {
                port.decided(request.listener.token);
                Event::Incoming(request)
            }
        })
    }
}
