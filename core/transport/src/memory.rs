//! Memory as the engine sees it: addresses and lengths, never slices.
//!
//! A slice would promise that nobody else writes the bytes, and a peer or a device may.

use crate::{gpu, wide};
use plait_base::{Error, Result, error};
use std::fmt;
use std::num::NonZeroU64;
use std::ptr::{self, NonNull};
use std::str::FromStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// Where memory lives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryType {
    /// Ordinary memory that the processor reads and writes.
    #[default]
    Host,
    /// Host memory that CUDA has page-locked.
    Pinned,
    /// The memory of an NVIDIA GPU.
    Cuda,
    /// CUDA's managed memory. Only a GPU copies it, so its pages stay where they are.
    Managed,
}

impl MemoryType {
    const NAMES: [(Self, &str); 4] = [
        (Self::Host, "host"),
        (Self::Pinned, "pinned"),
        (Self::Cuda, "cuda"),
        (Self::Managed, "managed"),
    ];

    /// The type of the memory at `addr`. This starts no driver.
    #[inline]
    pub fn of(addr: *const u8) -> Result<Self> {
        Ok(gpu::locate(addr.addr(), 1)?.map_or(Self::Host, |place| place.memory))
    }

    /// Whether plait leaves such memory to a GPU, and never reads or writes it by the processor.
    #[inline]
    pub fn is_gpu(self) -> bool {
        matches!(self, Self::Cuda | Self::Managed)
    }
}

/// `host`, `pinned`, `cuda` or `managed`.
impl fmt::Display for MemoryType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for MemoryType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        // That is UCX's name.
        let name = if name == "cuda-managed" { "managed" } else { name };
        let found = Self::NAMES.into_iter().find(|it| it.1.eq_ignore_ascii_case(name));
        found.map(|it| it.0).ok_or_else(|| {
            error!(InvalidInput, "{name:?} is no memory type: use host, pinned, cuda or managed")
        })
    }
}

/// Names a registration: one of the program's regions, or a memory domain's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegionId(pub NonZeroU64);

/// A run of an operation's memory.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The first byte.
    pub addr: *mut u8,
    /// How many bytes.
    pub len: usize,
    /// The registration that covers them, if any.
    pub region: Option<RegionId>,
    /// Where they live.
    pub memory: MemoryType,
}

impl Span {
    /// No memory.
    pub const EMPTY: Self = Self::host(NonNull::dangling().as_ptr(), 0);

    /// Unregistered host memory.
    #[inline]
    pub const fn host(addr: *mut u8, len: usize) -> Self {
        Self { addr, len, region: None, memory: MemoryType::Host }
    }

    /// At most `len` bytes from `offset` on, which must not lie past the end.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        Self { addr: self.addr.wrapping_add(offset), len: len.min(self.len - offset), ..self }
    }

    /// The same bytes, for the processor to read. Only a direct copy or an offloaded operation
    /// ever has a span that is not host memory.
    #[inline]
    pub fn bytes(self) -> Bytes {
        debug_assert!(!self.memory.is_gpu());
        Bytes { addr: self.addr, len: self.len }
    }
}

/// Host memory to read, which a peer may be writing meanwhile.
#[derive(Clone, Copy, Debug)]
pub struct Bytes {
    /// The first byte.
    pub addr: *const u8,
    /// How many bytes.
    pub len: usize,
}

impl Bytes {
    /// No bytes.
    pub const EMPTY: Self = Self::of(&[]);

    /// The bytes of a slice, which the caller keeps alive.
    #[inline]
    pub const fn of(slice: &[u8]) -> Self {
        Self { addr: slice.as_ptr(), len: slice.len() }
    }

    /// The first `len` bytes, or all if there are fewer.
    #[inline]
    pub fn take(self, len: usize) -> Self {
        Self { addr: self.addr, len: self.len.min(len) }
    }

    /// What follows the first `len` bytes, if anything.
    #[inline]
    pub fn skip(self, len: usize) -> Self {
        let len = len.min(self.len);
        Self { addr: self.addr.wrapping_add(len), len: self.len - len }
    }

    /// Copies the bytes to `to`.
    ///
    /// # Safety
    /// The bytes must be readable, and as many at `to` writable and apart from them.
    #[inline(always)]
    pub unsafe fn copy_to(self, to: *mut u8) {
        let Self { addr, len } = self;
        // SAFETY: every access lies within the first `len` bytes of either side.
        unsafe {
            // A call to memcpy would cost more than so short a copy.
            if (8..=16).contains(&len) {
                let first = addr.cast::<u64>().read_unaligned();
                let last = addr.add(len - 8).cast::<u64>().read_unaligned();
                to.cast::<u64>().write_unaligned(first);
                to.add(len - 8).cast::<u64>().write_unaligned(last);
            } else if len >= wide::LONG_BYTES {
                self.copy_long(to);
            } else if len != 0 {
                ptr::copy_nonoverlapping(addr, to, len);
            }
        }
    }

    /// As [`copy_to`](Self::copy_to), but 1, 2, 4 or 8 bytes are one load and one store. A word that
    /// another process watches is then neither torn nor written twice.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn copy_once(self, to: *mut u8) {
        // Atomic where that is possible, or the compiler would be free to split the access.
        macro_rules! word {
            ($atomic:ty, $word:ty, $from:expr, $to:expr) => {{
                let (from, to) = ($from.cast::<$word>().cast_mut(), $to.cast::<$word>());
                let value = match from.is_aligned() {
                    true => <$atomic>::from_ptr(from).load(Relaxed),
                    false => from.read_unaligned(),
                };
                match to.is_aligned() {
                    true => <$atomic>::from_ptr(to).store(value, Relaxed),
                    false => to.write_unaligned(value),
                }
            }};
        }
        // SAFETY: the caller vouches for both sides, and each arm moves exactly the bytes.
        unsafe {
            match self.len {
                8 => word!(AtomicU64, u64, self.addr, to),
                9.. => self.copy_to(to),
                4 => word!(AtomicU32, u32, self.addr, to),
                2 => word!(AtomicU16, u16, self.addr, to),
                len => (0..len).for_each(|at| word!(AtomicU8, u8, self.addr.add(at), to.add(at))),
            }
        }
    }

    #[inline(never)]
    unsafe fn copy_long(self, to: *mut u8) {
        // SAFETY: the caller vouches for both sides.
        unsafe {
            if !wide::copy(self, to) {
                ptr::copy_nonoverlapping(self.addr, to, self.len);
            }
        }
    }

    /// As [`copy_to`](Self::copy_to), for a part of something too long to stay in the cache. Stores past
    /// it need not read what they overwrite, which took a fifth off 16 MiB on an EPYC 7003.
    ///
    /// # Safety
    /// As for that.
    #[inline]
    pub unsafe fn copy_past_cache(self, to: *mut u8) {
        // SAFETY: the caller vouches for both sides.
        unsafe {
            if self.len < wide::LONG_BYTES || wide::is_intel() || !wide::stream(self, to) {
                self.copy_to(to);
            }
        }
    }

    /// Appends the bytes to `to`.
    ///
    /// # Safety
    /// The bytes must be readable and lie outside `to`.
    #[inline]
    pub unsafe fn append_to(self, to: &mut Vec<u8>) {
        to.reserve(self.len);
        // SAFETY: the room was just reserved, and the copy fills it.
        unsafe {
            self.copy_to(to.as_mut_ptr().add(to.len()));
            to.set_len(to.len() + self.len);
        }
    }
}
