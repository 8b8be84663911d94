//! Other libraries' GPU arrays as buffers. `plait._gpu` reads their descriptions.

use super::View;
use crate::daemons;
use crate::errors::OrRaise;
use plait::{Buffer, MemoryType};
use pyo3::intern;
use pyo3::prelude::*;
use std::ptr;

pub fn has_interface(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    object.hasattr(intern!(object.py(), "__cuda_array_interface__"))
}

/// The type of the memory at `addr`, which is an object's buffer. Only for a CUDA library's object
/// is the driver asked.
pub fn memory_type_at(object: &Bound<'_, PyAny>, addr: usize) -> PyResult<MemoryType> {
    let py = object.py();
    // Of Numba's arrays, a slice has only the mark. So has a copy, which is in host memory.
    let has_mark = || object.hasattr(intern!(py, "__cuda_ndarray__")).unwrap_or(false);
    if plait::internal::may_have_gpu_memory()
        && (has_mark() || has_interface(object).unwrap_or(false))
    {
        return py.detach(|| MemoryType::of(ptr::without_provenance(addr))).or_raise(py);
    }
    Ok(MemoryType::Host)
}

/// The type of the memory at `addr`, which is the buffer of `array`.
#[pyfunction]
pub fn memory_type_of(array: &Bound<'_, PyAny>, addr: usize) -> PyResult<String> {
    daemons::protect();
    Ok(memory_type_at(array, addr)?.to_string())
}

/// What keeps an array's memory, and a buffer of that which follows the array's stream.
///
/// # Safety
/// The view must outlive every use of the buffer.
#[cold]
pub unsafe fn lend(object: &Bound<'_, PyAny>) -> PyResult<(View, Buffer)> {
    daemons::protect();
    let py = object.py();
    let run = py.import("plait._gpu")?.call_method1(intern!(py, "run_of"), (object,))?;
    let (keeper, addr, len, is_writable, stream): (_, _, _, _, Option<usize>) = run.extract()?;
    let view = View::blind(keeper, is_writable);
    if len == 0 {
        return Ok((view, Buffer::EMPTY));
    }
    // At an allocation's first use the driver waits for earlier copies, which may need the GIL.
    // SAFETY: the view keeps the memory, and the array has just named the stream.
    let buffer = py.detach(|| unsafe { locate(addr, len, is_writable, stream) });
    Ok((view, buffer.or_raise(py)?))
}

/// # Safety
/// The memory must outlive every use of the buffer, and the stream this call.
unsafe fn locate(
    addr: usize,
    len: usize,
    is_writable: bool,
    stream: Option<usize>,
) -> plait::Result<Buffer> {
    let addr: *mut u8 = ptr::with_exposed_provenance_mut(addr);
    // SAFETY: the caller keeps the memory, and the driver checks its bounds.
    let located = |hint| unsafe {
        match is_writable {
            true => Buffer::from_memory_mut(addr, len, hint),
            false => Buffer::from_memory(addr, len, hint),
        }
    };
    // A GPU reaches pinned memory too, and its arrays may say nothing of that.
    let mut buffer = located(Some(MemoryType::Cuda)).or_else(|why| match MemoryType::of(addr) {
        Ok(MemoryType::Pinned) => located(None),
        _ => Err(why),
    })?;
    if let Some(stream) = stream {
        // SAFETY: the caller vouches for the stream.
        unsafe { buffer.after_stream(stream) }?;
    }
    Ok(buffer)
}
