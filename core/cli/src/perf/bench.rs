//! What every test does: it verifies, runs timed rounds, and checks what they left behind.

use super::case::Case;
use super::catalog::Rhythm;
use super::link::Link;
use super::team;
use crate::Result;
use std::time::{Duration, Instant};

/// The verifying round has this many messages, or fewer if they would pass [`CHECKED_BYTES`].
const CHECKED_MESSAGES: usize = 200;
const CHECKED_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

/// Runs an untimed round of a valid case in which every byte is checked, and sets up its buffers.
pub type Begin = fn(&mut Link<'_>, Case, Rhythm, Side) -> Result<Box<dyn Bench>>;

/// One thread's round.
pub struct Timing {
    pub start: Instant,
    pub elapsed: Duration,
    /// Only the client of a ping-pong has them.
    pub stamps: Vec<u64>,
}

/// One side of a case.
pub trait Bench: Send {
    /// Runs this many iterations on each thread.
    fn round(&mut self, link: &mut Link<'_>, iterations: u64) -> Result<Vec<Timing>>;

    /// Checks what the timed rounds left in the buffers, and frees them.
    ///
    /// # Safety
    /// No round may have failed, since its operations may still have the buffers.
    unsafe fn end(self: Box<Self>) -> Result<()>;
}

pub fn begin(link: &mut Link<'_>, case: Case, side: Side) -> Result<Box<dyn Bench>> {
    let test = case.validate()?;
    match test.begin {
        Some(begin) if case.threads == 1 && !case.shared => begin(link, case, test.rhythm, side),
        _ => team::begin(link, case, test, side),
    }
}

/// The iterations and the window of a verifying round.
pub fn checked_messages(case: &Case) -> (u64, usize) {
    let fitting = CHECKED_BYTES / case.size().max(1);
    (fitting.clamp(2, CHECKED_MESSAGES) as u64, case.window.min(fitting.max(1)))
}
