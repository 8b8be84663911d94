//! An operation together with the memory that it was lent, and the step that makes its result.

use super::Returned;
use crate::buffers::Loan;
use crate::errors::{OrRaise, exception};
use plait::Error;
use plait::internal::OperationId;
use plait::shared::Operation;
use plait_base::error;
use pyo3::prelude::*;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// Makes the result. The loan ends after it.
pub trait Finish<T, E>:
    FnOnce(Python<'_>, Result<T, E>, &Loan) -> Returned + Send + 'static
{
}

impl<T, E, F> Finish<T, E> for F where
    F: FnOnce(Python<'_>, Result<T, E>, &Loan) -> Returned + Send + 'static
{
}

enum Stage<T, E> {
    Running(Operation<T, E>),
    Over(Result<T, E>),
    Spent,
}

pub struct Task<T, E, F> {
    stage: Stage<T, E>,
    loan: Loan,
    finish: Option<F>,
    gives_back: bool,
    is_detachable: bool,
}

impl<T, E, F: Finish<T, E>> Task<T, E, F> {
    #[inline]
    pub fn lent(operation: Operation<T, E>, loan: Loan, finish: F) -> Self {
        let (stage, finish) = (Stage::Running(operation), Some(finish));
        Self { stage, loan, finish, gives_back: false, is_detachable: false }
    }

    /// For one that takes nothing, so that nothing is lost if nobody waits for it.
    #[inline]
    pub fn detachable(mut self) -> Self {
        self.is_detachable = true;
        self
    }

    /// For a receive that its deadline ends at once, with what it has going back to the next. Others
    /// are cancelled then, and may still succeed.
    #[inline]
    pub fn giving_back(mut self) -> Self {
        self.gives_back = true;
        self
    }
}

impl<T: Send + 'static, E: Into<Error> + Send + 'static> Task<T, E, ()> {
    /// For an operation that has no memory of the program's, and whose errors need no more work.
    #[inline]
    pub fn new(
        operation: Operation<T, E>,
        result: impl FnOnce(Python<'_>, T) -> Returned + Send + 'static,
    ) -> Task<T, E, impl Finish<T, E>> {
        Task::lent(operation, Loan::default(), |py, outcome, _| result(py, outcome.or_raise(py)?))
    }

    /// For an operation whose result is `None`.
    #[inline]
    pub fn silent(operation: Operation<T, E>, loan: Loan) -> Task<T, E, impl Finish<T, E>> {
        Task::lent(operation, loan, |py, outcome, _| outcome.map(|_| py.None()).or_raise(py))
            .detachable()
    }
}

impl<T, E, F> Drop for Task<T, E, F> {
    #[inline]
    fn drop(&mut self) {
        // Only a panic leads here with the operation running, and then a leak is the safe way out.
        if matches!(self.stage, Stage::Running(_)) {
            mem::forget(mem::take(&mut self.loan));
        }
    }
}

/// A task of any type. The methods that return whether it is over need no GIL, and once it is they
/// have taken its outcome, which can then no longer go back.
pub trait Job: Send {
    /// Drives the worker for a microsecond or two at most.
    fn look(&mut self) -> bool;

    /// Drives the worker until another look is worth it, for up to `patience`.
    fn wait_for_news(&mut self, patience: Duration);

    fn poll(&mut self, waker: &Waker) -> bool;

    /// Makes no progress. If it is not over, the worker will give `ticket` when it may be.
    fn enlist(&mut self, ticket: u64) -> bool;

    /// Deals with its deadline. Returns whether it must be given up.
    fn expire(&mut self) -> bool;

    fn is_detachable(&self) -> bool;

    /// Its name in its worker, unless it is over.
    fn id(&self) -> Option<OperationId>;

    /// Ends it without a result. What it has received goes to the next receive.
    fn give_up(&mut self) -> Option<Leftover>;

    /// For one that is over.
    fn finish(&mut self, py: Python<'_>) -> Returned;
}

/// The wait for the worker to let go of memory that a task was lent.
pub struct Leftover {
    pub job: Box<dyn Job>,
    /// The program must not go on before that, since it may change or trust the memory.
    pub is_exposed: bool,
}

impl<T, E, F> Task<T, E, F> {
    #[inline]
    fn attempt(&mut self, way: impl FnOnce(&mut Operation<T, E>) -> Option<Result<T, E>>) -> bool {
        let Stage::Running(operation) = &mut self.stage else { return true };
        way(operation).map(|outcome| self.stage = Stage::Over(outcome)).is_some()
    }
}

impl<T: Send, E: Send, F: Finish<T, E>> Job for Task<T, E, F> {
    #[inline]
    fn look(&mut self) -> bool {
        self.attempt(|operation| operation.try_wait(Duration::ZERO))
    }

    fn wait_for_news(&mut self, patience: Duration) {
        if let Stage::Running(operation) = &self.stage {
            operation.wait_for_news(patience);
        }
    }

    fn is_detachable(&self) -> bool {
        self.is_detachable
    }

    fn poll(&mut self, waker: &Waker) -> bool {
        self.attempt(|operation| match Pin::new(operation).poll(&mut Context::from_waker(waker)) {
            Poll::Ready(outcome) => Some(outcome),
            Poll::Pending => None,
        })
    }

    fn enlist(&mut self, ticket: u64) -> bool {
        self.attempt(|operation| operation.take_or_enlist(ticket))
    }

    fn expire(&mut self) -> bool {
        if let (Stage::Running(operation), false) = (&self.stage, self.gives_back) {
            operation.expire();
        }
        self.gives_back
    }

    fn id(&self) -> Option<OperationId> {
        if let Stage::Running(operation) = &self.stage { operation.id() } else { None }
    }

    fn give_up(&mut self) -> Option<Leftover> {
        let Stage::Running(operation) = mem::replace(&mut self.stage, Stage::Spent) else {
            return None;
        };
        let (is_exposed, loan) = (self.loan.is_exposed(), mem::take(&mut self.loan));
        if is_exposed {
            // A reply would otherwise go on, for as long as the peer likes.
            operation.cancel();
        }
        let freed = operation.give_up();
        let is_needed = freed.id().is_some() && !loan.is_empty();
        is_needed.then(|| Leftover { job: Box::new(Task::silent(freed, loan)), is_exposed })
    }

    #[inline]
    fn finish(&mut self, py: Python<'_>) -> Returned {
        let (Stage::Over(outcome), Some(finish)) =
            (mem::replace(&mut self.stage, Stage::Spent), self.finish.take())
        else {
            unreachable!("only a task that is over is finished, and only once")
        };
        finish(py, outcome, &mem::take(&mut self.loan))
    }
}

#[cold]
pub fn timed_out(py: Python<'_>) -> PyErr {
    exception(py, error!(TimedOut, "the operation's deadline passed"))
}
