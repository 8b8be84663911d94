//! The engine's face for its counters and its board.

use super::Engine;
use crate::steps::ending::held;
use crate::{Board, Endpoint};
use plait_base::Result;
use plait_base::clock::Nanos;
use plait_base::counters::{self, Source, Stats, WorkerStat};
use plait_transport::TRANSPORTS;
use std::sync::Arc;

/// Nobody may read the peers once they are gone.
impl Drop for Engine {
    fn drop(&mut self) {
        self.peers.values_mut().for_each(|peer| self.shared.board.remove(peer));
    }
}

impl Engine {
    /// What other threads can see of the engine.
    #[inline]
    pub fn board(&self) -> &Arc<Board> {
        &self.shared.board
    }

    /// Tells the board the time, by which it dates operations.
    pub fn mark(&self, now: Nanos) {
        self.shared.board.mark(self.shared.posted.order.newest(), now);
    }

    /// A lane that is parked was folded then, so this costs no more than a round of progress.
    fn folded(&mut self) -> &[Arc<Stats>] {
        self.shared.schedule.hot.iter().for_each(|&slot| self.peers[slot].outlet.meter.fold());
        &self.shared.board.transports
    }

    /// A counter of the whole worker.
    pub fn count(&mut self, source: Source) -> u64 {
        let posted = self.shared.posted.count();
        match source {
            Source::Worker(WorkerStat::Posted) => posted,
            Source::Worker(stat) => self.shared.board.stats[stat].get(),
            Source::Process(purpose) => counters::held(purpose),
            _ => source.of_all(self.folded().iter().map(|it| &**it)),
        }
    }

    /// A counter of the transport at this place in [`plait_transport::transports`], if it has it.
    pub fn count_of_transport(&mut self, source: Source, transport: usize) -> Option<u64> {
        source.of(&self.folded()[..TRANSPORTS][transport])
    }

    /// A counter of an endpoint, if endpoints have it.
    pub fn count_of_endpoint(&mut self, source: Source, endpoint: Endpoint) -> Result<Option<u64>> {
        let meter = &held(&mut self.peers, endpoint)?.outlet.meter;
        meter.fold();
        Ok(source.of(meter.stats()))
    }

    /// Zeroes the totals, and lowers the peaks to the levels.
    pub fn reset_counts(&mut self) {
        let shared = &mut self.shared;
        shared.board.reset(self.peers.values_mut().map(|peer| &mut peer.outlet.meter));
        shared.posted.reset_peak();
        let stats = &shared.board.stats;
        stats[WorkerStat::UnexpectedPeak].set(stats[WorkerStat::Unexpected].get());
        stats[WorkerStat::ActivesPeak].set(stats[WorkerStat::Actives].get());
    }
}
