//! The lane over a pair of rings.

use super::Parts;
use super::claim::{Claim, STEP_BYTES};
use super::copier::Copier;
use super::direct::Gates;
use super::doorbell::Doorbell;
use super::pool::{CHUNK_BYTES, Lease, POOL_BYTES, Pool};
use super::record::{self, BODY_AT, INLINE_BYTES};
use super::ring::{Reader, Sleeper, Writer};
use super::segment::RingMemory;
use super::talk::Talk;
use crate::{
    Attributes, Body, Bytes, Direct, Frame, Head, Lane, Loans, Neighbour, Sent, Span, wide,
};
use plait_base::cache::{prefetch, prefetch_for_write};
use plait_base::os::{Lineage, Mapping};
use plait_base::{Error, Result, error};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

/// After this many slots without a sleep, the fences that the peer saves outweigh a heavy one.
const WAKEFUL_SLOTS: u64 = 4096;
/// How far ahead a stream of short frames claims its lines. Between far cores, 8 and 24 both
/// nearly doubled its rate.
const PREFETCH_SLOTS: u64 = 8;
/// How far ahead a reader loads lines, which took 5% off a stream between far cores. It is past the
/// writer's claims, so a reader that keeps up takes none of them back.
const READ_AHEAD_SLOTS: u64 = 12;
/// How often [`ShmLane::linger`] looks: about as long as a round trip between far cores.
const LINGER_POLLS: u64 = 40;
/// The same for a caller that may have other things to poll. One look was a tenth slower.
const BRIEF_POLLS: u64 = 2;
/// The estimated time of a pause between two looks.
const PAUSE_NS: u64 = 25;
/// The most that one poll claims of the next chunks, which takes some 0.3 us.
const CLAIM_BYTES: usize = 4096;

pub struct ShmLane {
    writer: Writer<RingMemory>,
    reader: Reader<RingMemory>,
    /// Whether a body received since the last release lies in a chunk.
    holds_chunk: bool,
    /// The reader's position from which it no longer expects to sleep soon.
    wakeful_from: u64,
    talk: Talk,
    /// How many slots the answer to the last records will likely take, until they are claimed.
    answer_slots: u64,
    /// Why the lane has ended. It is reported once the ring is empty.
    failure: Option<Error>,
    peer_chunks: *const u8,
    _peer_pool: Arc<Mapping>,
    /// The peer may yet have sent another pool, which it does before its first record.
    pool_in_doubt: bool,
    /// That pool could not be mapped, so no chunk can be read.
    pool_lost: bool,

    pool: Rc<RefCell<Pool>>,
    account: u32,
    copier: Copier,
    claim: Claim,
    sleeper: Sleeper,
    both_enlisted: bool,
    doorbell: Rc<Doorbell>,
    gates: Gates,
    neighbour: Option<Neighbour>,
    is_shut: bool,
    lineage: Lineage,
}

/// Room for a frame of up to [`WHOLE_FRAME`](crate::WHOLE_FRAME) bytes.
pub struct ShortRoom<'a>(&'a mut ShmLane);

impl ShortRoom<'_> {
    /// Sends the frame.
    ///
    /// # Safety
    /// The body must be readable, and that short.
    #[inline(always)]
    pub unsafe fn send(self, head: Head, body: Body) -> Sent {
        let (writer, first) = (&self.0.writer, self.0.writer.next_slot());
        if let Some(later) = writer.free_slot(PREFETCH_SLOTS) {
            writer.memory.prefetch_for_write(later);
        }
        // SAFETY: the caller vouches for the body, and it fits in the free slot.
        unsafe {
            let to = writer.memory.slot(first).add(BODY_AT);
            record::copy_short(body.prefix, to);
            record::copy_short(body.data.bytes(), to.add(body.prefix.len));
        }
        self.0.publish(first, 1, head, body.size(), None)
    }
}

impl ShmLane {
    pub fn new(parts: Parts, pool: Rc<RefCell<Pool>>) -> Self {
        let Parts { socket, segment, peer_pool, peer_pid, neighbour, both_enlisted } = parts;
        let doorbell = Rc::new(Doorbell::new(socket));
        let account = pool.borrow_mut().open_account(segment.outbound.clone());
        Self {
            writer: Writer::new(segment.outbound.clone()),
            reader: Reader::new(segment.inbound.clone()),
            holds_chunk: false,
            wakeful_from: WAKEFUL_SLOTS,
            talk: Talk::default(),
            answer_slots: 0,
            failure: None,
            peer_chunks: peer_pool.base().as_ptr(),
            _peer_pool: peer_pool,
            pool_in_doubt: true,
            pool_lost: false,
            pool,
            account,
            copier: Copier::default(),
            claim: Claim::default(),
            sleeper: Sleeper::new(),
            both_enlisted,
            gates: Gates::new(segment, doorbell.clone(), peer_pid),
            doorbell,
            neighbour,
            is_shut: false,
            lineage: Lineage::current(),
        }
    }

    /// Notes what the port calls this lane's wake-ups, for the pool to know once it is dropped.
    pub fn set_token(&self, token: u64) {
        self.doorbell.token.set(token);
    }

    /// The next slot, if it is known to be free.
    #[inline(always)]
    pub fn short_room(&mut self) -> Option<ShortRoom<'_>> {
        (self.writer.free_slot(0).is_some() && self.failure.is_none()).then_some(ShortRoom(self))
    }

    /// Polls for a record in a tight loop: for a microsecond if the caller is `waiting`, and briefly
    /// if it seems to spin for an answer. Returns the estimated nanoseconds.
    #[inline(always)]
    pub fn linger(&mut self, waiting: bool) -> u64 {
        let most = if waiting {
            LINGER_POLLS
        } else if self.talk.spins(self.writer.position()) {
            BRIEF_POLLS
        } else {
            0
        };
        if most > 0 && self.claim.is_due() {
            self.claim_ahead();
        }
        let mut polls = 0;
        while polls < most && !self.reader.has_record() {
            polls += 1;
            // Without it, the loads in flight must be undone when the record comes.
            std::hint::spin_loop();
        }
        self.talk.pauses += polls;
        polls * PAUSE_NS
    }

    /// Takes the next frame if it has just this head, and a short body that fills `room`. Returns the
    /// body, or does nothing. It loads no slot ahead: so quick a reader stays close behind a stream's
    /// writer, and taking its lines cost up to half the rate between far cores.
    ///
    /// # Safety
    /// The room must be writable.
    #[inline(always)]
    pub unsafe fn take_short(&mut self, head: Head, room: Span) -> Option<Bytes> {
        let body = record::read_short(&mut self.reader, head, room.len)?;
        // SAFETY: the caller vouches for the room, and the body is as long and short.
        unsafe { record::copy_short(body, room.addr) };
        Some(body)
    }

    #[inline(never)]
    fn claim_ahead(&mut self) {
        let pool = self.pool.borrow();
        for _ in 0..CLAIM_BYTES / STEP_BYTES {
            if !self.claim.is_due() || self.reader.has_record() {
                return;
            }
            let step = self.claim.step();
            if let Some(addr) = pool.upcoming(self.account, self.claim.wanted(), step.start) {
                (0..step.len())
                    .step_by(64)
                    .for_each(|at| prefetch_for_write(addr.wrapping_add(at)));
            }
        }
    }

    /// Notes that records were read. If we sent one before them, we will likely answer these with
    /// another as long, and claiming its lines now hides their handling behind the lines' journey.
    ///
    /// A near peer that polls takes them back before a longer handling ends, which cost an active
    /// message an eighth of its latency on an EPYC 7003. So on AMD, after a quick answer, the claim
    /// is left to a caller that `claims_later`.
    #[inline(always)]
    pub fn expect_answer(&mut self, claims_later: bool) {
        let defers = claims_later && self.talk.seems_near() && !wide::is_intel();
        self.answer_slots = self.talk.heard(self.writer.position());
        if !defers {
            self.claim_answer();
        }
    }

    /// Claims the lines of an [expected answer](Self::expect_answer), unless that is done.
    #[inline(always)]
    pub fn claim_answer(&mut self) {
        let sent = std::mem::take(&mut self.answer_slots);
        if sent <= record::slots(INLINE_BYTES) as u64 {
            // The peer polls the first line, and would soon take it back.
            for slot in (0..sent).rev().filter_map(|ahead| self.writer.free_slot(ahead)) {
                self.writer.memory.prefetch_for_write(slot);
            }
        }
    }

    #[inline(never)]
    fn give_back(&mut self) {
        self.holds_chunk = false;
        if self.reader.give_back() {
            self.doorbell.ring();
        }
        if self.reader.position() >= self.wakeful_from && self.both_enlisted {
            self.wakeful_from = u64::MAX;
            self.sleeper.stay_awake(&self.reader);
        }
    }

    /// # Safety
    /// The body must be readable, and `len` at most its size and [`INLINE_BYTES`].
    #[inline(always)]
    unsafe fn send_inline(&mut self, head: Head, body: &Body, len: usize) -> Option<Sent> {
        let slots = record::slots(len);
        let first = self.writer.reserve(slots)?;
        // SAFETY: the reserved slots are adjacent, and have room for `len` bytes after the head.
        unsafe { body.copy_to(self.writer.memory.slot(first).add(BODY_AT), len) };
        Some(self.publish(first, slots, head, len, None))
    }

    /// # Safety
    /// The body must be readable, and longer than [`INLINE_BYTES`].
    unsafe fn send_chunk(&mut self, head: Head, body: &Body) -> Option<Sent> {
        let first = self.writer.reserve(1)?;
        let until = self.writer.position() + 1;
        let len = body.size().min(CHUNK_BYTES);
        let lease =
            self.pool.borrow_mut().lease(self.account, len, until, || self.writer.consumed());
        match lease {
            Lease::Place(place, addr) => {
                // SAFETY: the place is ours and has room.
                unsafe { self.copier.copy(body, place, addr, len) };
                // Only there was a gain measured. A streamed copy would evict the lines again.
                if wide::is_intel() && !self.copier.streams() {
                    self.claim.sent(len);
                }
                Some(self.publish(first, 1, head, len, Some(place)))
            }
            Lease::Wait => None,
            // SAFETY: the body is longer than this.
            Lease::Exhausted => unsafe { self.send_inline(head, body, INLINE_BYTES) },
        }
    }

    #[inline(always)]
    fn publish(
        &mut self,
        first: usize,
        slots: usize,
        head: Head,
        len: usize,
        place: Option<u16>,
    ) -> Sent {
        record::write_head(&self.writer.memory, first, head);
        self.writer.publish(slots, record::descriptor(len, place));
        if self.writer.must_wake() {
            self.doorbell.ring();
        }
        Sent { len, ticket: 0 }
    }

    /// Tells the peer of our pool, which is not the one that the handshake gave it.
    pub fn announce_pool(&self) -> Result<()> {
        self.doorbell.send_pool(&self.pool.borrow().memory.fd)
    }

    /// Answers the doorbell, and maps a pool that came by it. Returns false if the peer has hung up.
    #[cold]
    fn take_pool(&mut self) -> bool {
        let has_read = self.reader.position() > 0;
        let (connected, pool) = self.doorbell.answer_for_pool();
        match pool.and_then(|fd| fd.map(|fd| Mapping::open(&fd, POOL_BYTES, false)).transpose()) {
            Ok(Some(pool)) => {
                (self.peer_chunks, self._peer_pool) = (pool.base().as_ptr(), pool.into())
            }
            Ok(None) => {}
            Err(why) => (self.pool_lost, _) = (true, self.fail(why)),
        }
        self.pool_in_doubt = self.pool_lost || !has_read;
        connected
    }

    /// Where the first body in a chunk lies, given where it would in the pool that is mapped.
    #[cold]
    fn settle_pool(&mut self, addr: *const u8) -> Result<*const u8> {
        let offset = addr.addr() - self.peer_chunks.addr();
        self.woken();
        match self.failure.clone().filter(|_| self.pool_lost) {
            Some(why) => Err(why),
            None => Ok(self.peer_chunks.wrapping_add(offset)),
        }
    }

    /// Ends the lane, unless it has ended already, and returns the first reason.
    #[cold]
    fn fail(&mut self, why: Error) -> Error {
        self.failure.get_or_insert(why).clone()
    }
}

impl Lane for ShmLane {
    fn attributes(&self) -> &Attributes {
        super::attributes()
    }

    unsafe fn send(&mut self, head: Head, body: &Body) -> Option<Sent> {
        if self.failure.is_some() {
            return None;
        }
        // SAFETY: the caller vouches for the body, and each arm gets the sizes that it asks for.
        unsafe {
            match body.size() {
                len @ ..=INLINE_BYTES => self.send_inline(head, body, len),
                _ => self.send_chunk(head, body),
            }
        }
    }

    #[inline(always)]
    fn recv(&mut self) -> Result<Option<Frame>> {
        match record::read(&mut self.reader, self.peer_chunks) {
            Ok(Some((mut frame, in_chunk))) => {
                let later = self.reader.position() + READ_AHEAD_SLOTS;
                prefetch(self.reader.memory.slot(later as usize));
                if in_chunk {
                    self.holds_chunk = true;
                    if self.pool_in_doubt {
                        frame.body.addr = self.settle_pool(frame.body.addr)?;
                    }
                }
                Ok(Some(frame))
            }
            Ok(None) => self.failure.clone().map_or(Ok(None), Err),
            Err(violation) => Err(self.fail(violation)),
        }
    }

    #[inline(always)]
    fn release(&mut self) {
        // The writer may be waiting for a chunk, but never for a few slots.
        if self.holds_chunk || self.reader.owes_slots() {
            self.give_back();
        }
    }

    fn park(&mut self, blocked: bool) -> bool {
        if self.is_shut {
            // All that is left to wait for is the end of a direct write, which always rings.
            return true;
        }
        self.wakeful_from = self.reader.position() + WAKEFUL_SLOTS;
        self.pool.borrow_mut().settle(self.account);
        let writer = blocked.then_some(&mut self.writer);
        let asleep = self.failure.is_none() && self.sleeper.sleep(&self.reader, writer);
        if !asleep {
            self.unpark();
        }
        asleep
    }

    fn unpark(&mut self) {
        self.sleeper.rise(&self.reader);
    }

    fn woken(&mut self) {
        let connected = if self.pool_in_doubt { self.take_pool() } else { self.doorbell.answer() };
        if self.gates.peer_has_shut() {
            self.fail(error!(PeerLost, "the peer closed the shared-memory connection"));
        } else if !connected {
            self.fail(error!(PeerLost, "the peer's process ended or dropped the connection"));
        }
    }

    fn shut(&mut self) -> bool {
        if !self.is_shut && !self.lineage.is_inherited() {
            self.is_shut = true;
            self.fail(error!(Canceled, "the connection was closed on this side"));
            self.gates.revoke();
            self.doorbell.ring();
        }
        self.lineage.is_inherited() || !self.gates.peer_is_writing()
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        if self.gates.can_copy() { Some(&mut self.gates) } else { None }
    }

    fn loans(&mut self) -> Option<&mut dyn Loans> {
        Some(&mut self.gates)
    }

    fn neighbour(&self) -> Option<Neighbour> {
        self.neighbour.filter(|_| self.failure.is_none())
    }
}

impl Drop for ShmLane {
    fn drop(&mut self) {
        if !self.lineage.is_inherited() {
            self.gates.revoke();
            self.doorbell.hang_up();
            self.pool.borrow_mut().close_account(self.account, self.doorbell.clone());
        }
    }
}
