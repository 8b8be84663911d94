//! How a worker is driven, gives its events and sleeps.

use super::{Worker, after};
use crate::{Completion, Event, RequestId, Result, Waker};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

/// # Progress and sleep
impl Worker {
    /// Does the work that needs no waiting, and returns whether anything moved.
    #[inline]
    pub fn progress(&mut self) -> bool {
        !self.lineage.is_inherited() && self.driver.progress()
    }

    /// The next event: new connections first, then completions, then the rest in the order that
    /// it happened. It makes no progress.
    #[inline(always)]
    pub fn next_event(&mut self) -> Option<Event<'_>> {
        if self.lineage.is_inherited() {
            return None;
        }
        self.driver.next_event()
    }

    /// The next [`Event::Completed`], leaving other events queued. It makes no progress, and is a
    /// little faster than [`next_event`](Self::next_event).
    #[inline(always)]
    pub fn next_completion(&mut self) -> Option<(RequestId, Completion)> {
        if self.lineage.is_inherited() { None } else { self.driver.engine.next_completion() }
    }

    /// Makes progress until there is an event, sleeping if that takes long. `None` if `timeout`
    /// passed first, or a [`Waker`] was used. A tagged message that no receive awaits is no event.
    #[inline(always)]
    pub fn wait_event(&mut self, timeout: Option<Duration>) -> Result<Option<Event<'_>>> {
        let driver = self.driver()?;
        if !driver.has_events() {
            driver.wait_for_event(timeout.and_then(after));
        }
        Ok(driver.next_event())
    }

    /// Prepares to sleep on the worker's [descriptor](AsFd) in an event loop of your own.
    ///
    /// If this returns true, the descriptor becomes readable when there is work; use the worker no
    /// more until then. If false, there is work now: make progress, take the events, arm again.
    pub fn arm(&mut self) -> Result<bool> {
        let driver = self.driver()?;
        let parked = !driver.has_events() && driver.park(None);
        Ok(parked && !driver.has_events() && driver.is_parked() && !driver.take_wake())
    }

    /// A handle by which other threads wake this worker.
    pub fn waker(&self) -> Waker {
        self.driver.waker.clone()
    }
}

/// The descriptor to sleep on after [`arm`](Worker::arm). Do not read it, and do not use it in a
/// forked child, where it is closed.
impl AsFd for Worker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.driver.port.as_fd()
    }
}
