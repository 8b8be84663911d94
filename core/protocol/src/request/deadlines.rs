//! The times at which requests are cancelled.

use super::{Requests, Slot};
use plait_base::clock::Nanos;
use std::mem;

impl Requests {
    pub fn set_deadline(&mut self, slot: Slot, deadline: Option<Nanos>) {
        let new = deadline.map_or(0, |deadline| deadline.max(1));
        let old = mem::replace(&mut self[slot].deadline, new);
        let number = self[slot].number();
        if old != 0 {
            self.deadlines.remove(&(old, number));
        }
        if new != 0 {
            self.deadlines.insert((new, number));
        }
    }

    #[cold]
    pub(super) fn forget_timing(&mut self, slot: Slot) {
        self.set_deadline(slot, None);
        self[slot].canceling = None;
    }

    #[inline]
    pub fn has_deadlines(&self) -> bool {
        !self.deadlines.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Nanos> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// A request whose deadline has passed, which no longer has one.
    pub fn next_expired(&mut self, now: Nanos) -> Option<Slot> {
        let &(_, number) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now)?;
        let slot = self.numbered(number);
        self.set_deadline(slot, None);
        Some(slot)
    }
}
