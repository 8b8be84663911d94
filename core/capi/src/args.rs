//! Checks what C passes in, and keeps what it is pointed to.

use crate::status::contain;
use plait::{Error, ErrorKind, Result, internal};
use plait_base::error;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::sync::Mutex;
use std::{ptr, slice};

#[cold]
pub fn null(name: &str) -> Error {
    error!(InvalidInput, "the argument `{name}` is NULL")
}

#[inline(always)]
pub fn given<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| null(name))
}

/// Stores a new handle, or NULL if it cannot be made.
pub fn create<T>(
    place: Option<&mut *mut T>,
    name: &str,
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    let place = given(place, name)?;
    *place = ptr::null_mut();
    *place = Box::into_raw(Box::new(make()?));
    Ok(())
}

/// The body of a `_free`.
pub fn release<T>(handle: Option<Box<T>>) {
    _ = contain(|| {
        drop(handle);
        Ok(())
    });
}

/// The address of `count` items, which is not null even if there are none.
#[inline(always)]
pub fn extent<T>(items: *const T, count: usize, name: &str) -> Result<*mut T> {
    if count > isize::MAX as usize / size_of::<T>() {
        Err(error!(InvalidInput, "`{name}` cannot have a length of {count}"))
    } else if !items.is_null() {
        Ok(items.cast_mut())
    } else if count == 0 {
        Ok(ptr::dangling_mut())
    } else {
        Err(null(name))
    }
}

/// Items that the processor is to read, and which so must not be a GPU's.
///
/// # Safety
/// `items` is null, or points to `count` items that outlive the slice.
#[inline]
pub unsafe fn array<'a, T>(items: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count > 0 && internal::may_have_gpu_memory() {
        refuse_gpu_memory(items.cast(), name)?;
    }
    // SAFETY: as the caller vouches, and they are no GPU's.
    unsafe { host_array(items, count, name) }
}

#[inline(never)]
fn refuse_gpu_memory(addr: *const u8, name: &str) -> Result<()> {
    let remedy = "copy it to host memory first";
    internal::require_host(addr, ErrorKind::InvalidInput, format_args!("`{name}`"), remedy)
}

/// # Safety
/// As for [`array`], in host memory.
#[inline]
pub unsafe fn host_array<'a, T>(items: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    // SAFETY: the caller vouches for a pointer that is not null.
    extent(items, count, name).map(|items| unsafe { slice::from_raw_parts(items, count) })
}

/// # Safety
/// `text` is null, or a C string that outlives the result.
pub unsafe fn c_text<'a>(text: *const c_char, name: &str) -> Result<&'a CStr> {
    // SAFETY: as the caller vouches.
    given((!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }), name)
}

/// # Safety
/// As for [`c_text`].
pub unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: as the caller vouches.
    let text = unsafe { c_text(text, name) }?;
    // The text may be a secret.
    text.to_str().map_err(|why| {
        error!(InvalidInput, "`{name}` is not UTF-8 from byte {}", why.valid_up_to())
    })
}

/// Why a callback of the program's failed.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The outcome of a callback that returns whether it succeeded.
pub fn verdict(succeeded: bool) -> Result<(), Failure> {
    if succeeded { Ok(()) } else { Err("the callback returned false".into()) }
}

/// An empty vector with room for as many items as a caller or a peer says.
pub fn room_for<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let reserved = items.try_reserve_exact(count);
    reserved.map(|()| items).map_err(|_| error!(Limit, "there is no memory for {count} parts"))
}

/// A peer's text may have zero bytes, which would hide the rest of it.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// The text that a handle has given out, each only once.
#[derive(Default)]
pub struct Texts(Mutex<BTreeSet<CString>>);

impl Texts {
    pub fn keep(&self, text: impl ToString) -> *const c_char {
        let (mut kept, text) = (plait_base::lock(&self.0), c_string(&text.to_string()));
        kept.insert(text.clone());
        kept.get(&text).map_or(ptr::null(), |it| it.as_ptr())
    }

    /// Exactly one line for each item, so that a program can split them again.
    pub fn keep_lines(&self, items: impl IntoIterator<Item: ToString>) -> *const c_char {
        let lines = items.into_iter().map(|it| it.to_string().replace('\n', " ") + "\n");
        self.keep(lines.collect::<String>())
    }
}
