//! What a transport can do, its limits and what it costs.

use crate::MemoryType;

/// The capabilities, limits and cost estimates of a transport.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Attributes {
    /// The name that settings use.
    pub name: &'static str,
    /// The memory that it moves.
    pub domain: DomainAttributes,

    /// It reaches other hosts.
    pub crosses_hosts: bool,
    /// It can copy straight between two buffers, where the system allows.
    pub direct_copy: bool,
    /// Set if a device makes direct copies, rather than both processors: the sender writes a shorter
    /// message, and the receiver reads one of this size or more.
    pub reads_from: Option<usize>,
    /// A frame that it took reaches a living peer even if this process exits at once.
    pub durable: bool,
    /// It may read a frame's memory until the frame's ticket is finished.
    pub borrows: bool,

    /// The most bytes in one frame.
    pub max_frame: usize,

    /// Estimated one-way time of a small frame.
    pub latency_ns: u64,
    /// Estimated time that both ends together spend on a frame, apart from its bytes.
    pub overhead_ns: u64,
    /// Estimated time of looking for a frame when there is none.
    pub poll_ns: u64,
    /// Estimated speed of a stream of large frames, in bytes a second.
    pub bandwidth: f64,
    /// Estimated fixed time of a direct copy.
    pub direct_overhead_ns: u64,
}

/// The attributes of a memory domain: a way of reaching memory that transports share.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DomainAttributes {
    /// The domain's name.
    pub name: &'static str,
    /// The kinds of memory that it reaches.
    pub memory_types: &'static [MemoryType],
    /// Memory must be registered, and so pinned, before a direct copy.
    pub needs_registration: bool,
    /// A peer can read and write exposed memory without this side's help.
    pub remote_access: bool,
}

impl DomainAttributes {
    /// Ordinary memory, reached by the processor or the kernel with no registration.
    pub(crate) const fn host(name: &'static str, remote_access: bool) -> Self {
        Self { name, memory_types: &[MemoryType::Host], needs_registration: false, remote_access }
    }
}
