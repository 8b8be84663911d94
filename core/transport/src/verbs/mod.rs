//! RDMA over InfiniBand and RoCE.

mod device;
#[cfg(all(test, feature = "soft-roce"))]
mod discovery_tests;
mod distance;
mod port;
mod route;
mod survey;

pub use port::{Gid, GidKind};
pub use survey::{RdmaAtomics, RdmaPortInfo, rdma_ports};
