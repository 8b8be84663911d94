//! What the GPU tests and the benchmark share.
//!
//! A test is a script that directs [`Process`]es, and never loads the driver itself. Each process has
//! a [`Side`]: a worker that makes progress between the script's calls. A [`Party`] is one end of a
//! connection, and a [`Buf`] is memory between guard bytes.
//!
//! Some things are checked in every test. A buffer is read and overwritten the moment that its
//! operation completes. No call changes the thread's CUDA context. A process ends with no copy,
//! fragment, event or mapping left over, and has printed nothing.

#![allow(missing_docs, reason = "only this package uses it")]

pub mod cuda;
mod data;
mod gate;
mod leaks;
mod memory;
mod party;
mod process;
#[path = "../../processes/kit/relaunch.rs"]
mod relaunch;
mod side;
pub mod sim;

pub use data::Data;
pub use gate::Gate;
pub use memory::{Buf, Kind};
pub use party::{Key, Link, Party, Way};
pub use process::{Call, Process};
pub use relaunch::until;
pub use side::{Outcome, Side};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// More fragments than a pipeline has under way, and a short one.
pub const LARGE: usize = 5 * MIB + 13;

/// Says why a test, or the rest of it, is left out. The harness would swallow `eprintln!`.
pub fn skip(why: &str) {
    let line = format!("{} skips: {why}\n", std::thread::current().name().unwrap_or_default());
    _ = rustix::io::write(std::io::stderr(), line.as_bytes());
}

/// Names the case in which a test failed.
pub struct Case(pub String);

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("in the case {}", self.0);
        }
    }
}
