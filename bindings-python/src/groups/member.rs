//! A group, with what its Python objects share, and the way into it and back.

use crate::errors::exception;
use crate::{daemons, process};
use plait::group::Group;
use plait::internal::check_may_wait;
use plait::{Error, ErrorKind, Result};
use plait_base::lock;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

thread_local! {
    /// What a signal's handler raised during this thread's wait.
    static INTERRUPTION: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Runs the handlers of signals that have come, if this is a thread of the program's.
pub fn is_interrupted() -> bool {
    // SAFETY: both may be asked at any time, and the second while there is an interpreter.
    let is_the_programs = unsafe {
        pyo3::ffi::Py_IsInitialized() != 0 && !pyo3::ffi::PyGILState_GetThisThreadState().is_null()
    };
    let check = || Python::try_attach(|py| py.check_signals().and_then(|()| process::tend(py)));
    let raised = is_the_programs.then(check).flatten().and_then(PyResult::err);
    raised.map(|it| INTERRUPTION.set(Some(it))).is_some()
}

/// What a function of the program's raised. The lock is held only with the GIL.
#[derive(Clone, Default)]
pub struct Cause(Arc<Mutex<Option<PyErr>>>);

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Cause {
    /// Calls into Python from any thread that lacks the GIL.
    pub fn catch(&self, call: impl FnOnce(Python<'_>) -> PyResult<()>) -> Result<(), Failure> {
        daemons::protect();
        let outcome = Python::try_attach(|py| {
            call(py).map_err(|raised| {
                let text = raised.to_string();
                let _earlier = lock(&self.0).replace(raised);
                text.into()
            })
        });
        outcome.unwrap_or_else(|| Err("the interpreter has ended".into()))
    }

    /// Lets go of the exception, whose traceback may refer to the group.
    pub fn clear(&self) {
        let _raised = lock(&self.0).take();
    }

    /// The exception for an error of a call that has just returned on this thread.
    #[cold]
    pub fn exception(&self, py: Python<'_>, error: Error) -> PyErr {
        if let Some(interruption) = INTERRUPTION.take() {
            return interruption;
        }
        let cause = match error.kind() {
            ErrorKind::Callback => lock(&self.0).as_ref().map(|it| it.clone_ref(py)),
            _ => None,
        };
        match cause {
            // Ctrl-C and `sys.exit` stay what they are.
            Some(cause) if !cause.is_instance_of::<PyException>(py) => {
                self.clear();
                cause
            }
            Some(cause) => {
                let raised = exception(py, error);
                raised.set_cause(py, Some(cause));
                raised
            }
            None => exception(py, error),
        }
    }
}

/// It lives as long as the group's object or any of its collectives' objects.
pub struct Member {
    pub group: Arc<Group>,
    pub cause: Cause,
    /// The error with which the group ended has been raised.
    is_told: AtomicBool,
}

impl Member {
    pub fn new(group: Group) -> Arc<Self> {
        let (group, (cause, is_told)) = (Arc::new(group), Default::default());
        process::current().groups.enrol(&group);
        Arc::new(Self { group, cause, is_told })
    }

    /// Uses the group, without the GIL.
    #[inline]
    pub fn enter<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&Group) -> Result<T> + Send,
    ) -> PyResult<T> {
        daemons::protect();
        let outcome = py.detach(|| call(&self.group).inspect_err(|error| self.note(error)));
        let outcome = outcome.map_err(|error| self.cause.exception(py, error))?;
        // A handler's exception came too late to stop the call.
        INTERRUPTION.take().map_or(Ok(outcome), Err)
    }

    #[cold]
    fn note(&self, error: &Error) {
        // A reduction gets the same refusal from both.
        let is_end = check_may_wait().is_ok() && self.group.check().is_err_and(|end| end == *error);
        self.is_told.fetch_or(is_end, Relaxed);
    }

    /// Closes the group. A failure that the program has been told of is no news.
    pub fn close(&self, py: Python<'_>) -> PyResult<()> {
        let closed = self.enter(py, |group| match group.close() {
            Err(_) if self.is_told.load(Relaxed) => Ok(()),
            closed => closed,
        });
        self.cause.clear();
        closed
    }

    pub fn abort(&self, py: Python<'_>) -> PyResult<()> {
        self.enter(py, Group::abort)?;
        // It has ended, so this only tells how.
        _ = self.close(py);
        Ok(())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        process::current().groups.dismiss(&self.group);
    }
}
