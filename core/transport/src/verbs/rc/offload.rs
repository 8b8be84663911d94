//! Puts, gets and atomics that the two devices do, with no help from the target's program.
//!
//! A device acknowledges a write before the bytes have reached memory. So a put counts as done only
//! once the answer to a later read or atomic has come, and a burst of puts shares one such read.

use super::queue::SendQueue;
use super::reach::{Reach, SLOT_BYTES, STAGING_SLOTS};
use super::{DEPTH, SCATTERED_BYTES};
use crate::verbs::domain::Pin;
use crate::verbs::post::{Action, Far, MAX_CHAIN, Work};
use crate::verbs::tether::Tether;
use crate::{Access, Bytes, Outcome, Span, Started, Task, log_fallback};
use plait_base::counters::LaneMeter;
use plait_base::{Result, log};
use rdma_core_sys as sys;
use std::collections::VecDeque;
use std::mem;

/// Up to this size, a copy through staging memory costs less than finding a pin.
const STAGED_BYTES: usize = 4 << 10;

pub struct Offload {
    /// There may be an outcome to come.
    pub is_busy: bool,
    /// The context whose keys the peer's device knows.
    owner: u64,
    state: State,
    outcomes: VecDeque<Outcome>,
    /// An operation was put off, and the engine has not been told of room since.
    has_put_off: bool,
}

enum State {
    Absent,
    Asked,
    Open(Box<Open>),
    Impossible,
}

struct Open {
    reach: Box<Reach>,
    queue: SendQueue<Flight>,
    /// Counts of staging slots that were ever taken and freed.
    taken: usize,
    freed: usize,
    /// The last request is a write.
    is_unconfirmed: bool,
}

/// An operation that is under way.
struct Flight {
    yields: Yield,
    /// What `freed` becomes when it is done.
    frees: usize,
    _pin: Option<Pin>,
}

enum Yield {
    Nothing,
    /// From this staging slot.
    Bytes(usize, Span),
    Word(usize),
}

impl Offload {
    pub fn new(owner: u64) -> Self {
        let outcomes = VecDeque::new();
        Self { is_busy: false, owner, state: State::Absent, outcomes, has_put_off: false }
    }

    pub fn open(&mut self, reach: Result<Box<Reach>>, token: u64) {
        self.state = match reach {
            Ok(reach) => {
                reach.qp.cq.wakes(token);
                let queue = SendQueue::new(reach.qp.clone(), DEPTH);
                State::Open(Box::new(Open {
                    reach,
                    queue,
                    taken: 0,
                    freed: 0,
                    is_unconfirmed: false,
                }))
            }
            Err(why) => {
                log!(INFO, "puts and gets go as frames: {why}");
                State::Impossible
            }
        };
        self.tell_of_room();
    }

    fn tell_of_room(&mut self) {
        if mem::take(&mut self.has_put_off) {
            self.outcomes.push_back(Outcome::Room);
            self.is_busy = true;
        }
    }

    /// On return the device touches no operation's memory.
    pub fn close(&mut self) {
        *self = Self { state: State::Impossible, ..Self::new(0) };
    }

    /// # Safety
    /// As for [`Lane::offload`](crate::Lane::offload).
    pub unsafe fn start(
        &mut self,
        access: &Access<'_>,
        tether: &Tether,
        meter: &LaneMeter,
    ) -> Started {
        let device = tether.rails()[0].peer.device;
        let key = access.keys.iter().find(|key| key.device == device);
        let is_atomic = !matches!(access.task, Task::Put | Task::Get);
        let Some(key) = key.filter(|key| access.owner == self.owner && (key.atomics || !is_atomic))
        else {
            return Started::Never;
        };
        let started = match &mut self.state {
            State::Impossible => Started::Never,
            // What was undone goes first.
            State::Absent if self.outcomes.is_empty() => {
                tether.wish(0);
                self.state = State::Asked;
                Started::Later
            }
            State::Absent => {
                self.outcomes.push_back(Outcome::Room);
                return Started::Later;
            }
            State::Asked => Started::Later,
            State::Open(open) if is_atomic && !open.reach.has_atomics => Started::Never,
            // SAFETY: the caller vouches for the memory.
            State::Open(open) => unsafe { open.start(access, key.key, tether, meter) },
        };
        self.has_put_off |= started == Started::Later;
        self.is_busy |= started == Started::Now;
        started
    }

    /// Turns completions into outcomes.
    pub fn tend(&mut self) -> Result<()> {
        let State::Open(open) = &mut self.state else { return Ok(()) };
        if !self.outcomes.is_empty() {
            return Ok(());
        }
        let room = open.queue.room();
        open.confirm();
        open.queue.reap();
        while let Some(flight) = open.queue.next_paid() {
            self.outcomes.push_back(Outcome::Done(open.land(flight)));
        }
        let has_more_room = open.queue.room() > room || !self.outcomes.is_empty();
        if let Some(breakdown) = open.queue.breakdown.take() {
            let refusals = [sys::IBV_WC_REM_ACCESS_ERR, sys::IBV_WC_REM_INV_REQ_ERR];
            let is_refusal = breakdown.status.is_some_and(|it| refusals.contains(&it));
            if !(is_refusal && open.queue.has_debts()) {
                self.state = State::Asked;
                return Err(breakdown.why);
            }
            // The peer's device has done nothing since, so the rest can be done again.
            self.state = State::Absent;
            self.outcomes.extend([Outcome::Refused, Outcome::Undone]);
        } else if !has_more_room {
            return Ok(());
        }
        self.tell_of_room();
        Ok(())
    }

    pub fn next_outcome(&mut self) -> Option<Outcome> {
        let outcome = self.outcomes.pop_front();
        self.is_busy =
            outcome.is_some() || matches!(&self.state, State::Open(it) if !it.queue.is_empty());
        outcome
    }

    /// Asks for a wake-up at the next outcome. Returns whether there may be one already.
    pub fn park(&mut self) -> bool {
        let State::Open(open) = &mut self.state else { return !self.outcomes.is_empty() };
        let room = open.queue.room();
        open.confirm();
        open.queue.arm();
        open.queue.reap();
        let has_news = open.queue.has_paid() || open.queue.breakdown.is_some();
        if open.queue.room() > room {
            self.tell_of_room();
        }
        has_news || !self.outcomes.is_empty()
    }
}

impl Drop for Open {
    /// Both fields hold the queue pair, and each holds memory that it may be using.
    fn drop(&mut self) {
        if !self.queue.is_empty() && !self.queue.qp.device.lineage.is_inherited() {
            _ = self.queue.qp.reset();
        }
    }
}

impl Open {
    /// Takes staging slots in a row for `len` bytes, and gives the first.
    fn stage(&mut self, len: usize) -> Option<usize> {
        let (slots, at) = (len.div_ceil(SLOT_BYTES), self.taken % STAGING_SLOTS);
        let start = self.taken + if at + slots > STAGING_SLOTS { STAGING_SLOTS - at } else { 0 };
        (start + slots - self.freed <= STAGING_SLOTS).then(|| {
            self.taken = start + slots;
            start % STAGING_SLOTS
        })
    }

    unsafe fn start(
        &mut self,
        access: &Access<'_>,
        key: u32,
        tether: &Tether,
        meter: &LaneMeter,
    ) -> Started {
        let (port, local) = (&tether.rails()[0].site.port, access.local);
        let action = |offset: usize| {
            let far = Far { addr: access.addr.wrapping_add(offset as u64), key };
            match access.task {
                Task::Put => Action::Write(far),
                Task::Get => Action::Read(far),
                Task::Add(value) => Action::Add(far, value),
                Task::CompareSwap { expected, new } => {
                    Action::CompareSwap { at: far, expected, new }
                }
            }
        };
        let (is_put, longest) =
            (access.task == Task::Put, port.max_message.clamp(STAGED_BYTES, 1 << 30));
        let pieces = local.len.div_ceil(longest).max(1);
        let (on_gpu, last) = (local.memory.is_gpu(), local.len - (pieces - 1) * longest);
        if pieces > MAX_CHAIN || on_gpu && !is_put && last <= SCATTERED_BYTES {
            return Started::Never;
        }
        if self.queue.room() <= pieces || self.queue.breakdown.is_some() {
            return Started::Later;
        }
        let (mut yields, mut pin) = (Yield::Nothing, None);
        let work = if !on_gpu && is_put && local.len <= self.queue.qp.max_inline {
            Work::inline(action(0), local.addr, local.len)
        } else if !on_gpu && local.len <= STAGED_BYTES {
            let len = if local.len == 0 { 8 } else { local.len };
            let Some(slot) = self.stage(len) else { return Started::Later };
            match access.task {
                // SAFETY: the caller vouches for the memory, and the slots are ours.
                Task::Put => unsafe { local.bytes().copy_to(self.reach.staging.slot(slot)) },
                Task::Get => yields = Yield::Bytes(slot, local),
                _ => yields = Yield::Word(slot),
            }
            Work::pinned(action(0), self.reach.staging.piece(slot, len))
        } else {
            let rights = if is_put { 0 } else { sys::IBV_ACCESS_LOCAL_WRITE };
            let lkey = match tether.depot().domain.pin(&port.device, local, rights, meter) {
                Ok(pinned) => pin.insert(pinned).lkey,
                Err(why) => {
                    log_fallback("sending frames", &why);
                    return Started::Never;
                }
            };
            let work = |index: usize| {
                let Span { addr, len, .. } = local.part(index * longest, longest);
                let piece = sys::ibv_sge { addr: addr.addr() as u64, length: len as u32, lkey };
                Work::pinned(action(index * longest), piece)
            };
            // SAFETY: there is room, and the caller vouches for the memory.
            (0..pieces - 1).for_each(|index| unsafe { self.queue.hold(work(index), None) });
            work(pieces - 1)
        };
        // SAFETY: as above.
        unsafe { self.queue.hold(work, Some(Flight { yields, frees: self.taken, _pin: pin })) };
        self.queue.ring(!is_put);
        self.is_unconfirmed = is_put;
        Started::Now
    }

    fn confirm(&mut self) {
        if mem::take(&mut self.is_unconfirmed) {
            // SAFETY: each operation leaves room for this, and the staging memory is ours.
            unsafe { self.queue.post(self.reach.read_word()) };
        }
    }

    /// Finishes an operation that has succeeded, and gives the word that it fetched, if any.
    fn land(&mut self, flight: Flight) -> u64 {
        self.freed = flight.frees;
        let slot = |index| self.reach.staging.slot(index);
        // SAFETY: the device is done with the slots, and the engine keeps the buffer until it hears.
        unsafe {
            match flight.yields {
                Yield::Nothing => {}
                Yield::Bytes(index, to) => {
                    Bytes { addr: slot(index), len: to.len }.copy_once(to.addr)
                }
                Yield::Word(index) => return slot(index).cast::<u64>().read_volatile(),
            }
        }
        0
    }
}
