//! What `plait.Collective` wraps.

use super::call::Held;
use super::member::Member;
use crate::waiting::Deadline;
use crate::{daemons, process};
use plait::Result;
use plait::group::Request;
use plait::internal::check_may_wait;
use plait_base::os::Lineage;
use plait_base::try_lock;
use pyo3::prelude::*;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// Less than the period of the group's own look for signals, which would fail the group.
const SLICE: Duration = Duration::from_millis(40);
/// The pause of a thread that finds another in the same request.
const PAUSE: Duration = Duration::from_micros(200);

/// A non-blocking or persistent collective.
#[pyclass(frozen, module = "plait._native")]
pub struct Collective {
    /// It is `None` only while it is dropped.
    request: Mutex<Option<Request<Held>>>,
    member: Arc<Member>,
    lineage: Lineage,
}

impl Collective {
    pub fn new(member: Arc<Member>, request: Request<Held>) -> Self {
        Self { request: Mutex::new(Some(request)), member, lineage: Lineage::current() }
    }

    /// Repeats a short step until it gives something or the deadline passes, and looks for signals.
    fn repeat<T: Send>(
        &self,
        py: Python<'_>,
        deadline: Option<Deadline>,
        step: impl Fn(&mut Request<Held>, Duration) -> Result<Option<T>> + Sync,
    ) -> PyResult<Option<T>> {
        loop {
            let left = deadline.map_or(SLICE, Deadline::left).min(SLICE);
            let outcome = self.member.enter(py, |_| {
                self.lineage.check()?;
                if let Some(Some(request)) = try_lock(&self.request).as_deref_mut() {
                    return step(request, left);
                }
                check_may_wait()?;
                thread::sleep(left.min(PAUSE));
                Ok(None)
            })?;
            process::tend(py)?;
            if outcome.is_some() || left.is_zero() {
                return Ok(outcome);
            }
            py.check_signals()?;
        }
    }
}

#[pymethods]
impl Collective {
    fn start(&self, py: Python<'_>) -> PyResult<()> {
        self.repeat(py, None, |request, _| request.start().map(Some)).map(drop)
    }

    /// Whether it was started, and no wait has seen it end.
    fn is_running(&self, py: Python<'_>) -> PyResult<bool> {
        let is_running = self.repeat(py, None, |request, _| Ok(Some(request.data().is_none())))?;
        Ok(is_running == Some(true))
    }

    /// Waits, and leaves the outcome to a later wait: this one's caller may be gone.
    fn linger(&self, py: Python<'_>, timeout: Deadline) -> PyResult<()> {
        let step = |request: &mut Request<Held>, left| {
            Ok((request.try_wait(left) != Ok(false)).then_some(()))
        };
        self.repeat(py, Some(timeout), step).map(drop)
    }

    /// Returns whether it has finished.
    fn wait(&self, py: Python<'_>, timeout: Option<Deadline>) -> PyResult<bool> {
        let finished = self.repeat(py, timeout, |request, left| {
            let finished = if left.is_zero() { request.test() } else { request.try_wait(left) };
            Ok(finished?.then_some(()))
        });
        Ok(finished?.is_some())
    }
}

impl Drop for Collective {
    fn drop(&mut self) {
        let mut request = self.request.get_mut().unwrap_or_else(|it| it.into_inner()).take();
        // The group takes over the arrays of one that runs, under its lock.
        if request.as_mut().is_some_and(|it| it.data().is_none()) {
            daemons::protect();
            Python::attach(|py| py.detach(|| drop(request)));
        }
    }
}
