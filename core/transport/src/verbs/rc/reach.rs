//! Queue pairs beside the one that carries frames: a bulk rail, or the way to a peer's regions.
//!
//! Each serves one direction. A device ends a queue pair at the first key that it refuses, and a
//! released region must cost neither the connection nor the peer's own operations.

use super::{DEPTH, HEADER_ACCESS};
use crate::verbs::MAX_MTU;
use crate::verbs::depot::Depot;
use crate::verbs::end::completion;
use crate::verbs::memory::Arena;
use crate::verbs::post::{Action, Far, Work};
use crate::verbs::queue_pair::{Intake, Qp};
use crate::verbs::queues::{Cq, done};
use crate::verbs::site::Rail;
use crate::verbs::talk::Card;
use plait_base::Result;
use plait_base::settings::Posting;
use rdma_core_sys as sys;
use std::sync::Arc;

/// Staging memory comes in slots of this size.
pub const SLOT_BYTES: usize = 64;
/// With the slot for answers that nobody reads, they fill 64 KiB.
pub const STAGING_SLOTS: usize = 1023;
pub const BULK_DEPTH: usize = 8;
/// What a responder's word holds at first. No two of its bytes are alike.
const PATTERN: u64 = 0x0807_0605_0403_0201;

/// The asking end.
pub struct Reach {
    pub qp: Arc<Qp>,
    /// Its last slot takes what is read from `word`.
    pub staging: Arena,
    pub word: Far,
    /// The two devices do atomics on words in our byte order.
    pub has_atomics: bool,
    wants_atomics: bool,
}

impl Reach {
    pub fn new(depot: &Depot, rail: &Rail, for_regions: bool) -> Result<Self> {
        let device = &rail.site.port.device;
        let (depth, slots) = if for_regions {
            (DEPTH, STAGING_SLOTS + 1)
        } else {
            (BULK_DEPTH, MAX_MTU / SLOT_BYTES)
        };
        let qp = depot.queue_pair(|| {
            let cq = Cq::new(device, Some(depot.channel(device)?), depth)?;
            Qp::new(cq, depth, Intake::Nothing, depot.domain.values.rdma_posting)
        })?;
        Ok(Self {
            qp,
            staging: Arena::new(&depot.domain, device, slots, SLOT_BYTES, 0)?,
            word: Far::default(),
            has_atomics: false,
            wants_atomics: for_regions && device.attr.atomic_cap != sys::IBV_ATOMIC_NONE,
        })
    }

    /// A signalled read of the peer's word. Its answer follows the effect of every earlier write.
    pub fn read_word(&self) -> Work {
        self.on_word(Action::Read(self.word))
    }

    fn on_word(&self, action: Action) -> Work {
        let piece = self.staging.piece(self.staging.slots - 1, 8);
        Work { signalled: true, ..Work::pinned(action, piece) }
    }

    async fn fetch(&self, work: Work) -> Result<u64> {
        // SAFETY: the queue is empty, and the queue pair is dropped before the staging memory.
        done(unsafe { self.qp.poster.post(work) }, "post a request", &self.qp.device)?;
        completion(&self.qp.cq).await?;
        // SAFETY: the slot is aligned, and the device is done with it.
        Ok(unsafe { self.staging.slot(self.staging.slots - 1).cast::<u64>().read_volatile() })
    }

    /// Tries the way with a whole packet. No manual page gives the byte order of atomics, and devices
    /// have differed, so that is tried too.
    pub async fn probe(&mut self, word: Far, mtu: u32) -> Result<()> {
        self.word = word;
        self.fetch(Work { piece: self.staging.piece(0, mtu as usize), ..self.read_word() }).await?;
        if self.fetch(self.read_word()).await? == PATTERN && self.wants_atomics {
            let old = self.fetch(self.on_word(Action::Add(word, 1))).await?;
            self.has_atomics = (old, self.fetch(self.read_word()).await?) == (PATTERN, PATTERN + 1);
        }
        Ok(())
    }
}

/// The serving end, which only its device works on.
pub struct Responder {
    qp: Arc<Qp>,
    word: Arena,
}

impl Responder {
    pub fn new(depot: &Depot, rail: &Rail, peer: Card) -> Result<Self> {
        let (domain, device) = (&depot.domain, &rail.site.port.device);
        let has_atomics = device.attr.atomic_cap != sys::IBV_ATOMIC_NONE;
        let atomics = if has_atomics { sys::IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        let word = Arena::new(domain, device, 1, MAX_MTU, sys::IBV_ACCESS_REMOTE_READ | atomics)?;
        // SAFETY: the slot is aligned, and no peer has its key yet.
        unsafe { word.slot(0).cast::<u64>().write(if has_atomics { PATTERN } else { 0 }) };
        let qp = depot.queue_pair(|| {
            Qp::new(Cq::new(device, None, 2)?, 1, Intake::Nothing, Posting::Classic)
        })?;
        qp.connect(rail, peer, HEADER_ACCESS | atomics, &domain.values)?;
        Ok(Self { qp, word })
    }

    pub fn card(&self) -> Card {
        Card { trial: self.word.far(), ..self.qp.card() }
    }
}
