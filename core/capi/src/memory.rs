//! Regions and their keys.

use crate::args::{array, create, extent, given, release};
use crate::connection::plait_connection;
use crate::context::plait_context;
use crate::gpu::{Hints, PLAIT_AFTER_STREAM, PLAIT_MEMORY_AUTO, plait_memory_type, type_code};
use crate::options::check_known;
use crate::sized::{Growing, Place};
use crate::status::{guard, plait_error, plait_status};
use plait::{Buffer, MemoryType, Region, RemoteKey, Result, Rights};
use plait_base::error;
use std::ffi::c_void;
use std::ptr;

/// Right: peers may get.
pub const PLAIT_READ: u32 = 1;
/// Right: peers may put.
pub const PLAIT_WRITE: u32 = 2;
/// Right: peers may do atomics. A region in GPU memory never gets it.
pub const PLAIT_ATOMIC: u32 = 4;

/// Flag: allocate on the option `gpu`. Without it, that is the GPU which is current on this thread,
/// or else the first.
pub const PLAIT_ON_GPU: u32 = 16;

const RIGHTS: [(u32, Rights); 3] =
    [(PLAIT_READ, Rights::READ), (PLAIT_WRITE, Rights::WRITE), (PLAIT_ATOMIC, Rights::ATOMIC)];

/// Memory that peers with its key may reach, through any worker of its context.
pub struct plait_region(Region);

/// A peer's region. It keeps a local allocation mapped, so unpack it once and keep it.
pub struct plait_key(pub(crate) RemoteKey);

/// Choices for allocating or registering, each of which ignores the other's. Zero is each one's
/// default, and so are no options at all.
#[repr(C)]
pub struct plait_region_options {
    /// The sizeof this struct.
    pub size: usize,
    /// What to allocate, by default host memory, or what is being registered.
    pub memory_type: plait_memory_type,
    /// PLAIT_ON_GPU for allocating, and PLAIT_AFTER_STREAM for registering.
    pub flags: u32,
    /// For allocating host memory: the address of the page at which it must start.
    pub address: *mut c_void,
    /// For PLAIT_AFTER_STREAM, as in plait_options. Registering blocks until that work has ended.
    pub stream: *mut c_void,
    /// For PLAIT_ON_GPU: the device's `ordinal`, as in plait_gpu_info.
    pub gpu: u32,
    /// Zero.
    pub reserved: u32,
}

// SAFETY: its four narrow fields share two words.
unsafe impl Growing for plait_region_options {}

impl plait_region_options {
    /// # Safety
    /// `given` is null or valid.
    unsafe fn read(given: *const Self) -> Result<(Self, Hints)> {
        // SAFETY: as the caller vouches.
        let it = unsafe { Self::from_options(given) }?;
        check_known(it.flags & !(PLAIT_ON_GPU | PLAIT_AFTER_STREAM), it.reserved)?;
        Hints::parse(it.memory_type, it.flags, it.stream).map(|hints| (it, hints))
    }

    fn gpu(&self) -> Result<Option<u32>> {
        match self.flags & PLAIT_ON_GPU {
            0 if self.gpu == 0 => Ok(None),
            0 => Err(error!(InvalidInput, "the option `gpu` needs PLAIT_ON_GPU")),
            _ if self.memory_type == PLAIT_MEMORY_AUTO => {
                Err(error!(InvalidInput, "PLAIT_ON_GPU needs a type such as PLAIT_MEMORY_CUDA"))
            }
            _ => Ok(Some(self.gpu)),
        }
    }
}

/// A region, as its owner or a peer knows it.
#[repr(C)]
pub struct plait_memory_info {
    /// The sizeof this struct.
    pub size: usize,
    /// The first byte, for the owner, which may be a GPU's. A key gives NULL: see plait_key_pointer.
    pub data: *mut c_void,
    /// How many bytes it has.
    pub length: usize,
    /// The address of the first byte in the owner's process.
    pub owner_address: u64,
    /// Any of PLAIT_READ, PLAIT_WRITE and PLAIT_ATOMIC.
    pub rights: u32,
    /// Where it lives, for the owner. A key gives PLAIT_MEMORY_AUTO.
    pub memory_type: plait_memory_type,
    /// The packed key, to give to peers.
    pub key: *const c_void,
    /// How many bytes that has.
    pub key_length: usize,
}

// SAFETY: its two narrow fields share a word.
unsafe impl Growing for plait_memory_info {}

fn describe(key: &RemoteKey, data: *mut u8, memory_type: plait_memory_type) -> plait_memory_info {
    plait_memory_info {
        size: 0,
        data: if key.is_empty() { ptr::null_mut() } else { data.cast() },
        length: key.len(),
        owner_address: key.addr() as u64,
        rights: RIGHTS.iter().filter(|it| key.rights().contains(it.1)).map(|it| it.0).sum(),
        memory_type,
        key: key.as_bytes().as_ptr().cast(),
        key_length: key.as_bytes().len(),
    }
}

fn parse_rights(bits: u32) -> Result<Rights> {
    if bits & !(PLAIT_READ | PLAIT_WRITE | PLAIT_ATOMIC) != 0 {
        return Err(error!(InvalidInput, "{bits:#x} is no set of rights"));
    }
    Ok(RIGHTS.iter().filter(|it| bits & it.0 != 0).fold(Rights::NONE, |all, it| all | it.1))
}

impl plait_region {
    pub(crate) fn buffer(&self, addr: *mut u8, length: usize) -> Result<Buffer> {
        let start = addr.addr().checked_sub(self.0.as_ptr().addr());
        let start = start.ok_or_else(|| error!(InvalidInput, "the data lies before its region"))?;
        self.0.buffer(start..start.saturating_add(length))
    }
}

/// Makes a region of new, zeroed bytes. Local peers map one in host memory, so their operations need
/// no progress here. Any other type starts the CUDA driver, and is served as if it were registered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_region_allocate(
    context: Option<&plait_context>,
    length: usize,
    rights: u32,
    options: *const plait_region_options,
    region: Option<&mut *mut plait_region>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        create(region, "region", || {
            let (context, rights) = (&given(context, "context")?.0, parse_rights(rights)?);
            // SAFETY: the header's contract.
            let (options, hints) = unsafe { plait_region_options::read(options) }?;
            let (memory, gpu) = (hints.memory.unwrap_or_default(), options.gpu()?);
            let made = match options.address.addr() {
                0 => context.allocate_in(memory, gpu, length, rights),
                at if memory == MemoryType::Host => context.allocate_at(at, length, rights),
                _ => Err(error!(InvalidInput, "{memory} memory cannot be put at an `address`")),
            };
            made.map(plait_region)
        })
    })
}

/// Makes a region of the program's own memory, which the context's workers serve while they are
/// driven. The memory may be read-only if peers may only read, and nothing is received into it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_region_register(
    context: Option<&plait_context>,
    address: *mut c_void,
    length: usize,
    rights: u32,
    options: *const plait_region_options,
    region: Option<&mut *mut plait_region>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        create(region, "region", || {
            let address = extent(address.cast::<u8>(), length, "address")?;
            // SAFETY: the header's contract.
            let memory = unsafe {
                let (_, hints) = plait_region_options::read(options)?;
                let mut memory = Buffer::from_memory_mut(address, length, hints.memory)?;
                hints.stream.map_or(Ok(()), |stream| memory.after_stream(stream))?;
                memory
            };
            given(context, "context")?.0.register(memory, parse_rights(rights)?).map(plait_region)
        })
    })
}

/// Gives a region's memory and its packed key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_region_info(
    region: Option<&plait_region>,
    info: *mut plait_memory_info,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        let region = &given(region, "region")?.0;
        let described = describe(region.key(), region.as_ptr(), type_code(region.memory_type()));
        // SAFETY: the header's contract.
        unsafe { Place::of(info, "info") }?.write(described);
        Ok(())
    })
}

/// Frees a region. On return no peer changes memory that the program can reach. An allocation lasts
/// until the operations that name the region in their options have completed.
#[unsafe(no_mangle)]
pub extern "C" fn plait_region_free(region: Option<Box<plait_region>>) {
    release(region);
}

/// Reads a packed key. It knows its own length, so any bytes after it are ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_key_unpack(
    packed: *const c_void,
    length: usize,
    key: Option<&mut *mut plait_key>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        create(key, "key", || {
            // SAFETY: the header's contract.
            RemoteKey::from_bytes(unsafe { array(packed.cast(), length, "packed") }?).map(plait_key)
        })
    })
}

/// Whether two keys name the same region. NULL equals NULL alone.
#[unsafe(no_mangle)]
pub extern "C" fn plait_key_equal(first: Option<&plait_key>, second: Option<&plait_key>) -> bool {
    first.map(|it| &it.0) == second.map(|it| &it.0)
}

/// Describes a key's region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_key_info(
    key: Option<&plait_key>,
    info: *mut plait_memory_info,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        let key = &given(key, "key")?.0;
        // SAFETY: the header's contract.
        unsafe { Place::of(info, "info") }?.write(describe(
            key,
            ptr::null_mut(),
            PLAIT_MEMORY_AUTO,
        ));
        Ok(())
    })
}

/// Gives the address here of a local peer's allocated region, valid while the key lives. Nothing checks
/// what is done through it. A region that cannot be mapped gives PLAIT_UNSUPPORTED.
#[unsafe(no_mangle)]
pub extern "C" fn plait_key_pointer(
    connection: Option<&plait_connection>,
    key: Option<&plait_key>,
    pointer: Option<&mut *mut c_void>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        let (connection, pointer) = (given(connection, "connection")?, given(pointer, "pointer")?);
        *pointer = ptr::null_mut();
        connection.queue.running()?;
        *pointer = connection.inner.pointer(&given(key, "key")?.0)?.as_ptr().cast();
        Ok(())
    })
}

/// Frees a key. Operations that were started with it go on.
#[unsafe(no_mangle)]
pub extern "C" fn plait_key_free(key: Option<Box<plait_key>>) {
    release(key);
}
