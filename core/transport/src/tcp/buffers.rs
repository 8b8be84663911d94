//! Receive buffers, which a worker's lanes hold only while they have bytes in them.

use super::frame::{HEADER_BYTES, MAX_BODY};
use std::cell::RefCell;

/// A buffer has room for the longest frame. Only the pages that were used take memory.
pub const BUFFER_BYTES: usize = HEADER_BYTES + MAX_BODY;
/// Lanes mostly give a buffer back before the next takes one, so a few spares are enough.
const SPARES: usize = 16;

/// One worker's spare buffers.
#[derive(Default)]
pub struct Buffers(RefCell<Vec<Vec<u8>>>);

impl Buffers {
    /// An empty buffer with a capacity of at least [`BUFFER_BYTES`].
    #[inline]
    pub(super) fn take(&self) -> Vec<u8> {
        self.0.borrow_mut().pop().unwrap_or_else(|| Vec::with_capacity(BUFFER_BYTES))
    }

    #[inline]
    pub(super) fn give(&self, mut buffer: Vec<u8>) {
        let mut spares = self.0.borrow_mut();
        if spares.len() < SPARES {
            buffer.clear();
            spares.push(buffer);
        }
    }
}
