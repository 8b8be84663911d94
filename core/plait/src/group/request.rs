//! Non-blocking and persistent collectives.

use super::hub::Hub;
use super::job::Job;
use super::patience::Deadline;
use super::plan::{Plan, Shape};
use super::runner::Ticket;
use super::{Collective, Data};
use crate::{Error, Result};
use plait_base::error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// A collective that owns its data, and can be [started](Self::start) any number of times.
///
/// It moves while any thread waits in its group, and else on the group's own thread. If it is dropped
/// while it runs, it goes on, and the data is dropped afterwards.
pub struct Request<D: Data + Send + 'static> {
    hub: Arc<Hub>,
    collective: Collective,
    plan: Arc<Plan>,
    /// Boxed, so that moving the request does not move it.
    data: Option<Box<D>>,
    state: State,
}

enum State {
    Running(Ticket),
    /// How the last run ended, if there was one.
    Over(Result<()>),
}

/// An error, with the data of its collective. It converts to the error.
#[non_exhaustive]
pub struct Failure<D> {
    /// The cause.
    pub error: Error,
    /// The data, which nothing uses any more.
    pub data: D,
}

impl<D: Data + Send + 'static> Request<D> {
    pub(super) fn new(
        hub: &Arc<Hub>,
        collective: Collective,
        mut data: D,
    ) -> Result<Self, Failure<D>> {
        let buffers = data.buffers();
        let plan = hub.lock().and_then(|mut runner| {
            runner.check_open()?;
            runner.recent.plan(&collective, Shape::new(&collective, &buffers)).cloned()
        });
        match plan.and_then(|plan| Job::check(&collective, &buffers).map(|()| plan)) {
            Ok(plan) => {
                let (hub, data) = (hub.clone(), Some(Box::new(data)));
                Ok(Self { hub, collective, plan, data, state: State::Over(Ok(())) })
            }
            Err(error) => Err(Failure { error, data }),
        }
    }

    pub(super) fn started(mut self) -> Result<Self, Failure<D>> {
        match self.start() {
            Ok(()) => Ok(self),
            Err(error) => Err(Failure { error, data: self.into_data() }),
        }
    }

    fn into_data(mut self) -> D {
        *self.data.take().expect("it has its data until it is consumed")
    }

    /// Starts it as the group's next collective. A run before this must have been waited for.
    pub fn start(&mut self) -> Result<()> {
        let (State::Over(_), Some(data)) = (&self.state, &mut self.data) else {
            return Err(error!(
                InvalidInput,
                "the collective is running: wait for it before the next start"
            ));
        };
        let buffers = data.buffers();
        let started = self.hub.abort_on_panic(|| {
            let (mut runner, shape) = (self.hub.lock()?, Shape::new(&self.collective, &buffers));
            if shape != self.plan.shape {
                self.plan = runner.recent.plan(&self.collective, shape)?.clone();
            }
            // SAFETY: the data is not used, moved or dropped until the job is known to be over.
            unsafe {
                runner.start(self.plan.clone(), Job::new(&self.plan, &self.collective, &buffers)?)
            }
        });
        // After a refusal, a wait must not vouch for the results of the run before.
        self.state = started.clone().map_or_else(|why| State::Over(Err(why)), State::Running);
        started.map(drop)
    }

    /// Waits until it has finished. It is over after an error too, and the group has then failed.
    pub fn wait(&mut self) -> Result<()> {
        self.wait_until(Deadline::NEVER).map(drop)
    }

    /// As [`wait`](Self::wait), for up to `timeout`. Returns whether it has finished; if not, it goes on.
    pub fn try_wait(&mut self, timeout: Duration) -> Result<bool> {
        self.wait_until(Deadline::after(Some(timeout)))
    }

    /// Returns whether it has finished, without waiting.
    pub fn test(&mut self) -> Result<bool> {
        if let State::Running(ticket) = self.state
            && !self.hub.seems_finished(ticket + 1)
            && self.hub.try_lock()?.is_none()
        {
            // Another thread is driving it.
            return Ok(false);
        }
        self.try_wait(Duration::ZERO)
    }

    fn wait_until(&mut self, deadline: Deadline) -> Result<bool> {
        let ticket = match &self.state {
            State::Running(ticket) => *ticket,
            State::Over(outcome) => return outcome.clone().map(|()| true),
        };
        let runner = self.hub.lock()?;
        let outcome = self.hub.abort_on_panic(|| self.hub.wait(runner, ticket + 1, deadline));
        if outcome != Ok(false) {
            self.state = State::Over(outcome.clone().map(drop));
        }
        outcome
    }

    /// The data, unless the collective was started and no wait or test has seen it end.
    pub fn data(&mut self) -> Option<&mut D> {
        self.data.as_deref_mut().filter(|_| matches!(self.state, State::Over(_)))
    }

    /// Waits, and gives the data back.
    ///
    /// # Panics
    /// Within a reduction of its own group, where it can neither wait nor give up the data.
    pub fn finish(mut self) -> Result<D, Failure<D>> {
        let outcome = self.wait();
        assert!(self.data().is_some() || self.hub.lineage.is_inherited(), "{outcome:?}");
        match outcome {
            Ok(()) => Ok(self.into_data()),
            Err(error) => Err(Failure { error, data: self.into_data() }),
        }
    }
}

impl<D: Data + Send + 'static> Drop for Request<D> {
    fn drop(&mut self) {
        if let (&State::Running(ticket), Some(data)) = (&self.state, self.data.take()) {
            match self.hub.lock() {
                Ok(mut runner) => {
                    let unneeded = runner.adopt(ticket, data);
                    drop((runner, unneeded));
                }
                Err(_) => std::mem::forget(data),
            }
        }
    }
}

impl<D: Data + Send + 'static> fmt::Debug for Request<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("collective", &self.collective).finish_non_exhaustive()
    }
}

impl<D> From<Failure<D>> for Error {
    fn from(failure: Failure<D>) -> Self {
        failure.error
    }
}

impl<D> fmt::Debug for Failure<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<D> fmt::Display for Failure<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<D> std::error::Error for Failure<D> {}
