//! A memory fence that one process runs on behalf of others (`membarrier`).
//!
//! It lets the frequent side of a store-then-load handshake skip its fence, at the price of a few
//! microseconds on the rare side.

use rustix::thread::{MembarrierCommand, membarrier};

/// Makes this process one that [`fence_all`] reaches. False if the kernel or a sandbox forbids it.
///
/// The first call takes some milliseconds if the process already has threads.
pub fn enlist() -> bool {
    membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok()
}

/// Runs a full fence on every running thread of every enlisted process. False if it could not.
pub fn fence_all() -> bool {
    membarrier(MembarrierCommand::GlobalExpedited).is_ok()
}
