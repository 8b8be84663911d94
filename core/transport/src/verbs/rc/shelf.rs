//! The buffers that a worker's connections on one device share, and a connection's queue pair.

use super::{DEPTH, HEAD_BYTES, HEADER_ACCESS, STRIDE};
use crate::WHOLE_FRAME;
use crate::verbs::MAX_MTU;
use crate::verbs::depot::Depot;
use crate::verbs::domain::Domain;
use crate::verbs::end::completion;
use crate::verbs::memory::Arena;
use crate::verbs::post::{Action, Far, Work};
use crate::verbs::queue_pair::{Intake, Qp};
use crate::verbs::queues::{Channel, Cq, Receiver, Srq, done};
use crate::verbs::site::Rail;
use crate::verbs::talk::Card;
use plait_base::clock::{self, Nanos};
use plait_base::{Result, error, lock};
use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex};

const INBOUND_SLOTS: usize = 1024;
const OUTBOUND_SLOTS: usize = 256;
/// The most frames that one peer may have on their way or unread. It covers a round trip at the
/// message rate of current adapters.
const WINDOW: usize = 128;
/// After this long, or behind this many, a halted queue pair is destroyed even if the worker has not
/// polled since.
const NEGLECT_NS: Nanos = 60_000_000_000;
const MAX_HALTED: usize = 1024;

pub struct Shelf {
    /// It has room for every buffer, so it cannot overrun.
    pub cq: Arc<Cq>,
    srq: Arc<Srq>,
    channel: Arc<Channel>,
    pub(super) inbound: Arena,
    pub(super) outbound: Arena,
    /// Where peers try a new queue pair.
    trial: Arena,
    pub(super) window: usize,
    pub(super) roster: Mutex<Roster>,
}

#[derive(Default)]
pub(super) struct Roster {
    /// The numbers of the queue pairs whose frames are kept.
    pub open: HashSet<u64>,
    /// Those that were halted, and when. Destroying one would take its last completions out of the
    /// shared queue, and their buffers would be lost.
    pub halted: VecDeque<(Nanos, Arc<Qp>)>,
}

impl Roster {
    /// Destroys the queue pairs that were halted before `time`.
    pub fn bury(&mut self, time: Nanos) {
        self.halted.drain(..self.halted.partition_point(|it| it.0 < time));
    }
}

impl Shelf {
    pub fn new(domain: &Domain, channel: Arc<Channel>) -> Result<Self> {
        let device = &channel.device;
        let most =
            INBOUND_SLOTS.min(device.attr.max_srq_wr.min(device.attr.max_cqe).max(0) as usize);
        if device.attr.max_srq <= 0 || most < WINDOW {
            return Err(error!(Unsupported, "{} has no shared receive queues", device.name));
        }
        let inbound = Arena::fitting(domain, device, most, STRIDE, domain.relaxed())?;
        let shelf = Self {
            cq: Arc::new(Cq::new(device, Some(channel.clone()), inbound.slots)?),
            srq: Arc::new(Srq::new(device, inbound.slots)?),
            outbound: Arena::fitting(
                domain,
                device,
                OUTBOUND_SLOTS.min(inbound.slots / 2),
                STRIDE,
                0,
            )?,
            trial: Arena::new(domain, device, 1, MAX_MTU, HEADER_ACCESS)?,
            window: WINDOW.min(inbound.slots / 4),
            inbound,
            roster: Mutex::default(),
            channel: channel.clone(),
        };
        // SAFETY: the buffers are new.
        unsafe { shelf.restock(&Vec::from_iter(0..shelf.inbound.slots as u32)) }.map(|()| shelf)
    }

    /// Gives receive buffers to the device.
    ///
    /// # Safety
    /// Nothing else may use them.
    pub(super) unsafe fn restock(&self, slots: &[u32]) -> Result<()> {
        // SAFETY: the queue is ours, and the caller vouches for the buffers.
        let code = unsafe { Receiver::Shared(self.srq.raw).post(&self.inbound, slots, STRIDE) };
        done(code, "post receive buffers", &self.cq.device)
    }
}

/// The queue pair that carries a connection's frames.
pub struct Connection {
    pub qp: Arc<Qp>,
    pub shelf: Arc<Shelf>,
    /// The peer has yet to turn to it.
    pub is_moving: bool,
    _counted: Arc<()>,
}

impl Connection {
    pub fn new(depot: &Depot, rail: &Rail) -> Result<Self> {
        let device = &rail.site.port.device;
        let shelf = depot.shelf(device)?;
        lock(&shelf.roster).bury(clock::now().saturating_sub(NEGLECT_NS));
        let qp = depot.queue_pair(|| {
            let cq = Cq::new(device, Some(shelf.channel.clone()), DEPTH)?;
            let intake = Intake::Shared(shelf.cq.clone(), shelf.srq.clone());
            Qp::new(cq, DEPTH, intake, depot.domain.values.rdma_posting)
        })?;
        // Otherwise peers that are stopped, and hold every send buffer, could hold up all others.
        if qp.max_inline < HEAD_BYTES + WHOLE_FRAME {
            return Err(error!(Unsupported, "{} has no inline sends of 56 bytes", device.name));
        }
        Ok(Self { qp, shelf, is_moving: false, _counted: depot.census.clone() })
    }

    /// Has its frames kept from now on. Those of a client that nobody has accepted are dropped, or
    /// strangers could take every buffer.
    pub fn expect_frames(&self) {
        lock(&self.shelf.roster).open.insert(self.qp.number.into());
    }

    pub fn card(&self) -> Card {
        Card { window: self.shelf.window as u16, trial: self.shelf.trial.far(), ..self.qp.card() }
    }

    /// Sends a whole packet each way: a switch with a smaller MTU lets only short ones through.
    pub async fn probe(&self, trial: Far, mtu: u32) -> Result<()> {
        let write = Work::pinned(Action::Write(trial), self.shelf.trial.piece(0, mtu as usize));
        let read = Work { action: Action::Read(trial), signalled: true, ..write };
        // SAFETY: the queue is empty, and the shelf outlives the connection.
        let code = unsafe { self.qp.poster.post_all(&[write, read]) };
        done(code, "post a request", &self.qp.device)?;
        completion(&self.qp.cq).await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.qp.device.lineage.is_inherited() {
            self.qp.cq.wakes(0);
            _ = self.qp.halt();
            let mut roster = lock(&self.shelf.roster);
            roster.open.remove(&self.qp.number.into());
            if roster.halted.len() == MAX_HALTED {
                roster.halted.pop_front();
            }
            roster.halted.push_back((clock::now(), self.qp.clone()));
        }
    }
}
