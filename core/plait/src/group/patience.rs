//! The limits of a caller's wait: a deadline, and an interpreter's signals.

use crate::Result;
use crate::worker::after;
use plait_base::clock::{self, Nanos};
use plait_base::error;
use std::sync::OnceLock;
use std::time::Duration;

const CHECK_PERIOD: Duration = Duration::from_millis(50);

static IS_INTERRUPTED: OnceLock<fn() -> bool> = OnceLock::new();

/// Makes callers that wait in any group ask `check` now and then, with no lock held. If it says yes,
/// their call fails as `Canceled`, and so does its group. Only the first `check` is kept.
pub fn set_interrupt_check(check: fn() -> bool) {
    _ = IS_INTERRUPTED.set(check);
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(Nanos);

impl Deadline {
    pub const NEVER: Self = Self(Nanos::MAX);
    pub const PAST: Self = Self(0);

    pub fn after(timeout: Option<Duration>) -> Self {
        timeout.and_then(after).map_or(Self::NEVER, Self)
    }

    /// The time that is left, if there is a deadline.
    pub fn left(self) -> Option<Duration> {
        (self != Self::NEVER).then(|| Duration::from_nanos(self.0.saturating_sub(clock::now())))
    }

    pub fn has_passed(self) -> bool {
        self.left() == Some(Duration::ZERO)
    }

    /// Calls `wait`, each time with a deadline for it, until it gives something or this one passes.
    pub fn wait<T>(self, mut wait: impl FnMut(Self) -> Result<Option<T>>) -> Result<Option<T>> {
        let check = IS_INTERRUPTED.get();
        loop {
            let outcome = wait(self.min(Self::after(check.and(Some(CHECK_PERIOD)))))?;
            if outcome.is_some() || self.has_passed() {
                return Ok(outcome);
            }
            if check.is_some_and(|check| check()) {
                return Err(error!(Canceled, "the wait was interrupted"));
            }
        }
    }
}
