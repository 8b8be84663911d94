//! A table of values under generation-checked keys.

use crate::cache::prefetch;
use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};

/// Names one occupant of a slot. It goes stale when that occupant is removed.
///
/// It is one word, with the slot in the low half and a generation, never zero, in the high half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(NonZeroU64);

impl Key {
    const GENERATION: NonZeroU64 = NonZeroU64::new(1 << 32).unwrap();

    /// The key of a slot's first occupant. Tables with different salts do not share keys, all but
    /// certainly.
    #[inline]
    pub fn first(index: u32, salt: u32) -> Self {
        Self(Self::GENERATION | u64::from(salt) << 32 | u64::from(index))
    }

    /// The key of the same slot's next occupant.
    #[inline]
    pub fn next(self) -> Self {
        let wrapped = || Self::first(self.index(), 0);
        self.0.checked_add(Self::GENERATION.get()).map_or_else(wrapped, Self)
    }

    /// The slot.
    #[inline]
    pub fn index(self) -> u32 {
        self.0.get() as u32
    }

    /// The key as one word, of at least 2<sup>32</sup>.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0.get()
    }

    /// The inverse of [`to_bits`](Self::to_bits); `None` for a word that no key gives.
    #[inline]
    pub fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).filter(|&bits| bits >= Self::GENERATION).map(Self)
    }
}

/// Values in reusable slots. Indexing by a bare slot number panics if the slot is vacant.
pub struct Slab<T> {
    slots: Vec<(Key, Option<T>)>,
    vacant: Vec<u32>,
    salt: u32,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self::salted(0)
    }
}

impl<T> Slab<T> {
    /// An empty table whose keys are stale in tables with another `salt`, all but certainly.
    pub fn salted(salt: u32) -> Self {
        Self { slots: Vec::new(), vacant: Vec::new(), salt }
    }

    /// Stores the value that `make` builds for its key.
    #[inline]
    pub fn insert_with(&mut self, make: impl FnOnce(Key) -> T) -> Key {
        let index = self.vacant.pop().unwrap_or_else(|| {
            let index = self.slots.len() as u32;
            self.slots.push((Key::first(index, self.salt), None));
            index
        });
        let (key, slot) = &mut self.slots[index as usize];
        *slot = Some(make(*key));
        *key
    }

    /// Takes the value out of a slot, if it has one.
    #[inline]
    pub fn remove(&mut self, index: u32) -> Option<T> {
        let (key, slot) = self.slots.get_mut(index as usize)?;
        let value = slot.take()?;
        *key = key.next();
        self.vacant.push(index);
        Some(value)
    }

    /// The value under `key`, unless the key is stale.
    #[inline]
    pub fn get(&self, key: Key) -> Option<&T> {
        let (current, slot) = self.slots.get(key.index() as usize)?;
        slot.as_ref().filter(|_| *current == key)
    }

    /// The value under `key`, unless the key is stale.
    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let (current, slot) = self.slots.get_mut(key.index() as usize)?;
        slot.as_mut().filter(|_| *current == key)
    }

    /// The key of a slot's present occupant.
    #[inline]
    pub fn key(&self, index: u32) -> Key {
        self.slots[index as usize].0
    }

    /// Starts to load a slot into the cache.
    #[inline]
    pub fn prefetch(&self, index: u32) {
        prefetch(self.slots.as_ptr().wrapping_add(index as usize));
    }

    /// How many values are stored.
    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    /// Whether no value is stored.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Frees the memory of a table that is empty. Its keys stay stale.
    pub fn shed(&mut self) {
        if self.is_empty() {
            let generation = |key: Key| (key.to_bits() >> 32) as u32;
            let first = generation(Key::first(0, self.salt));
            let used = self.slots.iter().map(|(key, _)| generation(*key).wrapping_sub(first)).max();
            *self = Self::salted(first.wrapping_add(used.unwrap_or(0)));
        }
    }

    /// Every value, in slot order.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().filter_map(|(_, slot)| slot.as_mut())
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        self.slots[index as usize].1.as_ref().expect("an occupied slot")
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.slots[index as usize].1.as_mut().expect("an occupied slot")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_comes_again_after_shedding() {
        for salt in [0, 6, u32::MAX - 5] {
            let (mut slab, mut seen) = (Slab::salted(salt), std::collections::HashSet::new());
            for round in 0..40 {
                let keys = Vec::from_iter((0..=round % 3).map(|_| slab.insert_with(|_| ())));
                slab.shed();
                assert!(keys.iter().all(|&key| seen.insert(key) && slab.get(key).is_some()));
                keys.iter().for_each(|key| _ = slab.remove(key.index()));
                if round % 4 == 0 {
                    slab.shed();
                    assert_eq!(slab.slots.capacity(), 0);
                }
            }
        }
    }

    #[test]
    fn a_key_goes_stale_when_its_slot_is_reused() {
        let mut slab = Slab::default();
        let old = slab.insert_with(|_| "old");
        assert_eq!(slab.remove(old.index()), Some("old"));
        let new = slab.insert_with(|_| "new");
        assert_eq!(new.index(), old.index());
        assert_eq!((slab.get(old), slab.get(new)), (None, Some(&"new")));
        assert_eq!(Key::from_bits(new.to_bits()), Some(new));
        assert_eq!(Key::from_bits(7), None);
    }
}
