//! The `shm` transport: rings and chunks in memory that two processes of one host share.

mod allocation;
mod claim;
mod copier;
mod direct;
mod doorbell;
mod fuzz;
mod lane;
mod pool;
mod record;
mod ring;
mod segment;
mod talk;
#[cfg(test)]
mod tests;

pub use allocation::{Allocation, Label, Locator, View};
pub use direct::{probe, shed_detour};
pub use fuzz::fuzz_shm_records;
pub use lane::{ShmLane, ShortRoom};
pub use pool::{KnownPools, Pool, PoolMemory, map_peer_pool};
pub use record::copy_short;
pub use segment::Segment;

use crate::{Attributes, DomainAttributes, Neighbour};
use plait_base::os::{Fd, Mapping};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

const ATTRIBUTES: Attributes = Attributes {
    name: "shm",
    domain: DomainAttributes::host("cross-memory", true),
    crosses_hosts: false,
    direct_copy: true,
    reads_from: None,
    durable: true,
    borrows: false,
    max_frame: pool::CHUNK_BYTES,
    // Between that of near cores and that of far ones.
    latency_ns: 180,
    overhead_ns: 20,
    poll_ns: 2,
    bandwidth: 12e9,
    direct_overhead_ns: 1500,
};

/// On a Xeon every line that the peer has touched comes slowly, however near the two cores are. So
/// direct copies pay from 64 KiB, where chunks are the faster way on an EPYC.
const ON_INTEL: Attributes = Attributes { bandwidth: 10e9, ..ATTRIBUTES };

pub fn attributes() -> &'static Attributes {
    if crate::wide::is_intel() { &ON_INTEL } else { &ATTRIBUTES }
}

/// What a handshake gathers for a lane.
pub struct Parts {
    /// A connected Unix stream socket.
    pub socket: Fd,
    pub segment: Segment,
    pub peer_pool: Arc<Mapping>,
    /// The peer's process, if direct copies work both ways.
    pub peer_pid: Option<i32>,
    pub neighbour: Option<Neighbour>,
    /// Whether both processes are [enlisted](plait_base::os::barrier::enlist).
    pub both_enlisted: bool,
}

/// Makes a lane that sends long bodies through `pool`.
pub fn lane(parts: Parts, pool: Rc<RefCell<Pool>>) -> Box<ShmLane> {
    Box::new(ShmLane::new(parts, pool))
}
