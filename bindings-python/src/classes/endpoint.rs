//! The verbs of an endpoint. Those of its stream and of remote memory have their work done elsewhere.

use super::memory::RemoteKey;
use super::messages::Request;
use super::one_sided::{self, Change};
use super::receiver::Peer;
use super::stream;
use crate::buffers::{Loan, View, bundle, frames_to_python};
use crate::errors::OrRaise;
use crate::waiting::{Caller, Deadline, Returned, Task};
use crate::{counters, daemons, values};
use plait::Buffer;
use plait::counters::Scope;
use plait::shared::{Connection, Operation};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

/// What `plait.Endpoint` and `plait.blocking.Endpoint` have in common.
#[pyclass(frozen, subclass, extends = super::receiver::Receiver, module = "plait._native")]
pub struct EndpointBase {
    pub caller: Caller,
    pub peer: Peer,
}

impl EndpointBase {
    #[inline]
    pub fn connection(&self, py: Python<'_>) -> PyResult<&Connection> {
        self.peer.connection(py)
    }

    /// Runs an operation that has neither memory nor a result.
    fn simply(
        &self,
        py: Python<'_>,
        timeout: Option<Deadline>,
        start: fn(&Connection) -> Operation<()>,
    ) -> Returned {
        self.caller.run(py, timeout, Task::silent(start(self.connection(py)?), Loan::default()))
    }

    /// Sends, as one tagged message, the buffers that a function of a Python module makes.
    fn send_encoded(
        &self,
        object: &Bound<'_, PyAny>,
        tag: u64,
        timeout: Option<Deadline>,
        module: &str,
        join: fn(Vec<Buffer>) -> Buffer,
    ) -> Returned {
        daemons::protect();
        let py = object.py();
        let (loan, parts) = Loan::sources(&py.import(module)?.call_method1("encode", (object,))?)?;
        let send = self.connection(py)?.tag_send(tag, join(parts));
        self.caller.run(py, timeout, Task::silent(send, loan))
    }

    /// Starts a graceful close. Closing again waits for that, and is no error after it.
    pub fn start_close(&self) -> Operation<()> {
        self.peer.connection.as_ref().map_or_else(Operation::over, Connection::close_once)
    }
}

#[pymethods]
impl EndpointBase {
    /// Sends the bytes of a buffer or array, in C order, as one message.
    ///
    /// A small message is mostly over at once, and a large one when the peer has received it. With
    /// `sync=True` any message waits for its receive. An array on a GPU is read after the work that
    /// is queued on its library's current stream now.
    #[pyo3(signature = (data, tag=0, *, sync=false, timeout=None))]
    fn send(
        &self,
        data: &Bound<'_, PyAny>,
        tag: u64,
        sync: bool,
        timeout: Option<Deadline>,
    ) -> Returned {
        let (py, (loan, data)) = (data.py(), Loan::source(data)?);
        let to = self.connection(py)?;
        let send = if sync { to.tag_send_sync(tag, data) } else { to.tag_send(tag, data) };
        self.caller.run(py, timeout, Task::silent(send, loan))
    }

    /// Sends an array of NumPy's, of DLPack's or on a GPU with its dtype and shape, for `recv_array`.
    #[pyo3(signature = (array, tag=0, *, timeout=None))]
    fn send_array(
        &self,
        array: &Bound<'_, PyAny>,
        tag: u64,
        timeout: Option<Deadline>,
    ) -> Returned {
        self.send_encoded(array, tag, timeout, "plait._arrays", Buffer::from_parts)
    }

    /// Sends any object that can be pickled, for `recv_pickle`. Its large buffers are not copied.
    #[pyo3(signature = (obj, tag=0, *, timeout=None))]
    fn send_pickle(&self, obj: &Bound<'_, PyAny>, tag: u64, timeout: Option<Deadline>) -> Returned {
        self.send_encoded(obj, tag, timeout, "plait._pickles", bundle::pack)
    }

    /// Sends an active message: an id below 0xffffff00, a payload, and a header of up to 32 KiB.
    #[pyo3(signature = (id, payload, *, header=None, timeout=None))]
    fn am_send(
        &self,
        id: u32,
        payload: &Bound<'_, PyAny>,
        header: Option<&Bound<'_, PyAny>>,
        timeout: Option<Deadline>,
    ) -> Returned {
        let (py, (loan, payload)) = (payload.py(), Loan::source(payload)?);
        let header = header.map(View::copy_of).transpose()?.unwrap_or_default();
        let send = self.connection(py)?.am_send(id, &header, payload);
        self.caller.run(py, timeout, Task::silent(send, loan))
    }

    /// Sends a list of buffers as one message, for `recv_frames`.
    #[pyo3(signature = (frames, *, timeout=None))]
    fn send_frames(&self, frames: &Bound<'_, PyAny>, timeout: Option<Deadline>) -> Returned {
        let (py, (loan, frames)) = (frames.py(), Loan::sources(frames)?);
        self.caller.run(py, timeout, Task::silent(self.connection(py)?.send_frames(frames), loan))
    }

    /// Receives the list that `send_frames` sent. `copy` is as for `recv`.
    #[pyo3(signature = (*, copy=true, timeout=None))]
    fn recv_frames(&self, py: Python<'_>, copy: bool, timeout: Option<Deadline>) -> Returned {
        let receive = self.connection(py)?.recv_frames();
        self.caller.run(
            py,
            timeout,
            Task::new(receive, move |py, it| frames_to_python(py, it, copy)),
        )
    }

    /// Sends a message of Dask's.
    fn _send_bundle(&self, parts: &Bound<'_, PyAny>) -> Returned {
        let (py, (loan, parts)) = (parts.py(), Loan::sources(parts)?);
        if loan.has_gpu_memory() {
            let why = "Dask's frames arrive in host memory, so none can be on a GPU";
            return Err(PyTypeError::new_err(format!("{why}: use the dask serializer, not cuda")));
        }
        let (header, payload) = bundle::pack_active(parts).or_raise(py)?;
        let send = self.connection(py)?.am_send(0, &header, payload);
        self.caller.run(py, None, Task::silent(send, loan))
    }

    /// Receives a message of Dask's.
    #[pyo3(signature = (timeout=None))]
    fn _recv_bundle(&self, py: Python<'_>, timeout: Option<Deadline>) -> Returned {
        let task = Task::new(self.connection(py)?.am_recv(), |py, message| {
            bundle::unpack_active(py, message, "Dask")?.into_py_any(py)
        });
        self.caller.run(py, timeout, task)
    }

    /// Sends a request, and gives the frames of its reply. Any number of calls may be pending.
    ///
    /// `method` is a number for the peer to interpret. It raises `DeclinedError` if the peer fails
    /// the request or drops it. `copy` is as for `recv`.
    #[pyo3(signature = (method, frames=None, *, copy=true, timeout=None))]
    fn call(
        &self,
        py: Python<'_>,
        method: u32,
        frames: Option<&Bound<'_, PyAny>>,
        copy: bool,
        timeout: Option<Deadline>,
    ) -> Returned {
        let (loan, frames) = frames.map(Loan::sources).transpose()?.unwrap_or_default();
        let call = self.connection(py)?.call(method, frames);
        let task = Task::lent(call, loan, move |py, reply, _| {
            frames_to_python(py, reply.or_raise(py)?, copy)
        });
        self.caller.run(py, timeout, task)
    }

    /// Receives the `Request` of the peer's next `call`. `copy` is as for `recv`.
    #[pyo3(signature = (*, copy=true, timeout=None))]
    fn recv_request(&self, py: Python<'_>, copy: bool, timeout: Option<Deadline>) -> Returned {
        let (receive, caller) = (self.connection(py)?.recv_request(), self.caller.clone());
        let task =
            Task::new(receive, move |py, it| Request::of(py, caller, it, copy)?.into_py_any(py));
        self.caller.run(py, timeout, task)
    }

    /// Appends bytes to the stream. If it fails or times out, the exception's `transferred` tells
    /// how many of them went.
    #[pyo3(signature = (data, *, timeout=None))]
    fn write(&self, data: &Bound<'_, PyAny>, timeout: Option<Deadline>) -> Returned {
        stream::write(self, data, timeout)
    }

    /// Reads from one to `nbytes` bytes of the stream, or none at its graceful end.
    #[pyo3(signature = (nbytes=65536, *, timeout=None))]
    fn read(&self, py: Python<'_>, nbytes: isize, timeout: Option<Deadline>) -> Returned {
        stream::read(self, py, nbytes, false, timeout)
    }

    /// Reads `nbytes` bytes of the stream. If that ends first, the exception's `partial` has the
    /// bytes that there were. A timeout or a cancellation leaves them in the stream.
    #[pyo3(signature = (nbytes, *, timeout=None))]
    fn readexactly(&self, py: Python<'_>, nbytes: isize, timeout: Option<Deadline>) -> Returned {
        stream::read(self, py, nbytes, true, timeout)
    }

    /// As `read`, into a writable buffer or array. It gives the count of bytes. With `fill=True`
    /// it is as `readexactly`, and the exception's `transferred` tells how far it came.
    #[pyo3(signature = (buffer, *, fill=false, timeout=None))]
    fn readinto(
        &self,
        buffer: &Bound<'_, PyAny>,
        fill: bool,
        timeout: Option<Deadline>,
    ) -> Returned {
        stream::read_into(self, buffer, fill, timeout)
    }

    /// Writes `data` into the peer's region. It is over when `data` is free; only a `flush` says
    /// that the bytes are there, or that the owner refused them.
    #[pyo3(signature = (key, offset, data, *, timeout=None))]
    fn put(
        &self,
        key: &RemoteKey,
        offset: usize,
        data: &Bound<'_, PyAny>,
        timeout: Option<Deadline>,
    ) -> Returned {
        let (py, (loan, data)) = (data.py(), Loan::source(data)?);
        self.caller.run(
            py,
            timeout,
            Task::silent(self.connection(py)?.put(&key.0, offset, data), loan),
        )
    }

    /// Reads `nbytes` bytes of the peer's region.
    #[pyo3(signature = (key, offset, nbytes, *, timeout=None))]
    fn get(
        &self,
        py: Python<'_>,
        key: &RemoteKey,
        offset: usize,
        nbytes: usize,
        timeout: Option<Deadline>,
    ) -> Returned {
        one_sided::get(self, py, &key.0, offset, nbytes, timeout)
    }

    /// Fills a writable buffer or array from the peer's region.
    #[pyo3(signature = (key, offset, buffer, *, timeout=None))]
    fn get_into(
        &self,
        key: &RemoteKey,
        offset: usize,
        buffer: &Bound<'_, PyAny>,
        timeout: Option<Deadline>,
    ) -> Returned {
        one_sided::get_into(self, &key.0, offset, buffer, timeout)
    }

    /// Changes an aligned word of `size` bytes, 4 or 8, in the peer's region. It is over as `put` is.
    ///
    /// `op` is "add", "and", "or", "xor" or "swap". A negative value is its two's complement.
    #[pyo3(signature = (key, offset, op, value, *, size=8, timeout=None))]
    #[expect(clippy::too_many_arguments)]
    fn atomic(
        &self,
        py: Python<'_>,
        key: &RemoteKey,
        offset: usize,
        op: &str,
        value: i128,
        size: u32,
        timeout: Option<Deadline>,
    ) -> Returned {
        Change::named(py, op, value, size)?.post(self, py, &key.0, offset, timeout)
    }

    /// As `atomic`, and gives the word's earlier value, unsigned.
    #[pyo3(signature = (key, offset, op, value, *, size=8, timeout=None))]
    #[expect(clippy::too_many_arguments)]
    fn fetch_atomic(
        &self,
        py: Python<'_>,
        key: &RemoteKey,
        offset: usize,
        op: &str,
        value: i128,
        size: u32,
        timeout: Option<Deadline>,
    ) -> Returned {
        Change::named(py, op, value, size)?.fetch(self, py, &key.0, offset, timeout)
    }

    /// Stores `new` in a word if that is `expected`, atomically, and gives its earlier value.
    #[pyo3(signature = (key, offset, expected, new, *, size=8, timeout=None))]
    #[expect(clippy::too_many_arguments)]
    fn compare_swap(
        &self,
        py: Python<'_>,
        key: &RemoteKey,
        offset: usize,
        expected: i128,
        new: i128,
        size: u32,
        timeout: Option<Deadline>,
    ) -> Returned {
        Change::compare_swap(py, expected, new, size)?.fetch(self, py, &key.0, offset, timeout)
    }

    /// Waits until the earlier puts, gets and atomics are complete at the peer.
    #[pyo3(signature = (*, timeout=None))]
    fn flush(&self, py: Python<'_>, timeout: Option<Deadline>) -> Returned {
        self.simply(py, timeout, Connection::flush)
    }

    /// Sends no more messages of any kind, after the earlier ones. The peer may go on sending.
    #[pyo3(signature = (*, timeout=None))]
    fn shutdown(&self, py: Python<'_>, timeout: Option<Deadline>) -> Returned {
        self.simply(py, timeout, Connection::shutdown)
    }

    /// Waits until the peer has closed or shut down. What it sent may still wait to be received.
    #[pyo3(signature = (*, timeout=None))]
    fn wait_ended(&self, py: Python<'_>, timeout: Option<Deadline>) -> Returned {
        self.simply(py, timeout, Connection::ended)
    }

    /// Closes gracefully. Once this has succeeded the peer gets every message, even if this
    /// process exits. A timeout closes by force, while a cancelled close goes on, and a
    /// further one then waits for it.
    #[pyo3(signature = (*, timeout=None))]
    fn close(&self, py: Python<'_>, timeout: Option<Deadline>) -> Returned {
        self.caller.run(py, timeout, Task::silent(self.start_close(), Loan::default()))
    }

    /// Closes by force, without waiting. Pending operations raise `AbortedError`, and the peer's
    /// `PeerLostError`.
    fn abort(&self) {
        self.peer.connection.iter().for_each(Connection::abort);
    }

    /// Whether no more can come from the peer, because either side has closed or the peer is lost.
    #[getter]
    fn ended(&self) -> bool {
        let has_ended = |it: &Connection| it.ended().try_wait(Duration::ZERO).is_some();
        self.peer.connection.as_ref().is_none_or(has_ended)
    }

    /// The `Path` to the peer. It is `None` before the connection is made and after it is closed.
    #[getter]
    fn path(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        let path = self.peer.connection.as_ref().and_then(Connection::path);
        path.map(|path| values::path(py, &path)).transpose()
    }

    /// Reads this endpoint's share of a counter, until it is closed: see `Worker.counter`.
    #[pyo3(signature = (counter, /))]
    fn counter(&self, counter: &Bound<'_, PyAny>) -> PyResult<u64> {
        counters::read(self.caller.home.open(counter.py())?, counter, Scope::Endpoint(self.peer.id))
    }

    /// Reads every counter that an endpoint has, and gives the values by name.
    fn counters<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        counters::read_all(py, self.caller.home.open(py)?, Scope::Endpoint(self.peer.id))
    }

    fn __eq__(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.caller.home, &other.caller.home) && self.peer.id == other.peer.id
    }

    fn __hash__(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (Arc::as_ptr(&self.caller.home), self.peer.id).hash(&mut hasher);
        hasher.finish()
    }

    fn __repr__(&self) -> String {
        let module = if self.caller.blocks { "plait.blocking" } else { "plait" };
        match self.peer.connection.as_ref().and_then(Connection::path) {
            Some(path) => {
                let to = path.peer_addr.map(|it| format!(" to {it}")).unwrap_or_default();
                format!("<{module}.Endpoint{to} by {}>", path.transport)
            }
            None => format!("<{module}.Endpoint, not connected>"),
        }
    }
}
