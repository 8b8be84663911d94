//! Watching memory for changes, on behalf of all caches: a page can have only one userfaultfd.
//!
//! Mappings are watched whole. Watching a part would split the mapping, which counts against
//! `vm.max_map_count` and makes the program's own `mremap` of it fail.
//!
//! Only private, anonymous memory is watched. The pages of a file or of shared memory can be taken
//! away with no event, by truncating, by punching a hole, or by another process.

use super::intervals::Intervals;
use super::journal::Change;
use super::maps::Maps;
use super::overlap;
use super::reader::Reader;
use plait_base::clock::{self, Nanos};
use plait_base::os::{ForkGuard, Lineage, fork_phase};
use plait_base::slab::Slab;
use plait_base::{Result, lock};
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};
use std::thread;

/// How long to wait for other threads' changes to be reported: about what pinning anew would cost.
const PATIENCE: Nanos = 200_000;

/// For how long discarded memory is not watched anew. `madvise` drops the pages after its event
/// and never says when, so a pin made meanwhile would go stale unseen.
pub const QUARANTINE: Nanos = 250_000_000;

/// Locked only under a [`ForkGuard`], so that no child finds it locked.
static CURRENT: Mutex<Option<(Lineage, Weak<Monitor>)>> = Mutex::new(None);

/// A point in the history of the process's memory.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Mark {
    changes: u64,
    forks: u64,
}

/// The spans of mappings that are watched.
struct Spans {
    maps: Maps,
    /// Each span and how many watches it has.
    users: Slab<(Range<usize>, usize)>,
    index: Intervals,
}

impl Spans {
    fn add(&mut self, span: &Range<usize>) -> u32 {
        let same = self.index.covering(span).find(|&id| self.users[id].0 == *span);
        let id = same.unwrap_or_else(|| self.users.insert_with(|_| (span.clone(), 0)).index());
        self.index.insert(span, id);
        self.users[id].1 += 1;
        id
    }

    /// Gives the span if that was its last watch.
    fn remove(&mut self, id: u32) -> Option<Range<usize>> {
        self.users[id].1 -= 1;
        if self.users[id].1 > 0 {
            return None;
        }
        let (span, _) = self.users.remove(id)?;
        self.index.remove(&span, id);
        Some(span)
    }
}

/// The process's userfaultfd and its thread. It must be neither used nor dropped in a forked child.
pub struct Monitor {
    pub reader: Reader,
    spans: Mutex<Spans>,
}

/// Keeps some memory watched.
pub struct Watch {
    monitor: Arc<Monitor>,
    span: u32,
}

impl Monitor {
    /// The monitor of this process, started if there is none.
    pub fn shared() -> Result<Arc<Self>> {
        if let Some(running) = Self::current_or(None) {
            return Ok(running);
        }
        let (users, index) = Default::default();
        let spans = Mutex::new(Spans { maps: Maps::open()?, users, index });
        let ours = Arc::new(Self { reader: Reader::start()?, spans });
        Ok(Self::current_or(Some(&ours)).unwrap_or(ours))
    }

    /// The running monitor. If there is none, `successor` is noted as that.
    fn current_or(successor: Option<&Arc<Self>>) -> Option<Arc<Self>> {
        let _no_forks = ForkGuard::hold();
        let mut current = lock(&CURRENT);
        let ours = current.as_ref().filter(|(lineage, _)| !lineage.is_inherited());
        let running = ours.and_then(|(_, monitor)| monitor.upgrade());
        if running.is_none() {
            *current = successor.map(|it| (Lineage::current(), Arc::downgrade(it)));
        }
        running
    }

    /// The latest point that has been reported.
    pub fn mark(&self) -> Mark {
        Mark { changes: self.reader.changes.end(), forks: fork_phase() }
    }

    /// Makes sure that every change whose system call has returned is reported.
    pub fn await_finished(&self) {
        self.reader.await_journals();
    }

    /// Makes sure that every change that has begun is reported, or says that it could not.
    ///
    /// This takes a system call, and nothing less will do. `munmap` frees the addresses first and
    /// tells us afterwards, so another thread can map them and be here before there is any event.
    pub fn settle(&self) -> bool {
        let mut deadline = None;
        while self.reader.userfault.is_changing() {
            let now = clock::now();
            if now > *deadline.get_or_insert(now + PATIENCE) {
                return false;
            }
            thread::yield_now();
        }
        self.reader.await_journals();
        true
    }

    /// What changed between two points. A fork changes everything.
    pub fn changes(&self, from: Mark, to: Mark) -> impl Iterator<Item = Change> {
        let forked = from.forks != to.forks || to.forks % 2 == 1;
        let reported = self.reader.changes.read(from.changes..to.changes);
        forked.then_some(Change::EVERYTHING).into_iter().chain(reported)
    }

    /// Whether a change to `range` has been reported since `mark`.
    pub fn has_changed(&self, range: &Range<usize>, mark: Mark) -> bool {
        self.changes(mark, self.mark()).any(|change| overlap(&change.range, range))
    }

    /// Starts to watch `range`, if that can be done. A pin made after this is fresh for as long as
    /// nothing has changed since the mark.
    pub fn watch(self: &Arc<Self>, range: &Range<usize>) -> Option<(Watch, Mark)> {
        let mark = self.settle().then(|| self.mark())?;
        if self.is_quarantined(range) {
            return None;
        }
        let mut spans = lock(&self.spans);
        let areas = spans.maps.areas(range);
        let span = areas.first()?.range.start..areas.last()?.range.end;
        let suitable = span.start <= range.start
            && range.end <= span.end
            && areas.iter().all(|area| area.anonymous)
            && areas.windows(2).all(|pair| pair[0].range.end >= pair[1].range.start);
        // Even a span that has users is registered again: it may be another mapping by now.
        if !(suitable && self.reader.userfault.register(&span)) {
            return None;
        }
        Some((Watch { monitor: self.clone(), span: spans.add(&span) }, mark))
    }

    fn is_quarantined(&self, range: &Range<usize>) -> bool {
        let (discards, since) = (&self.reader.discards, clock::now().saturating_sub(QUARANTINE));
        let mut recent = discards.read(0..discards.end()).rev().take_while(|it| it.time >= since);
        recent.any(|discard| overlap(&discard.range, range))
    }

    /// Stops watching the mappings that now lie in `range`, but for those that a watch needs.
    pub fn release(&self, range: &Range<usize>) {
        let mut spans = lock(&self.spans);
        for area in spans.maps.areas(range) {
            if area.anonymous && spans.index.overlapping(&area.range).next().is_none() {
                self.reader.userfault.unregister(&area.range);
            }
        }
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        // Frees the weak reference, which an unloaded library would leak.
        Self::current_or(None);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let unused = lock(&self.monitor.spans).remove(self.span);
        if let Some(span) = unused {
            self.monitor.release(&span);
        }
    }
}
