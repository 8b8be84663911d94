//! The end of a reliable lane. Frames that it took get a moment to arrive, since a queue pair, unlike
//! a socket, drops them when it is closed.

use super::lane::{Debt, RcLane};
use crate::Lane;
use crate::verbs::post::Work;
use crate::verbs::tether::{LINGER_NS, closed};
use plait_base::clock::{self, Nanos};
use std::time::Duration;

/// About as long as a round trip takes in a busy network. Polling for it saves a sleep.
const SPIN_NS: Nanos = 30_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Open,
    /// It waits for the peer's device to acknowledge, until this time.
    Draining(Nanos),
    /// The queue pair is halted, and our device has until this time to let go of the program's memory.
    Flushing(Nanos),
    Shut,
}

impl RcLane {
    /// Goes as far towards the end as it can. Returns whether it is there.
    pub(super) fn wind_down(&mut self) -> bool {
        if self.leash.lineage.is_inherited() {
            return true;
        }
        let (began, first) = (clock::now(), self.stage);
        loop {
            let now = clock::now();
            self.queue.arm();
            match self.stage {
                Stage::Open => self.begin_draining(now),
                Stage::Draining(until) => {
                    self.woken();
                    if self.queue.is_empty() || self.failure.is_some() || now >= until {
                        self.halt(now);
                        continue;
                    }
                }
                Stage::Flushing(until) => {
                    self.queue.reap();
                    if self.queue.is_empty() || now >= until {
                        self.let_go();
                    }
                }
                Stage::Shut => return true,
            }
            if self.stage != Stage::Shut && (self.stage == first || now - began > SPIN_NS) {
                self.queue.arm();
                self.queue.reap();
                if self.queue.is_empty() {
                    continue;
                }
                if self.stage != first {
                    self.leash.cut_later(self.token);
                }
                return false;
            }
        }
    }

    fn begin_draining(&mut self, now: Nanos) {
        self.leash.dismiss();
        self.bulk.close();
        self.offload.close();
        self.ring();
        (self.stage, self.inline_below) = (Stage::Draining(now + LINGER_NS), 0);
        if self.is_posting() && !self.queue.is_empty() {
            self.mark();
        }
    }

    /// Makes sure that the last request gives a completion.
    fn mark(&mut self) {
        if self.queue.room() > 0 {
            // SAFETY: there is room, nothing is held, and the request has no memory.
            unsafe { self.queue.post(Work::marker()) };
        }
    }

    fn halt(&mut self, now: Nanos) {
        self.failure.get_or_insert_with(closed);
        self.queue.drop_held();
        let is_halted = self.queue.qp.halt().is_ok();
        self.leash.cut();
        let is_copying = self.queue.unpaid().any(|debt| !matches!(debt, Debt::Slot(_)));
        if is_halted && (is_copying || self.bulk.has_exposed()) {
            self.stage = Stage::Flushing(now + LINGER_NS);
            self.mark();
        } else {
            self.let_go();
        }
    }

    fn let_go(&mut self) {
        if matches!(self.stage, Stage::Flushing(_)) && !self.queue.is_empty() {
            // This stops it for certain, but may cost the shared queue a buffer.
            _ = self.queue.qp.reset();
        }
        for debt in self.queue.write_off() {
            if let Debt::Slot(slot) = debt {
                self.station.free_send_slot(slot);
            }
        }
        self.stage = Stage::Shut;
    }
}

impl Drop for RcLane {
    fn drop(&mut self) {
        if self.leash.lineage.is_inherited() {
            return;
        }
        while !self.wind_down() {
            std::thread::sleep(Duration::from_micros(100));
        }
        self.station.forget(self.connection.qp.number.into());
    }
}
