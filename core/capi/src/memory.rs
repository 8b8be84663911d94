//! Regions and their keys.

use crate::args::{array, create, extent, given, release};
use crate::connection::plait_connection;
use crate::context::plait_context;
use crate::sized::{Growing, Place};
use crate::status::{guard, plait_error, plait_status};
use plait::{Buffer, Region, RemoteKey, Result, Rights};
use plait_base::error;
use std::ffi::c_void;
use std::ptr;

/// Right: peers may get.
pub const PLAIT_READ: u32 = 1;
/// Right: peers may put.
pub const PLAIT_WRITE: u32 = 2;
/// Right: peers may do atomics.
pub const PLAIT_ATOMIC: u32 = 4;

const RIGHTS: [(u32, Rights); 3] =
    [(PLAIT_READ, Rights::READ), (PLAIT_WRITE, Rights::WRITE), (PLAIT_ATOMIC, Rights::ATOMIC)];

/// Memory that peers with its key may reach, through any worker of its context.
pub struct plait_region(Region);

/// A peer's region. It keeps a local allocation mapped, so unpack it once and keep it.
pub struct plait_key(pub(crate) RemoteKey);

/// A region, as its owner or a peer knows it.
#[repr(C)]
pub struct plait_memory_info {
    /// The sizeof this struct.
    pub size: usize,
    /// The first byte, for the owner. A key gives NULL: see plait_key_pointer.
    pub data: *mut c_void,
    /// How many bytes it has.
    pub length: usize,
    /// The address of the first byte in the owner's process.
    pub owner_address: u64,
    /// Any of PLAIT_READ, PLAIT_WRITE and PLAIT_ATOMIC.
    pub rights: u32,
    /// Zero.
    pub flags: u32,
    /// The packed key, to give to peers.
    pub key: *const c_void,
    /// How many bytes that has.
    pub key_length: usize,
}

// SAFETY: its two narrow fields share a word.
unsafe impl Growing for plait_memory_info {}

fn describe(key: &RemoteKey, data: *mut u8) -> plait_memory_info {
    plait_memory_info {
        size: 0,
        data: if key.is_empty() { ptr::null_mut() } else { data.cast() },
        length: key.len(),
        owner_address: key.addr() as u64,
        rights: RIGHTS.iter().filter(|it| key.rights().contains(it.1)).map(|it| it.0).sum(),
        flags: 0,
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

/// Makes a region of new, zeroed bytes, at `address` unless that is NULL. Local peers map it, so
/// their operations need no progress here.
#[unsafe(no_mangle)]
pub extern "C" fn plait_region_allocate(
    context: Option<&plait_context>,
    address: *mut c_void,
    length: usize,
    rights: u32,
    region: Option<&mut *mut plait_region>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        create(region, "region", || {
            let (context, rights) = (&given(context, "context")?.0, parse_rights(rights)?);
            let made = match address.addr() {
                0 => context.allocate(length, rights),
                at => context.allocate_at(at, length, rights),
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
    region: Option<&mut *mut plait_region>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        create(region, "region", || {
            let address = extent(address.cast::<u8>(), length, "address")?;
            // SAFETY: the header's contract.
            let memory = unsafe { Buffer::from_raw_mut(address, length) };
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
        // SAFETY: the header's contract.
        unsafe { Place::of(info, "info") }?.write(describe(region.key(), region.as_ptr()));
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
        unsafe { Place::of(info, "info") }?.write(describe(key, ptr::null_mut()));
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
