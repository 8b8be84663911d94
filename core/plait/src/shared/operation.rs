//! An operation that can be awaited or waited for.

use super::batches::OperationId;
use super::plain::Started;
use super::slots::{Job, Outcome};
use super::state::State;
use super::{Connection, SharedWorker, batches, green, polling, runtime, waiting};
use crate::worker::after;
use crate::{Buffer, Completion, Error, ErrorKind, Result};
use plait_base::clock::{self, Nanos};
use plait_base::error;
use plait_base::slab::Key;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;
use std::{fmt, io, mem};

/// What a pending operation keeps alive.
#[derive(Clone)]
pub(super) enum Owner {
    Worker(SharedWorker),
    Connection(Connection),
}

impl Owner {
    #[inline]
    pub fn worker(&self) -> &SharedWorker {
        match self {
            Self::Worker(worker) => worker,
            Self::Connection(connection) => connection.worker(),
        }
    }
}

enum Stage {
    Over(Outcome),
    Pending { owner: Owner, key: Key, polled: bool },
    Spent,
}

/// Gives an outcome its type, outside the lock. One that was never pending has no owner.
pub(super) type Finish<T, E> = fn(Outcome, Option<Owner>) -> Result<T, E>;

/// An operation that has started. `.await` it, or block with [`wait`](Self::wait).
///
/// It takes its place in the order of sends or receives when it is made, not when it is first
/// polled, and it keeps its connection open.
///
/// # Dropping
///
/// | operation | dropping it |
/// | --- | --- |
/// | A receive, a claim, a read or an accept | Loses nothing. What it had taken goes to the next, in order |
/// | A [fetch](super::Claimed::fetch) | Drops the message |
/// | A send of a message | Cancels it. The message arrives whole or not at all |
/// | A stream send | Cancels it. Some first part of its bytes arrives |
/// | A put, a get, an atomic | Cancels it. It may have taken effect, a put or a get in part |
/// | A call | Cancels the request like a send. The peer may still act on it; its reply is dropped |
/// | A connect | Ends the attempt |
/// | A reply, a shutdown, a close | Nothing: it goes on |
///
/// Dropping never waits, so the worker may have the buffer for longer. For memory that the buffer
/// does not own, [`cancel`](Self::cancel) the operation and wait for it instead.
#[must_use = "dropping an operation cancels it: await it, wait for it or detach it"]
pub struct Operation<T, E = Error> {
    stage: Stage,
    finish: Finish<T, E>,
}

/// An operation on a buffer, which comes back whether it succeeds or fails.
pub type Transfer = Operation<Completion, Failure>;

impl<T, E> Operation<T, E> {
    #[inline]
    pub(super) fn new(
        started: Started,
        owner: impl FnOnce() -> Owner,
        finish: Finish<T, E>,
    ) -> Self {
        let stage = match started {
            Ok(outcome) => Stage::Over(outcome),
            Err(key) => Stage::Pending { owner: owner(), key, polled: false },
        };
        Self { stage, finish }
    }

    /// Blocks until the operation is over, and drives the worker meanwhile.
    #[inline]
    pub fn wait(mut self) -> Result<T, E> {
        self.wait_until(None).expect("a wait with no deadline has an outcome")
    }

    /// As [`wait`](Self::wait), but after `timeout` it [cancels](Self::cancel) the operation as
    /// [`TimedOut`](ErrorKind::TimedOut). That takes longer if it is too late to cancel.
    pub fn wait_timeout(mut self, timeout: Duration) -> Result<T, E> {
        self.try_wait(timeout).unwrap_or_else(|| {
            self.expire();
            self.wait()
        })
    }

    /// Blocks for up to `timeout`. If that gives `None`, the operation goes on.
    pub fn try_wait(&mut self, timeout: Duration) -> Option<Result<T, E>> {
        self.wait_until(after(timeout))
    }

    /// As [`try_wait`](Self::try_wait), but it never sleeps, and gives up as soon as polling seems
    /// to be in vain or [`SharedWorker::collect`] has something.
    #[doc(hidden)]
    #[inline]
    pub fn try_poll(&mut self, timeout: Duration) -> Option<Result<T, E>> {
        let Stage::Pending { owner, key, .. } = &self.stage else {
            return Some(self.conclude(None));
        };
        let outcome = green::hold(owner.worker().hub(), *key, clock::nanos(timeout));
        Some(self.conclude(Some(outcome.transpose()?.unwrap_or_else(Outcome::Failed))))
    }

    /// After a [`try_wait`](Self::try_wait) that was in vain, blocks until another is worth it or
    /// `timeout` has passed. It takes no outcome, so dropping the operation then loses nothing.
    #[doc(hidden)]
    pub fn wait_for_news(&self, timeout: Duration) {
        let Stage::Pending { owner, key, .. } = &self.stage else { return };
        let goal = |state: &mut State, waker: Option<&Waker>| {
            state.slots.watch(*key, waker);
            state.slots.has_news(*key).then_some(())
        };
        _ = waiting::wait(owner.worker().hub(), after(timeout), goal);
    }

    /// Asks that the operation end early, as [`Canceled`](ErrorKind::Canceled). It must still be
    /// waited for, and may still succeed: see [`Worker::cancel`](crate::Worker::cancel).
    pub fn cancel(&self) {
        self.cancel_as(error!(Canceled, "the operation was cancelled"));
    }

    /// As [`cancel`](Self::cancel), but as [`TimedOut`](ErrorKind::TimedOut).
    #[doc(hidden)]
    pub fn expire(&self) {
        self.cancel_as(error!(TimedOut, "the operation's deadline passed"));
    }

    /// Lets a send or a call's request go on with nobody waiting for it. A graceful close waits for
    /// it. For other operations this is the same as dropping.
    pub fn detach(mut self) {
        self.abandon(true);
    }

    /// Drops it, and gives an operation that ends when the worker has let go of its buffer: for
    /// memory that a binding lends. That operation cannot be cancelled, and keeps no connection open.
    #[doc(hidden)]
    pub fn give_up(mut self) -> Operation<()> {
        let Stage::Pending { owner, key, .. } = mem::replace(&mut self.stage, Stage::Spent) else {
            return Operation::over();
        };
        let started = owner.worker().start(|state| {
            let heir = state.slots.add(Job::Heir);
            state.slots.bequeath(key, Some(heir));
            state.abandon(key, false);
            state.dispatch();
            state.take(heir).ok_or(heir)
        });
        owner.worker().own(started, ended)
    }

    /// Its name, unless it was over when it started or its outcome has been taken.
    #[doc(hidden)]
    #[inline]
    pub fn id(&self) -> Option<OperationId> {
        match self.stage {
            Stage::Pending { key, .. } => Some(OperationId(key)),
            _ => None,
        }
    }

    /// The outcome, if there is one. Otherwise [`SharedWorker::collect`] gives `ticket` once, when
    /// it is worth asking again. It makes no progress.
    #[doc(hidden)]
    #[inline]
    pub fn take_or_enlist(&mut self, ticket: u64) -> Option<Result<T, E>> {
        let Stage::Pending { owner, key, .. } = &self.stage else {
            return Some(self.conclude(None));
        };
        let outcome = match owner.worker().hub().lock() {
            Ok(mut state) => batches::take_or_enlist(&mut state, *key, ticket)?,
            Err(why) => Outcome::Failed(why),
        };
        Some(self.conclude(Some(outcome)))
    }

    fn cancel_as(&self, why: Error) {
        if let Stage::Pending { owner, key, .. } = &self.stage
            && let Ok(mut state) = owner.worker().hub().lock()
        {
            state.cancel(*key, why);
        }
    }

    #[inline]
    fn abandon(&mut self, carry_on: bool) {
        if let Stage::Pending { owner, key, .. } = &self.stage {
            let hub = owner.worker().hub();
            if let Ok(mut state) = hub.lock() {
                state.abandon(*key, carry_on);
                if carry_on {
                    polling::offer_driver(hub, state);
                }
            }
            self.stage = Stage::Spent;
        }
    }

    #[inline]
    fn wait_until(&mut self, until: Option<Nanos>) -> Option<Result<T, E>> {
        let Stage::Pending { owner, key, .. } = &self.stage else {
            return Some(self.conclude(None));
        };
        let goal = |state: &mut State, waker: Option<&Waker>| {
            let outcome = state.take(*key);
            if outcome.is_none() {
                state.slots.watch(*key, waker);
            }
            outcome
        };
        let outcome = waiting::wait(owner.worker().hub(), until, goal).transpose()?;
        Some(self.conclude(Some(outcome.unwrap_or_else(Outcome::Failed))))
    }

    /// Ends the operation with the outcome that was taken from its slot, or else its own.
    #[inline]
    fn conclude(&mut self, taken: Option<Outcome>) -> Result<T, E> {
        let (outcome, owner) = match (mem::replace(&mut self.stage, Stage::Spent), taken) {
            (Stage::Over(outcome), _) | (Stage::Spent, Some(outcome)) => (outcome, None),
            (Stage::Pending { owner, .. }, Some(outcome)) => (outcome, Some(owner)),
            _ => (Outcome::Failed(error!(InvalidInput, "the operation's outcome was taken")), None),
        };
        (self.finish)(outcome, owner)
    }
}

impl Operation<()> {
    /// One that had nothing to do.
    #[doc(hidden)]
    pub fn over() -> Self {
        Self { stage: Stage::Over(Outcome::Ended), finish: ended }
    }
}

/// It needs a background driver: the tokio runtime in which it is polled, the worker's
/// [thread](SharedWorker::start_progress_thread), or a [`Driver`](super::Driver). With none, one
/// that is not over fails as [`Unsupported`](ErrorKind::Unsupported), as if it had been dropped.
impl<T, E> Future for Operation<T, E> {
    type Output = Result<T, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        runtime::cooperate(cx, |cx| {
            let Stage::Pending { owner, key, polled } = &mut this.stage else {
                return Poll::Ready(this.conclude(None));
            };
            let fresh = !mem::replace(polled, true);
            let outcome = ready!(polling::poll(owner.worker().hub(), *key, cx, fresh));
            let outcome = outcome.inspect_err(|_| this.abandon(false));
            Poll::Ready(this.conclude(Some(outcome.unwrap_or_else(Outcome::Failed))))
        })
    }
}

impl<T, E> Drop for Operation<T, E> {
    #[inline]
    fn drop(&mut self) {
        self.abandon(false);
    }
}

impl<T, E> fmt::Debug for Operation<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").finish_non_exhaustive()
    }
}

/// The error of a [`Transfer`], with its buffer. `?` turns it into an [`Error`] or an [`io::Error`].
pub struct Failure(Completion);

impl Failure {
    /// Why the operation failed.
    pub fn error(&self) -> &Error {
        self.0.error().expect("a failure has an error")
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.error().kind()
    }

    /// The buffer, and how much of it a truncated or stream operation used.
    pub fn into_completion(self) -> Completion {
        self.0
    }

    /// The operation's buffer, for reuse.
    pub fn into_buffer(self) -> Buffer {
        self.0.into_buffer()
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error().clone()
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        Error::from(failure).into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.error(), f)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.error(), f)
    }
}

impl std::error::Error for Failure {}

impl Outcome {
    /// For an outcome that is not the success which its operation expects.
    #[cold]
    pub(super) fn into_error(self) -> Error {
        let error = match self {
            Self::Failed(error) => Some(error),
            Self::Completed(completion) => completion.ok().err(),
            _ => None,
        };
        error.expect("each operation ends in its own kind of outcome, or fails")
    }
}

#[inline]
pub(super) fn transferred(outcome: Outcome, _: Option<Owner>) -> Result<Completion, Failure> {
    let completion = match outcome {
        Outcome::Completed(completion) => completion,
        Outcome::Landed(landed) => landed.into_completion(),
        other => Completion::failed(other.into_error(), None, Buffer::EMPTY),
    };
    if completion.error().is_none() { Ok(completion) } else { Err(Failure(completion)) }
}

pub(super) fn succeeded(outcome: Outcome, owner: Option<Owner>) -> Result<()> {
    Ok(transferred(outcome, owner).map(drop)?)
}

pub(super) fn ended(outcome: Outcome, _: Option<Owner>) -> Result<()> {
    match outcome {
        Outcome::Ended => Ok(()),
        other => Err(other.into_error()),
    }
}
