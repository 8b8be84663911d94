//! The memory that two peers share: a page of control words and a ring each way.

use super::ring::{self, SLOT_BYTES, Word};
use plait_base::Result;
use plait_base::os::{Fd, Mapping, barrier};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{self, AtomicU64, Ordering};

const SLOTS: usize = 256;
const RING_BYTES: usize = SLOTS * SLOT_BYTES;
const CONTROL_BYTES: usize = 4096;
const SEGMENT_BYTES: usize = CONTROL_BYTES + 2 * RING_BYTES;

/// Control words lie two lines apart, because processors fetch lines in pairs.
const SPACING: usize = 128;
const CONSUMED: usize = 0;
const WISHES: usize = SPACING;
const GATE: usize = 2 * SPACING;
const SIDE_BYTES: usize = 4 * SPACING;

/// The ring that one side reads, with the control words of both sides.
#[derive(Clone)]
pub struct RingMemory {
    slots: NonNull<u8>,
    reader: NonNull<u8>,
    writer: NonNull<u8>,
    _mapping: Arc<Mapping>,
}

// SAFETY: the pointers lead into the mapping, which any thread may use.
unsafe impl Send for RingMemory {}

/// One side's view of a segment.
pub struct Segment {
    pub inbound: RingMemory,
    pub outbound: RingMemory,
}

impl Segment {
    /// Makes a segment, as the side that dials.
    pub fn create() -> Result<(Self, Fd)> {
        let (mapping, fd) = Mapping::create("plait-rings", SEGMENT_BYTES, true)?;
        let segment = Self::view(mapping, 0);
        for word in [Word::ReaderWishes, Word::WriterWishes] {
            segment.inbound.word(word).store(ring::DROWSY, Ordering::Relaxed);
        }
        Ok((segment, fd))
    }

    /// Maps the dialler's segment, as the side that accepts.
    pub fn open(fd: &Fd) -> Result<Self> {
        Ok(Self::view(Mapping::open(fd, SEGMENT_BYTES, true)?, 1))
    }

    fn view(mapping: Mapping, side: usize) -> Self {
        let mapping = Arc::new(mapping);
        // SAFETY: with a reader of 0 or 1, each offset lies within the mapping.
        let read_by = |reader: usize| unsafe {
            RingMemory {
                slots: mapping.base().add(CONTROL_BYTES + reader * RING_BYTES),
                reader: mapping.base().add(reader * SIDE_BYTES),
                writer: mapping.base().add((1 - reader) * SIDE_BYTES),
                _mapping: mapping.clone(),
            }
        };
        Self { inbound: read_by(side), outbound: read_by(1 - side) }
    }
}

impl RingMemory {
    /// The first byte of a slot.
    #[inline]
    pub fn slot(&self, slot: usize) -> *mut u8 {
        self.slots.as_ptr().wrapping_add(slot % SLOTS * SLOT_BYTES)
    }

    /// Begins to take a slot's line from the reader's cache, so that a later write need not wait.
    #[inline]
    pub fn prefetch_for_write(&self, slot: usize) {
        plait_base::cache::prefetch_for_write(self.slot(slot));
    }

    /// The word that guards the reader's own memory against direct copies by the writer.
    pub fn gate(&self) -> &AtomicU64 {
        self.atomic(self.reader.as_ptr().wrapping_add(GATE))
    }

    #[inline]
    fn word(&self, word: Word) -> &AtomicU64 {
        self.atomic(match word {
            Word::Slot(slot) => self.slot(slot),
            Word::Consumed => self.reader.as_ptr().wrapping_add(CONSUMED),
            Word::ReaderWishes => self.reader.as_ptr().wrapping_add(WISHES),
            Word::WriterWishes => self.writer.as_ptr().wrapping_add(WISHES),
        })
    }

    #[inline]
    fn atomic(&self, addr: *mut u8) -> &AtomicU64 {
        // SAFETY: this module passes only aligned words of the mapping, which `self` keeps alive.
        unsafe { AtomicU64::from_ptr(addr.cast()) }
    }
}

impl ring::Memory for RingMemory {
    const SLOTS: usize = SLOTS;

    #[inline]
    fn load(&self, word: Word, order: Ordering) -> u64 {
        self.word(word).load(order)
    }

    #[inline]
    fn store(&self, word: Word, value: u64, order: Ordering) {
        self.word(word).store(value, order);
    }

    fn fetch_and(&self, word: Word, mask: u64) -> u64 {
        self.word(word).fetch_and(mask, Ordering::Relaxed)
    }

    fn fence(order: Ordering) {
        atomic::fence(order);
    }

    #[inline]
    fn light_fence() {
        atomic::compiler_fence(Ordering::SeqCst);
    }

    fn heavy_fence() -> bool {
        barrier::fence_all()
    }
}
