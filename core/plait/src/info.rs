//! What this build and this machine offer.

use crate::internal::Attributes;
use crate::{MemoryType, Result, Settings};

pub use plait_protocol::Protocol;
pub use plait_transport::gpu::GpuInfo;
pub use plait_transport::{Device, WIRE_VERSION, devices};

/// The version of the library.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A transport, and how it would be used under some settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Transport {
    /// The name that settings and [paths](crate::Path) use, such as `"shm"`.
    pub name: &'static str,
    /// Whether the settings allow it.
    pub enabled: bool,
    /// Whether it reaches other hosts.
    pub crosses_hosts: bool,
    /// The estimated one-way time of a small message.
    pub latency_ns: u64,
    /// The estimated speed of large messages.
    pub bytes_per_second: u64,
    /// The protocols of tagged and active messages, by rising size. Any release may choose others.
    pub protocols: Vec<Protocol>,
    /// All that the engine knows of it, for `plait info`.
    #[doc(hidden)]
    pub attributes: &'static Attributes,
}

impl Transport {
    /// Whether it needs one of the [`usable_rdma_ports`].
    pub fn is_rdma(&self) -> bool {
        matches!(self.name, "rc" | "ud")
    }
}

/// Names the RDMA ports that are active, have an address and are allowed by the settings, nearest
/// first. With none it fails, and says why.
pub fn usable_rdma_ports(settings: &Settings) -> Result<Vec<String>> {
    plait_transport::usable_rdma_ports(settings.values())
}

/// Starts the CUDA driver, and lists its devices. It makes no context. With none it fails, and says why.
pub fn gpus() -> Result<Vec<GpuInfo>> {
    plait_transport::gpu::domain_of(MemoryType::Cuda)?.devices()
}

/// Every transport, fastest first.
pub fn transports(settings: &Settings) -> Vec<Transport> {
    let values = settings.values();
    let describe = |attributes: &'static Attributes| Transport {
        name: attributes.name,
        enabled: values.transports.contains(attributes.name),
        crosses_hosts: attributes.crosses_hosts,
        latency_ns: attributes.latency_ns,
        bytes_per_second: attributes.bandwidth as u64,
        protocols: plait_protocol::protocols(attributes, values),
        attributes,
    };
    plait_transport::transports().map(describe).into()
}
