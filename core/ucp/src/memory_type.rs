//! UCX's memory types: what a caller says of a buffer, and what this process could have.

use crate::abi::*;
use crate::request::{Param, param};
use plait::{Buffer, ErrorKind, MemoryType, Region, Result, info, internal};
use plait_base::error;
use std::{env, fs};

/// Whether a buffer is known to be host memory, with no question to a driver.
#[inline(always)]
pub unsafe fn is_host(param: Param) -> bool {
    match param!(param.memory_type if UCP_OP_ATTR_FIELD_MEMORY_TYPE) {
        None | Some(UCS_MEMORY_TYPE_UNKNOWN) => !internal::may_have_gpu_memory(),
        Some(given) => given == UCS_MEMORY_TYPE_HOST,
    }
}

/// Our type for UCX's, unless that is unknown.
pub fn from_ucx(given: Option<u32>) -> Result<Option<MemoryType>> {
    match given.unwrap_or(UCS_MEMORY_TYPE_UNKNOWN) {
        UCS_MEMORY_TYPE_UNKNOWN => Ok(None),
        UCS_MEMORY_TYPE_HOST => Ok(Some(MemoryType::Host)),
        UCS_MEMORY_TYPE_CUDA => Ok(Some(MemoryType::Cuda)),
        UCS_MEMORY_TYPE_CUDA_MANAGED => Ok(Some(MemoryType::Managed)),
        other => Err(error!(
            Unsupported,
            "the memory type {other} is not supported: use host, CUDA or CUDA managed memory"
        )),
    }
}

/// Pinned memory is host memory in UCX.
pub fn to_ucx(memory: MemoryType) -> u32 {
    match memory {
        MemoryType::Cuda => UCS_MEMORY_TYPE_CUDA,
        MemoryType::Managed => UCS_MEMORY_TYPE_CUDA_MANAGED,
        _ => UCS_MEMORY_TYPE_HOST,
    }
}

/// What a caller has said of its memory.
#[derive(Clone, Copy, Default)]
pub struct Hint<'a> {
    memory: Option<MemoryType>,
    pub region: Option<&'a Region>,
}

impl Hint<'_> {
    pub fn of_type(given: Option<u32>) -> Result<Self> {
        let memory = from_ucx(given)?;
        if memory.is_some_and(MemoryType::is_gpu) && !internal::may_have_gpu_memory() {
            info::gpus()?;
        }
        // UCX believes only a hint of host memory, so programs may call pinned memory CUDA's.
        Ok(Self { memory: memory.filter(|it| !it.is_gpu()), region: None })
    }

    pub unsafe fn of(param: Param) -> Result<Self> {
        let region = param!(param.memh if UCP_OP_ATTR_FIELD_MEMH).and_then(|it| it.as_ref());
        let hint = Self::of_type(param!(param.memory_type if UCP_OP_ATTR_FIELD_MEMORY_TYPE))?;
        Ok(Self { region, ..hint })
    }

    /// The buffer of one run. The driver is asked about it unless the hint settles that.
    pub unsafe fn buffer(self, addr: *mut u8, len: usize) -> Result<Buffer> {
        if let Some(region) = self.region {
            let offset = addr.addr().wrapping_sub(region.as_ptr().addr());
            if offset <= region.len() && len <= region.len() - offset {
                return match region.memory_type().is_gpu() {
                    true => region.buffer(offset..offset + len),
                    false => Ok(Buffer::from_raw_mut(addr, len)),
                };
            }
        }
        Buffer::from_memory_mut(addr, len, self.memory)
    }

    pub unsafe fn read_only(self, addr: *const u8, len: usize) -> Result<Buffer> {
        Buffer::from_memory(addr, len, self.memory)
    }
}

/// Fails if `what`, which the processor is to read or write, lies on a GPU.
#[inline(always)]
pub fn need_host(what: &str, addr: *const u8) -> Result<()> {
    internal::require_host(addr, ErrorKind::Unsupported, what, "it must be host memory")
}

/// The bits of the types that this process could have.
///
/// Open MPI asks in every rank, so this starts no driver: that takes long, fixes the visible devices, and
/// leaves a forked child without CUDA.
pub fn available() -> u64 {
    let has_cuda = internal::has_running_gpu() || {
        let files = fs::read_dir("/dev").into_iter().flatten().flatten();
        let files = files.filter_map(|it| it.file_name().into_string().ok());
        shows_a_gpu(files, env::var("CUDA_VISIBLE_DEVICES").ok().as_deref())
            // The first decides the second.
            && (internal::may_have_gpu_memory() || internal::may_have_gpu_driver())
    };
    let cuda = 1 << UCS_MEMORY_TYPE_CUDA | 1 << UCS_MEMORY_TYPE_CUDA_MANAGED;
    1 << UCS_MEMORY_TYPE_HOST | if has_cuda { cuda } else { 0 }
}

/// Judges by the names in `/dev`, and by `CUDA_VISIBLE_DEVICES`, which lists numbers or UUIDs.
fn shows_a_gpu(mut files: impl Iterator<Item = String>, visible: Option<&str>) -> bool {
    let is_gpu =
        |name: &str| name.strip_prefix("nvidia").is_some_and(|it| it.parse::<u32>().is_ok());
    let names_one = |list: &str| {
        list.starts_with(|it: char| it.is_ascii_digit())
            || ["GPU-", "MIG-"].iter().any(|it| list.starts_with(it))
    };
    // The second is WSL's.
    visible.map(str::trim).is_none_or(names_one) && files.any(|it| is_gpu(&it) || it == "dxg")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_gpu_needs_a_device_file_and_must_not_be_hidden() {
        let shows =
            |files: &str, visible| super::shows_a_gpu(files.split(' ').map(String::from), visible);
        assert!(shows("null nvidiactl nvidia3", None) && shows("dxg", None));
        assert!(!shows("null nvidiactl nvidia-uvm", Some("0")));
        assert!(["1,0", "GPU-8932f937", "MIG-1"].into_iter().all(|it| shows("nvidia0", Some(it))));
        assert!(["", "-1", "NoDevFiles"].into_iter().all(|it| !shows("nvidia0", Some(it))));
    }
}
