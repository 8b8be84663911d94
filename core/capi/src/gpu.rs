//! Memory types, streams and GPUs.

use crate::args::given;
use crate::settings::{nth, plait_settings};
use crate::sized::{Growing, Place};
use crate::status::{guard, plait_error, plait_status};
use plait::{MemoryType, Result};
use plait_base::error;
use std::ffi::{c_char, c_void};

/// Where memory lives. As an option, host or pinned is believed, which saves asking the CUDA driver,
/// and CUDA or managed is checked. Later versions may add types.
pub type plait_memory_type = u32;

/// Memory type: whichever the CUDA driver says, if the program has started one, and else host.
pub const PLAIT_MEMORY_AUTO: plait_memory_type = 0;
/// Memory type: ordinary memory.
pub const PLAIT_MEMORY_HOST: plait_memory_type = 1;
/// Memory type: host memory that CUDA has page-locked.
pub const PLAIT_MEMORY_PINNED: plait_memory_type = 2;
/// Memory type: the memory of an NVIDIA GPU.
pub const PLAIT_MEMORY_CUDA: plait_memory_type = 3;
/// Memory type: CUDA's managed memory. It counts as GPU memory.
pub const PLAIT_MEMORY_MANAGED: plait_memory_type = 4;

/// Flag: the memory is touched only after the work that is queued on the option `stream` now.
/// Without it, that work must have ended. The memory must be CUDA, managed or pinned, but a list may
/// also have parts in ordinary memory, which must be ready.
pub const PLAIT_AFTER_STREAM: u32 = 8;

const TYPES: [(plait_memory_type, MemoryType); 4] = [
    (PLAIT_MEMORY_HOST, MemoryType::Host),
    (PLAIT_MEMORY_PINNED, MemoryType::Pinned),
    (PLAIT_MEMORY_CUDA, MemoryType::Cuda),
    (PLAIT_MEMORY_MANAGED, MemoryType::Managed),
];

pub(crate) fn type_code(memory: MemoryType) -> plait_memory_type {
    TYPES.iter().find(|it| it.1 == memory).map_or(PLAIT_MEMORY_AUTO, |it| it.0)
}

/// What the program says of its memory.
#[derive(Clone, Copy)]
pub(crate) struct Hints {
    pub memory: Option<MemoryType>,
    pub stream: Option<usize>,
}

impl Hints {
    pub fn parse(memory_type: plait_memory_type, flags: u32, stream: *mut c_void) -> Result<Self> {
        let memory = TYPES.iter().find(|it| it.0 == memory_type).map(|it| it.1);
        if memory.is_none() && memory_type != PLAIT_MEMORY_AUTO {
            return Err(error!(InvalidInput, "there is no memory type {memory_type}"));
        }
        let follows = flags & PLAIT_AFTER_STREAM != 0;
        // If any other stream worked without the flag, a program would go wrong only on stream 0.
        if !follows && !stream.is_null() {
            return Err(error!(InvalidInput, "the option `stream` needs PLAIT_AFTER_STREAM"));
        }
        Ok(Self { memory, stream: follows.then(|| stream.expose_provenance()) })
    }
}

/// A GPU that CUDA shows this process.
#[repr(C)]
pub struct plait_gpu_info {
    /// The sizeof this struct.
    pub size: usize,
    /// Its product name.
    pub name: *const c_char,
    /// The size of its memory.
    pub memory_bytes: u64,
    /// CUDA's number for it.
    pub ordinal: u32,
    /// 1 if RDMA devices may be given its memory.
    pub dma_buf: u32,
}

// SAFETY: its two narrow fields share a word.
unsafe impl Growing for plait_gpu_info {}

/// Gives the type of the memory at any address, never PLAIT_MEMORY_AUTO. It starts no driver.
#[unsafe(no_mangle)]
pub extern "C" fn plait_memory_type_of(
    address: *const c_void,
    memory_type: Option<&mut plait_memory_type>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        *given(memory_type, "memory_type")? = type_code(MemoryType::of(address.cast())?);
        Ok(())
    })
}

/// Starts the CUDA driver, and gives the number of GPUs. It makes no CUDA context. With no driver or
/// no GPU the count is zero, and it fails as PLAIT_UNSUPPORTED to tell why.
#[unsafe(no_mangle)]
pub extern "C" fn plait_gpu_count(
    count: Option<&mut usize>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        let count = given(count, "count")?;
        *count = 0;
        *count = plait::info::gpus()?.len();
        Ok(())
    })
}

/// Describes the GPU at an index below plait_gpu_count. `settings` keeps the text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_gpu_at(
    settings: Option<&plait_settings>,
    index: usize,
    info: *mut plait_gpu_info,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        // SAFETY: the header's contract.
        let (settings, info) = (given(settings, "settings")?, unsafe { Place::of(info, "info") }?);
        let it = nth(plait::info::gpus()?, index, "GPU")?;
        info.write(plait_gpu_info {
            size: 0,
            name: settings.texts.keep(&it.name),
            memory_bytes: it.memory,
            ordinal: it.ordinal,
            dma_buf: it.dma_buf.into(),
        });
        Ok(())
    })
}
