//! The memory of an operation, in any of its shapes.

mod gpu;
mod packed;
mod parts;

pub use packed::{Pack, Unpack};

use crate::memory::Backing;
use gpu::OnGpu;
use packed::{Packing, Unpacking};
use parts::Parts;
use plait_base::{Error, Result, error};
use plait_transport::{Body, Bytes, RegionId, Span};
use std::any::Any;
use std::fmt;
use std::mem::ManuallyDrop;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::{ptr, slice};

/// Bytes that are gathered or packed at a time, and so the room that [`Pack::pack`] is given.
const STAGING_BYTES: usize = 64 << 10;

/// The data of a send or the room for a receive. An operation owns it until its completion hands
/// it back.
///
/// A `Vec<u8>` converts to one that serves both ways; a receive fills it up to its length, not its
/// capacity. `String`, `Arc<[u8]>` and static slices convert to ones for sending. The shapes of the
/// sender's and the receiver's buffers need not agree.
pub struct Buffer {
    // Three plain words, which stay in registers. Moves of an enum stall on its narrow tag.
    /// The first byte or, for [`PIECEWISE`], the box.
    addr: *mut u8,
    len: usize,
    /// One of the constants below.
    shape: usize,
}

const RAW: usize = 0;
const RAW_MUT: usize = 1;
const STATIC: usize = 2;
/// From here on the buffer owns something.
const SHARED: usize = 3;
const PIECEWISE: usize = 4;
/// Plus the vector's capacity.
const VEC: usize = 5;
/// Plus half the address of a region's [`Backing`], of which the buffer holds a count.
const REGION: usize = 1 << 63;

fn backing(shape: usize) -> *const Backing {
    ptr::with_exposed_provenance(shape << 1)
}

enum Piecewise {
    Parts(Parts),
    Pack(Packing),
    Unpack(Unpacking),
    Gpu(OnGpu),
}

// SAFETY: whoever made a raw buffer vouched for its use by any thread; the other shapes are Send.
unsafe impl Send for Buffer {}

// SAFETY: through a shared reference nothing is written, and no `Pack` or `Unpack` is reached.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub(crate) const LEN_OFFSET: usize = std::mem::offset_of!(Self, len);

    /// No bytes.
    pub const EMPTY: Self = Self { addr: ptr::dangling_mut(), len: 0, shape: RAW_MUT };

    /// Host memory that the caller keeps, for sending only. [`from_memory`](Self::from_memory) takes
    /// that of a GPU too.
    ///
    /// # Safety
    /// While an operation has the buffer, the `len` bytes at `addr` must stay readable from any
    /// thread. An operation has it until it completes or its worker has been dropped. A
    /// [`Region`](crate::Region) has it until that and all its buffers have been dropped.
    #[inline]
    pub const unsafe fn from_raw(addr: *const u8, len: usize) -> Self {
        Self { addr: addr.cast_mut(), len, shape: RAW }
    }

    /// Host memory that the caller keeps, for receiving or sending.
    ///
    /// # Safety
    /// As for [`from_raw`](Self::from_raw); and while a receive, a get or a region has the buffer, the bytes must stay
    /// writable, and no reference to them may be used.
    #[inline]
    pub const unsafe fn from_raw_mut(addr: *mut u8, len: usize) -> Self {
        Self { addr, len, shape: RAW_MUT }
    }

    /// Contiguous buffers that are sent from, or received into, one after another.
    pub fn from_parts(parts: impl IntoIterator<Item: Into<Self>>) -> Self {
        let parts: Vec<Self> = parts.into_iter().map(Into::into).collect();
        let len = parts.iter().fold(0, |len: usize, part| len.saturating_add(part.len));
        Self::boxed(len, Piecewise::Parts(Parts::new(parts)))
    }

    /// Data that `source` makes piece by piece, for sending.
    pub fn packing(source: impl Pack) -> Self {
        let packing = Packing::new(Box::new(source));
        Self::boxed(packing.len, Piecewise::Pack(packing))
    }

    /// Room that `sink` fills piece by piece, for receiving.
    pub fn unpacking(sink: impl Unpack) -> Self {
        Self::boxed(sink.capacity(), Piecewise::Unpack(Unpacking::new(Box::new(sink))))
    }

    pub(crate) fn in_region(addr: *mut u8, len: usize, backing: Arc<Backing>) -> Self {
        Self { addr, len, shape: REGION | Arc::into_raw(backing).expose_provenance() >> 1 }
    }

    /// The region that the buffer was cut from.
    #[inline(always)]
    fn region(&self) -> Option<&Backing> {
        // SAFETY: this shape holds a count of the backing.
        (self.shape >= REGION).then(|| unsafe { &*backing(self.shape) })
    }

    fn boxed(len: usize, piecewise: Piecewise) -> Self {
        Self { addr: Box::into_raw(Box::new(piecewise)).cast(), len, shape: PIECEWISE }
    }

    /// The length in bytes.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes, unless the buffer is raw, in a region, on a GPU, in parts or packed.
    #[inline]
    pub fn as_slice(&self) -> Option<&[u8]> {
        let is_slice = matches!(self.shape, STATIC | SHARED | VEC..REGION);
        // SAFETY: these shapes were made from a slice that lives as long as the buffer.
        is_slice.then(|| unsafe { slice::from_raw_parts(self.addr, self.len) })
    }

    /// The vector that the buffer was made from; the buffer itself if it was made otherwise.
    #[inline]
    pub fn into_vec(self) -> Result<Vec<u8>, Self> {
        let shape @ VEC..REGION = self.shape else { return Err(self) };
        let this = ManuallyDrop::new(self);
        // SAFETY: these are the parts of a vector, which the buffer no longer owns.
        Ok(unsafe { Vec::from_raw_parts(this.addr, this.len, shape - VEC) })
    }

    /// The parts that the buffer was made from, or else itself as the only part.
    pub fn into_parts(mut self) -> Vec<Self> {
        match self.piecewise() {
            Some(Piecewise::Parts(parts)) => std::mem::take(&mut parts.parts),
            _ => vec![self],
        }
    }

    /// The [`Pack`] or [`Unpack`] that the buffer was made from; the buffer if that is no `T`.
    pub fn into_inner<T: Any>(self) -> Result<Box<T>, Self> {
        if self.shape != PIECEWISE {
            return Err(self);
        }
        let this = ManuallyDrop::new(self);
        // SAFETY: this is the box, which the buffer no longer owns.
        let inner: Box<dyn Any> = match *unsafe { Box::from_raw(this.addr.cast()) } {
            Piecewise::Pack(it) if (&*it.source as &dyn Any).is::<T>() => it.source,
            Piecewise::Unpack(it) if (&*it.sink as &dyn Any).is::<T>() => it.sink,
            other => return Err(Self::boxed(this.len, other)),
        };
        Ok(inner.downcast().expect("the type was just checked"))
    }

    /// Whether it is only an address and a length, and so needs no dropping.
    #[inline(always)]
    pub(crate) fn is_raw(&self) -> bool {
        matches!(self.shape, RAW | RAW_MUT)
    }

    #[inline(always)]
    fn piecewise(&mut self) -> Option<&mut Piecewise> {
        // SAFETY: this shape owns such a box.
        (self.shape == PIECEWISE).then(|| unsafe { &mut *self.addr.cast() })
    }

    /// Moves the buffer out, and leaves one that owns nothing and must not be used.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Self {
        Self { addr: self.addr, len: self.len, shape: std::mem::replace(&mut self.shape, RAW) }
    }

    /// Whether it is anything but one run of host memory.
    #[inline(always)]
    pub(crate) fn is_piecewise(&self) -> bool {
        self.shape == PIECEWISE
    }

    /// The memory, if it is one run that the processor can reach.
    #[inline(always)]
    pub(crate) fn span(&self) -> Option<Span> {
        let region = NonZeroU64::new(self.shape as u64).filter(|_| self.shape >= REGION);
        let span = Span { region: region.map(RegionId), ..Span::host(self.addr, self.len) };
        (self.shape != PIECEWISE).then_some(span)
    }

    /// Whether the memory would outlive the buffer if the buffer were leaked.
    pub(crate) fn is_owned(&self) -> bool {
        // SAFETY: this shape owns such a box.
        match self.is_piecewise().then(|| unsafe { &*self.addr.cast() }) {
            Some(Piecewise::Gpu(it)) => it.plain.is_owned(),
            _ => self.region().map_or(!self.is_raw(), Backing::is_owned),
        }
    }

    /// Whether it is one run of writable memory.
    #[inline(always)]
    pub(crate) fn is_plain_room(&self) -> bool {
        matches!(self.shape, RAW_MUT | VEC..REGION) || self.region().is_some_and(|it| it.writable)
    }

    /// Readies the buffer for a send.
    #[inline]
    pub(crate) fn begin_send(&mut self) -> Result<()> {
        match self.piecewise() {
            None | Some(Piecewise::Gpu(_)) => {}
            Some(Piecewise::Parts(parts)) => parts.begin(false)?,
            Some(Piecewise::Pack(packing)) => packing.begin(),
            Some(Piecewise::Unpack(_)) => {
                return Err(error!(InvalidInput, "an unpacking buffer cannot be sent"));
            }
        }
        Ok(())
    }

    /// Readies the buffer for a receive.
    #[inline(always)]
    pub(crate) fn begin_receive(&mut self) -> Result<()> {
        #[cold]
        fn read_only() -> Error {
            error!(InvalidInput, "cannot receive into a buffer that is for sending")
        }
        if self.is_plain_room() {
            return Ok(());
        }
        match self.piecewise() {
            Some(Piecewise::Parts(parts)) => parts.begin(true),
            Some(Piecewise::Unpack(_)) => Ok(()),
            Some(Piecewise::Gpu(it)) if it.plain.is_plain_room() => Ok(()),
            _ => Err(read_only()),
        }
    }

    /// Some of the bytes from `offset` up to `end`: at least one, if there are any. They stay valid
    /// until the next call; offsets never go back, except in a contiguous buffer. It waits for a GPU
    /// unless [`can_read`](Self::can_read) holds.
    #[inline(always)]
    pub(crate) fn read(&mut self, offset: usize, end: usize) -> Result<Body> {
        let staged = |bytes: &[u8]| Body { prefix: Bytes::of(bytes), data: Span::EMPTY };
        if let Some(span) = self.span() {
            return Ok(Body { prefix: Bytes::EMPTY, data: span.part(offset, end - offset) });
        }
        match self.piecewise() {
            Some(Piecewise::Parts(parts)) if offset < end => parts.read(offset, end),
            Some(Piecewise::Gpu(it)) if offset < end => {
                it.staging.read(offset, end).map(|prefix| Body { prefix, data: Span::EMPTY })
            }
            Some(Piecewise::Pack(packing)) if offset < end => packing.read(offset, end).map(staged),
            _ => Ok(staged(&[])),
        }
    }

    /// Stores at `offset` as much of `bytes` as fits. A GPU has them once the buffer has
    /// [settled](Self::settle).
    ///
    /// # Safety
    /// The bytes must be readable, and [`begin_receive`](Self::begin_receive) have succeeded.
    #[inline(always)]
    pub(crate) unsafe fn write(&mut self, offset: usize, bytes: Bytes) -> Result<()> {
        let bytes = bytes.take(self.len.saturating_sub(offset));
        let to = self.addr.wrapping_add(offset);
        // SAFETY: the caller vouches for the bytes and the buffer, and the bytes are cut to fit.
        unsafe {
            match self.piecewise() {
                None => bytes.copy_to(to),
                Some(Piecewise::Parts(parts)) => parts.write(offset, bytes)?,
                Some(Piecewise::Unpack(unpacking)) => unpacking.write(offset, bytes)?,
                Some(Piecewise::Gpu(it)) => it.staging.write(offset, bytes),
                Some(Piecewise::Pack(_)) => {}
            }
        }
        Ok(())
    }
}

impl Drop for Buffer {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        unsafe fn release(addr: *mut u8, len: usize, shape: usize) {
            // SAFETY: each shape was made from this owner, and the caller is done with it.
            unsafe {
                match shape {
                    SHARED => drop(Arc::from_raw(ptr::slice_from_raw_parts(addr, len))),
                    PIECEWISE => drop(Box::<Piecewise>::from_raw(addr.cast())),
                    REGION.. => drop(Arc::from_raw(backing(shape))),
                    _ => drop(Vec::from_raw_parts(addr, len, shape - VEC)),
                }
            }
        }
        if self.shape >= SHARED {
            // SAFETY: the shape is one that owns, and the buffer is not used again.
            unsafe { release(self.addr, self.len, self.shape) };
        }
    }
}

impl Default for Buffer {
    #[inline]
    fn default() -> Self {
        Self::EMPTY
    }
}

impl From<Vec<u8>> for Buffer {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        let mut bytes = ManuallyDrop::new(bytes);
        Self { addr: bytes.as_mut_ptr(), len: bytes.len(), shape: VEC + bytes.capacity() }
    }
}

impl From<String> for Buffer {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<Arc<[u8]>> for Buffer {
    #[inline]
    fn from(bytes: Arc<[u8]>) -> Self {
        Self { len: bytes.len(), addr: Arc::into_raw(bytes).cast_mut().cast(), shape: SHARED }
    }
}

impl From<&'static [u8]> for Buffer {
    #[inline]
    fn from(bytes: &'static [u8]) -> Self {
        Self { addr: bytes.as_ptr().cast_mut(), len: bytes.len(), shape: STATIC }
    }
}

impl<const N: usize> From<&'static [u8; N]> for Buffer {
    #[inline]
    fn from(bytes: &'static [u8; N]) -> Self {
        bytes[..].into()
    }
}

impl From<&'static str> for Buffer {
    fn from(text: &'static str) -> Self {
        text.as_bytes().into()
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len)
    }
}
