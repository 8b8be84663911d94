//! Regions, remote keys, and the addresses of direct buffers.

use crate::{context, hints, java, worker};
use jni::JNIEnv;
use jni::objects::{JByteArray, JByteBuffer, JClass, JFieldID, JObject};
use jni::sys::jboolean;
use plait::{Buffer, MemoryType, Region, RemoteKey, Result, Rights};
use plait_base::error;
use plait_base::slab::Key;
use std::sync::OnceLock;
use std::{ptr, slice};

// The bits of `Native.mapMemory`'s flags.
const READ: i32 = 1;
const WRITE: i32 = 2;
const LOCAL_WRITE: i32 = 4;
const ALLOCATE: i32 = 8;
const FIXED: i32 = 16;

/// The region that Java holds.
///
/// # Safety
/// Java must not have unmapped it, nor do so meanwhile.
unsafe fn held<'a>(region: i64) -> &'a Region {
    // SAFETY: the caller vouches that it lives.
    unsafe { &*java::pointer(region) }
}

pub fn stale_key() -> plait::Error {
    error!(InvalidInput, "the remote key is closed")
}

/// The field in which OpenJDK keeps a direct buffer's address. Reading it takes a tenth of the time
/// of `GetDirectBufferAddress`.
fn address_field(env: &mut JNIEnv<'_>) -> Option<JFieldID> {
    static FIELD: OnceLock<Option<JFieldID>> = OnceLock::new();
    *FIELD.get_or_init(|| {
        let field = env.get_field_id("java/nio/Buffer", "address", "J");
        field.inspect_err(|_| _ = env.exception_clear()).ok()
    })
}

/// Java has checked that the buffer is direct.
#[unsafe(export_name = "Java_dev_plait_UcxUtils_base")]
extern "system" fn base(mut env: JNIEnv<'_>, _: JClass<'_>, buffer: JByteBuffer<'_>) -> i64 {
    let (raw, field) = (env.get_raw(), address_field(&mut env));
    // SAFETY: the environment is this thread's. The crate's own getter would add a check for
    // exceptions, which this call cannot raise and which costs more than it does.
    match (field, unsafe { (**raw).GetLongField }) {
        // SAFETY: the field is a `long` of the buffer's class.
        (Some(field), Some(get)) => unsafe { get(raw, buffer.as_raw(), field.into_raw()) },
        _ => env.get_direct_buffer_address(&buffer).map_or(0, |it| it.expose_provenance() as i64),
    }
}

/// Null if the JVM could not make the buffer.
#[unsafe(export_name = "Java_dev_plait_UcxUtils_view")]
extern "system" fn view<'j>(
    mut env: JNIEnv<'j>,
    class: JClass<'j>,
    address: i64,
    len: i32,
) -> JObject<'j> {
    java::guard(&mut env, &class, |env| {
        hints::require_host(
            address,
            "what the ByteBuffer would show",
            "copy it with UcpMemory.read",
        )?;
        // SAFETY: the program vouches for the memory, as `getByteBufferView` says.
        let view = unsafe { env.new_direct_byte_buffer(java::pointer(address), len as usize) };
        Ok(view.map_or(JObject::null(), JObject::from))
    })
}

natives! {
    /// A negative `gpu` stands for the current one.
    "mapMemory" fn map_memory(
        _, context: i64, address: i64, len: i64, flags: i32, memory: i32, gpu: i32,
    ) -> i64 {
        // SAFETY: Java holds the lock of an open context.
        let context = unsafe { context::held(context) };
        let right = |bit, rights| if flags & bit != 0 { rights } else { Rights::NONE };
        let rights = right(READ, Rights::READ) | right(WRITE, Rights::WRITE | Rights::ATOMIC);
        let (place, len, hint) = (address as usize, len as usize, hints::memory_type(memory));
        let of_driver = hint.filter(|&it| flags & ALLOCATE != 0 && it != MemoryType::Host);
        let region: Result<Region> = if let Some(memory) = of_driver {
            context.allocate_in(memory, gpu.try_into().ok(), len, rights)
        } else if flags & ALLOCATE == 0 || len == 0 {
            let addr = java::pointer(address);
            // SAFETY: the program keeps its memory until it deregisters it, and Java keeps a buffer's.
            let memory = unsafe {
                match flags & (WRITE | LOCAL_WRITE) {
                    0 => Buffer::from_memory(addr, len, hint),
                    _ => Buffer::from_memory_mut(addr, len, hint),
                }
            };
            context.register(memory?, rights)
        } else if flags & FIXED != 0 {
            context.allocate_at(place, len, rights)
        } else {
            let hinted = (place != 0).then(|| context.allocate_at(place, len, rights).ok());
            hinted.flatten().map_or_else(|| context.allocate(len, rights), Ok)
        };
        region.map(java::lend)
    }

    "memoryType" fn memory_type(_, region: i64) -> i32 {
        // SAFETY: Java has just mapped it.
        Ok(hints::ordinal(unsafe { held(region) }.memory_type()))
    }

    /// Copies between a region and a direct buffer.
    "copyMemory" fn copy_memory(
        _, region: i64, offset: i64, buffer: i64, len: i32, writes: jboolean,
    ) -> () {
        let (offset, len) = (offset as usize, len as usize);
        // An empty buffer's address may be null.
        let buffer = if len == 0 { ptr::dangling_mut() } else { java::pointer(buffer) };
        // SAFETY: Java holds the monitor of an open region, and keeps the buffer. It has checked that
        // the two runs are apart, and that a buffer which is written is not read-only.
        unsafe {
            match writes {
                0 => held(region).read(offset, slice::from_raw_parts_mut(buffer, len)),
                _ => held(region).write(offset, slice::from_raw_parts(buffer, len)),
            }
        }
    }

    "memoryAddress" fn memory_address(_, region: i64) -> i64 {
        // SAFETY: Java has just mapped it.
        Ok(unsafe { held(region) }.as_ptr().expose_provenance() as i64)
    }

    "memoryKey" fn memory_key(env, region: i64) -> JByteArray<'j> {
        // SAFETY: Java has just mapped it.
        env.byte_array_from_slice(unsafe { held(region) }.key().as_bytes()).map_err(java::failed)
    }

    /// Ends the peers' access. With `keeps_pages`, an allocation stays until `dropPages`.
    "unmapMemory" fn unmap_memory(_, region: i64, keeps_pages: jboolean) -> i64 {
        // SAFETY: Java gives it up once.
        let region: Region = unsafe { java::reclaim(region) };
        if keeps_pages == 0 { Ok(0) } else { region.buffer(..).map(java::lend) }
    }

    "dropPages" fn drop_pages(_, pages: i64) -> () {
        // SAFETY: Java gives them up once.
        drop(unsafe { java::reclaim::<Buffer>(pages) });
        Ok(())
    }

    /// Returns the key's handle, and reports the region's length and address.
    "unpackKey" fn unpack_key(env, worker: i64, packed: JByteArray<'j>) -> i64 {
        // SAFETY: Java holds the lock of an open worker.
        let state = unsafe { worker::held(worker) };
        let key = RemoteKey::from_bytes(&java::bytes(env, &packed)?)?;
        state.result().values([0, key.len() as u64, key.addr() as u64, 0]);
        Ok(state.keys.insert_with(|_| key).to_bits() as i64)
    }

    "dropKey" fn drop_key(_, worker: i64, key: i64) -> () {
        // SAFETY: as above.
        let keys = &mut unsafe { worker::held(worker) }.keys;
        let key = Key::from_bits(key as u64).filter(|&it| keys.get(it).is_some());
        keys.remove(key.ok_or_else(stale_key)?.index());
        Ok(())
    }

    "copy" fn copy(_, from: i64, to: i64, len: i64) -> () {
        if len > 0 {
            // SAFETY: the source is a payload that Java owns, and the target is host memory.
            unsafe { java::pointer::<u8>(to).copy_from(java::pointer(from), len as usize) };
        }
        Ok(())
    }

    "freePayload" fn free_payload(_, payload: i64) -> () {
        // SAFETY: it came from `malloc` in a record, and Java frees it once.
        unsafe { libc::free(java::pointer(payload)) };
        Ok(())
    }
}
