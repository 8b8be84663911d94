//! The native half of a listener, and the clients that come to it.

use super::flavours::endpoint;
use super::worker::WorkerBase;
use crate::errors::OrRaise;
use crate::values;
use crate::waiting::{Caller, Deadline, Returned, Task};
use plait::shared;
use plait_base::{error, lock};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use std::sync::Mutex;

/// The socket of a `Listener`.
#[pyclass(frozen, module = "plait._native")]
pub struct Acceptor {
    pub listener: shared::Listener,
    pub caller: Caller,
}

#[pymethods]
impl Acceptor {
    #[getter]
    fn address(&self) -> (String, u16) {
        values::host_and_port(self.listener.local_addr())
    }

    fn accept(&self, py: Python<'_>, timeout: Option<Deadline>) -> Returned {
        let caller = self.caller.clone();
        let task = Task::new(self.listener.accept(), move |py, it| endpoint(py, &caller, it));
        self.caller.run(py, timeout, task)
    }

    fn incoming(&self, py: Python<'_>, timeout: Option<Deadline>) -> Returned {
        let caller = self.caller.clone();
        let task = Task::new(self.listener.incoming(), |py, client| {
            let (client_id, path) = (client.client_id(), values::path(py, client.path())?);
            Incoming { client_id, path, undecided: Mutex::new(Some(client)), caller }
                .into_py_any(py)
        });
        self.caller.run(py, timeout, task)
    }

    fn close(&self) {
        self.listener.close();
    }
}

/// A client that waits to be accepted or rejected. If it is dropped, the client's `connect` fails.
#[pyclass(frozen, generic, module = "plait")]
pub struct Incoming {
    /// The id that the client gave to `connect`.
    #[pyo3(get)]
    client_id: u64,
    /// The client's address, and the transport that it would use.
    #[pyo3(get)]
    path: Py<PyAny>,
    undecided: Mutex<Option<shared::Incoming>>,
    caller: Caller,
}

impl Incoming {
    fn take(&self, py: Python<'_>) -> PyResult<shared::Incoming> {
        let client = lock(&self.undecided).take();
        let decided = || error!(InvalidInput, "the client has been accepted or rejected");
        client.ok_or_else(decided).or_raise(py)
    }
}

#[pymethods]
impl Incoming {
    /// Lets the client in, and gives its endpoint. It does not wait.
    ///
    /// The endpoint is the listener's worker's, or else that of `worker` and of its flavour. So one
    /// listener can feed a worker for each thread.
    #[pyo3(signature = (*, worker=None))]
    fn accept(&self, py: Python<'_>, worker: Option<&WorkerBase>) -> Returned {
        let caller = worker.map_or(&self.caller, |it| &it.caller);
        let worker = caller.home.open(py)?;
        endpoint(py, caller, self.take(py)?.accept_on(worker).or_raise(py)?)
    }

    /// Turns the client away. Its `connect` raises `RejectedError`.
    fn reject(&self, py: Python<'_>) -> PyResult<()> {
        self.take(py)?.reject().or_raise(py)
    }
}
