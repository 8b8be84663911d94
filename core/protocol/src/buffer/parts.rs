//! Scatter-gather buffers.

use super::{Buffer, STAGING_BYTES};
use plait_base::{Result, error};
use plait_transport::{Body, Bytes, Span};
use std::ops::Range;

/// A shorter run is gathered with its neighbours: copying it costs less than a frame of its own.
const OWN_FRAME_BYTES: usize = 8 << 10;

pub struct Parts {
    pub parts: Vec<Buffer>,
    /// The part last used and its offset, so that a pass over the buffer is linear.
    cursor: (usize, usize),
    staging: Vec<u8>,
    /// The offsets that `staging` holds.
    staged: Range<usize>,
}

impl Parts {
    pub fn new(parts: Vec<Buffer>) -> Self {
        Self { parts, cursor: (0, 0), staging: Vec::new(), staged: 0..0 }
    }

    pub fn begin(&mut self, receiving: bool) -> Result<()> {
        self.staged = 0..0;
        for (number, part) in self.parts.iter_mut().enumerate() {
            if part.span().is_none() {
                return Err(error!(InvalidInput, "part {number} of the buffer is not contiguous"));
            }
            if receiving {
                part.begin_receive()?;
            }
        }
        Ok(())
    }

    /// The rest of the part that holds `offset`, which lies before the end.
    fn run_at(&mut self, offset: usize) -> Span {
        let (mut number, mut start) = if offset < self.cursor.1 { (0, 0) } else { self.cursor };
        while offset - start >= self.parts[number].len() {
            start += self.parts[number].len();
            number += 1;
        }
        self.cursor = (number, start);
        self.parts[number].span().expect("checked by begin").part(offset - start, usize::MAX)
    }

    pub fn read(&mut self, offset: usize, end: usize) -> Body {
        if !self.staged.contains(&offset) {
            let run = self.run_at(offset).part(0, end - offset);
            if run.len >= OWN_FRAME_BYTES.min(end - offset) {
                return Body { prefix: Bytes::EMPTY, data: run };
            }
            self.gather(offset, end.min(offset + STAGING_BYTES));
        }
        let prefix = Bytes::of(&self.staging[offset - self.staged.start..]).take(end - offset);
        Body { prefix, data: Span::EMPTY }
    }

    fn gather(&mut self, offset: usize, end: usize) {
        self.staging.clear();
        self.staged = offset..end;
        while offset + self.staging.len() < end {
            let at = offset + self.staging.len();
            let run = self.run_at(at).bytes().take(end - at);
            // SAFETY: the run lies in a part, which is readable.
            unsafe { run.append_to(&mut self.staging) };
        }
    }

    /// # Safety
    /// The bytes must be readable and fit, and the parts be writable.
    pub unsafe fn write(&mut self, mut offset: usize, mut bytes: Bytes) {
        while bytes.len > 0 {
            let run = self.run_at(offset);
            // SAFETY: the copy is cut to the run.
            unsafe { bytes.take(run.len).copy_to(run.addr) };
            (offset, bytes) = (offset + run.len, bytes.skip(run.len));
        }
    }
}
