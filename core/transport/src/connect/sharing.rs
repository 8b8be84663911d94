//! The steps towards a shared-memory lane that both sides of a handshake take.

use super::Secret;
use super::link::{Ends, Link, Route};
use super::local::Side;
use super::message::{Probe, Terms};
use super::socket;
use crate::Neighbour;
use crate::service::Identity;
use crate::shm::{self, KnownPools, PoolMemory, Segment};
use plait_base::os::{self, Fd, Mapping};
use plait_base::settings::{DirectCopy, Values};
use plait_base::{Result, error};
use std::cell::OnceCell;
use std::sync::Arc;

thread_local! {
    static KNOWN_POOLS: KnownPools = KnownPools::default();
}

/// What a port shares with its local peers.
pub struct Sharing {
    port: u64,
    identity: Identity,
    /// Random, so that no other process has the same bytes at that address. `None` if direct
    /// copies are off.
    probe: Option<Box<Secret>>,
    pool: OnceCell<Arc<PoolMemory>>,
}

/// One side's progress towards one lane.
pub struct Approach<'a> {
    sharing: &'a Sharing,
    side: Side,
    peer_pid: i32,
    pub pool: Arc<PoolMemory>,
}

/// What was learnt from the peer's terms.
pub struct Findings {
    peer_pool: Arc<Mapping>,
    peer: Identity,
    pub direct_copy: Result<(), String>,
}

impl Sharing {
    pub fn new(port: u64, values: &Values, identity: Identity) -> Result<Self> {
        let probe = (values.direct_copy != DirectCopy::Off).then(os::random).transpose()?;
        Ok(Self { port, identity, probe: probe.map(Box::new), pool: OnceCell::new() })
    }

    /// Checks that the process behind a Unix socket may share our memory, and makes our pool.
    pub fn approach(&self, socket: &Fd, side: Side) -> Result<Approach<'_>> {
        let peer = socket::peer_credentials(socket).map_err(|cause| side.failed(cause))?;
        let (ours, theirs) = (rustix::process::geteuid().as_raw(), peer.uid);
        if ours != theirs {
            return Err(error!(
                Unreachable,
                "{side} runs as user {ours} and its peer as user {theirs}"
            ));
        }
        let pool = self.pool().map_err(|cause| side.failed(cause))?;
        Ok(Approach { sharing: self, side, peer_pid: peer.pid, pool })
    }

    pub fn pool(&self) -> Result<Arc<PoolMemory>> {
        if let Some(pool) = self.pool.get() {
            return Ok(pool.clone());
        }
        PoolMemory::create().map(|pool| self.pool.get_or_init(|| Arc::new(pool)).clone())
    }
}

impl Approach<'_> {
    /// Our terms, given what is known so far against direct copies.
    pub fn terms(&self, direct_copy: Result<(), String>) -> Terms {
        let Identity { context, enlisted } = self.sharing.identity;
        Terms { context, enlisted, probe: direct_copy.and_then(|()| self.probe()) }
    }

    fn probe(&self) -> Result<Probe, String> {
        let side = self.side;
        match &self.sharing.probe {
            None => Err(format!("the direct_copy setting of {side} is off")),
            Some(_) if self.peer_pid <= 0 => {
                Err(format!("{side} cannot see its peer, which is in another PID namespace"))
            }
            Some(bytes) => {
                Ok(Probe { addr: bytes.as_ptr().expose_provenance() as u64, bytes: **bytes })
            }
        }
    }

    /// Maps the peer's pool, and tries to read the peer's memory.
    pub fn examine(&self, terms: Terms, peer_pool: Fd) -> Result<Findings> {
        let peer_pool = KNOWN_POOLS.with(|known| shm::map_peer_pool(&peer_pool, known))?;
        let direct_copy = terms.probe.and_then(|theirs| {
            self.probe()?;
            shm::probe(self.peer_pid, theirs.addr, theirs.bytes)
                .map_err(|cause| self.side.failed(cause).to_string())
        });
        let peer = Identity { context: terms.context, enlisted: terms.enlisted };
        Ok(Findings { peer_pool, peer, direct_copy })
    }

    pub fn link(self, socket: Fd, segment: Segment, found: Findings, route: Option<Route>) -> Link {
        let parts = shm::Parts {
            socket,
            segment,
            peer_pool: found.peer_pool,
            peer_pid: found.direct_copy.is_ok().then_some(self.peer_pid),
            neighbour: (self.peer_pid > 0)
                .then_some(Neighbour { context: found.peer.context, pid: self.peer_pid }),
            both_enlisted: self.sharing.identity.enlisted && found.peer.enlisted,
        };
        let ends = Ends::Shm { parts, pool: self.pool, port: self.sharing.port };
        Link::shm(ends, route, found.direct_copy.err())
    }
}
