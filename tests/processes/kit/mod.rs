//! What the tests share.
//!
//! A test starts a [`role`]: a function that runs in a fresh copy of this program. That role is
//! one party, and starts the others as further roles. Roles inherit settings and parameters, and
//! talk to their starter by cues. Every role has SIGPIPE at its default, and fails if it prints.

pub mod copies;
mod cues;
mod memory;
pub mod net;
pub mod os;
mod party;
mod process;
mod relaunch;
mod role;
mod traffic;
mod watchdog;

pub use cues::{expect, hear, say};
pub use party::{CONTACTS, Party, SHM, SHM_DIRECT, TCP, TRANSPORTS, WAYS, Way, assert_fails};
pub use party::{SECRET, TLS, WAYS_AND_TLS};
pub use process::Process;
pub use relaunch::{PATIENCE, until};
pub use role::{Role, param, role};
pub use traffic::{KINDS, Kind, sample};
pub use watchdog::limited;
