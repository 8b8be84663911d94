//! Buffers whose bytes are made or taken by the program's own code.

use super::STAGING_BYTES;
use crate::Lent;
use plait_base::{Result, error};
use plait_transport::Bytes;
use std::any::Any;
use std::error::Error as StdError;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

type CallbackError = Box<dyn StdError + Send + Sync>;

/// Data that is turned into bytes while it is sent.
///
/// An error or a panic fails that send, with [`Callback`](plait_base::ErrorKind::Callback).
pub trait Pack: Any + Send {
    /// How many bytes there are in all. Asked once, when the buffer is made.
    fn packed_len(&self) -> usize;

    /// Writes the bytes from `offset` on to the start of `out`, and returns how many: at least one.
    /// Each call goes on where the last one stopped, and `out` has room for 64 KiB or all the rest.
    fn pack(&mut self, offset: usize, out: &mut [u8]) -> Result<usize, CallbackError>;
}

/// Data that is rebuilt from bytes while they are received.
///
/// An error or a panic fails that receive, with [`Callback`](plait_base::ErrorKind::Callback).
pub trait Unpack: Any + Send {
    /// The most bytes that it takes. Asked once, when the buffer is made.
    fn capacity(&self) -> usize;

    /// Takes the bytes at `offset`. Pieces come in order and are cut anywhere. The offset returns
    /// to zero if the sender withdraws its message and another takes its place.
    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Result<(), CallbackError>;

    /// Is offered each piece where it arrived, and returns whether it took it. If not, which is the
    /// default, [`unpack`](Self::unpack) gets a copy. The piece is readable during the call.
    #[doc(hidden)]
    fn unpack_lent(&mut self, _offset: usize, _bytes: Lent<'_>) -> Result<bool, CallbackError> {
        Ok(false)
    }
}

/// Runs the program's code, which must not unwind through the engine.
fn call<T>(what: &str, callback: impl FnOnce() -> Result<T, CallbackError>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(callback)) {
        Ok(result) => result.map_err(|cause| error!(Callback, "{what} failed: {cause}")),
        Err(_) => Err(error!(Callback, "{what} panicked")),
    }
}

pub struct Packing {
    pub source: Box<dyn Pack>,
    pub len: usize,
    staging: Vec<u8>,
    /// The offsets that the front of `staging` holds.
    staged: Range<usize>,
}

impl Packing {
    pub fn new(source: Box<dyn Pack>) -> Self {
        Self { len: source.packed_len(), source, staging: Vec::new(), staged: 0..0 }
    }

    pub fn begin(&mut self) {
        self.staged = 0..0;
    }

    pub fn read(&mut self, offset: usize, end: usize) -> Result<&[u8]> {
        if !self.staged.contains(&offset) {
            let room = (self.len - offset).min(STAGING_BYTES);
            self.staging.resize(room, 0);
            let len = call("packing", || self.source.pack(offset, &mut self.staging))?;
            if len == 0 || len > room {
                return Err(error!(Callback, "packing gave {len} bytes where 1 to {room} belong"));
            }
            self.staged = offset..offset + len;
        }
        let Range { start, end: staged_end } = self.staged;
        Ok(&self.staging[offset - start..staged_end.min(end) - start])
    }
}

pub struct Unpacking {
    pub sink: Box<dyn Unpack>,
    staging: Vec<u8>,
}

impl Unpacking {
    pub fn new(sink: Box<dyn Unpack>) -> Self {
        Self { sink, staging: Vec::new() }
    }

    /// # Safety
    /// The bytes must be readable.
    pub unsafe fn write(&mut self, mut offset: usize, mut bytes: Bytes) -> Result<()> {
        if bytes.len > 0 && call("unpacking", || self.sink.unpack_lent(offset, Lent::new(bytes)))? {
            return Ok(());
        }
        while bytes.len > 0 {
            // The peer may be changing the bytes, so safe code gets a copy.
            self.staging.clear();
            // SAFETY: the caller vouches for the bytes.
            unsafe { bytes.take(STAGING_BYTES).append_to(&mut self.staging) };
            call("unpacking", || self.sink.unpack(offset, &self.staging))?;
            (offset, bytes) = (offset + self.staging.len(), bytes.skip(STAGING_BYTES));
        }
        Ok(())
    }
}
