//! The group's own thread, which drives the worker while the program does not.

use super::Hub;
use crate::group::patience::Deadline;
use crate::group::runner::Ticket;
use crate::{Error, Result};
use plait_base::os::{barrier, with_signals_blocked};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

/// The group's thread takes over when nothing has finished during one of its pauses. They are short
/// for a while after a non-blocking start, and then double.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const SHORT_PAUSES: u32 = 32;
const LONGEST_PAUSE: Duration = Duration::from_millis(128);

impl Hub {
    /// Has the group's thread look soon at a collective that nobody waits for.
    #[inline]
    pub(super) fn urge(&self) {
        if !self.is_urgent.load(Relaxed) && !self.is_urgent.swap(true, Relaxed) {
            self.rouse();
        }
    }

    pub fn rouse(&self) {
        self.tender.get().into_iter().for_each(Thread::unpark);
    }

    /// Starts the thread that moves non-blocking collectives while the program computes, and answers
    /// ranks that close. It ends when the group has, and is [roused](Self::rouse).
    pub fn start_thread(self: &Arc<Self>) -> Result<JoinHandle<()>> {
        let (hub, builder) = (self.clone(), thread::Builder::new().name("plait-group".into()));
        let thread =
            with_signals_blocked(|| builder.spawn(move || hub.abort_on_panic(|| hub.tend())))
                .map_err(|cause| Error::os("start a group's thread", cause))?;
        _ = self.tender.set(thread.thread().clone());
        Ok(thread)
    }

    fn tend(self: &Arc<Self>) {
        // Here, since it takes milliseconds.
        barrier::enlist_own();
        let (mut pause, mut short_pauses) = (SHORTEST_PAUSE, 0);
        loop {
            let seen = self.finished.load(Relaxed);
            thread::park_timeout(pause);
            pause = LONGEST_PAUSE.min(2 * pause);
            if self.is_urgent.load(Relaxed) {
                (pause, short_pauses) = (SHORTEST_PAUSE, (short_pauses + 1) % SHORT_PAUSES);
                self.is_urgent.store(short_pauses != 0, Relaxed);
            }
            if self.finished.load(Relaxed) == seen && !self.stand_in(seen) {
                return;
            }
        }
    }

    /// Drives the worker until the program is back. Returns whether the group goes on.
    fn stand_in(self: &Arc<Self>, seen: Ticket) -> bool {
        let mut guard = self.queue_up();
        // A group that a reduction dropped could not be ended.
        while guard.check().is_ok() && Arc::strong_count(self) > 1 {
            if guard.seat.has_driver || guard.is_idle() && guard.finished != seen {
                return true;
            }
            let before = guard.finished;
            self.turn(&mut guard, Deadline::NEVER);
            if guard.finished == before && !self.is_wanted() {
                continue;
            }
            let was_idle = guard.is_idle();
            drop(guard);
            if was_idle {
                return true;
            }
            self.let_contenders_in();
            guard = self.queue_up();
        }
        false
    }
}
