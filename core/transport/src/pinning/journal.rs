//! A ring of changes to memory, which one thread writes without ever waiting for those who read.

use plait_base::clock::Nanos;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

/// How far a reader may fall behind before it must assume that everything changed.
pub const CAPACITY: u64 = 2048;

/// Addresses whose pages are no longer what they were.
pub struct Change {
    pub range: Range<usize>,
    pub time: Nanos,
    /// Whether watched memory was moved here, which brings its watch along.
    pub arrival: bool,
}

impl Change {
    /// A change to all memory, which is always recent.
    pub const EVERYTHING: Self = Self { range: 0..usize::MAX, time: Nanos::MAX, arrival: false };
}

#[derive(Default)]
struct Slot {
    start: AtomicUsize,
    end: AtomicUsize,
    time: AtomicU64,
    arrival: AtomicBool,
}

/// The latest changes, numbered from zero. Each reader keeps its own position.
pub struct Journal {
    slots: Box<[Slot]>,
    end: AtomicU64,
}

impl Journal {
    pub fn new() -> Self {
        Self { slots: (0..CAPACITY).map(|_| Slot::default()).collect(), end: AtomicU64::new(0) }
    }

    /// Adds a change. Only one thread may call this.
    pub fn push(&self, change: &Change) {
        let position = self.end();
        let slot = &self.slots[(position % CAPACITY) as usize];
        slot.start.store(change.range.start, SeqCst);
        slot.end.store(change.range.end, SeqCst);
        slot.time.store(change.time, SeqCst);
        slot.arrival.store(change.arrival, SeqCst);
        self.end.store(position + 1, SeqCst);
    }

    /// The position of the next change.
    pub fn end(&self) -> u64 {
        self.end.load(SeqCst)
    }

    /// The changes at these positions. Those that were overwritten read as [`Change::EVERYTHING`].
    pub fn read(&self, positions: Range<u64>) -> impl DoubleEndedIterator<Item = Change> {
        // If any are left out, the first that remains also counts as overwritten.
        let first = positions.start.max(positions.end.saturating_sub(CAPACITY));
        (first..positions.end).map(|position| {
            let slot = &self.slots[(position % CAPACITY) as usize];
            let range = slot.start.load(SeqCst)..slot.end.load(SeqCst);
            let (time, arrival) = (slot.time.load(SeqCst), slot.arrival.load(SeqCst));
            if self.end() - position < CAPACITY {
                Change { range, time, arrival }
            } else {
                Change::EVERYTHING
            }
        })
    }
}
