//! Datatypes, and the buffers that they describe.

use crate::abi::*;
use crate::memory_type::{Hint, is_host};
use crate::request::{Param, param};
use crate::status;
use libc::c_void;
use plait::{Buffer, Pack, Result, Unpack};
use plait_base::error;
use std::error::Error;
use std::{ptr, slice};

/// `ucp_dt_make_contig(1)`.
const BYTES: u64 = 1 << UCP_DATATYPE_SHIFT;

type Failure = Box<dyn Error + Send + Sync>;

/// A generic datatype. Its handle is its address, with the class in the low bits.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct Generic {
    ops: ucp_generic_dt_ops_t,
    context: *mut c_void,
}

/// One use of a generic datatype, which is finished when this is dropped.
struct Started {
    ops: ucp_generic_dt_ops_t,
    state: *mut c_void,
    len: usize,
    /// The bytes of a receive. They are unpacked in one piece, as not every datatype can be cut at
    /// any byte.
    gathered: Vec<u8>,
}

// SAFETY: UCX runs a datatype's callbacks on whichever thread has the worker, and so do we.
unsafe impl Send for Started {}

fn generic(datatype: u64) -> *mut Generic {
    ptr::with_exposed_provenance_mut((datatype & !UCP_DATATYPE_CLASS_MASK) as usize)
}

impl Started {
    unsafe fn new(datatype: u64, addr: *const u8, count: usize, receiving: bool) -> Result<Self> {
        let Some(&Generic { ops, context }) = generic(datatype).as_ref() else {
            return Err(error!(
                InvalidInput,
                "a generic datatype comes from ucp_dt_create_generic"
            ));
        };
        let start = if receiving { ops.start_unpack } else { ops.start_pack };
        let (Some(start), Some(size)) = (start, ops.packed_size) else {
            return Err(error!(InvalidInput, "the generic datatype lacks a callback for this use"));
        };
        let state = start(context, addr, count);
        Ok(Self { ops, state, len: size(state), gathered: Vec::new() })
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        // SAFETY: the state came from this datatype, and is not used again.
        self.ops.finish.into_iter().for_each(|finish| unsafe { finish(self.state) });
    }
}

impl Pack for Started {
    fn packed_len(&self) -> usize {
        self.len
    }

    fn pack(&mut self, offset: usize, out: &mut [u8]) -> Result<usize, Failure> {
        let pack = self.ops.pack.ok_or("the datatype has no pack callback")?;
        // SAFETY: the state came from this datatype, and the room is as long as is said.
        Ok(unsafe { pack(self.state, offset, out.as_mut_ptr(), out.len()) })
    }
}

impl Unpack for Started {
    fn capacity(&self) -> usize {
        self.len
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Failure> {
        self.gathered.truncate(offset);
        self.gathered.try_reserve(bytes.len())?;
        self.gathered.extend_from_slice(bytes);
        Ok(())
    }
}

/// Unpacks and finishes the generic buffer of a receive that ended with `status`.
#[inline(never)]
pub unsafe fn unpack(buffer: Buffer, status: Status) -> Status {
    match buffer.into_inner::<Started>() {
        Ok(it) if status == UCS_OK && !it.gathered.is_empty() => (it.ops.unpack)
            .map_or(UCS_ERR_INVALID_PARAM, |unpack| {
                unpack(it.state, 0, it.gathered.as_ptr(), it.gathered.len())
            }),
        _ => status,
    }
}

#[inline(always)]
pub unsafe fn of(param: Param) -> u64 {
    param!(param.datatype if UCP_OP_ATTR_FIELD_DATATYPE).unwrap_or(BYTES)
}

#[inline(always)]
pub unsafe fn is_generic(param: Param) -> bool {
    of(param) & UCP_DATATYPE_CLASS_MASK == UCP_DATATYPE_GENERIC
}

/// The size of an element, if the datatype is contiguous.
#[inline(always)]
pub unsafe fn element(param: Param) -> Option<usize> {
    let datatype = of(param);
    let size = (datatype >> UCP_DATATYPE_SHIFT) as usize;
    (datatype & UCP_DATATYPE_CLASS_MASK == UCP_DATATYPE_CONTIG).then_some(size)
}

/// The length of an operation's memory, if that is one sound run.
#[inline(always)]
pub unsafe fn run_len(param: Param, addr: *const u8, count: usize) -> Option<usize> {
    let len = element(param)?.checked_mul(count)?;
    (len <= isize::MAX as usize && (len == 0 || !addr.is_null())).then_some(len)
}

/// As [`run_len`], if the run is also known to be host memory.
#[inline(always)]
pub unsafe fn plain_len(param: Param, addr: *const u8, count: usize) -> Option<usize> {
    run_len(param, addr, count).filter(|_| is_host(param))
}

/// As [`run_len`], within a [`shortcut`], if the operation has none of these `flags` and names no other
/// memory than the host's.
#[inline(always)]
pub unsafe fn usual_len(param: Param, addr: *const u8, count: usize, flags: u32) -> Option<usize> {
    // Below these bounds the product cannot overflow.
    let size = element(param).filter(|size| (size | count) < 1 << 31 && !addr.is_null())?;
    let given = param!(param.memory_type if UCP_OP_ATTR_FIELD_MEMORY_TYPE);
    let may_be_host = matches!(given, None | Some(UCS_MEMORY_TYPE_HOST | UCS_MEMORY_TYPE_UNKNOWN));
    (may_be_host && (*param).op_attr_mask & flags == 0).then(|| size * count)
}

/// Gives what `$at_once` does, if the memory `$is_host`, and else `$general`. Finding that out takes a
/// call, which would cost the short cut its registers, so a machine with a GPU driver has its own copy.
macro_rules! shortcut {
    ($is_host:expr, $at_once:expr, $general:expr) => {
        if plait::internal::may_have_gpu_driver() {
            $crate::datatype::cold(move || match if $is_host { $at_once } else { None } {
                Some(done) => done,
                None => $general,
            })
        } else {
            match $at_once {
                Some(done) => done,
                None => $general,
            }
        }
    };
}
pub(crate) use shortcut;

/// Runs `$body` with the operation's memory as `$buffer`, or else `$refuse` with a status. The body
/// is compiled twice, so that a plain buffer stays in registers.
macro_rules! with_buffer {
    (
        $worker:expr, $param:ident, $addr:ident, $count:ident, $receiving:expr, $refuse:expr,
        |$buffer:ident| $body:expr
    ) => {
        match $crate::datatype::plain_len($param, $addr, $count) {
            Some(len) => {
                let $buffer = plait::Buffer::from_raw_mut($addr, len);
                $body
            }
            None => $crate::datatype::cold(move || {
                // A datatype's callbacks must not run beside those of another thread.
                let _held = (*$worker).hold_quietly();
                match $crate::datatype::other($param, $addr, $count, $receiving) {
                    Ok($buffer) => $body,
                    Err(error) => $refuse($crate::status::of(&error)),
                }
            }),
        }
    };
}
pub(crate) use with_buffer;

#[inline(never)]
pub fn cold<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// The buffer of memory that is not one sound run, or may be a GPU's.
pub unsafe fn other(param: Param, addr: *mut u8, count: usize, receiving: bool) -> Result<Buffer> {
    let (datatype, hint) = (of(param), Hint::of(param)?);
    match datatype & UCP_DATATYPE_CLASS_MASK {
        UCP_DATATYPE_GENERIC => Started::new(datatype, addr, count, receiving).map(if receiving {
            Buffer::unpacking
        } else {
            Buffer::packing
        }),
        UCP_DATATYPE_IOV => {
            let parts = parts(addr, count)?;
            let mut buffers = Vec::with_capacity(parts.len());
            for part in parts {
                buffers.push(hint.buffer(part.buffer, part.length)?);
            }
            Ok(Buffer::from_parts(buffers))
        }
        UCP_DATATYPE_CONTIG => match run_len(param, addr, count) {
            Some(len) => hint.buffer(addr, len),
            None => Err(error!(
                InvalidInput,
                "a buffer of {count} elements is NULL, or longer than memory"
            )),
        },
        class => Err(error!(InvalidInput, "the datatype class {class} cannot be used here")),
    }
}

unsafe fn parts<'a>(addr: *const u8, count: usize) -> Result<&'a [ucp_dt_iov_t]> {
    let null = || error!(InvalidInput, "a list of parts, or a part, is NULL");
    let parts: &[ucp_dt_iov_t] = match count {
        0 => &[],
        _ if addr.is_null() => return Err(null()),
        _ => slice::from_raw_parts(addr.cast(), count),
    };
    if parts.iter().any(|it| it.buffer.is_null() && it.length > 0) {
        Err(null())
    } else {
        Ok(parts)
    }
}

unsafe fn packed_size(datatype: u64, addr: Option<*const u8>, count: usize) -> Result<usize> {
    let too_long = || error!(InvalidInput, "the packed size does not fit 64 bits");
    match (datatype & UCP_DATATYPE_CLASS_MASK, addr) {
        (UCP_DATATYPE_CONTIG, _) => {
            count.checked_mul((datatype >> UCP_DATATYPE_SHIFT) as usize).ok_or_else(too_long)
        }
        (UCP_DATATYPE_IOV, Some(addr)) => (parts(addr, count)?.iter())
            .try_fold(0, |sum: usize, part| sum.checked_add(part.length))
            .ok_or_else(too_long),
        (UCP_DATATYPE_GENERIC, Some(addr)) => {
            Started::new(datatype, addr, count, false).map(|it| it.len)
        }
        _ => Err(error!(
            InvalidInput,
            "this datatype has no packed size, or needs its buffer for it"
        )),
    }
}

export!(
    fn ucp_dt_create_generic(
        ops: *const ucp_generic_dt_ops_t,
        context: *mut c_void,
        out: *mut u64,
    ) -> Status {
        let generic = Box::into_raw(Box::new(Generic { ops: *ops, context }));
        out.write(generic.expose_provenance() as u64 | UCP_DATATYPE_GENERIC);
        UCS_OK
    }

    fn ucp_dt_destroy(datatype: u64) {
        if datatype & UCP_DATATYPE_CLASS_MASK == UCP_DATATYPE_GENERIC
            && !generic(datatype).is_null()
        {
            drop(Box::from_raw(generic(datatype)));
        }
    }

    fn ucp_dt_query(datatype: u64, attr: *mut ucp_datatype_attr_t) -> Status {
        status::attempt(|| {
            let addr = given!(attr.buffer if UCP_DATATYPE_ATTR_FIELD_BUFFER);
            let count = given!(attr.count if UCP_DATATYPE_ATTR_FIELD_COUNT).unwrap_or(1);
            answer!(attr.packed_size if UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE
                => packed_size(datatype, addr, count)?);
            Ok(())
        })
    }
);
