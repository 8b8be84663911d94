//! The record decoder, run on arbitrary bytes.

use super::pool::{CHUNK_BYTES, POOL_BYTES};
use super::record;
use super::ring::{Memory, Reader, SLOT_BYTES, stamp};
use super::segment::{RingMemory, Segment};
use plait_base::ErrorKind;

/// Reads a ring whose slots begin with `bytes`, eight to a slot, and returns how many records it
/// accepted. An odd word gets a valid stamp, since few inputs would find one.
///
/// # Panics
/// If the decoder gives a body that is out of bounds.
#[doc(hidden)]
pub fn fuzz_shm_records(bytes: &[u8]) -> usize {
    let Ok((Segment { inbound: ring, .. }, _)) = Segment::create() else { return 0 };
    for (slot, word) in bytes.as_chunks::<8>().0.iter().take(RingMemory::SLOTS).enumerate() {
        let mut word = u64::from_le_bytes(*word);
        if word & 1 != 0 {
            word = word >> 32 << 32 | u64::from(stamp(slot as u64));
        }
        // SAFETY: a slot is aligned and longer than a word, and nobody else has this ring.
        unsafe { ring.slot(slot).cast::<u64>().write(word) };
    }
    let slots = (ring.slot(0).addr(), RingMemory::SLOTS * SLOT_BYTES);
    // Only the addresses of bodies are looked at, so the pool needs no memory.
    let pool = (CHUNK_BYTES, POOL_BYTES);
    let mut reader = Reader::new(ring);
    for accepted in 0..=RingMemory::SLOTS {
        match record::read(&mut reader, std::ptr::without_provenance(pool.0)) {
            Ok(Some((frame, in_chunk))) => {
                let (base, len) = if in_chunk { pool } else { slots };
                let addr = frame.body.addr.addr();
                assert!(base <= addr && addr + frame.body.len <= base + len, "{frame:?} strays");
            }
            Ok(None) => return accepted,
            Err(why) => {
                assert_eq!(why.kind(), ErrorKind::Protocol);
                return accepted;
            }
        }
    }
    panic!("one lap gave more records than there are slots");
}
