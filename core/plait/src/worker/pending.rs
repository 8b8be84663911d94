//! What can be done with an operation once it has started.

use super::{Worker, after};
use crate::{Buffer, Completion, Op, RequestId, Result};
use std::time::Duration;

/// # Pending operations
impl Worker {
    /// Asks that an operation end early, as [`Canceled`](crate::ErrorKind::Canceled). That wins
    /// until its message is matched; later it completes whole or its endpoint fails. Either way it
    /// completes once, and has its buffer until then.
    pub fn cancel(&mut self, request: RequestId) -> Result<()> {
        self.driver()?.engine.cancel(request)
    }

    /// Cancels an operation after `timeout`, as [`TimedOut`](crate::ErrorKind::TimedOut). This
    /// replaces an earlier deadline; [`Duration::MAX`] means none.
    pub fn set_timeout(&mut self, request: RequestId, timeout: Duration) -> Result<()> {
        self.driver()?.engine.set_deadline(request, after(timeout))
    }

    /// Attaches a word that comes back in the [completion](Completion::user_data).
    #[inline]
    pub fn set_user_data(&mut self, request: RequestId, data: u64) -> Result<()> {
        self.driver()?.engine.set_user_data(request, data)
    }

    /// Makes an operation end in an [`Event::Completed`](crate::Event::Completed) with this
    /// [`user_data`](Completion::user_data), even if it is done already. An event loop then has one
    /// place for all completions.
    #[inline]
    pub fn track(&mut self, op: Op, user_data: u64) -> Result<RequestId> {
        let engine = &mut self.driver()?.engine;
        let request = match op {
            Op::Done(completion) => engine.requeue(completion),
            Op::Pending(request) => request,
        };
        engine.set_user_data(request, user_data).map(|()| request)
    }

    /// Takes an operation's completion, if it has one, in place of its event. It makes no progress.
    #[inline(always)]
    pub fn test(&mut self, request: RequestId) -> Result<Option<Completion>> {
        self.driver()?.engine.take(request)
    }

    /// Makes progress until an operation completes, sleeping if that takes long. Other events stay
    /// queued.
    #[inline(always)]
    #[must_use = "the operation may have failed"]
    pub fn wait(&mut self, op: impl Into<Op>) -> Completion {
        match op.into() {
            Op::Done(completion) => completion,
            Op::Pending(request) => match self.driver().and_then(|it| it.wait_for_request(request))
            {
                Ok(()) => self.driver.engine.take(request).ok().flatten().expect("it is complete"),
                Err(error) => Completion::failed(error, None, Buffer::EMPTY),
            },
        }
    }

    /// [`set_timeout`](Self::set_timeout), then [`wait`](Self::wait). The operation is over on
    /// return, so this takes longer than `timeout` if it is too late to [`cancel`](Self::cancel).
    #[must_use = "the operation may have failed"]
    pub fn wait_timeout(&mut self, op: impl Into<Op>, timeout: Duration) -> Completion {
        let op = op.into();
        if let Some(request) = op.pending() {
            // The wait reports a stale request.
            _ = self.set_timeout(request, timeout);
        }
        self.wait(op)
    }
}
