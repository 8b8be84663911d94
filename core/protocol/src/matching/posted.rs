//! Receives that wait for a message. A match costs one lookup for each mask in use.

use super::index::{Found, Index, IndexKey};
use crate::request::Requests;
use crate::{Endpoint, Filter};

/// The receives that share a mask, and all name a sender or all do not.
struct Class {
    mask: u64,
    scoped: bool,
    count: usize,
}

pub struct Posted {
    index: Index,
    /// A class's position is part of its keys. Empty ones are reused, and none is last.
    classes: Vec<Class>,
}

#[inline(always)]
fn key(class: usize, tag: u64, sender: Option<Endpoint>) -> IndexKey {
    (tag, (class as u64) << 32 | sender.map_or(0, |sender| u64::from(sender.0.index)))
}

impl Posted {
    pub fn new(seed: u64) -> Self {
        Self { index: Index::new(seed), classes: Vec::new() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.classes.is_empty()
    }

    /// Adds a receive, behind the others with its filter unless it is the `oldest`.
    #[inline(always)]
    pub fn insert(&mut self, slot: u32, filter: Filter, oldest: bool) {
        let (mask, scoped) = (filter.mask, filter.sender.is_some());
        let classes = &mut self.classes;
        let same = classes.iter().position(|class| class.mask == mask && class.scoped == scoped);
        let class = same.unwrap_or_else(|| {
            let new = Class { mask, scoped, count: 0 };
            let Some(empty) = classes.iter().position(|class| class.count == 0) else {
                classes.push(new);
                return classes.len() - 1;
            };
            classes[empty] = new;
            empty
        });
        classes[class].count += 1;
        self.index.insert(slot, key(class, filter.tag, filter.sender), oldest);
    }

    /// Takes out the oldest receive that takes this message.
    #[inline(always)]
    pub fn take(&mut self, requests: &Requests, tag: u64, sender: Endpoint) -> Option<u32> {
        let mut best: Option<Found> = None;
        for (number, class) in self.classes.iter().enumerate() {
            if class.count > 0
                && let Some(found) =
                    self.index.first(key(number, tag & class.mask, class.scoped.then_some(sender)))
                && best.is_none_or(|best| requests[found.slot].order < requests[best.slot].order)
            {
                best = Some(found);
            }
        }
        let best = best?;
        let key = self.index.remove_first(best);
        self.uncount(key);
        Some(best.slot)
    }

    pub fn remove(&mut self, slot: u32) {
        let key = self.index.remove(slot);
        self.uncount(key);
    }

    #[inline(always)]
    fn uncount(&mut self, key: IndexKey) {
        self.classes[(key.1 >> 32) as usize].count -= 1;
        while self.classes.pop_if(|class| class.count == 0).is_some() {}
    }
}
