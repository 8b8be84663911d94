//! The verbs of a worker.

use super::flavours::endpoint;
use super::listener::Acceptor;
use super::memory::Region;
use super::receiver::Receiver;
use crate::buffers::{Loan, View};
use crate::counters;
use crate::daemons;
use crate::errors::{OrRaise, not_connected};
use crate::home::Home;
use crate::settings::context;
use crate::waiting::{Caller, Deadline, Returned, Task};
use plait::counters::Scope;
use plait::shared::{Connection, Operation};
use plait::{Address, ConnectOptions, SharedWorker};
use plait_base::error;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

/// What `plait.Worker` and `plait.blocking.Worker` have in common.
#[pyclass(frozen, subclass, extends = Receiver, module = "plait._native")]
pub struct WorkerBase {
    pub caller: Caller,
}

fn port_number(py: Python<'_>, port: i64) -> PyResult<u16> {
    let wrong = |_| error!(InvalidInput, "a port is from 0 to 65535, not {port}");
    u16::try_from(port).map_err(wrong).or_raise(py)
}

/// `host:port`, with the brackets that an IPv6 address needs.
fn socket_address(py: Python<'_>, host: &str, port: i64) -> PyResult<String> {
    let (port, is_bare_v6) = (port_number(py, port)?, host.contains(':') && !host.starts_with('['));
    Ok(if is_bare_v6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
}

/// A name is refused, since looking it up could hold up an event loop.
fn local_addr(py: Python<'_>, host: &str, port: i64) -> PyResult<SocketAddr> {
    let wrong = |_| error!(InvalidInput, "local_address needs an IP address, not {host:?}");
    socket_address(py, host, port)?.parse().map_err(wrong).or_raise(py)
}

impl WorkerBase {
    pub fn new(
        py: Python<'_>,
        settings: Option<&Bound<'_, PyDict>>,
        blocks: bool,
    ) -> PyResult<PyClassInitializer<Self>> {
        let caller = Caller { home: Home::new(py, context(py, settings)?)?, blocks };
        let receiver = Receiver { caller: caller.clone(), peer: None };
        Ok(PyClassInitializer::from(receiver).add_subclass(Self { caller }))
    }

    fn connecting(
        &self,
        py: Python<'_>,
        operation: Operation<Connection>,
        timeout: Option<Deadline>,
    ) -> Returned {
        let caller = self.caller.clone();
        let task = Task::lent(operation, Loan::default(), move |py, connection, _| {
            endpoint(py, &caller, connection.map_err(|why| not_connected(py, why))?)
        });
        self.caller.run(py, timeout, task)
    }
}

#[pymethods]
impl WorkerBase {
    /// Connects to the listener at a host's name or address, and gives the endpoint once the
    /// listener has accepted. That can see `client_id` first.
    ///
    /// `local_address` is the IP address and the port to connect from, where port 0 is any free one.
    #[pyo3(signature = (host, port, *, client_id=0, local_address=None, timeout=None))]
    fn connect(
        &self,
        py: Python<'_>,
        host: &str,
        port: i64,
        client_id: u64,
        local_address: Option<(String, i64)>,
        timeout: Option<Deadline>,
    ) -> Returned {
        let (to, mut options) = (socket_address(py, host, port)?, ConnectOptions::default());
        if let Some((host, port)) = local_address {
            options = options.local_addr(local_addr(py, &host, port)?);
        }
        let connect = self.caller.home.open(py)?.connect_with(to, options.client_id(client_id));
        self.connecting(py, connect, timeout)
    }

    /// An empty host is every interface.
    fn _bind(&self, py: Python<'_>, host: &str, port: i64, backlog: u32) -> PyResult<Acceptor> {
        let (addr, port) = (socket_address(py, host, port)?, port_number(py, port)?);
        // The first takes both versions of IP. The second is for a host that has no IPv6.
        let any = [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
        let worker = self.caller.home.open(py)?;
        daemons::protect();
        let listen = || match host {
            "" => worker.listen_with_backlog(&any[..], backlog),
            _ => worker.listen_with_backlog(addr, backlog),
        };
        let listener = py.detach(listen).or_raise(py)?;
        self.caller.join_loop(py)?;
        Ok(Acceptor { listener, caller: self.caller.clone() })
    }

    /// The bytes by which `connect_worker` reaches this worker. Whoever has them can connect,
    /// unless a secret or a certificate is required.
    #[getter]
    fn address<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let address = self.caller.home.open(py)?.address().or_raise(py)?;
        self.caller.join_loop(py)?;
        Ok(PyBytes::new(py, address.as_bytes()))
    }

    /// Gives an endpoint to the worker with this `address`, without waiting: it connects when it
    /// is first used. It pairs with the endpoint that the peer makes to this worker.
    fn connect_worker(&self, address: &Bound<'_, PyAny>) -> Returned {
        let py = address.py();
        let address = Address::from_bytes(&View::copy_of(address)?).or_raise(py)?;
        self.caller.join_loop(py)?;
        endpoint(
            py,
            &self.caller,
            self.caller.home.open(py)?.connect_worker(&address).or_raise(py)?,
        )
    }

    /// Gives the endpoint of the next peer that has connected to this worker's `address` unasked.
    #[pyo3(signature = (*, timeout=None))]
    fn joined(&self, py: Python<'_>, timeout: Option<Deadline>) -> Returned {
        self.connecting(py, self.caller.home.open(py)?.joined(), timeout)
    }

    /// Makes a `Region` of new, zeroed memory, which by default allows everything. Local peers map
    /// host memory, and need nothing of this process.
    ///
    /// `memory_type` is "host", "pinned", "cuda" or "managed". For the last three `gpu` is a
    /// device's number, by default that of the one which is current on this thread, or else 0.
    #[pyo3(signature = (nbytes, rights=None, *, memory_type="host", gpu=None))]
    fn allocate(
        &self,
        py: Python<'_>,
        nbytes: usize,
        rights: Option<&Bound<'_, PyAny>>,
        memory_type: &str,
        gpu: Option<u32>,
    ) -> PyResult<Region> {
        Region::allocate(py, &self.caller.home.context, nbytes, rights, memory_type, gpu)
    }

    /// Makes a `Region` of a contiguous buffer or array, which is held in place meanwhile. By
    /// default it allows all that the memory does. For an array on a GPU it waits for the stream.
    #[pyo3(signature = (memory, rights=None))]
    fn register(
        &self,
        memory: &Bound<'_, PyAny>,
        rights: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Region> {
        Region::register(&self.caller.home.context, memory, rights)
    }

    /// Makes what follows on each endpoint take effect after the earlier puts, gets and atomics
    /// there. It does not wait.
    fn fence(&self, py: Python<'_>) -> PyResult<()> {
        self.caller.home.open(py).map(SharedWorker::fence)
    }

    /// Flushes every endpoint, and raises the first failure.
    #[pyo3(signature = (*, timeout=None))]
    fn flush(&self, py: Python<'_>, timeout: Option<Deadline>) -> Returned {
        let flush = self.caller.home.open(py)?.flush_all();
        self.caller.run(py, timeout, Task::silent(flush, Loan::default()))
    }

    /// Starts a thread that serves the peers while the program computes. It never needs the GIL.
    fn start_progress_thread(&self, py: Python<'_>) -> PyResult<()> {
        self.caller.home.open(py)?.start_progress_thread().or_raise(py)
    }

    /// Closes the listeners and, gracefully, the endpoints. A timeout closes those by force.
    ///
    /// Pending operations raise `ClosedError`, but detached sends are waited for.
    #[pyo3(signature = (*, timeout=None))]
    fn close(&self, py: Python<'_>, timeout: Option<Deadline>) -> Returned {
        let home = self.caller.home.clone();
        let task = Task::lent(home.close(), Loan::default(), move |py, closed, _| {
            home.worker.abort_all().and(closed).map(|()| py.None()).or_raise(py)
        });
        self.caller.run(py, timeout, task)
    }

    fn _close_in_background(&self) {
        drop(self.caller.home.close());
    }

    /// As `close`, but by force and without waiting.
    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        self.caller.home.mark_closed();
        self.caller.home.worker.abort_all().or_raise(py)
    }

    /// Reads a counter, given by its name, its index or its `Counter`. The last two take constant time.
    ///
    /// The value is the whole worker's, with the endpoints that are gone, or else the share of those
    /// on a `transport`, such as "tcp". Frames and calls count as active messages.
    #[pyo3(signature = (counter, /, *, transport=None))]
    fn counter(&self, counter: &Bound<'_, PyAny>, transport: Option<&str>) -> PyResult<u64> {
        let scope = transport.map_or(Scope::Worker, Scope::Transport);
        counters::read(self.caller.home.open(counter.py())?, counter, scope)
    }

    /// Reads every counter that the worker or a `transport` has, and gives the values by name.
    #[pyo3(signature = (*, transport=None))]
    fn counters<'py>(
        &self,
        py: Python<'py>,
        transport: Option<&str>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let scope = transport.map_or(Scope::Worker, Scope::Transport);
        counters::read_all(py, self.caller.home.open(py)?, scope)
    }

    /// Zeroes every total of the worker, its transports and its endpoints, and lowers each peak to
    /// its level.
    fn reset_counters(&self, py: Python<'_>) -> PyResult<()> {
        self.caller.home.open(py)?.reset_counters().or_raise(py)
    }

    /// The value of every setting, as text. A secret is "(hidden)".
    #[getter]
    fn settings<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.caller.home.context.settings().iter().map(|it| (it.name, it.value)).into_py_dict(py)
    }
}
