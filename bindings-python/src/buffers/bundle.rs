//! Many buffers as one payload, for pickles and for Dask. `docs/python.md` has the format.
//!
//! Unlike a list of frames it arrives in one block. That takes huge pages even if its parts are
//! too small for them, and fresh small pages cost several times as much as the copy.

use super::{Block, to_python};
use plait::shared::ActiveMessage;
use plait::{Buffer, MAX_HEADER};
use plait_base::os::Pages;
use plait_protocol::keeper::copy_of;
use pyo3::prelude::*;
use rustix::mm::{Advice, madvise};
use std::ops::Range;
use std::sync::Arc;

const MAGIC: &[u8; 8] = b"plaitbn1";
const ALIGNMENT: usize = 64;
/// A shorter part is copied out, so that it does not keep the block.
const OWN_COPY_BELOW: usize = 32 << 10;

pub fn pack(parts: Vec<Buffer>) -> Buffer {
    static PADDING: [u8; ALIGNMENT] = [0; ALIGNMENT];
    let numbers = [parts.len()].into_iter().chain(parts.iter().map(Buffer::len));
    let head: Vec<u8> = MAGIC.iter().copied().chain(numbers.flat_map(usize::to_le_bytes)).collect();
    let mut all = vec![Buffer::from(head)];
    for part in parts {
        let gap = all.last().map_or(0, Buffer::len).wrapping_neg() % ALIGNMENT;
        all.extend([PADDING[..gap].into(), part]);
    }
    Buffer::from_parts(all)
}

/// Where the parts of a payload lie, unless it is no bundle.
fn layout(bytes: &[u8]) -> Option<Vec<Range<usize>>> {
    let (count, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    let lengths = rest.as_chunks().0.get(..usize::from_le_bytes(*count))?;
    let mut end = 16 + 8 * lengths.len();
    let place = |&len: &[u8; 8]| {
        let start = end.checked_next_multiple_of(ALIGNMENT)?;
        end = start.checked_add(usize::from_le_bytes(len))?;
        Some(start..end)
    };
    let parts: Option<_> = lengths.iter().map(place).collect();
    parts.filter(|_| end == bytes.len())
}

/// A piece of a block, whose pages go back to the system without waiting for the other pieces.
struct Piece {
    whole: Arc<Vec<u8>>,
    addresses: Range<usize>,
}

impl Drop for Piece {
    fn drop(&mut self) {
        let (Range { start, end }, page) = (&self.addresses, Pages::size());
        let (start, end) = (start.next_multiple_of(page), end / page * page);
        if start < end && Arc::strong_count(&self.whole) > 1 {
            let addr = self.whole.as_ptr().cast_mut().with_addr(start).cast();
            // SAFETY: the pages lie within this piece, which nothing refers to any more.
            _ = unsafe { madvise(addr, end - start, Advice::LinuxDontNeed) };
        }
    }
}

/// The parts, as writable views that are freed one by one. `sender` is what should have sent it.
pub fn unpack(py: Python<'_>, mut bytes: Vec<u8>, sender: &str) -> PyResult<Vec<Py<PyAny>>> {
    let Some(parts) = layout(&bytes) else {
        let arguments = (format!("the message is not from {sender}"), to_python(py, bytes, false)?);
        let error = py.import("plait._errors")?.call_method1("undecodable", arguments)?;
        return Err(PyErr::from_value(error));
    };
    let (base, whole) = (bytes.as_mut_ptr(), Arc::new(bytes));
    let piece = |range: Range<usize>| Piece {
        whole: whole.clone(),
        addresses: base.addr() + range.start..base.addr() + range.end,
    };
    let (mut views, mut gaps, mut kept_up_to) = (Vec::new(), Vec::new(), 0);
    for part in parts {
        let (addr, len) = (base.wrapping_add(part.start), part.len());
        views.push(if len < OWN_COPY_BELOW {
            // SAFETY: the part lies within the block, and the program has no view of it.
            to_python(py, unsafe { std::slice::from_raw_parts(addr, len) }.to_vec(), false)?
        } else {
            gaps.push(piece(std::mem::replace(&mut kept_up_to, part.end)..part.start));
            // SAFETY: likewise, and its piece keeps the block.
            unsafe { Block::view(py, addr, len, piece(part)) }?
        });
    }
    // Dropping them frees what was copied out.
    gaps.extend((kept_up_to > 0).then(|| piece(kept_up_to..whole.len())));
    Ok(views)
}

/// The header and the payload of an active message with these parts. A large one is the payload by
/// itself if the others fit the header, since only contiguous memory is copied directly.
pub fn pack_active(mut parts: Vec<Buffer>) -> plait::Result<(Vec<u8>, Buffer)> {
    let packed: usize = parts.iter().map(|part| part.len() + 8 + ALIGNMENT).sum();
    let is_alone = |part: &Buffer| part.len() >= 1 << 20 && packed - part.len() < MAX_HEADER;
    let Some(place) = parts.iter().position(is_alone) else { return Ok((Vec::new(), pack(parts))) };
    let (payload, mut others) = (parts.remove(place), pack(parts));
    let len = others.len();
    let mut header = copy_of(&mut others, 0, len)?;
    header.extend(place.to_le_bytes());
    Ok((header, payload))
}

/// The parts of what [`pack_active`] made.
pub fn unpack_active(
    py: Python<'_>,
    message: ActiveMessage,
    sender: &str,
) -> PyResult<Vec<Py<PyAny>>> {
    let Some((others, place)) = message.header.split_last_chunk() else {
        return unpack(py, message.payload, sender);
    };
    let mut parts = unpack(py, others.to_vec(), sender)?;
    let place = usize::from_le_bytes(*place).min(parts.len());
    parts.insert(place, to_python(py, message.payload, false)?);
    Ok(parts)
}
