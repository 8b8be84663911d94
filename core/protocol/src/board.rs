//! What other threads can see of an engine, whatever its own thread is doing.
//!
//! The engine takes the board's lock only when an endpoint changes its state or its table of requests
//! grows, and readers hold it only to copy.

use crate::Endpoint;
use crate::peer::{Peer, Peers, Phase, Role};
use crate::request::{Pages, Pending};
use plait_base::clock::Nanos;
use plait_base::counters::{Count, DEFERRED, Meter, Stat, Stats, WorkerStat, WorkerStats};
use plait_base::{Error, lock};
use plait_transport::{Path, TRANSPORTS, transports};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::{array, ptr};

/// The row of endpoints that never had a transport. The others are those of [`transports`].
const UNCONNECTED: usize = TRANSPORTS;
const ROWS: usize = UNCONNECTED + 1;
/// How many marks are kept. An age is then known to within about a tenth.
const MOST_MARKS: usize = 256;
/// How many are dropped, at the least, when they run out.
const FREED_MARKS: usize = 48;

/// An engine's counters, endpoints and requests, for any thread to read.
#[derive(Default)]
pub struct Board {
    pub(crate) stats: WorkerStats,
    pub(crate) transports: [Arc<Stats>; ROWS],
    /// The tag, length and sender of the oldest message that waits for a receive.
    pub(crate) oldest_unexpected: [Count; 3],
    pub(crate) pages: Pages,
    listing: Mutex<Listing>,
    marks: Mutex<Vec<Mark>>,
}

#[derive(Default)]
struct Listing {
    cards: BTreeMap<Endpoint, Card>,
    /// The deferred stats of the endpoints that are gone.
    retired: [[u64; DEFERRED]; ROWS],
}

/// An endpoint, as of its last change.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Card {
    pub endpoint: Endpoint,
    pub role: Role,
    pub state: &'static str,
    pub failure: Option<Error>,
    /// Whom it leads to, in words.
    pub peer: Option<Arc<str>>,
    pub path: Option<Arc<Path>>,
    pub stats: Arc<Stats>,
    /// The address of its deferred stats, which lie in its peer, where the hot path needs no pointer
    /// to reach them.
    deferred_at: usize,
    row: usize,
}

/// From `first` until `last`, the newest operation was the one at this place in the order.
#[derive(Clone, Copy)]
struct Mark {
    order: u64,
    first: Nanos,
    last: Nanos,
}

/// A copy of a board.
pub struct Sight {
    /// The stats of the worker as a whole.
    pub stats: WorkerStats,
    /// Those of each transport, and last, with no name, of endpoints that never had one.
    pub transports: Vec<(Option<&'static str>, Stats)>,
    /// The endpoints.
    pub cards: Vec<Card>,
    /// The pending requests, oldest first.
    pub pending: Vec<Pending>,
    /// The tag, length and sender of the oldest message that waits for a receive.
    pub oldest_unexpected: Option<(u64, u64, Option<Endpoint>)>,
    marks: Vec<Mark>,
}

fn state_of(peer: &Peer) -> &'static str {
    let ending = &peer.ending;
    match peer.phase {
        Phase::Dying | Phase::Dead if ending.failure.is_some() => "failed",
        Phase::Dying | Phase::Dead => "closed",
        _ if ending.released => "closing",
        Phase::Idle => "idle",
        Phase::Dialling => "connecting",
        Phase::Connected if !peer.outlet.open => "awaiting accept",
        Phase::Connected if ending.stopped.is_some() || ending.ended.is_some() => "half closed",
        Phase::Connected => "open",
    }
}

/// What the engine does.
impl Board {
    /// Adds a peer to the engine's table. That may move the others, so nobody reads them meanwhile.
    pub(crate) fn add(
        &self,
        peers: &mut Peers,
        make: impl FnOnce(Endpoint, Meter) -> Peer,
    ) -> Endpoint {
        let mut meter = Meter::new(self.transports[UNCONNECTED].clone());
        [Stat::Made, Stat::Open].into_iter().for_each(|stat| meter.add(stat, 1));
        let place = |peer: &Peer| ptr::from_ref(peer.outlet.meter.deferred()).expose_provenance();
        let cards = &mut lock(&self.listing).cards;
        let endpoint = Endpoint(peers.insert_with(|key| make(Endpoint(key), meter)));
        let slot = |card: &Card| card.endpoint.0.index();
        if cards.values().next().is_some_and(|it| it.deferred_at != place(&peers[slot(it)])) {
            cards.values_mut().for_each(|it| it.deferred_at = place(&peers[slot(it)]));
        }
        let peer = &peers[endpoint.0.index()];
        let card = Card {
            endpoint,
            role: peer.role,
            state: state_of(peer),
            failure: None,
            peer: None,
            path: None,
            stats: peer.outlet.meter.stats().clone(),
            deferred_at: place(peer),
            row: UNCONNECTED,
        };
        cards.insert(endpoint, card);
        endpoint
    }

    fn change(&self, endpoint: Endpoint, change: impl FnOnce(&mut Card)) {
        lock(&self.listing).cards.get_mut(&endpoint).map(change);
    }

    #[cold]
    pub(crate) fn update(&self, peer: &Peer) {
        self.change(peer.endpoint, |card| {
            (card.state, card.failure) = (state_of(peer), peer.ending.failure.clone());
        });
    }

    /// Counts an endpoint towards the transport of its new lane.
    pub(crate) fn attach(&self, peer: &mut Peer) {
        let name = peer.outlet.lane.attributes().name;
        let row = transports().into_iter().position(|it| it.name == name).unwrap_or(UNCONNECTED);
        self.change(peer.endpoint, |card| {
            peer.outlet.meter.move_to(self.transports[row].clone());
            (card.row, card.state) = (row, state_of(peer));
        });
    }

    pub(crate) fn remove(&self, peer: &Peer) {
        let listing = &mut *lock(&self.listing);
        if let Some(card) = listing.cards.remove(&peer.endpoint) {
            let sums = listing.retired[card.row].iter_mut();
            sums.zip(peer.outlet.meter.deferred()).for_each(|(sum, it)| *sum += it);
        }
    }

    pub(crate) fn reset<'a>(&self, meters: impl Iterator<Item = &'a mut Meter>) {
        let mut listing = lock(&self.listing);
        listing.retired = Default::default();
        self.stats.reset();
        self.transports.iter().for_each(|it| it.reset(0));
        meters.for_each(Meter::reset);
    }

    /// Notes which operation is the newest at this time. It never waits: a mark can be spared.
    pub(crate) fn mark(&self, order: u64, now: Nanos) {
        let Ok(mut marks) = self.marks.try_lock() else { return };
        match &mut marks[..] {
            [.., mark] if mark.order == order => mark.last = now,
            // Within a tick of the clock, one mark at each end says all.
            [.., before, mark] if before.last == now => mark.order = order,
            [] => {
                // All at once, so that a worker which has warmed up never allocates for them.
                marks.reserve_exact(MOST_MARKS);
                marks.push(Mark { order, first: now, last: now });
            }
            _ => marks.push(Mark { order, first: now, last: now }),
        }
        if marks.len() == MOST_MARKS {
            thin(&mut marks, now);
        }
    }
}

/// Drops marks whose loss blurs ages little, in proportion. The first and the last stay. It makes
/// room for many, so that a busy worker does not pay for a search at each tick.
#[cold]
fn thin(marks: &mut Vec<Mark>, now: Nanos) {
    // A gap may be up to this part of its age.
    let mut parts: u64 = 32;
    while marks.len() > MOST_MARKS - FREED_MARKS {
        let mut kept = 1;
        for at in 1..marks.len() {
            let is_needed = marks.get(at + 1).is_none_or(|after| {
                let gap = after.first.saturating_sub(marks[kept - 1].last);
                gap.saturating_mul(parts) > now.saturating_sub(after.first)
            });
            if is_needed {
                marks.swap(kept, at);
                kept += 1;
            }
        }
        marks.truncate(kept);
        parts = parts * 3 / 4;
    }
}

/// What the engine's owner, and other threads, do.
impl Board {
    /// Says whom an endpoint leads to.
    pub fn name_peer(&self, endpoint: Endpoint, peer: String) {
        self.change(endpoint, |card| card.peer = Some(peer.into()));
    }

    /// Says which way an endpoint took.
    pub fn set_path(&self, endpoint: Endpoint, path: Arc<Path>) {
        self.change(endpoint, |card| card.path = Some(path));
    }

    /// The stats of the worker as a whole.
    #[inline]
    pub fn stats(&self) -> &WorkerStats {
        &self.stats
    }

    /// Copies all that there is to see. The engine goes on meanwhile, so the parts may be of
    /// slightly different moments.
    pub fn look(&self) -> Sight {
        let mut pending = self.pages.pending();
        pending.sort_by_key(|it| it.order);
        let stats = self.stats.snapshot();
        stats[WorkerStat::Posted].set(pending.iter().filter(|it| it.is_posted).count() as u64);
        stats[WorkerStat::PostedPeak].raise(stats[WorkerStat::Posted].get());

        let listing = lock(&self.listing);
        let names = transports().into_iter().map(|it| Some(it.name)).chain([None]);
        let transports: Vec<_> =
            names.zip(self.transports.iter().map(|it| it.snapshot())).collect();
        let (mut cards, retired) =
            (Vec::from_iter(listing.cards.values().cloned()), listing.retired);
        let peek = |card: &Card| {
            let first = ptr::with_exposed_provenance::<u64>(card.deferred_at);
            // SAFETY: a listed peer neither moves nor goes while we hold the lock. The engine may be
            // adding to these words, which is the race that `request/peek.rs` also accepts.
            array::from_fn(|at| unsafe { first.add(at).read_volatile() })
        };
        let deferred: Vec<[u64; DEFERRED]> = cards.iter().map(peek).collect();
        drop(listing);
        // The engine folds these when it likes, so we sum them afresh.
        for ((_, sums), retired) in transports.iter().zip(retired) {
            sums.deferred().iter().zip(retired).for_each(|(sum, it)| sum.set(it));
        }
        for (card, values) in cards.iter_mut().zip(deferred) {
            card.stats = Arc::new(card.stats.snapshot());
            card.stats.deferred().iter().zip(values).for_each(|(own, it)| own.set(it));
            let sums = transports[card.row].1.deferred().iter();
            sums.zip(values).for_each(|(sum, it)| sum.add(it));
        }

        let [tag, len, sender] = self.oldest_unexpected.each_ref().map(Count::get);
        let any_waits = stats[WorkerStat::Unexpected].get() > 0;
        let oldest_unexpected = any_waits.then(|| (tag, len, Endpoint::from_bits(sender)));
        let marks = lock(&self.marks).clone();
        Sight { stats, transports, cards, pending, oldest_unexpected, marks }
    }
}

impl Sight {
    /// Two times between which the operation at this place in the order began. The second is missing
    /// if the worker has made no progress since.
    pub fn began(&self, order: u64) -> (Nanos, Option<Nanos>) {
        let at = self.marks.partition_point(|mark| mark.order < order);
        let after = self.marks[..at].last().map_or(0, |mark| mark.last);
        (after, self.marks.get(at).map(|mark| mark.first))
    }

    /// When the worker last made progress, to within a tick of the clock.
    pub fn last_progress(&self) -> Nanos {
        self.marks.last().map_or(0, |mark| mark.last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_worker_seldom_thins_its_marks() {
        let (board, mut had) = (Board::default(), 0);
        let thinned = (1..=10_000).filter(|&tick| {
            board.mark(tick, tick * 4_000_000);
            let has = board.look().marks.len();
            has <= std::mem::replace(&mut had, has)
        });
        assert!(thinned.count() <= 10_000 / FREED_MARKS);
    }

    #[test]
    fn ages_stay_close_however_long_a_worker_is_busy() {
        const TICK: Nanos = 4_000_000;
        const TICKS: u64 = 50_000;
        let board = Board::default();
        board.mark(0, 0);
        (1..=TICKS).for_each(|tick| board.mark(10 * tick, tick * TICK));
        let sight = board.look();
        assert!(sight.marks.len() < MOST_MARKS);
        for age in [0, 1, 7, 100, 3000, 49_999] {
            let (after, before) = sight.began(10 * (TICKS - age) - 5);
            let (real, before) = ((TICKS - age) * TICK - TICK / 2, before.unwrap());
            assert!(after <= real && real <= before);
            assert!(before - after <= TICK + age * TICK / 8, "{age}: {after} to {before}");
        }
        assert_eq!(sight.began(10 * TICKS + 1), (TICKS * TICK, None));
    }
}
