//! GPUDirect: registrations of GPU memory by dma-buf, and those that are kept for reuse.
//!
//! Nothing tells us when the program frees GPU memory. But the driver never gives two allocations
//! one id, so an entry cannot go stale. It does keep freed memory alive, so idle ones soon go.

use super::device::Device;
use super::memory::Mr;
use crate::gpu::{self, Block, Gpu, Place};
use crate::{MemoryType, Span};
use plait_base::clock::{self, Nanos};
use plait_base::os::Pages;
use plait_base::settings::{Values, format_size};
use plait_base::{Error, ErrorKind, Result, error, lock};
use rdma_core_sys as sys;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;
use std::sync::{Arc, Mutex};

/// How long a registration is kept unused, and how long a refusal stands.
pub const IDLE_NS: Nanos = 2_000_000_000;
/// The most registrations and refusals that are kept.
const MAX_ENTRIES: usize = 1024;

/// GPU memory that a device may be given.
pub struct GpuBytes {
    gpu: Arc<dyn Gpu>,
    block: Block,
    range: Range<usize>,
}

impl GpuBytes {
    /// The bytes of a span that is not host memory. A span names no GPU, so the driver is asked.
    pub fn of(span: Span, values: &Values) -> Result<Self> {
        let start = span.addr.addr();
        let place = gpu::ask(start, span.len)?;
        let place = place.ok_or_else(|| error!(InvalidInput, "the GPU memory has been freed"))?;
        Self::at(place, start..start + span.len, values)
    }

    pub fn at(Place { memory, gpu }: Place, range: Range<usize>, values: &Values) -> Result<Self> {
        if memory != MemoryType::Cuda {
            return Err(error!(Unsupported, "an RDMA device cannot be given {memory} memory"));
        }
        if range.len() as u64 > values.gpu_direct_max {
            let [size, most] = [range.len() as u64, values.gpu_direct_max].map(format_size);
            return Err(error!(Limit, "{size} of GPU memory is more than gpu_direct_max ({most})"));
        }
        Ok(Self { block: gpu.block(range.start, range.len())?, gpu, range })
    }

    /// Registers just these bytes, the first of which peers name by `base`.
    pub fn register(&self, device: &Arc<Device>, base: u64, access: u32) -> Result<Mr> {
        self.register_part(device, &self.range, base, access)
    }

    /// A device maps all of a dma-buf, through a window that can be far smaller than the GPU's
    /// memory. So it gets one of no more pages than it needs.
    fn register_part(
        &self,
        device: &Arc<Device>,
        part: &Range<usize>,
        base: u64,
        access: u32,
    ) -> Result<Mr> {
        let offset = part.start % Pages::size();
        let len = (offset + part.len()).next_multiple_of(Pages::size());
        let file = self.gpu.dma_buf(&Block { addr: part.start - offset, len, ..self.block })?;
        Mr::of_dma_buf(device, &file, offset..offset + part.len(), base, access)
    }
}

/// A context's kept registrations of GPU memory. It holds no lock while it makes or ends one.
pub struct GpuPins {
    table: Mutex<Table<Mr>>,
    /// The largest allocation that is registered whole.
    max_whole: usize,
}

impl GpuPins {
    pub fn new(values: &Values) -> Self {
        let bytes = |size: u64| size.try_into().unwrap_or(usize::MAX);
        Self {
            table: Mutex::new(Table::new(bytes(values.pin_cache))),
            max_whole: bytes(values.pin_cache.min(values.gpu_direct_max)),
        }
    }

    /// A registration that covers the bytes, and whether it was kept. `index` tells devices apart.
    pub fn get(
        &self,
        bytes: &GpuBytes,
        (index, device): (usize, &Arc<Device>),
        access: u32,
    ) -> Result<(Arc<Mr>, bool)> {
        let (block, class) = (bytes.block, (index, access));
        if let Some(mr) = lock(&self.table).find(block.id, class, &bytes.range, clock::coarse()) {
            return Ok((mr, true));
        }
        self.drop_from(|table| table.displace(&block));
        let attempt = |part: Range<usize>, may_evict: bool| {
            if let Some(why) = lock(&self.table).refusal(block.id, class, part.len()) {
                return Err(why);
            }
            let register = || bytes.register_part(device, &part, part.start as u64, access);
            let outcome = if may_evict { self.making_room(register) } else { register() };
            let outcome = outcome.map(Arc::new);
            let entry = Entry { block, outcome: outcome.clone(), since: clock::coarse() };
            self.drop_from(|table| table.insert(class, part, entry));
            outcome
        };
        // A peer gets no key to bytes that were never sent.
        let is_local = access & (sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE) == 0;
        let whole = block.addr..block.addr + block.len;
        if is_local
            && whole != bytes.range
            && block.len <= self.max_whole
            && let Ok(mr) = attempt(whole, false)
        {
            return Ok((mr, false));
        }
        Ok((attempt(bytes.range.clone(), true)?, false))
    }

    /// Runs `register`, and again without the idle entries if a limit was in its way.
    pub fn making_room<T>(&self, register: impl Fn() -> Result<T>) -> Result<T> {
        match register() {
            Err(why) if why.kind() == ErrorKind::Limit && self.drop_from(Table::evict_idle) => {
                register()
            }
            outcome => outcome,
        }
    }

    /// Whether the caller must now have [`sweep`](Self::sweep) called until that returns false.
    pub fn needs_sweeper(&self) -> bool {
        let mut table = lock(&self.table);
        !table.entries.is_empty() && !std::mem::replace(&mut table.has_sweeper, true)
    }

    /// Drops what has been idle for long enough. Returns whether anything is left.
    pub fn sweep(&self) -> bool {
        let mut goes_on = false;
        self.drop_from(|table| {
            let leaving = table.expire(clock::coarse());
            goes_on = !table.entries.is_empty();
            table.has_sweeper = goes_on;
            leaving
        });
        goes_on
    }

    /// Drops, outside the lock, the entries that `change` takes out. Returns whether there were any.
    fn drop_from(&self, change: impl FnOnce(&mut Table<Mr>) -> Vec<Entry<Mr>>) -> bool {
        let leaving = change(&mut lock(&self.table));
        !leaving.is_empty()
    }
}

/// A device's index, and access flags.
type Class = (usize, u32);
/// A block's id, a class, and the start and end of the bytes.
type Key = (u64, Class, usize, usize);

struct Entry<H> {
    block: Block,
    outcome: Result<Arc<H>>,
    /// When it was last used, or when it was refused.
    since: Nanos,
}

impl<H> Entry<H> {
    fn is_in_use(&self) -> bool {
        self.outcome.as_ref().is_ok_and(|it| Arc::strong_count(it) > 1)
    }

    fn weight(&self, &(.., start, end): &Key) -> usize {
        if self.outcome.is_ok() { end - start } else { 0 }
    }
}

struct Table<H> {
    entries: BTreeMap<Key, Entry<H>>,
    max_bytes: usize,
    has_sweeper: bool,
}

impl<H> Table<H> {
    fn new(max_bytes: usize) -> Self {
        Self { entries: BTreeMap::new(), max_bytes, has_sweeper: false }
    }

    fn find(&mut self, id: u64, class: Class, range: &Range<usize>, now: Nanos) -> Option<Arc<H>> {
        let earlier = self.entries.range_mut((id, class, 0, 0)..=(id, class, range.start, !0));
        let (_, entry) = earlier.rev().find(|it| it.0.3 >= range.end && it.1.outcome.is_ok())?;
        entry.since = now;
        entry.outcome.clone().ok()
    }

    /// Why `len` bytes of a block need not be tried. Fewer than a limit refused may still fit.
    fn refusal(&self, id: u64, class: Class, len: usize) -> Option<Error> {
        let mut alike = self.entries.range((id, class, 0, 0)..=(id, class, !0, !0));
        alike.find_map(|(&(.., start, end), entry)| {
            let why = entry.outcome.as_ref().err()?;
            (why.kind() == ErrorKind::Unsupported || len >= end - start).then(|| why.clone())
        })
    }

    /// Keeps an entry if idle ones, oldest first, can make room for it.
    fn insert(&mut self, class: Class, range: Range<usize>, entry: Entry<H>) -> Vec<Entry<H>> {
        let key = (entry.block.id, class, range.start, range.end);
        let Some(victims) = self.victims(entry.weight(&key)) else { return vec![entry] };
        let mut leaving: Vec<_> = victims.iter().filter_map(|it| self.entries.remove(it)).collect();
        leaving.extend(self.entries.insert(key, entry));
        leaving
    }

    /// The idle entries that must go for one more of `bytes`, unless even all of them are too few.
    fn victims(&self, mut bytes: usize) -> Option<Vec<Key>> {
        bytes += self.entries.iter().map(|(key, it)| it.weight(key)).sum::<usize>();
        let by_age = || -> BinaryHeap<_> {
            let idle = self.entries.iter().filter(|(_, it)| !it.is_in_use());
            idle.map(|(key, it)| Reverse((it.since, *key, it.weight(key)))).collect()
        };
        let (mut victims, mut idle) = (Vec::new(), None);
        while bytes > self.max_bytes || self.entries.len() - victims.len() >= MAX_ENTRIES {
            let Reverse((_, key, weight)) = idle.get_or_insert_with(by_age).pop()?;
            bytes -= weight;
            victims.push(key);
        }
        Some(victims)
    }

    /// Takes out the entries of allocations that `block` has replaced. Live neighbours can share
    /// one page, and would otherwise push each other out at every turn.
    fn displace(&mut self, block: &Block) -> Vec<Entry<H>> {
        let end = |it: &Block| it.addr + it.len;
        let shared = |it: &Block| end(it).min(end(block)).saturating_sub(it.addr.max(block.addr));
        self.take(|entry| entry.block.id != block.id && shared(&entry.block) > Pages::size())
    }

    fn evict_idle(&mut self) -> Vec<Entry<H>> {
        self.take(|entry| entry.outcome.is_ok() && !entry.is_in_use())
    }

    fn expire(&mut self, now: Nanos) -> Vec<Entry<H>> {
        self.entries.values_mut().filter(|it| it.is_in_use()).for_each(|it| it.since = now);
        self.take(|entry| now.saturating_sub(entry.since) >= IDLE_NS)
    }

    fn take(&mut self, goes: impl Fn(&Entry<H>) -> bool) -> Vec<Entry<H>> {
        let keys: Vec<_> = self.entries.iter().filter(|it| goes(it.1)).map(|it| *it.0).collect();
        keys.iter().filter_map(|key| self.entries.remove(key)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;
    const CLASS: Class = (0, 0);

    /// The allocation with this id, of 4 MiB from the address `at` MiB.
    fn block(id: u64, at: usize) -> Block {
        Block { id, addr: at * MIB, len: 4 * MIB }
    }

    /// Offers the table a registration of a whole block. Gives the ids of those that leave.
    fn keep(table: &mut Table<()>, block: Block, since: Nanos) -> Vec<u64> {
        let entry = Entry { block, outcome: Ok(Arc::new(())), since };
        ids(table.insert(CLASS, block.addr..block.addr + block.len, entry))
    }

    fn ids(entries: Vec<Entry<()>>) -> Vec<u64> {
        entries.iter().map(|it| it.block.id).collect()
    }

    #[test]
    fn an_entry_serves_only_its_own_allocation_class_and_bytes() {
        let mut table = Table::new(usize::MAX);
        keep(&mut table, block(1, 4), 0);
        let mut serves = |id, class, range| table.find(id, class, &range, 0).is_some();
        assert!(serves(1, CLASS, 4 * MIB..8 * MIB) && serves(1, CLASS, 5 * MIB..6 * MIB));
        assert!(!serves(1, CLASS, 4 * MIB - 1..5 * MIB) && !serves(1, CLASS, 5 * MIB..8 * MIB + 1));
        for (id, class) in [(2, CLASS), (1, (1, 0)), (1, (0, 1))] {
            assert!(!serves(id, class, 5 * MIB..6 * MIB));
        }
    }

    #[test]
    fn the_bounds_evict_the_oldest_that_is_idle() {
        let mut table = Table::new(8 * MIB);
        assert_eq!([keep(&mut table, block(1, 0), 1), keep(&mut table, block(2, 4), 2)], [[]; 2]);
        table.find(1, CLASS, &(0..1), 3);
        assert_eq!(keep(&mut table, block(3, 8), 4), [2]);
        let in_use = [(1, 0), (3, 8 * MIB)].map(|(id, at)| table.find(id, CLASS, &(at..at + 1), 5));
        assert_eq!(keep(&mut table, block(4, 12), 6), [4]);
        assert_eq!(ids(table.evict_idle()), []);
        drop(in_use);
        assert_eq!(ids(table.evict_idle()), [1, 3]);

        let mut table = Table::new(usize::MAX);
        (0..MAX_ENTRIES as u64).for_each(|id| assert_eq!(keep(&mut table, block(id, 0), id), []));
        assert_eq!(keep(&mut table, block(u64::MAX, 0), u64::MAX), [0]);
    }

    #[test]
    fn a_new_allocation_displaces_what_it_overlaps_but_not_a_neighbour() {
        let mut table = Table::new(usize::MAX);
        (0..3).for_each(|id| _ = keep(&mut table, block(id, 4 * id as usize), 0));
        let page = Pages::size();
        assert_eq!(ids(table.displace(&block(1, 4))), []);
        let new = Block { id: 9, addr: 4 * MIB - page, len: 4 * MIB + 2 * page };
        assert_eq!(ids(table.displace(&new)), [1]);
    }

    #[test]
    fn idle_entries_and_refusals_expire() {
        let mut table = Table::new(usize::MAX);
        (1..3).for_each(|id| _ = keep(&mut table, block(id, 0), 0));
        let in_use = table.find(2, CLASS, &(0..1), 0);
        for (id, why) in [(3, error!(Limit, "full")), (4, error!(Unsupported, "never"))] {
            table.insert(CLASS, 0..MIB, Entry { block: block(id, 0), outcome: Err(why), since: 0 });
        }
        let refuses = |id, len| table.refusal(id, CLASS, len).is_some();
        assert!(refuses(3, MIB) && !refuses(3, MIB - 1) && refuses(4, 1) && !refuses(1, MIB));
        assert_eq!(ids(table.expire(IDLE_NS - 1)), []);
        assert_eq!(ids(table.expire(IDLE_NS)), [1, 3, 4]);
        drop(in_use);
        assert_eq!(ids(table.expire(2 * IDLE_NS)), [2]);
    }
}
