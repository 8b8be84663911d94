//! What has come for one connection, between its station and its lane.

use plait_base::Error;
use std::cell::{Cell, RefCell};

/// A frame in a receive buffer.
#[derive(Clone, Copy, Default)]
pub struct Arrival {
    pub slot: u16,
    pub len: u16,
}

pub struct Inbox {
    /// Its cursors are bytes, so they wrap by themselves and need no check. A window is smaller.
    ring: [Cell<Arrival>; 256],
    written: Cell<u8>,
    read: Cell<u8>,
    released: Cell<u8>,
    /// How many more frames the peer has room for.
    pub credits: Cell<u32>,
    /// The token of its lane while that is parked, or zero.
    pub parked: Cell<u64>,
    pub fault: RefCell<Option<Error>>,
    pub has_fault: Cell<bool>,
}

impl Default for Inbox {
    fn default() -> Self {
        let (written, read, released, credits, parked, fault, has_fault) = Default::default();
        let ring = std::array::from_fn(|_| Cell::default());
        Self { ring, written, read, released, credits, parked, fault, has_fault }
    }
}

impl Inbox {
    /// How many buffers it holds.
    #[inline(always)]
    pub fn held(&self) -> usize {
        self.written.get().wrapping_sub(self.released.get()).into()
    }

    /// Adds a frame to fewer than a window of them.
    #[inline(always)]
    pub fn push(&self, arrival: Arrival) {
        let at = self.written.get();
        self.ring[usize::from(at)].set(arrival);
        self.written.set(at.wrapping_add(1));
    }

    #[inline(always)]
    pub fn has_unread(&self) -> bool {
        self.read != self.written
    }

    #[inline(always)]
    fn advance(&self, cursor: &Cell<u8>, end: &Cell<u8>) -> Option<Arrival> {
        let at = cursor.get();
        (at != end.get()).then(|| {
            cursor.set(at.wrapping_add(1));
            self.ring[usize::from(at)].get()
        })
    }

    /// The next frame, whose buffer stays held.
    #[inline(always)]
    pub fn read(&self) -> Option<Arrival> {
        self.advance(&self.read, &self.written)
    }

    /// Lets go of the oldest frame that has been read, and gives its slot.
    #[inline(always)]
    pub fn release(&self) -> Option<u32> {
        self.advance(&self.released, &self.read).map(|it| it.slot.into())
    }

    /// Lets go of every frame, read or not.
    pub fn release_all(&self) -> impl Iterator<Item = u32> {
        self.read.set(self.written.get());
        std::iter::from_fn(|| self.release())
    }
}
