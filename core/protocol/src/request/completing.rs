//! The end of a request: its outcome, the queue of finished ones, and the giving out of completions.

use super::{Request, Requests, Slot, State, Threads};
use crate::{Completion, Op, RequestId};
use plait_base::{Error, error};

impl Request {
    /// Moves the outcome and the buffer out.
    #[inline(always)]
    fn completion(&mut self) -> Completion {
        Completion {
            error: self.error.take(),
            len: self.len,
            tag: self.tag,
            endpoint: self.endpoint,
            user_data: self.user_data,
            buffer: self.buffer.take(),
        }
    }
}

impl Requests {
    /// Completes a request that is in no list, with the error and length that it holds, as soon as
    /// no GPU touches its buffer.
    #[inline(always)]
    pub fn complete(&mut self, slot: Slot) {
        if !(self[slot].buffer.is_piecewise() && self.awaits_copies(slot)) {
            self.complete_now(slot);
        }
    }

    /// As [`complete`](Self::complete), for a buffer that no GPU touches.
    #[inline(always)]
    pub fn complete_now(&mut self, slot: Slot) {
        let request = &mut self[slot];
        debug_assert!(!matches!(request.state, State::Free | State::Done | State::Reported));
        request.state = State::Done;
        if request.deadline != 0 || request.canceling.is_some() {
            self.forget_timing(slot);
        }
        self.done.push(&mut Threads, slot);
    }

    /// Completes a request that is in no list as failed, with nothing transferred.
    pub fn fail(&mut self, slot: Slot, error: Error) {
        self[slot].len = 0;
        self.cut_short(slot, error);
    }

    /// Completes a request that is in no list as failed, with the length that it holds.
    pub fn cut_short(&mut self, slot: Slot, error: Error) {
        self[slot].error = Some(error);
        self.complete(slot);
    }

    /// Completes a receive that has had all of its message's bytes.
    #[inline(always)]
    pub fn complete_receive(&mut self, slot: Slot) {
        let request = &mut self[slot];
        if request.error.is_some() {
            request.len = 0;
        } else if request.len > request.buffer.len() {
            request.error = Some(truncated(request.len, request.buffer.len()));
        }
        self.complete(slot);
    }

    #[inline]
    pub fn any_done(&self) -> bool {
        !self.done.is_empty()
    }

    /// The request that completed first of those not yet reported, and its completion.
    #[inline(always)]
    pub fn report_next(&mut self) -> Option<(Slot, Completion)> {
        let slot = self.done.pop(&mut Threads)?;
        self[slot].state = State::Reported;
        Some((slot, self[slot].completion()))
    }

    /// The request that [`report_next`](Self::report_next) would give.
    #[inline(always)]
    pub fn first_done(&self) -> Option<Slot> {
        self.done.first()
    }

    /// Reports that request, and leaves its outcome and its buffer where they are.
    #[inline(always)]
    pub fn report_in_place(&mut self) {
        if let Some(slot) = self.done.pop(&mut Threads) {
            self[slot].state = State::Reported;
        }
    }

    /// The completion of a request that is complete and not yet reported.
    pub fn report(&mut self, slot: Slot) -> Option<Completion> {
        (self[slot].state == State::Done).then(|| {
            self.done.remove(&mut Threads, slot);
            self[slot].state = State::Reported;
            self[slot].completion()
        })
    }

    /// The requests that are complete and not yet reported, in order.
    pub fn finished(&mut self) -> impl Iterator<Item = Slot> {
        let done = self.done;
        std::iter::successors(done.first(), move |&slot| done.after(&mut Threads, slot))
    }

    /// Frees a request if it has been reported.
    #[inline(always)]
    pub fn discard(&mut self, slot: Slot) {
        if self[slot].state == State::Reported {
            self.vacate(slot);
        }
    }

    /// Frees the request that completed first of those not yet reported.
    #[inline(always)]
    pub fn take_next(&mut self) -> Option<(RequestId, Completion)> {
        let slot = self.done.pop(&mut Threads)?;
        Some((self.id(slot), self.free(slot)))
    }

    /// Frees a request and gives its completion, if it is complete.
    #[inline(always)]
    pub fn take(&mut self, slot: Slot) -> Option<Completion> {
        if self[slot].state != State::Done {
            return None;
        }
        self.done.remove(&mut Threads, slot);
        Some(self.free(slot))
    }

    #[inline(always)]
    fn free(&mut self, slot: Slot) -> Completion {
        self.vacate(slot);
        self[slot].completion()
    }

    #[inline(always)]
    fn vacate(&mut self, slot: Slot) {
        self.vacant.push(&mut Threads, slot);
        let request = &mut self[slot];
        (request.state, request.key) = (State::Free, request.key.next());
    }

    /// What to tell the submitter of a request that has just been started.
    #[inline(always)]
    pub fn submitted(&mut self, slot: Slot) -> Op {
        match self.take(slot) {
            Some(completion) => Op::Done(completion),
            None => Op::Pending(self.id(slot)),
        }
    }
}

#[cold]
fn truncated(len: usize, room: usize) -> Error {
    error!(Truncated, "a message of {len} bytes does not fit the buffer of {room}")
}
