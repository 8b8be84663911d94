//! A single-writer ring of cache lines, and the word by which its ends wake each other.
//!
//! A record is one or more adjacent slots. Its first word, written last, holds a stamp made from
//! its position and a descriptor of the caller's, so the reader polls the very line that brings
//! the data. Either end may write nonsense; the other never goes out of bounds for it.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};

/// Bytes in a slot: one cache line.
pub const SLOT_BYTES: usize = 64;
/// The descriptor of a record that only fills the ring up to its end.
const PADDING: u32 = u32::MAX;

/// The shared words that one end of a ring uses.
#[derive(Clone, Copy, Debug)]
pub enum Word {
    /// The first word of a slot.
    Slot(usize),
    /// The position up to which the reader has given slots back.
    Consumed,
    /// The wake-ups that the reader's process has asked for.
    ReaderWishes,
    /// The wake-ups that the writer's process has asked for.
    WriterWishes,
}

/// The memory of one ring. The model checker substitutes its own.
pub trait Memory {
    /// How many slots there are: a power of two.
    const SLOTS: usize;
    fn load(&self, word: Word, order: Ordering) -> u64;
    fn store(&self, word: Word, value: u64, order: Ordering);
    fn fetch_and(&self, word: Word, mask: u64) -> u64;
    fn fence(order: Ordering);
    /// Free, and acts as a full fence against another thread's [`heavy_fence`](Self::heavy_fence).
    fn light_fence();
    /// False if it failed.
    fn heavy_fence() -> bool;
}

/// Never zero, so fresh memory holds no record.
#[inline]
pub fn stamp(position: u64) -> u32 {
    (position as u32) << 1 | 1
}

#[inline]
fn slot<M: Memory>(position: u64) -> usize {
    position as usize % M::SLOTS
}

/// The writing end.
pub struct Writer<M> {
    pub memory: M,
    position: u64,
    /// The reader's position when we last looked. Looking costs a cache miss.
    consumed: u64,
    /// Whether `consumed` has grown since [`reader_moved`](Self::reader_moved) was last asked.
    moved: bool,
    /// Slots before this position may begin with last lap's payload instead of an old stamp.
    suspect_until: u64,
}

impl<M: Memory> Writer<M> {
    pub fn new(memory: M) -> Self {
        Self { memory, position: 0, consumed: 0, moved: false, suspect_until: 0 }
    }

    /// The position just past the last record.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Looks up how far the reader has come. A lie harms only the liar's own messages.
    pub fn consumed(&mut self) -> u64 {
        // Pairs with GIVE-BACK.
        let claimed = self.memory.load(Word::Consumed, Acquire);
        let consumed = claimed.clamp(self.consumed, self.position);
        self.moved |= consumed != self.consumed;
        self.consumed = consumed;
        self.consumed
    }

    /// Whether the reader has moved since this was last asked. The last look is not enough: it may
    /// have been for another record than the one that was refused.
    fn reader_moved(&mut self) -> bool {
        self.consumed();
        std::mem::take(&mut self.moved)
    }

    /// The slot of the next record.
    #[inline]
    pub fn next_slot(&self) -> usize {
        slot::<M>(self.position)
    }

    /// The slot `ahead` places past the next, if it is known to be free without a look.
    #[inline]
    pub fn free_slot(&self, ahead: u64) -> Option<usize> {
        let position = self.position + ahead;
        (position - self.consumed < M::SLOTS as u64).then(|| slot::<M>(position))
    }

    /// Finds `slots` adjacent free slots, at most a third of the ring, and returns the first.
    #[inline]
    pub fn reserve(&mut self, slots: usize) -> Option<usize> {
        let first = slot::<M>(self.position);
        let padding = if first + slots > M::SLOTS { M::SLOTS - first } else { 0 };
        let needed = (self.position + (padding + slots) as u64).saturating_sub(M::SLOTS as u64);
        if self.consumed < needed && self.consumed() < needed {
            return None;
        }
        if padding == 0 {
            return Some(first);
        }
        self.publish(padding, PADDING);
        Some(0)
    }

    /// Shows the reader the reserved record, whose other words are written.
    #[inline(always)]
    pub fn publish(&mut self, slots: usize, descriptor: u32) {
        let start = self.position;
        self.position += slots as u64;
        if self.position < self.suspect_until {
            // The reader polls that slot next, and old payload there might look like its stamp.
            let next = Word::Slot(slot::<M>(self.position));
            if self.memory.load(next, Relaxed) as u32 == stamp(self.position) {
                self.memory.store(next, 0, Relaxed);
            }
        }
        if slots > 1 {
            self.suspect_until = self.position + M::SLOTS as u64;
        }
        let word = u64::from(descriptor) << 32 | u64::from(stamp(start));
        // PUBLISH
        self.memory.store(Word::Slot(slot::<M>(start)), word, Release);
    }

    /// After publishing: whether the reader sleeps, and it falls to us to wake it.
    #[inline]
    pub fn must_wake(&self) -> bool {
        claim_wish(&self.memory, Word::ReaderWishes, WISH_RECORD)
    }
}

/// The reading end.
pub struct Reader<M> {
    pub memory: M,
    position: u64,
    given_back: u64,
}

impl<M: Memory> Reader<M> {
    pub fn new(memory: M) -> Self {
        Self { memory, position: 0, given_back: 0 }
    }

    /// The first slot and the descriptor of the next record, if it is there.
    #[inline]
    pub fn peek(&mut self) -> Option<(usize, u32)> {
        let (first, descriptor) = self.look()?;
        if descriptor != PADDING {
            return Some((first, descriptor));
        }
        self.position += (M::SLOTS - first) as u64;
        self.look()
    }

    /// Whether a record, or padding, is there.
    #[inline]
    pub fn has_record(&self) -> bool {
        self.look().is_some()
    }

    #[inline]
    fn look(&self) -> Option<(usize, u32)> {
        let first = slot::<M>(self.position);
        // Pairs with PUBLISH.
        let word = self.memory.load(Word::Slot(first), Acquire);
        (word as u32 == stamp(self.position)).then_some((first, (word >> 32) as u32))
    }

    /// Steps over the record just peeked. False if it would run off the end of the ring.
    #[inline]
    pub fn advance(&mut self, slots: usize) -> bool {
        let fits = slot::<M>(self.position) + slots <= M::SLOTS;
        self.position += if fits { slots as u64 } else { 0 };
        fits
    }

    /// The position of the next record.
    #[inline]
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether slots must be given back now. Less than a quarter of the ring may be kept for next
    /// time: the rest has room for any record and its padding, so no writer waits for what is kept.
    #[inline]
    pub fn owes_slots(&self) -> bool {
        self.position - self.given_back >= M::SLOTS as u64 / 4
    }

    /// Gives back every slot stepped over. Returns whether it falls to us to wake the writer.
    #[inline]
    pub fn give_back(&mut self) -> bool {
        if self.position == self.given_back {
            return false;
        }
        self.given_back = self.position;
        // GIVE-BACK
        self.memory.store(Word::Consumed, self.position, Release);
        claim_wish(&self.memory, Word::WriterWishes, WISH_ROOM)
    }
}

const WISH_RECORD: u64 = 1;
const WISH_ROOM: u64 = 2;
/// Its owner may go to sleep at any time with only an ordinary fence, so the other end must fence
/// too. Without this bit the other end skips its fence, which would cost it a cache miss per record.
pub const DROWSY: u64 = 4;

#[inline]
fn claim_wish<M: Memory>(memory: &M, word: Word, wish: u64) -> bool {
    #[cold]
    fn claim<M: Memory>(memory: &M, word: Word, wish: u64) -> bool {
        // Pairs with the ordinary fence of SLEEP.
        M::fence(SeqCst);
        memory.load(word, Relaxed) & wish != 0 && memory.fetch_and(word, DROWSY) & wish != 0
    }
    // Pairs with the heavy fence of SLEEP.
    M::light_fence();
    memory.load(word, Relaxed) != 0 && claim(memory, word, wish)
}

/// One process's wishes to be woken. Its word starts as [`DROWSY`].
pub struct Sleeper {
    drowsy: bool,
}

impl Sleeper {
    pub fn new() -> Self {
        Self { drowsy: true }
    }

    /// Asks to be woken at the next record and, given our writer, when it has more room.
    /// Returns false if it is too late for that.
    pub fn sleep<M: Memory>(&mut self, reader: &Reader<M>, writer: Option<&mut Writer<M>>) -> bool {
        let wishes = DROWSY | WISH_RECORD | if writer.is_some() { WISH_ROOM } else { 0 };
        reader.memory.store(Word::ReaderWishes, wishes, Relaxed);
        // SLEEP
        let fenced = std::mem::replace(&mut self.drowsy, true) || M::heavy_fence();
        M::fence(SeqCst);
        fenced && reader.look().is_none() && !writer.is_some_and(Writer::reader_moved)
    }

    /// Takes back the wishes.
    pub fn rise<M: Memory>(&self, reader: &Reader<M>) {
        reader.memory.store(Word::ReaderWishes, if self.drowsy { DROWSY } else { 0 }, Relaxed);
    }

    /// Spares the other end its fences, at the price of a heavy one at our next sleep.
    pub fn stay_awake<M: Memory>(&mut self, reader: &Reader<M>) {
        self.drowsy = false;
        self.rise(reader);
    }
}

#[cfg(test)]
#[path = "ring_tests.rs"]
mod tests;
