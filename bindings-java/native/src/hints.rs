//! What Java says of raw memory, in `dev.plait.ucp.Hints`, and the buffers that follow from it.

use crate::java;
use plait::{Buffer, ErrorKind, MemoryType, Result, internal};
use plait_base::error;

/// In the order of `dev.plait.ucp.UcpMemoryType`, whose last is [`AUTO`].
const TYPES: [MemoryType; 4] =
    [MemoryType::Host, MemoryType::Pinned, MemoryType::Cuda, MemoryType::Managed];
const HOST: i32 = 0;
pub const AUTO: i32 = 4;
/// Zero is a stream: the default one.
const NO_STREAM: i64 = -1;

/// `None` if the driver is to be asked.
#[inline(always)]
pub fn memory_type(ordinal: i32) -> Option<MemoryType> {
    TYPES.get(ordinal as usize).copied()
}

pub fn ordinal(memory: MemoryType) -> i32 {
    TYPES.iter().position(|&it| it == memory).map_or(AUTO, |at| at as i32)
}

/// # Safety
/// As for [`Buffer::from_memory_mut`], or for [`Buffer::from_memory`] if it is only sent.
#[inline(always)]
pub unsafe fn buffer(address: i64, len: i64, memory: i32) -> Result<Buffer> {
    let addr = java::pointer(address);
    // SAFETY: the caller vouches for the memory.
    unsafe {
        match len as usize {
            // Its address may be null.
            0 => Ok(Vec::new().into()),
            len if memory == HOST => Ok(Buffer::from_raw_mut(addr, len)),
            len => Buffer::from_memory_mut(addr, len, memory_type(memory)),
        }
    }
}

/// A buffer of addresses and lengths by turns. The first `own` runs are the binding's host memory.
///
/// # Safety
/// As for [`buffer`], and for [`Buffer::after_stream`].
pub unsafe fn list(list: &[i64], own: usize, memory: i32, stream: i64) -> Result<Buffer> {
    let runs = list.chunks_exact(2);
    let (mut parts, mut follows) = (Vec::with_capacity(runs.len()), false);
    for (number, run) in runs.enumerate() {
        // SAFETY: the caller vouches for the memory.
        let mut part = unsafe { buffer(run[0], run[1], if number < own { HOST } else { memory }) }?;
        // A list may have ordinary memory beside a GPU's, as for a description of the data.
        if stream != NO_STREAM
            && !part.is_empty()
            && MemoryType::of(java::pointer(run[0]))? != MemoryType::Host
        {
            // SAFETY: the caller vouches for the stream.
            unsafe { part.after_stream(stream as usize) }?;
            follows = true;
        }
        parts.push(part);
    }
    if stream != NO_STREAM && !follows && parts.iter().skip(own).any(|it| !it.is_empty()) {
        return Err(error!(
            InvalidInput,
            "only CUDA, managed or pinned memory can follow a stream: set none for host memory"
        ));
    }
    Ok(match parts.len() {
        0 | 1 => parts.pop().unwrap_or_else(|| Vec::new().into()),
        _ => Buffer::from_parts(parts),
    })
}

/// Fails if the processor must not touch what lies at `address`.
#[inline]
pub fn require_host(address: i64, what: &str, remedy: &str) -> Result<()> {
    internal::require_host(java::pointer(address), ErrorKind::InvalidInput, what, remedy)
}

natives! {
    /// Whether the processor may write the memory now. It fails as an operation on it would.
    "isPlain" fn is_plain(_, address: i64, len: i64, memory: i32, stream: i64) -> bool {
        let found = memory_type(memory).map_or_else(|| MemoryType::of(java::pointer(address)), Ok)?;
        if stream == NO_STREAM && !found.is_gpu() {
            return Ok(true);
        }
        // SAFETY: no operation gets the buffer, and the program vouches for its stream.
        unsafe { list(&[address, len], 0, memory, stream) }.map(|_| false)
    }

    /// It starts the driver, and makes no CUDA context.
    "hasGpu" fn has_gpu(_) -> bool {
        Ok(plait::info::gpus().is_ok())
    }
}
