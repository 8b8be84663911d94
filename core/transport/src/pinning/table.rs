//! The entries of a cache, by address and by last use, and the ranges that it knows.
//!
//! Nothing here unpins. Entries that leave are handed to the caller, to drop outside its lock.

use super::Counts;
use super::intervals::Intervals;
use super::monitor::Watch;
use plait_base::os::Pages;
use plait_base::slab::{Key, Slab};
use std::ops::Range;
use std::sync::Arc;

/// The most entries that a cache holds. A device has room for only so many registrations.
pub const MAX_ENTRIES: usize = 4096;

/// Why an entry can be trusted.
pub enum Basis {
    /// It lies within this known range.
    Known(Key),
    /// Changes to it are reported, for as long as this is held.
    Watched { _watch: Watch },
}

/// A pin that is kept.
pub struct Entry<H> {
    pub class: u32,
    pub range: Range<usize>,
    pub handle: Arc<H>,
    pub basis: Basis,
}

struct Node<H> {
    entry: Entry<H>,
    older: Option<u32>,
    newer: Option<u32>,
}

/// The size of the pages that `range` touches.
pub fn footprint(range: &Range<usize>) -> usize {
    let page = Pages::size();
    (range.end.div_ceil(page) - range.start / page).saturating_mul(page)
}

/// All entries together, in use or not, stay within the bounds. So ending a use needs no lock.
pub struct Table<H> {
    pub counts: Counts,
    max_bytes: usize,
    nodes: Slab<Node<H>>,
    oldest: Option<u32>,
    newest: Option<u32>,
    known_entries: Intervals,
    watched_entries: Intervals,
    promises: Slab<Range<usize>>,
    promised: Intervals,
}

impl<H> Table<H> {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            counts: Counts::default(),
            max_bytes,
            nodes: Slab::default(),
            oldest: None,
            newest: None,
            known_entries: Intervals::default(),
            watched_entries: Intervals::default(),
            promises: Slab::default(),
            promised: Intervals::default(),
        }
    }

    /// An entry that serves this request, which becomes the one used last.
    pub fn find(&mut self, class: u32, range: &Range<usize>) -> Option<&Entry<H>> {
        let search = |entries: &Intervals| {
            entries.covering(range).find(|&id| self.nodes[id].entry.class == class)
        };
        // Known memory gets an entry of its own, whose hits are cheaper.
        let id = search(&self.known_entries).or_else(|| {
            search(&self.watched_entries).filter(|_| self.promised.covering(range).next().is_none())
        })?;
        self.unlink(id);
        self.link(id);
        Some(&self.nodes[id].entry)
    }

    /// Keeps an entry if evicting idle ones makes room for it. If not, it leaves itself.
    pub fn insert(&mut self, entry: Entry<H>, leaving: &mut Vec<Entry<H>>) {
        let bytes = footprint(&entry.range);
        let excess = bytes.saturating_sub(self.max_bytes - self.counts.bytes);
        let (victims, freed) = self.victims(excess.max((self.nodes.len() >= MAX_ENTRIES).into()));
        if freed < excess || self.nodes.len() - victims.len() >= MAX_ENTRIES {
            return leaving.push(entry);
        }
        self.counts.evictions += self.remove(victims, leaving);
        let (range, index) = (entry.range.clone(), Self::index_for(&entry));
        let id = self.nodes.insert_with(|_| Node { entry, older: None, newer: None }).index();
        index(self).insert(&range, id);
        self.link(id);
        self.counts.bytes += bytes;
        self.counts.entries += 1;
    }

    /// Evicts idle entries until `bytes` are freed or none is left.
    pub fn evict(&mut self, bytes: usize, leaving: &mut Vec<Entry<H>>) {
        self.counts.evictions += self.remove(self.victims(bytes).0, leaving);
    }

    /// Removes the watched entries that overlap `range`.
    pub fn invalidate(&mut self, range: &Range<usize>, leaving: &mut Vec<Entry<H>>) {
        let stale = self.watched_entries.overlapping(range).collect();
        self.counts.invalidations += self.remove(stale, leaving);
    }

    /// Notes a known range, which is not empty.
    pub fn know(&mut self, range: Range<usize>) -> Key {
        let key = self.promises.insert_with(|_| range.clone());
        self.promised.insert(&range, key.index());
        key
    }

    /// Removes a known range and the entries that rest on it.
    pub fn forget(&mut self, key: Key, leaving: &mut Vec<Entry<H>>) {
        let Some(range) = self.promises.remove(key.index()) else { return };
        self.promised.remove(&range, key.index());
        let rests =
            |&id: &u32| matches!(self.nodes[id].entry.basis, Basis::Known(its) if its == key);
        let ended = self.known_entries.overlapping(&range).filter(rests).collect();
        self.counts.invalidations += self.remove(ended, leaving);
    }

    pub fn is_known(&self, key: Key) -> bool {
        self.promises.get(key).is_some()
    }

    /// A known range that holds `range`: the longest that fits the bound, if any does.
    pub fn known_around(&self, range: &Range<usize>) -> Option<(Key, Range<usize>)> {
        let merit = |&id: &u32| {
            let known = &self.promises[id];
            (footprint(known) <= self.max_bytes, known.len())
        };
        let id = self.promised.covering(range).max_by_key(merit)?;
        Some((self.promises.key(id), self.promises[id].clone()))
    }

    /// The idle entries used longest ago, as many as make up `bytes`, and their size.
    fn victims(&self, bytes: usize) -> (Vec<u32>, usize) {
        let (mut victims, mut freed, mut next) = (Vec::new(), 0, self.oldest);
        while let Some(id) = next.filter(|_| freed < bytes) {
            let node = &self.nodes[id];
            if Arc::strong_count(&node.entry.handle) == 1 {
                victims.push(id);
                freed += footprint(&node.entry.range);
            }
            next = node.newer;
        }
        (victims, freed)
    }

    fn remove(&mut self, ids: Vec<u32>, leaving: &mut Vec<Entry<H>>) -> u64 {
        for &id in &ids {
            self.unlink(id);
            if let Some(Node { entry, .. }) = self.nodes.remove(id) {
                Self::index_for(&entry)(self).remove(&entry.range, id);
                self.counts.bytes -= footprint(&entry.range);
                self.counts.entries -= 1;
                leaving.push(entry);
            }
        }
        ids.len() as u64
    }

    fn index_for(entry: &Entry<H>) -> fn(&mut Self) -> &mut Intervals {
        match entry.basis {
            Basis::Known(_) => |table| &mut table.known_entries,
            Basis::Watched { .. } => |table| &mut table.watched_entries,
        }
    }

    fn link(&mut self, id: u32) {
        let older = self.newest.replace(id);
        (self.nodes[id].older, self.nodes[id].newer) = (older, None);
        *older.map_or(&mut self.oldest, |older| &mut self.nodes[older].newer) = Some(id);
    }

    fn unlink(&mut self, id: u32) {
        let Node { older, newer, .. } = self.nodes[id];
        *older.map_or(&mut self.oldest, |older| &mut self.nodes[older].newer) = newer;
        *newer.map_or(&mut self.newest, |newer| &mut self.nodes[newer].older) = older;
    }
}
