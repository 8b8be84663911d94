//! How a frame lies in a ring: a descriptor, a head, and a body that follows or is in a chunk.

use super::pool::{CHUNK_BYTES, CHUNKS, PLACE_BYTES, offset_of};
use super::ring::{Reader, SLOT_BYTES};
use super::segment::RingMemory;
use crate::{Bytes, Frame, Head, WHOLE_FRAME};
use plait_base::{Error, Result, error};

/// Where the head and an inline body begin in a record.
const HEAD_AT: usize = 8;
pub const BODY_AT: usize = 24;
/// The longest body that travels in the ring: 1 KiB and a protocol's prefix.
pub const INLINE_BYTES: usize = 17 * SLOT_BYTES - BODY_AT;
/// A descriptor has the length in these low bits, and above them 0 or the body's place plus one.
const LENGTH_BITS: u32 = 16;
/// How many places a pool has.
pub const PLACES: usize = CHUNKS * CHUNK_BYTES / PLACE_BYTES;

const _: () = assert!(SLOT_BYTES - BODY_AT >= WHOLE_FRAME);
const _: () = assert!(CHUNK_BYTES < 1 << LENGTH_BITS && PLACES < (1 << (32 - LENGTH_BITS)) - 1);

/// How many slots a record with an inline body of `len` bytes takes.
#[inline]
pub fn slots(len: usize) -> usize {
    (BODY_AT + len).div_ceil(SLOT_BYTES)
}

#[inline]
pub fn descriptor(len: usize, place: Option<u16>) -> u32 {
    len as u32 | place.map_or(0, |place| u32::from(place) + 1) << LENGTH_BITS
}

/// Writes the head of the record that begins at slot `first`.
#[inline]
pub fn write_head(ring: &RingMemory, first: usize, head: Head) {
    // SAFETY: the two words lie within the slot, and are aligned.
    unsafe {
        let words = ring.slot(first).add(HEAD_AT).cast::<u64>();
        words.write_volatile(head.0);
        words.add(1).write_volatile(head.1);
    }
}

/// Copies at most [`WHOLE_FRAME`] bytes with no call, which spares the caller saving registers.
///
/// # Safety
/// As for [`Bytes::copy_to`].
#[inline(always)]
pub unsafe fn copy_short(Bytes { addr, len }: Bytes, to: *mut u8) {
    // SAFETY: each arm passes only offsets and widths that end within `len`.
    let copy = |at: usize, width| unsafe { addr.add(at).copy_to_nonoverlapping(to.add(at), width) };
    match len {
        0 => {}
        8..=16 => [0, len - 8].into_iter().for_each(|at| copy(at, 8)),
        17.. => [0, (len - 16) / 2, len - 16].into_iter().for_each(|at| copy(at, 16)),
        4.. => [0, len - 4].into_iter().for_each(|at| copy(at, 4)),
        _ => [0, len / 2, len - 1].into_iter().for_each(|at| copy(at, 1)),
    }
}

/// Checks the next record and steps over it. Also tells whether its body lies in `pool`.
#[inline(always)]
pub fn read(reader: &mut Reader<RingMemory>, pool: *const u8) -> Result<Option<(Frame, bool)>> {
    let Some((first, descriptor)) = reader.peek() else { return Ok(None) };
    let slot = reader.memory.slot(first);
    let len = descriptor as usize % (1 << LENGTH_BITS);
    let place = ((descriptor >> LENGTH_BITS) as u16).checked_sub(1);
    let in_pool =
        |place| len <= CHUNK_BYTES && usize::from(place) + len.div_ceil(PLACE_BYTES) <= PLACES;
    let addr = match place {
        // With a constant step, the next record can be fetched before this one has arrived.
        None if len <= WHOLE_FRAME && reader.advance(1) => slot.wrapping_add(BODY_AT).cast_const(),
        None if len <= INLINE_BYTES && reader.advance(slots(len)) => {
            slot.wrapping_add(BODY_AT).cast_const()
        }
        Some(place) if in_pool(place) && reader.advance(1) => pool.wrapping_add(offset_of(place)),
        _ => return Err(malformed(first, descriptor)),
    };
    let frame = Frame::whole(read_head(&reader.memory, first), Bytes { addr, len });
    Ok(Some((frame, place.is_some())))
}

/// Steps over the next record only if it has this head and `len` bytes, all in one slot.
#[inline(always)]
pub fn read_short(reader: &mut Reader<RingMemory>, head: Head, len: usize) -> Option<Bytes> {
    let (first, found) = reader.peek()?;
    let is_it = len <= WHOLE_FRAME
        && found == descriptor(len, None)
        && read_head(&reader.memory, first) == head;
    let addr = reader.memory.slot(first).wrapping_add(BODY_AT);
    (is_it && reader.advance(1)).then_some(Bytes { addr, len })
}

#[inline(always)]
fn read_head(ring: &RingMemory, first: usize) -> Head {
    // SAFETY: the two words lie within the slot, and are aligned. Being volatile, they are read
    // once, whatever the peer writes there later.
    unsafe {
        let words = ring.slot(first).add(HEAD_AT).cast::<u64>();
        Head(words.read_volatile(), words.add(1).read_volatile())
    }
}

#[cold]
fn malformed(slot: usize, descriptor: u32) -> Error {
    error!(
        Protocol,
        "the peer's record in slot {slot} of the shared ring is out of bounds ({descriptor:#010x})"
    )
}
