//! What receives give besides bytes.

use super::flavours::sender;
use super::receiver::delivered;
use crate::buffers::{Loan, frames_to_python, to_python};
use crate::errors::OrRaise;
use crate::waiting::{Caller, Deadline, Returned, Task};
use plait::shared;
use plait_base::{error, lock};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};
use std::sync::Mutex;

/// What is known of a tagged message besides its bytes.
#[pyclass(frozen, get_all, generic, module = "plait")]
pub struct Envelope {
    /// The sender's tag.
    pub tag: u64,
    /// The length in bytes.
    pub nbytes: usize,
    /// The endpoint that it came by.
    pub sender: Py<PyAny>,
}

impl Envelope {
    pub fn of(py: Python<'_>, caller: &Caller, it: plait::Envelope) -> PyResult<Self> {
        Ok(Self { tag: it.tag, nbytes: it.len, sender: sender(py, caller, it.sender)? })
    }
}

#[pymethods]
impl Envelope {
    fn __repr__(&self) -> String {
        format!("Envelope(tag={}, nbytes={}, sender={})", self.tag, self.nbytes, self.sender)
    }
}

/// What `am_send` sent.
#[pyclass(frozen, get_all, generic, module = "plait")]
pub struct ActiveMessage {
    /// The id that the sender gave it.
    id: u32,
    /// The header, as `bytes`.
    header: Py<PyAny>,
    /// The payload.
    payload: Py<PyAny>,
    /// The endpoint that it came by.
    sender: Py<PyAny>,
}

impl ActiveMessage {
    pub fn of(
        py: Python<'_>,
        caller: &Caller,
        it: shared::ActiveMessage,
        copy: bool,
    ) -> PyResult<Self> {
        Ok(Self {
            id: it.id,
            header: to_python(py, it.header, true)?,
            payload: to_python(py, it.payload, copy)?,
            sender: sender(py, caller, it.sender)?,
        })
    }
}

#[pymethods]
impl ActiveMessage {
    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let len = self.payload.bind(py).len()?;
        Ok(format!("<plait.ActiveMessage {} of {len} bytes from {}>", self.id, self.sender))
    }
}

/// An active message whose payload waits. Take that once, with `fetch_into`; dropping it declines.
#[pyclass(frozen, generic, module = "plait")]
pub struct Claim {
    /// The id that the sender gave it.
    #[pyo3(get)]
    id: u64,
    /// The header, as `bytes`.
    #[pyo3(get)]
    header: Py<PyAny>,
    /// The payload's length in bytes.
    #[pyo3(get)]
    nbytes: usize,
    /// The endpoint that it came by.
    #[pyo3(get)]
    sender: Py<PyAny>,
    waiting: Mutex<Option<shared::Claimed>>,
    caller: Caller,
}

impl Claim {
    pub fn of(py: Python<'_>, caller: Caller, it: shared::Claimed) -> PyResult<Self> {
        let Envelope { tag: id, nbytes, sender } = Envelope::of(py, &caller, it.envelope())?;
        let header = PyBytes::new(py, it.header()).into_py_any(py)?;
        Ok(Self { id, header, nbytes, sender, waiting: Mutex::new(Some(it)), caller })
    }
}

#[pymethods]
impl Claim {
    /// Receives the payload into a writable buffer or array, and gives its length in bytes.
    ///
    /// A longer one fills the buffer, and raises `TruncatedError`. The message is spent even if
    /// this fails or is cancelled.
    #[pyo3(signature = (buffer, *, timeout=None))]
    fn fetch_into(&self, buffer: &Bound<'_, PyAny>, timeout: Option<Deadline>) -> Returned {
        let (py, (loan, room)) = (buffer.py(), Loan::target(buffer)?);
        let spent = || error!(InvalidInput, "the payload has been fetched or declined");
        let claimed = lock(&self.waiting).take();
        let fetch = claimed.ok_or_else(spent).or_raise(py)?.fetch(room);
        let task = Task::lent(fetch, loan, |py, outcome, loan| {
            delivered(py, outcome, loan)?.transferred().into_py_any(py)
        });
        self.caller.run(py, timeout, task)
    }

    /// Drops the payload, unless it has been fetched. A sender that still waits gets `DeclinedError`.
    fn decline(&self) {
        let claimed = lock(&self.waiting).take();
        drop(claimed);
    }

    fn __repr__(&self) -> String {
        format!("<plait.Claim {} of {} bytes from {}>", self.id, self.nbytes, self.sender)
    }
}

/// A peer's call. Answer it once, with `reply` or `fail`; dropping it unanswered fails the call.
#[pyclass(frozen, generic, module = "plait")]
pub struct Request {
    /// The number that the caller gave.
    #[pyo3(get)]
    method: u32,
    /// The caller's frames.
    #[pyo3(get)]
    frames: Py<PyAny>,
    unanswered: Mutex<Option<shared::Request>>,
    caller: Caller,
}

impl Request {
    pub fn of(
        py: Python<'_>,
        caller: Caller,
        mut it: shared::Request,
        copy: bool,
    ) -> PyResult<Self> {
        let frames = frames_to_python(py, it.take_frames(), copy)?;
        Ok(Self { method: it.method(), frames, unanswered: Mutex::new(Some(it)), caller })
    }

    fn take(&self, py: Python<'_>) -> PyResult<shared::Request> {
        let request = lock(&self.unanswered).take();
        request.ok_or_else(|| error!(InvalidInput, "the request has been answered")).or_raise(py)
    }
}

#[pymethods]
impl Request {
    /// Ends the call with a list of buffers.
    #[pyo3(signature = (frames=None, *, timeout=None))]
    fn reply(
        &self,
        py: Python<'_>,
        frames: Option<&Bound<'_, PyAny>>,
        timeout: Option<Deadline>,
    ) -> Returned {
        let (loan, frames) = frames.map(Loan::sources).transpose()?.unwrap_or_default();
        self.caller.run(py, timeout, Task::silent(self.take(py)?.reply(frames), loan))
    }

    /// Ends the call with a `DeclinedError`, whose message is the first 4 KiB of `str(reason)`.
    #[pyo3(signature = (reason, *, timeout=None))]
    fn fail(&self, reason: &Bound<'_, PyAny>, timeout: Option<Deadline>) -> Returned {
        let (py, reason) = (reason.py(), reason.str()?);
        let refusal = self.take(py)?.fail(reason.to_string_lossy());
        self.caller.run(py, timeout, Task::silent(refusal, Loan::default()))
    }

    fn __repr__(&self) -> String {
        format!("<plait.Request for method {}>", self.method)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.frames)
    }
}
