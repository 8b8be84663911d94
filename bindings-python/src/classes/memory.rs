//! Regions, their keys, and the GPUs that they can lie on.

use crate::buffers::{Block, View};
use crate::errors::{OrRaise, exception};
use crate::{daemons, values};
use plait::{Context, MemoryType, Rights};
use plait_base::{error, lock};
use pyo3::exceptions::PyAttributeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyType};
use std::ffi::c_int;
use std::sync::{Mutex, OnceLock};

/// In the order of the bits of `plait.Rights`.
const RIGHTS: [Rights; 3] = [Rights::READ, Rights::WRITE, Rights::ATOMIC];

fn rights_from(py: Python<'_>, flags: &Bound<'_, PyAny>) -> PyResult<Rights> {
    let class = py.import("plait._values")?.getattr("Rights")?;
    let bits: u8 = class.call1((flags,))?.getattr("value")?.extract()?;
    let chosen = (0..RIGHTS.len()).filter(|place| bits >> place & 1 == 1);
    Ok(chosen.fold(Rights::NONE, |all, place| all | RIGHTS[place]))
}

/// Starts the CUDA driver, and lists its devices as `Gpu`s. It makes no context. With no driver or
/// no device it raises `UnsupportedError`, which says why.
#[pyfunction]
pub fn gpus(py: Python<'_>) -> PyResult<Vec<Py<PyAny>>> {
    daemons::protect();
    py.detach(plait::info::gpus).or_raise(py)?.iter().map(|it| values::gpu(py, it)).collect()
}

/// Lets a peer reach a region. `bytes(key)` is for sending it, and `RemoteKey(data)` reads that.
///
/// Read a key once and keep it: its first use maps a local peer's allocation.
#[pyclass(frozen, eq, hash, module = "plait")]
#[derive(PartialEq, Hash)]
pub struct RemoteKey(pub plait::RemoteKey);

#[pymethods]
impl RemoteKey {
    #[new]
    #[pyo3(signature = (data, /))]
    fn new(data: &Bound<'_, PyAny>) -> PyResult<Self> {
        plait::RemoteKey::from_bytes(&View::copy_of(data)?).map(Self).or_raise(data.py())
    }

    /// The region's length in bytes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.len()
    }

    /// What the region allows.
    #[getter]
    fn rights<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let bit = |place: usize| u8::from(self.0.rights().contains(RIGHTS[place])) << place;
        py.import("plait._values")?
            .call_method1("Rights", ((0..RIGHTS.len()).map(bit).sum::<u8>(),))
    }

    fn __bytes__<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, self.0.as_bytes())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (Bound<'py, PyBytes>,)) {
        (py.get_type::<Self>(), (self.__bytes__(py),))
    }

    fn __repr__(&self) -> String {
        format!("<plait.RemoteKey of {} bytes, {:?}>", self.0.len(), self.0.rights())
    }
}

/// Memory that peers with its `key` may reach, until it is closed or dropped.
///
/// It is a buffer: use `memoryview(region)` or `numpy.frombuffer(region)`. Those stay valid after
/// the region's end. On a GPU it has `__cuda_array_interface__` instead, for `cupy.asarray(region)`
/// and its like.
#[pyclass(frozen, weakref, module = "plait")]
pub struct Region {
    /// The key to give to peers.
    #[pyo3(get)]
    key: Py<RemoteKey>,
    /// In this order, so that peers lose their access before the memory goes.
    open: Mutex<Option<(plait::Region, Py<Block>)>>,
    memory_type: MemoryType,
    /// An array that was made from the interface keeps this object, and never says when it is done.
    exported: OnceLock<Py<Block>>,
}

impl Region {
    pub fn allocate(
        py: Python<'_>,
        context: &Context,
        len: usize,
        rights: Option<&Bound<'_, PyAny>>,
        memory_type: &str,
        gpu: Option<u32>,
    ) -> PyResult<Self> {
        daemons::protect();
        let rights = rights.map_or(Ok(Rights::ALL), |it| rights_from(py, it))?;
        let memory_type = memory_type.parse().or_raise(py)?;
        if memory_type == MemoryType::Host && gpu.is_some() {
            let why = "host memory is on no GPU: give memory_type=\"cuda\" too";
            return Err(exception(py, error!(InvalidInput, "{why}")));
        }
        let region = py.detach(|| context.allocate_in(memory_type, gpu, len, rights));
        Self::new(py, region.or_raise(py)?, None)
    }

    pub fn register(
        context: &Context,
        memory: &Bound<'_, PyAny>,
        rights: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        daemons::protect();
        let py = memory.py();
        // SAFETY: the block keeps the view for longer than the region and its buffer of that.
        let (view, Some(buffer)) = (unsafe { View::lend(memory) })? else {
            let why = "only memory that is contiguous in C order can be registered";
            return Err(exception(py, error!(InvalidInput, "{why}")));
        };
        let all = if view.is_writable { Rights::ALL } else { Rights::READ };
        let rights = rights.map_or(Ok(all), |it| rights_from(py, it))?;
        Self::new(py, py.detach(|| context.register(buffer, rights)).or_raise(py)?, Some(view))
    }

    fn new(py: Python<'_>, region: plait::Region, view: Option<View>) -> PyResult<Self> {
        let block = Block::of_region(py, &region, view)?;
        let open = (region, block);
        Ok(Self {
            key: Py::new(py, RemoteKey(open.0.key().clone()))?,
            memory_type: open.0.memory_type(),
            open: Mutex::new(Some(open)),
            exported: OnceLock::new(),
        })
    }

    fn block(&self, py: Python<'_>) -> PyResult<Py<Block>> {
        let block = lock(&self.open).as_ref().map(|open| open.1.clone_ref(py));
        block.ok_or_else(|| error!(InvalidInput, "the region is closed")).or_raise(py)
    }
}

#[pymethods]
impl Region {
    /// The length in bytes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.key.get().0.len()
    }

    /// Where it lies: "host", "pinned", "cuda" or "managed".
    #[getter]
    fn memory_type(&self) -> String {
        self.memory_type.to_string()
    }

    /// The bytes of a region on a GPU. Once this has been read, the memory outlasts `close`, for as
    /// long as anything refers to the region.
    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        if !self.memory_type.is_gpu() {
            return Err(PyAttributeError::new_err("the region is not on a GPU: it is a buffer"));
        }
        let block = self.block(py)?;
        self.exported.get_or_init(|| block).get().interface(py)
    }

    /// Ends the peers' access. Registered memory can be resized again once no view of it is left.
    fn close(&self) {
        let open = lock(&self.open).take();
        drop(open);
    }

    fn __enter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    #[pyo3(signature = (_kind, _value, _traceback, /))]
    fn __exit__(&self, _kind: Py<PyAny>, _value: Py<PyAny>, _traceback: Py<PyAny>) {
        self.close();
    }

    unsafe fn __getbuffer__(
        slf: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let py = slf.py();
        let block = slf.get().block(py)?;
        // SAFETY: Python passes room for a view, which then belongs to the block.
        match unsafe { ffi::PyObject_GetBuffer(block.as_ptr(), view, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(py)),
        }
    }

    fn __repr__(&self) -> String {
        let state = if lock(&self.open).is_some() { "" } else { ", closed" };
        format!("<plait.Region of {} bytes{state}>", self.nbytes())
    }
}
