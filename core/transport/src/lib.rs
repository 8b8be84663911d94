//! The byte movers of plait, and the making of connections between them.
//!
//! A [`Lane`] carries frames, in order, to one peer, and knows nothing of what they mean. A
//! [`Port`] is one worker's source of lanes and the place where it sleeps. The [`Service`] thread
//! makes connections for all ports of a context.
//!
//! This crate is internal. Its API may change in any release; use the `plait` crate.

mod any_lane;
mod attributes;
pub mod codec;
#[cfg(test)]
mod conformance;
#[cfg(test)]
mod conformance_kit;
mod connect;
mod fallback;
pub mod gpu;
pub mod inspection;
mod lane;
mod memory;
mod offload;
mod own;
mod pinning;
mod port;
mod security;
mod service;
mod shm;
mod stripes;
mod tcp;
mod verbs;
mod wide;

pub use any_lane::AnyLane;
pub use attributes::{Attributes, DomainAttributes};
pub use connect::{
    Address, Device, Link, News, Path, WIRE_VERSION, Wakeup, decode_handshake, devices,
    lacks_transport,
};
pub use fallback::log_fallback;
pub use lane::{Body, Direct, Direction, Exposure, Frame, Head, Lane, Remote, Sent, Ticket};
pub use lane::{Loans, Neighbour, WHOLE_FRAME};
pub use memory::{Bytes, MemoryType, RegionId, Span};
pub use offload::{Access, DeviceKey, Outcome, Started, Task};
pub use pinning::Known;
pub use port::Port;
pub use service::Service;
pub use shm::{Allocation, Label, Locator, View};
pub use verbs::{Domain, Export};
pub use verbs::{Gid, GidKind, RdmaAtomics, RdmaPortInfo, rdma_ports, usable_rdma_ports};
#[doc(hidden)]
pub use {shm::fuzz_shm_records, tcp::fuzz_rail_notes, tcp::fuzz_tcp_frames};

/// How many [`transports`] there are.
pub const TRANSPORTS: usize = 5;

/// Every transport, fastest first.
pub fn transports() -> [&'static Attributes; TRANSPORTS] {
    [&own::ATTRIBUTES, shm::attributes(), &verbs::RC, &verbs::UD, &tcp::ATTRIBUTES]
}

/// A lane whose frames come back to itself, for a worker of the context with this id.
pub fn own_lane(context: u64) -> Box<dyn Lane> {
    Box::new(own::OwnLane::new(context))
}
