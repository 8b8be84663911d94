//! The plain values of `plait._values`. They take keywords only, so that they can gain fields.

use crate::waiting::Returned;
use plait::Path;
use plait::counters::{Counter, Kind};
use plait::info::GpuInfo;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};
use std::net::SocketAddr;

macro_rules! value {
    ($py:ident, $class:literal, $($field:ident: $value:expr),* $(,)?) => {{
        let fields = PyDict::new($py);
        $(fields.set_item(stringify!($field), $value)?;)*
        Ok($py.import("plait._values")?.call_method($class, (), Some(&fields))?.unbind())
    }};
}

pub fn host_and_port(addr: SocketAddr) -> (String, u16) {
    (addr.ip().to_string(), addr.port())
}

pub fn path(py: Python<'_>, path: &Path) -> Returned {
    value!(py, "Path",
        transport: path.transport,
        devices: PyTuple::new(py, &path.devices)?,
        direct_copy: path.direct_copy,
        local_address: path.local_addr.map(host_and_port),
        peer_address: path.peer_addr.map(host_and_port),
        passed_over: path.passed_over.iter().cloned().into_py_dict(py)?,
        authenticated: path.authenticated,
        encrypted: path.encrypted,
    )
}

pub fn gpu(py: Python<'_>, gpu: &GpuInfo) -> Returned {
    value!(py, "Gpu",
        ordinal: gpu.ordinal,
        name: &gpu.name,
        memory: gpu.memory,
        dma_buf: gpu.dma_buf,
    )
}

pub fn counter(py: Python<'_>, counter: Counter) -> Returned {
    let kind = match counter.kind() {
        Kind::Total => "total",
        Kind::Peak => "peak",
        _ => "level",
    };
    value!(py, "Counter",
        index: counter.index(),
        name: counter.name(),
        unit: counter.unit(),
        help: counter.help(),
        kind: kind,
        per_endpoint: counter.is_per_endpoint(),
    )
}
