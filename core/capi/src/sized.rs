//! Structs that start with their size, and so can grow.

use crate::args::null;
use plait::Result;
use plait_base::error;
use std::{mem, slice};

const WORD: usize = size_of::<usize>();

/// # Safety
/// The type is `repr(C)`, starts with a `usize`, has no padding, and may be all zeros.
pub unsafe trait Growing: Sized {
    /// The least that a caller's version may have.
    const LEAST: usize = WORD;

    #[inline(always)]
    fn zeroed() -> Self {
        // SAFETY: as the trait demands.
        unsafe { mem::zeroed() }
    }

    /// The argument `options`. NULL stands for all zeros.
    ///
    /// # Safety
    /// As for [`Place::of`].
    unsafe fn from_options(given: *const Self) -> Result<Self> {
        match given.is_null() {
            true => Ok(Self::zeroed()),
            // SAFETY: as the caller vouches.
            false => unsafe { Place::of(given, "options") }?.read("options"),
        }
    }
}

/// A caller's struct, in the size that the caller knows.
pub struct Place<T> {
    addr: *mut T,
    size: usize,
}

impl<T: Growing> Place<T> {
    /// # Safety
    /// `addr` is null, or has as many bytes as its first word says while the place is used.
    #[inline(always)]
    pub unsafe fn of(addr: *const T, name: &str) -> Result<Self> {
        // SAFETY: as the caller vouches.
        unsafe {
            let size = addr.cast::<usize>().as_ref().ok_or_else(|| null(name))?;
            Self::sized(addr.cast_mut(), *size, name)
        }
    }

    /// # Safety
    /// `addr` has `size` bytes while the place is used.
    #[inline(always)]
    pub unsafe fn sized(addr: *mut T, size: usize, name: &str) -> Result<Self> {
        // The upper bound catches most sizes that were never set.
        if (T::LEAST..=4096).contains(&size) && size.is_multiple_of(WORD) {
            Ok(Self { addr, size })
        } else {
            Err(error!(
                InvalidInput,
                "the size of `{name}` is {size}: set it to the struct's sizeof"
            ))
        }
    }

    /// # Safety
    /// The place is the first of an array that has this index.
    #[inline]
    pub unsafe fn at(&self, index: usize) -> Self {
        Self { addr: self.addr.wrapping_byte_add(index * self.size), size: self.size }
    }

    /// The fields that both sides know. The others are zero.
    #[inline(always)]
    pub fn known(&self) -> T {
        // SAFETY: no more is read than the place has.
        unsafe {
            if self.size >= size_of::<T>() {
                return self.addr.read();
            }
            let mut value = T::zeroed();
            (&raw mut value).cast::<u8>().copy_from(self.addr.cast(), self.size);
            value
        }
    }

    /// As [`known`](Self::known), unless a newer caller asks for what this version lacks.
    #[inline(always)]
    pub fn read(&self, name: &str) -> Result<T> {
        // SAFETY: these are the place's bytes.
        let bytes = unsafe { slice::from_raw_parts(self.addr.cast::<u8>(), self.size) };
        if bytes.iter().skip(size_of::<T>()).any(|&byte| byte != 0) {
            return Err(error!(Unsupported, "`{name}` sets a field of a later version of plait"));
        }
        Ok(self.known())
    }

    /// Stores the fields that the caller knows, and zeroes those that we do not.
    #[inline(always)]
    pub fn write(&self, value: T) {
        let to = self.addr.cast::<u8>();
        // SAFETY: no more is written than the place has.
        unsafe {
            if self.size == size_of::<T>() {
                self.addr.write(value);
            } else {
                to.write_bytes(0, self.size);
                to.copy_from((&raw const value).cast(), self.size.min(size_of::<T>()));
            }
            to.cast::<usize>().write(self.size);
        }
    }
}
