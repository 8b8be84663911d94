//! A table of values under generation-checked keys.

use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

/// Names one occupant of a slot. It goes stale when that occupant is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(align(8))] // moved and compared as one word
pub struct Key {
    /// The slot.
    pub index: u32,
    /// How many occupants the slot has had.
    pub generation: NonZeroU32,
}

impl Key {
    /// The key as one non-zero word.
    #[inline]
    pub fn to_bits(self) -> u64 {
        u64::from(self.generation.get()) << 32 | u64::from(self.index)
    }

    /// The inverse of [`to_bits`](Self::to_bits); `None` for a word that no key gives.
    #[inline]
    pub fn from_bits(bits: u64) -> Option<Self> {
        Some(Self { index: bits as u32, generation: NonZeroU32::new((bits >> 32) as u32)? })
    }
}

/// The generation after `generation`.
#[inline]
pub fn next_generation(generation: NonZeroU32) -> NonZeroU32 {
    generation.checked_add(1).unwrap_or(NonZeroU32::MIN)
}

/// Values in reusable slots. Indexing by a bare slot number panics if the slot is vacant.
pub struct Slab<T> {
    slots: Vec<(NonZeroU32, Option<T>)>,
    vacant: Vec<u32>,
    first_generation: NonZeroU32,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self::salted(0)
    }
}

impl<T> Slab<T> {
    /// An empty table whose keys are stale in tables with another `salt`, all but certainly.
    pub fn salted(salt: u32) -> Self {
        let first_generation = NonZeroU32::new(salt).unwrap_or(NonZeroU32::MIN);
        Self { slots: Vec::new(), vacant: Vec::new(), first_generation }
    }

    /// Stores the value that `make` builds for its key.
    #[inline]
    pub fn insert_with(&mut self, make: impl FnOnce(Key) -> T) -> Key {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push((self.first_generation, None));
            self.slots.len() as u32 - 1
        });
        let (generation, slot) = &mut self.slots[index as usize];
        let key = Key { index, generation: *generation };
        *slot = Some(make(key));
        key
    }

    /// Takes the value out of a slot, if it has one.
    #[inline]
    pub fn remove(&mut self, index: u32) -> Option<T> {
        let (generation, slot) = self.slots.get_mut(index as usize)?;
        let value = slot.take()?;
        *generation = next_generation(*generation);
        self.vacant.push(index);
        Some(value)
    }

    /// The value under `key`, unless the key is stale.
    #[inline]
    pub fn get(&self, key: Key) -> Option<&T> {
        let (generation, slot) = self.slots.get(key.index as usize)?;
        slot.as_ref().filter(|_| *generation == key.generation)
    }

    /// The value under `key`, unless the key is stale.
    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let (generation, slot) = self.slots.get_mut(key.index as usize)?;
        slot.as_mut().filter(|_| *generation == key.generation)
    }

    /// The key of a slot's present occupant.
    #[inline]
    pub fn key(&self, index: u32) -> Key {
        Key { index, generation: self.slots[index as usize].0 }
    }

    /// How many values are stored.
    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    /// Whether no value is stored.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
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
    fn a_key_goes_stale_when_its_slot_is_reused() {
        let mut slab = Slab::default();
        let old = slab.insert_with(|_| "old");
        assert_eq!(slab.remove(old.index), Some("old"));
        let new = slab.insert_with(|_| "new");
        assert_eq!(new.index, old.index);
        assert_eq!((slab.get(old), slab.get(new)), (None, Some(&"new")));
        assert_eq!(Key::from_bits(new.to_bits()), Some(new));
        assert_eq!(Key::from_bits(7), None);
    }
}
