//! The engine's face for operations that have started: cancels, deadlines, completions and notices.

use super::Engine;
use crate::request::State;
use crate::steps::{cancel, failure, notify, stream};
use crate::wire::Flow;
use crate::{Completion, Notice, RequestId};
use plait_base::clock::Nanos;
use plait_base::{Result, error};

impl Engine {
    /// Cancels a request, unless it is too late for that.
    pub fn cancel(&mut self, id: RequestId) -> Result<()> {
        let slot = self.shared.requests.slot(id)?;
        let why = error!(Canceled, "the operation was cancelled");
        cancel::cancel_any(&mut self.shared, &mut self.peers, slot, why);
        Ok(())
    }

    /// Cancels a request and takes its completion, if the peer need not be asked and the operation
    /// has had no effect.
    pub fn take_back(&mut self, id: RequestId) -> Option<Completion> {
        let request = &self.shared.requests[self.shared.requests.slot(id).ok()?];
        let is_untouched = match request.state {
            State::Queued(Flow::Stream) | State::Accessing | State::Reading { .. } => {
                request.len == 0
            }
            State::Queued(_) | State::Posted | State::Asking => true,
            State::Confirming | State::Flushing | State::Gathering => true,
            _ => false,
        };
        if is_untouched {
            self.cancel(id).ok()?;
            return self.take_copied(id);
        }
        self.take(id).ok()?
    }

    /// Cancels every get, and every receive that has no message yet. Only the end of its connection
    /// stops a get that a device has.
    pub fn cancel_receives(&mut self) {
        let why = error!(Canceled, "the operation was cancelled");
        stream::forget_writes(&mut self.shared, &mut self.peers, &why);
        for peer in self.peers.values_mut().filter(|peer| peer.origin.has_offloaded_gets()) {
            failure::fail(&mut self.shared, peer, error!(Canceled, "its gets were cancelled"));
        }
        let waiting = self.shared.requests.slots_where(|it| {
            matches!(it.state, State::Posted | State::Reading { .. } | State::Asking)
        });
        let gets = self.peers.values_mut().flat_map(|peer| peer.origin.queued_gets());
        for slot in waiting.into_iter().chain(gets).collect::<Vec<_>>() {
            _ = self.cancel(self.shared.requests.id(slot));
        }
    }

    /// Sets or clears the time at which a request is cancelled.
    pub fn set_deadline(&mut self, id: RequestId, deadline: Option<Nanos>) -> Result<()> {
        let slot = self.shared.requests.slot(id)?;
        if self.shared.requests[slot].canceling.is_none() && !self.is_complete(id)? {
            self.shared.requests.set_deadline(slot, deadline);
        }
        Ok(())
    }

    /// Attaches a word that comes back in the completion.
    #[inline]
    pub fn set_user_data(&mut self, id: RequestId, data: u64) -> Result<()> {
        let slot = self.shared.requests.slot(id)?;
        self.shared.requests[slot].user_data = data;
        Ok(())
    }

    /// Makes a request of a completion, and puts it with those that are done.
    pub fn requeue(&mut self, completion: Completion) -> RequestId {
        let Completion { error, len, tag, endpoint, buffer, .. } = completion;
        let requests = &mut self.shared.requests;
        let slot = requests.start(State::Filling, endpoint, buffer);
        let request = &mut requests[slot];
        (request.error, request.len, request.tag) = (error, len, tag);
        requests.complete(slot);
        requests.id(slot)
    }

    /// Whether a request has its completion.
    #[inline(always)]
    pub fn is_complete(&self, id: RequestId) -> Result<bool> {
        let slot = self.shared.requests.slot(id)?;
        Ok(matches!(self.shared.requests[slot].state, State::Done | State::Reported))
    }

    /// The completion of a request, if it has one; the request is then gone.
    #[inline(always)]
    pub fn take(&mut self, id: RequestId) -> Result<Option<Completion>> {
        let slot = self.shared.requests.slot(id)?;
        Ok(self.shared.requests.take(slot))
    }

    /// [Takes](Self::take) the request that completed first.
    #[inline(always)]
    pub fn next_completion(&mut self) -> Option<(RequestId, Completion)> {
        self.shared.requests.take_next()
    }

    /// The next active message, or end of an endpoint.
    #[inline(always)]
    pub fn next_notice(&mut self) -> Option<Notice<'_>> {
        notify::next(&mut self.shared, &mut self.peers)
    }

    /// Whether a completion waits.
    #[inline(always)]
    pub fn has_completions(&self) -> bool {
        self.shared.requests.any_done()
    }

    /// Whether a completion or a notice waits.
    #[inline(always)]
    pub fn has_events(&mut self) -> bool {
        self.has_completions() || notify::any(&mut self.shared, &mut self.peers)
    }
}
