//! Not API: what plait's own command, libraries and bindings need. Any release may change it.

use crate::{Error, ErrorKind, MemoryType, Result};
use plait_transport::gpu;
use std::fmt;

pub use crate::group::patience::set_interrupt_check;
pub use crate::group::reduction::check_may_wait;
pub use crate::shared::batches::OperationId;
pub use plait_transport::inspection::{Window, windows};
pub use plait_transport::{Attributes, DomainAttributes};
pub use plait_transport::{Gid, GidKind, RdmaAtomics, RdmaPortInfo, rdma_ports};

/// Whether the process has loaded a GPU driver. If not, every buffer is host memory.
#[inline(always)]
pub fn may_have_gpu_memory() -> bool {
    gpu::may_be_in_use()
}

/// False once [`may_have_gpu_memory`] has found that the machine has no GPU driver.
#[inline(always)]
pub fn may_have_gpu_driver() -> bool {
    gpu::may_be_installed()
}

/// Whether the program has started a GPU driver, which found a device.
pub fn has_running_gpu() -> bool {
    gpu::DOMAINS.iter().any(|domain| domain.is_running())
}

/// Fails as `kind` if `what`, which the processor is to read or write at `addr`, lies on a GPU.
#[inline(always)]
pub fn require_host(
    addr: *const u8,
    kind: ErrorKind,
    what: impl fmt::Display,
    remedy: &str,
) -> Result<()> {
    #[cold]
    #[inline(never)]
    fn ask(addr: *const u8, kind: ErrorKind, what: impl fmt::Display, remedy: &str) -> Result<()> {
        match MemoryType::of(addr)? {
            memory if memory.is_gpu() => {
                Err(Error::new(kind, format!("{what} is {memory} memory, at {addr:p}: {remedy}")))
            }
            _ => Ok(()),
        }
    }
    if may_have_gpu_memory() { ask(addr, kind, what, remedy) } else { Ok(()) }
}
