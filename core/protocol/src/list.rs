//! Queues threaded through the slots of a table: no allocation, and removal from the middle.

use std::ops::IndexMut;

/// The slot number that names no slot.
pub const NIL: u32 = u32::MAX;

/// A slot's neighbours in the one list that it is in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Links {
    prev: u32,
    next: u32,
}

/// A value that can stand in a [`List`].
pub trait Linked {
    fn links(&mut self) -> &mut Links;
}

/// A first-in, first-out list of slots.
#[derive(Clone, Copy, Debug)]
pub struct List {
    first: u32,
    last: u32,
}

impl Default for List {
    fn default() -> Self {
        Self { first: NIL, last: NIL }
    }
}

impl List {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first == NIL
    }

    #[inline]
    pub fn first(&self) -> Option<u32> {
        (self.first != NIL).then_some(self.first)
    }

    /// The slot that follows `slot`.
    #[inline]
    pub fn after(table: &mut impl IndexMut<u32, Output: Linked>, slot: u32) -> Option<u32> {
        Some(table[slot].links().next).filter(|&next| next != NIL)
    }

    #[inline]
    pub fn push(&mut self, table: &mut impl IndexMut<u32, Output: Linked>, slot: u32) {
        *table[slot].links() = Links { prev: self.last, next: NIL };
        match self.last {
            NIL => self.first = slot,
            last => table[last].links().next = slot,
        }
        self.last = slot;
    }

    /// Takes out a slot that is in this list.
    #[inline]
    pub fn remove(&mut self, table: &mut impl IndexMut<u32, Output: Linked>, slot: u32) {
        let Links { prev, next } = *table[slot].links();
        match prev {
            NIL => self.first = next,
            prev => table[prev].links().next = next,
        }
        match next {
            NIL => self.last = prev,
            next => table[next].links().prev = prev,
        }
    }

    #[inline]
    pub fn pop(&mut self, table: &mut impl IndexMut<u32, Output: Linked>) -> Option<u32> {
        let first = self.first()?;
        self.remove(table, first);
        Some(first)
    }
}
