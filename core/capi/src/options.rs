//! The options of an operation, and the buffers that they describe.

use crate::args::{Failure, array, extent, given, host_array, room_for, verdict};
use crate::gpu::{Hints, PLAIT_AFTER_STREAM, plait_memory_type};
use crate::gpu::{PLAIT_MEMORY_AUTO, PLAIT_MEMORY_HOST, PLAIT_MEMORY_PINNED};
use crate::memory::plait_region;
use crate::sized::Growing;
use plait::{Buffer, Delivery, Error, MemoryType, Pack, Result, Unpack};
use plait_base::error;
use plait_transport::gpu;
use std::ffi::{c_char, c_void};
use std::time::Duration;

/// A time that never passes.
pub const PLAIT_FOREVER: u64 = u64::MAX;

/// Layout: `data` is `length` bytes.
pub const PLAIT_BYTES: u32 = 0;
/// Layout: `data` is an array of `length` plait_part, to gather from or scatter into.
pub const PLAIT_PARTS: u32 = 1;
/// Layout: `data` is the state of the option `pack` or `unpack`, which gives or takes up to
/// `length` bytes, in host memory. The callback runs on any thread that drives the worker, and must
/// return without calling plait.
pub const PLAIT_PACKED: u32 = 2;

/// Flag: an active message's payload comes with it, whatever its size up to 64 MiB.
pub const PLAIT_EAGER: u32 = 1;
/// Flag: an active message's payload waits at the sender until it is received, fetched or declined.
pub const PLAIT_RENDEZVOUS: u32 = 2;
/// Flag: the call polls but never sleeps, for threads that run many tasks. It returns PLAIT_PENDING
/// before `wait_ns` has passed if polling seems to be in vain, or plait_poll has completions.
pub const PLAIT_NO_SLEEP: u32 = 4;

/// A run of bytes.
#[repr(C)]
pub struct plait_part {
    /// The first byte. It may be NULL if there are none. Sends do not write to it.
    pub data: *mut c_void,
    /// How many there are.
    pub length: usize,
}

/// Writes the bytes from `offset` on to `out`, and returns how many: 1 to `capacity`, or 0 to fail.
pub type plait_pack_fn = Option<
    unsafe extern "C" fn(
        state: *mut c_void,
        offset: usize,
        out: *mut c_void,
        capacity: usize,
    ) -> usize,
>;

/// Takes the bytes at `offset`, and returns true, or false to fail. Pieces come in order.
pub type plait_unpack_fn = Option<
    unsafe extern "C" fn(
        state: *mut c_void,
        offset: usize,
        data: *const c_void,
        length: usize,
    ) -> bool,
>;

/// Choices for an operation, which ignores those that do not apply to it. Zero is each one's
/// default. No options at all are the same as a `wait_ns` of PLAIT_FOREVER.
#[repr(C)]
pub struct plait_options {
    /// The sizeof this struct.
    pub size: usize,
    /// Any word. It comes back in the completion.
    pub token: u64,
    /// How long the call may block before it returns PLAIT_PENDING.
    pub wait_ns: u64,
    /// After this time the operation is cancelled as PLAIT_TIMED_OUT. Zero means never.
    pub timeout_ns: u64,
    /// What the arguments `data` and `length` are: PLAIT_BYTES, PLAIT_PARTS or PLAIT_PACKED.
    pub layout: u32,
    /// PLAIT_NO_SLEEP and PLAIT_AFTER_STREAM. For plait_am_send also PLAIT_EAGER or
    /// PLAIT_RENDEZVOUS; with neither, the size decides.
    pub flags: u32,
    /// A region in which all the bytes, parts or frames lie. They then need no registration.
    pub region: *const plait_region,
    /// For sending PLAIT_PACKED.
    pub pack: plait_pack_fn,
    /// For receiving PLAIT_PACKED.
    pub unpack: plait_unpack_fn,
    /// For plait_connect: an id that the listener sees before it accepts.
    pub client_id: u64,
    /// For plait_connect: the "ip:port" to connect from. The port may be 0.
    pub local_address: *const c_char,
    /// Of the bytes, or of every part or frame: leave it to mix types. A `region` knows its own.
    pub memory_type: plait_memory_type,
    /// Zero.
    pub reserved: u32,
    /// For PLAIT_AFTER_STREAM: a CUstream or cudaStream_t. NULL is the legacy default stream, both
    /// of the memory's CUDA context and of this thread's.
    pub stream: *mut c_void,
}

// SAFETY: its four narrow fields share two words.
unsafe impl Growing for plait_options {}

pub(crate) fn duration(ns: u64) -> Duration {
    if ns == PLAIT_FOREVER { Duration::MAX } else { Duration::from_nanos(ns) }
}

/// Refuses what only a later version could mean.
#[inline(always)]
pub(crate) fn check_known(other_flags: u32, reserved: u32) -> Result<()> {
    #[cold]
    fn unknown(flags: u32) -> Error {
        match flags {
            0 => error!(Unsupported, "`options` sets a field of a later version of plait"),
            _ => error!(Unsupported, "this version of plait has no flag {flags:#x} here"),
        }
    }
    if other_flags | reserved == 0 { Ok(()) } else { Err(unknown(other_flags)) }
}

impl plait_options {
    #[inline(always)]
    pub(crate) fn check_flags(&self) -> Result<()> {
        let known = PLAIT_EAGER | PLAIT_RENDEZVOUS | PLAIT_NO_SLEEP | PLAIT_AFTER_STREAM;
        check_known(self.flags & !known, self.reserved)
    }

    fn hints(&self) -> Result<Hints> {
        Hints::parse(self.memory_type, self.flags, self.stream)
    }

    /// Whether the memory is known to be the host's, with no stream to follow.
    #[inline(always)]
    fn is_plain(&self) -> bool {
        let is_host = match self.memory_type {
            PLAIT_MEMORY_AUTO => !plait::internal::may_have_gpu_memory(),
            other => other == PLAIT_MEMORY_HOST,
        };
        is_host && (self.flags & PLAIT_AFTER_STREAM) as usize | self.stream.addr() == 0
    }

    pub(crate) fn delivery(&self) -> Result<Delivery> {
        match self.flags & (PLAIT_EAGER | PLAIT_RENDEZVOUS) {
            0 => Ok(Delivery::Auto),
            PLAIT_EAGER => Ok(Delivery::Eager),
            PLAIT_RENDEZVOUS => Ok(Delivery::Rendezvous),
            _ => Err(error!(InvalidInput, "PLAIT_EAGER and PLAIT_RENDEZVOUS exclude each other")),
        }
    }
}

/// Each method needs valid options, and memory that stays valid until the operation completes.
impl plait_options {
    #[inline(always)]
    pub(crate) unsafe fn source(&self, data: *const c_void, length: usize) -> Result<Buffer> {
        // SAFETY: as the caller vouches.
        unsafe { self.buffer(data.cast_mut(), length, false) }
    }

    #[inline(always)]
    pub(crate) unsafe fn sink(&self, data: *mut c_void, length: usize) -> Result<Buffer> {
        // SAFETY: as the caller vouches.
        unsafe { self.buffer(data, length, true) }
    }

    pub(crate) unsafe fn frames(
        &self,
        list: *const plait_part,
        count: usize,
    ) -> Result<Vec<Buffer>> {
        // SAFETY: as the caller vouches.
        unsafe { self.runs(list, count, "frames", false) }
    }

    /// A header or a list of parts. A program that says it has host memory is believed here too.
    #[inline(always)]
    pub(crate) unsafe fn array<'a, T>(
        &self,
        items: *const T,
        count: usize,
        name: &str,
    ) -> Result<&'a [T]> {
        // SAFETY: as the caller vouches.
        unsafe {
            match self.memory_type {
                PLAIT_MEMORY_HOST | PLAIT_MEMORY_PINNED => host_array(items, count, name),
                _ => array(items, count, name),
            }
        }
    }

    #[inline(always)]
    unsafe fn buffer(&self, data: *mut c_void, length: usize, writable: bool) -> Result<Buffer> {
        // SAFETY: as the caller vouches.
        unsafe {
            match self.layout {
                PLAIT_BYTES => self.run(data, length, writable, false),
                PLAIT_PARTS => {
                    self.runs(data.cast(), length, "data", writable).map(Buffer::from_parts)
                }
                PLAIT_PACKED => self.packed(data, length, writable),
                other => Err(error!(InvalidInput, "there is no layout {other}")),
            }
        }
    }

    fn packed(&self, state: *mut c_void, length: usize, writable: bool) -> Result<Buffer> {
        let hints = self.hints()?;
        if hints.memory.is_some_and(MemoryType::is_gpu) || hints.stream.is_some() {
            return Err(error!(InvalidInput, "PLAIT_PACKED takes no GPU memory and no stream"));
        }
        let callbacks = Callbacks { state, length, pack: self.pack, unpack: self.unpack };
        match writable {
            true => given(self.unpack, "options.unpack").map(|_| Buffer::unpacking(callbacks)),
            false => given(self.pack, "options.pack").map(|_| Buffer::packing(callbacks)),
        }
    }

    unsafe fn runs(
        &self,
        parts: *const plait_part,
        count: usize,
        name: &str,
        writable: bool,
    ) -> Result<Vec<Buffer>> {
        extent(parts, count, name)?;
        // A long list of frames gets one more, for its lengths.
        let mut runs = room_for(count + 1)?;
        // SAFETY: as the caller vouches.
        unsafe {
            for part in self.array(parts, count, name)? {
                runs.push(self.run(part.data, part.length, writable, true)?);
            }
        }
        Ok(runs)
    }

    #[inline(always)]
    unsafe fn run(
        &self,
        data: *mut c_void,
        length: usize,
        writable: bool,
        is_part: bool,
    ) -> Result<Buffer> {
        let addr = extent(data.cast::<u8>(), length, "data")?;
        // SAFETY: as the caller vouches.
        unsafe {
            match self.region.as_ref().filter(|_| length > 0) {
                _ if !self.is_plain() => self.any_run(addr, length, writable, is_part),
                Some(region) => region.buffer(addr, length),
                None if writable => Ok(Buffer::from_raw_mut(addr, length)),
                None => Ok(Buffer::from_raw(addr, length)),
            }
        }
    }

    #[inline(never)]
    unsafe fn any_run(
        &self,
        addr: *mut u8,
        length: usize,
        writable: bool,
        is_part: bool,
    ) -> Result<Buffer> {
        let Hints { memory, stream } = self.hints()?;
        // SAFETY: as the caller vouches, for the stream too. A place is the driver's word.
        unsafe {
            let region = self.region.as_ref().filter(|_| length > 0);
            let buffer_in = |memory| match region {
                Some(region) => region.buffer(addr, length),
                None if writable => Buffer::from_memory_mut(addr, length, memory),
                None => Buffer::from_memory(addr, length, memory),
            };
            let Some(stream) = stream.filter(|_| length > 0) else { return buffer_in(memory) };
            let must_be_on_gpu = region.is_none() && memory.is_some_and(MemoryType::is_gpu);
            let mut buffer = if is_part && !must_be_on_gpu {
                // One answer tells both where the part lies and whether it follows the stream.
                let plain = buffer_in(Some(MemoryType::Host))?;
                match gpu::ask(addr.addr(), length)? {
                    None => return Ok(plain),
                    Some(at) if at.memory.is_gpu() && region.is_none() => plain.at_place(at),
                    Some(_) => plain,
                }
            } else {
                buffer_in(memory)?
            };
            buffer.after_stream(stream)?;
            Ok(buffer)
        }
    }
}

struct Callbacks {
    state: *mut c_void,
    length: usize,
    pack: plait_pack_fn,
    unpack: plait_unpack_fn,
}

// SAFETY: the header says that they run on any thread.
unsafe impl Send for Callbacks {}

impl Pack for Callbacks {
    fn packed_len(&self) -> usize {
        self.length
    }

    fn pack(&mut self, offset: usize, out: &mut [u8]) -> Result<usize, Failure> {
        // SAFETY: the program vouched for the callback and its state.
        let call = self
            .pack
            .map(|it| unsafe { it(self.state, offset, out.as_mut_ptr().cast(), out.len()) });
        call.filter(|&len| len > 0).ok_or_else(|| "the callback returned 0".into())
    }
}

impl Unpack for Callbacks {
    fn capacity(&self) -> usize {
        self.length
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Failure> {
        // SAFETY: the program vouched for the callback and its state.
        let call = self
            .unpack
            .map(|it| unsafe { it(self.state, offset, bytes.as_ptr().cast(), bytes.len()) });
        verdict(call == Some(true))
    }
}
