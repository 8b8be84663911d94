//! The memory of an operation, in any of its shapes.

mod packed;
mod parts;

pub use packed::{Pack, Unpack};

use packed::{Packing, Unpacking};
use parts::Parts;
use plait_base::{Result, error};
use plait_transport::{Body, Bytes, Span};
use std::any::Any;
use std::fmt;
use std::sync::Arc;

/// Bytes that are gathered or packed at a time, and so the room that [`Pack::pack`] is given.
const STAGING_BYTES: usize = 64 << 10;

/// The data of a send or the room for a receive. An operation owns it until its completion hands
/// it back.
///
/// A `Vec<u8>` converts to one that serves both ways; a receive fills it up to its length, not its
/// capacity. `String`, `Arc<[u8]>` and static slices convert to ones for sending. The shapes of the
/// sender's and the receiver's buffers need not agree.
pub struct Buffer(Shape);

enum Shape {
    Raw { span: Span, writable: bool },
    Vec(Vec<u8>),
    Shared(Arc<[u8]>),
    Static(&'static [u8]),
    Parts(Box<Parts>),
    Pack(Box<Packing>),
    Unpack(Box<Unpacking>),
}

// SAFETY: whoever made a raw buffer vouched for its use by any thread; the other shapes are Send.
unsafe impl Send for Buffer {}

impl Buffer {
    /// No bytes.
    pub const EMPTY: Self = Self(Shape::Raw { span: Span::EMPTY, writable: true });

    /// Memory that the caller keeps, for sending only.
    ///
    /// # Safety
    /// While an operation has the buffer, the `len` bytes at `addr` must stay readable from any
    /// thread. An operation has it until it completes or its worker has been dropped.
    #[inline]
    pub const unsafe fn from_raw(addr: *const u8, len: usize) -> Self {
        Self(Shape::Raw { span: Span::host(addr.cast_mut(), len), writable: false })
    }

    /// Memory that the caller keeps, for receiving or sending.
    ///
    /// # Safety
    /// As for [`from_raw`](Self::from_raw); and while a receive has the buffer, the bytes must stay
    /// writable, and no reference to them may be used.
    #[inline]
    pub const unsafe fn from_raw_mut(addr: *mut u8, len: usize) -> Self {
        Self(Shape::Raw { span: Span::host(addr, len), writable: true })
    }

    /// Contiguous buffers that are sent from, or received into, one after another.
    pub fn from_parts(parts: impl IntoIterator<Item: Into<Self>>) -> Self {
        Self(Shape::Parts(Box::new(Parts::new(parts.into_iter().map(Into::into).collect()))))
    }

    /// Data that `source` makes piece by piece, for sending.
    pub fn packing(source: impl Pack) -> Self {
        Self(Shape::Pack(Box::new(Packing::new(Box::new(source)))))
    }

    /// Room that `sink` fills piece by piece, for receiving.
    pub fn unpacking(sink: impl Unpack) -> Self {
        Self(Shape::Unpack(Box::new(Unpacking::new(Box::new(sink)))))
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Shape::Raw { span, .. } => span.len,
            Shape::Vec(bytes) => bytes.len(),
            Shape::Shared(bytes) => bytes.len(),
            Shape::Static(bytes) => bytes.len(),
            Shape::Parts(parts) => parts.len,
            Shape::Pack(packing) => packing.len,
            Shape::Unpack(unpacking) => unpacking.len,
        }
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes, unless the buffer is raw, in parts or packed.
    #[inline]
    pub fn as_slice(&self) -> Option<&[u8]> {
        match &self.0 {
            Shape::Vec(bytes) => Some(bytes),
            Shape::Shared(bytes) => Some(bytes),
            Shape::Static(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The vector that the buffer was made from; the buffer itself if it was made otherwise.
    #[inline]
    pub fn into_vec(self) -> Result<Vec<u8>, Self> {
        match self.0 {
            Shape::Vec(bytes) => Ok(bytes),
            other => Err(Self(other)),
        }
    }

    /// The parts that the buffer was made from, or else itself as the only part.
    pub fn into_parts(self) -> Vec<Self> {
        match self.0 {
            Shape::Parts(parts) => parts.parts,
            other => vec![Self(other)],
        }
    }

    /// The [`Pack`] or [`Unpack`] that the buffer was made from; the buffer if that is no `T`.
    pub fn into_inner<T: Any>(self) -> Result<Box<T>, Self> {
        let inner: Box<dyn Any> = match self.0 {
            Shape::Pack(it) if (&*it.source as &dyn Any).is::<T>() => it.source,
            Shape::Unpack(it) if (&*it.sink as &dyn Any).is::<T>() => it.sink,
            other => return Err(Self(other)),
        };
        Ok(inner.downcast().expect("the type was just checked"))
    }

    /// The memory, if it is one run.
    #[inline(always)]
    pub(crate) fn span(&mut self) -> Option<Span> {
        let shared = |bytes: &[u8]| Span::host(bytes.as_ptr().cast_mut(), bytes.len());
        match &mut self.0 {
            Shape::Raw { span, .. } => Some(*span),
            Shape::Vec(bytes) => Some(Span::host(bytes.as_mut_ptr(), bytes.len())),
            Shape::Shared(bytes) => Some(shared(bytes)),
            Shape::Static(bytes) => Some(shared(bytes)),
            _ => None,
        }
    }

    /// Whether the memory would outlive the buffer if the buffer were leaked.
    pub(crate) fn is_owned(&self) -> bool {
        !matches!(self.0, Shape::Raw { .. })
    }

    /// Readies the buffer for a send.
    pub(crate) fn begin_send(&mut self) -> Result<()> {
        match &mut self.0 {
            Shape::Parts(parts) => parts.begin(false),
            Shape::Pack(packing) => {
                packing.begin();
                Ok(())
            }
            Shape::Unpack(_) => Err(error!(InvalidInput, "an unpacking buffer cannot be sent")),
            _ => Ok(()),
        }
    }

    /// Readies the buffer for a receive.
    #[inline]
    pub(crate) fn begin_receive(&mut self) -> Result<()> {
        #[inline(never)]
        fn begin(shape: &mut Shape) -> Result<()> {
            match shape {
                Shape::Parts(parts) => parts.begin(true),
                Shape::Unpack(_) => Ok(()),
                _ => Err(error!(InvalidInput, "cannot receive into a buffer that is for sending")),
            }
        }
        match &mut self.0 {
            Shape::Raw { writable: true, .. } | Shape::Vec(_) => Ok(()),
            other => begin(other),
        }
    }

    /// Some of the bytes from `offset` up to `end`: at least one, if there are any. They stay valid
    /// until the next call; offsets never go back, except in a contiguous buffer.
    #[inline]
    pub(crate) fn read(&mut self, offset: usize, end: usize) -> Result<Body> {
        let staged = |bytes: &[u8]| Body { prefix: Bytes::of(bytes), data: Span::EMPTY };
        if let Some(span) = self.span() {
            return Ok(Body { prefix: Bytes::EMPTY, data: span.part(offset, end - offset) });
        }
        match &mut self.0 {
            Shape::Parts(parts) if offset < end => Ok(parts.read(offset, end)),
            Shape::Pack(packing) if offset < end => packing.read(offset, end).map(staged),
            _ => Ok(staged(&[])),
        }
    }

    /// Stores at `offset` as much of `bytes` as fits.
    ///
    /// # Safety
    /// The bytes must be readable, and [`begin_receive`](Self::begin_receive) have succeeded.
    #[inline(always)]
    pub(crate) unsafe fn write(&mut self, offset: usize, bytes: Bytes) -> Result<()> {
        let Some(span) = self.span() else {
            // SAFETY: the caller vouches for the bytes.
            return unsafe { self.write_piecewise(offset, bytes) };
        };
        if offset < span.len {
            // SAFETY: the span is writable, and the copy is cut to it.
            unsafe { bytes.take(span.len - offset).copy_to(span.addr.add(offset)) };
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn write_piecewise(&mut self, offset: usize, bytes: Bytes) -> Result<()> {
        let bytes = bytes.take(self.len().saturating_sub(offset));
        match &mut self.0 {
            // SAFETY: the caller vouches for the bytes, and they fit.
            Shape::Parts(parts) => unsafe { parts.write(offset, bytes) },
            // SAFETY: as above.
            Shape::Unpack(unpacking) => return unsafe { unpacking.write(offset, bytes) },
            _ => {}
        }
        Ok(())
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
        Self(Shape::Vec(bytes))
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
        Self(Shape::Shared(bytes))
    }
}

impl From<&'static [u8]> for Buffer {
    #[inline]
    fn from(bytes: &'static [u8]) -> Self {
        Self(Shape::Static(bytes))
    }
}

impl<const N: usize> From<&'static [u8; N]> for Buffer {
    #[inline]
    fn from(bytes: &'static [u8; N]) -> Self {
        Self(Shape::Static(bytes))
    }
}

impl From<&'static str> for Buffer {
    fn from(text: &'static str) -> Self {
        text.as_bytes().into()
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len())
    }
}
