//! Requests that are over but for the copies of a GPU.

use super::{Request, Requests, Slot, State};
use crate::Endpoint;
use plait_base::Error;

impl Request {
    /// The endpoint, if it is a stream receive that is over but for copies.
    fn copied_stream(&self) -> Option<Endpoint> {
        self.endpoint.filter(|_| self.state == State::Copying { stream: true })
    }

    fn is_idle_read(&self) -> bool {
        self.copied_stream().is_some() && self.len == 0
    }

    /// Fails a receive, whose bytes are lost or follow some that are.
    pub fn lose(&mut self, why: &Error) {
        self.buffer.forget_writes();
        (self.error, self.len) = (Some(why.clone()), 0);
    }
}

impl Requests {
    /// Whether a request that is about to complete must wait for a GPU. If so, it now does.
    #[inline(never)]
    pub(super) fn awaits_copies(&mut self, slot: Slot) -> bool {
        let must_wait = !self.end_copies(slot);
        if must_wait {
            self.linger(slot);
        }
        must_wait
    }

    /// Completes a stream receive, but not before earlier ones whose bytes are on their way to a GPU.
    #[inline(always)]
    pub fn complete_read(&mut self, slot: Slot) {
        if self.agenda.is_busy() && self.is_copying_read(self[slot].endpoint) {
            self.end_copies(slot);
            return self.linger(slot);
        }
        self.complete(slot);
    }

    /// As [`complete_read`](Self::complete_read), as failed, with the length that it holds.
    pub fn cut_read_short(&mut self, slot: Slot, why: Error) {
        self[slot].error = Some(why);
        self.complete_read(slot);
    }

    /// Whether a receive from this endpoint's stream waits for a GPU, or has just lost bytes to one.
    #[cold]
    pub fn is_copying_read(&self, from: Option<Endpoint>) -> bool {
        from.is_some_and(|from| {
            self.agenda.copying.iter().any(|&slot| self[slot].copied_stream() == Some(from))
                || self.agenda.gap(from).is_some()
        })
    }

    /// Cancels a stream receive that has no bytes, and waits only for its turn. False if it is none.
    pub fn cancel_turn(&mut self, slot: Slot, why: &Error) -> bool {
        let is_idle = self[slot].is_idle_read();
        if is_idle {
            self[slot].error = Some(why.clone());
            self.finish_copies(slot);
        }
        is_idle
    }

    /// Starts the last copies of a request. Returns whether all have ended.
    #[inline(never)]
    fn end_copies(&mut self, slot: Slot) -> bool {
        let request = &mut self[slot];
        if request.len == 0 {
            request.buffer.forget_writes();
        }
        request.state = State::Copying { stream: matches!(request.state, State::Reading { .. }) };
        self.has_settled(slot)
    }

    #[inline(never)]
    fn linger(&mut self, slot: Slot) {
        if !self[slot].is_idle_read() {
            self.forget_timing(slot);
        }
        self.agenda.copying.push(slot);
        self.agenda.stir();
    }

    /// Whether the copies of a request have ended. If one failed, so has the request.
    fn has_settled(&mut self, slot: Slot) -> bool {
        let request = &mut self[slot];
        if !request.buffer.settle(false) {
            return false;
        }
        // With no bytes to show, it has lost none, and may have a better reason to give.
        if let Some(why) = request.buffer.take_failure().filter(|_| request.len > 0) {
            (request.error, request.len) = (Some(why.clone()), 0);
            if let Some(from) = request.copied_stream() {
                self.agenda.broken.push((from, why));
                self.agenda.stir();
            }
        }
        true
    }

    /// Completes the requests whose copies have ended. Returns whether there were any.
    pub fn complete_copied(&mut self) -> bool {
        let mut copying = std::mem::take(&mut self.agenda.copying);
        let (before, mut held_up) = (copying.len(), Vec::new());
        copying.retain(|&slot| {
            let mut is_done = self.has_settled(slot);
            if let Some(from) = self[slot].copied_stream() {
                is_done &= !held_up.contains(&from) && self.agenda.gap(from).is_none();
                held_up.extend((!is_done && !held_up.contains(&from)).then_some(from));
            }
            if is_done {
                self.complete_now(slot);
            }
            !is_done
        });
        self.agenda.copying = copying;
        self.agenda.copying.len() < before
    }

    /// Fails the receives from a stream with a gap that wait for a GPU, or for their turn.
    pub fn fail_copying_reads(&mut self, from: Endpoint, why: &Error) {
        for slot in self.agenda.copying.clone() {
            let request = &mut self[slot];
            if request.copied_stream() == Some(from) {
                request.lose(why);
            }
        }
    }

    /// Fails a receive that has bytes which have not set off for their GPU.
    pub fn forget_writes(&mut self, slot: Slot, why: &Error) {
        let request = &mut self[slot];
        if request.buffer.forget_writes() {
            request.lose(why);
            if let Some(from) = request.copied_stream() {
                self.fail_copying_reads(from, why);
            }
        }
    }

    /// [Finishes](Self::finish_copies) the requests that are `wanted`, in order.
    pub fn finish_copies_of(&mut self, wanted: impl Fn(&Request) -> bool) {
        for slot in self.agenda.copying.clone() {
            if wanted(&self[slot]) {
                self.finish_copies(slot);
            }
        }
    }

    /// Completes a request that waits only for a GPU. It blocks for copies, but not for the program's
    /// stream: bytes that wait for that stay with the buffer, from which they can be read back.
    pub fn finish_copies(&mut self, slot: Slot) {
        if matches!(self[slot].state, State::Copying { .. }) {
            if self[slot].buffer.settle_released() {
                self.has_settled(slot);
            }
            if let Some(why) =
                self[slot].copied_stream().and_then(|it| self.agenda.gap(it)).cloned()
            {
                self[slot].lose(&why);
            }
            self.agenda.copying.retain(|&it| it != slot);
            self.complete_now(slot);
        }
    }
}
