//! A worker's chunks: shared memory for bodies too long for a ring. Peers map it read-only.

use super::doorbell::Doorbell;
use super::ring::{Memory, Word};
use super::segment::RingMemory;
use plait_base::clock::{self, Nanos};
use plait_base::os::{Fd, Mapping};
use plait_base::slab::Slab;
use plait_base::{Error, Result, lock};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Mutex, Weak};

/// Bytes in a chunk.
pub const CHUNK_BYTES: usize = 32 << 10;
/// Chunks in a pool. Only those that have been used take memory.
pub const CHUNKS: usize = 512;
/// Chunks begin in the middle of a page. Large buffers begin at or just past the start of one, and
/// AMD processors copy several times slower to a place just past the source's within its page.
const SKEW: usize = 2048;
pub const POOL_BYTES: usize = CHUNKS * CHUNK_BYTES + 2 * SKEW;
/// Bodies lie one after another in a chunk, each at a multiple of this: its *place* in the pool.
pub const PLACE_BYTES: usize = 512;
/// Chunks that one lane may have in flight. With this many, a line has left the reader's own cache
/// before it is written again, which halved the time of 8 KiB between near cores against 16.
pub const LANE_CHUNKS: usize = 64;
/// The same once half of the pool is taken, so that a few stalled peers cannot take it all.
pub const SCARCE_LANE_CHUNKS: usize = 8;
/// How often a worker that goes to sleep looks whether its orphans' peers are done, and one
/// that is short of chunks whether any can come back.
const SWEEP_PERIOD_NS: Nanos = 50_000_000;

/// Where a place lies in its pool.
#[inline]
pub fn offset_of(place: u16) -> usize {
    SKEW + usize::from(place) * PLACE_BYTES
}

/// The chunk that a place is in.
#[inline]
pub fn chunk_of(place: u16) -> u16 {
    place / (CHUNK_BYTES / PLACE_BYTES) as u16
}

/// The memory of a worker's pool, and the descriptor that its peers get.
pub struct PoolMemory {
    mapping: Mapping,
    pub fd: Fd,
}

impl PoolMemory {
    pub fn create() -> Result<Self> {
        let (mapping, fd) = Mapping::create("plait-chunks", POOL_BYTES, false)?;
        Ok(Self { mapping, fd })
    }
}

/// Maps a peer's pool, once per process however many lanes lead to that peer.
pub fn map_peer_pool(fd: &Fd, known: &KnownPools) -> Result<Arc<Mapping>> {
    let about = rustix::fs::fstat(fd).map_err(|cause| Error::os("examine shared memory", cause))?;
    let mut known = lock(&known.0);
    if let Some(mapping) = known.get(&(about.st_dev, about.st_ino)).and_then(Weak::upgrade) {
        return Ok(mapping);
    }
    let mapping = Arc::new(Mapping::open(fd, POOL_BYTES, false)?);
    known.retain(|_, mapping| mapping.strong_count() > 0);
    known.insert((about.st_dev, about.st_ino), Arc::downgrade(&mapping));
    Ok(mapping)
}

/// The peers' pools that are mapped, by device and inode.
#[derive(Default)]
pub struct KnownPools(Mutex<BTreeMap<(u64, u64), Weak<Mapping>>>);

/// Which lane has which chunks.
pub struct Pool {
    pub(super) memory: Arc<PoolMemory>,
    /// A stack, so that the chunks in use stay few and in cache.
    free: Vec<u16>,
    accounts: Slab<Account>,
    /// Accounts of dropped lanes whose peers may yet read their chunks.
    orphans: Vec<(u32, Rc<Doorbell>)>,
    next_sweep: Nanos,
    next_recall: Nanos,
}

struct Account {
    ring: RingMemory,
    /// Chunks in flight, each with the ring position at which the reader is done with it.
    leases: VecDeque<(u64, u16)>,
    /// How much of the last one is used.
    filled: usize,
}

impl Account {
    fn reclaim(&mut self, consumed: u64, free: &mut Vec<u16>) {
        let done = self.leases.iter().take_while(|lease| lease.0 <= consumed).count();
        // The oldest is taken first, as it is the least likely to be in the reader's own cache.
        free.extend(self.leases.drain(..done).rev().map(|(_, chunk)| chunk));
    }

    fn consumed(&self) -> u64 {
        // Pairs with GIVE-BACK in the ring.
        self.ring.load(Word::Consumed, Acquire)
    }
}

/// The outcome of asking for room in a chunk.
pub enum Lease {
    /// A place, and its first byte.
    Place(u16, *mut u8),
    /// Wait for this lane's reader to give one back.
    Wait,
    /// Other lanes have them all, and may keep them for long.
    Exhausted,
}

impl Pool {
    pub fn new(memory: Arc<PoolMemory>) -> Self {
        let free = (0..CHUNKS as u16).rev().collect();
        Self {
            memory,
            free,
            accounts: Slab::default(),
            orphans: Vec::new(),
            next_sweep: 0,
            next_recall: 0,
        }
    }

    pub fn open_account(&mut self, ring: RingMemory) -> u32 {
        self.sweep_orphans();
        self.accounts.insert_with(|_| Account { ring, leases: VecDeque::new(), filled: 0 }).index()
    }

    /// Takes `len` bytes, at most a chunk, until the reader passes ring position `until`.
    /// `consumed` looks up the reader's position.
    #[inline]
    pub fn lease(
        &mut self,
        account: u32,
        len: usize,
        until: u64,
        consumed: impl FnOnce() -> u64,
    ) -> Lease {
        let mine = &self.accounts[account];
        if (mine.leases.is_empty() || mine.filled + len > CHUNK_BYTES)
            && let Err(refusal) = self.add_chunk(account, consumed)
        {
            return refusal;
        }
        let mine = &mut self.accounts[account];
        let Some(last) = mine.leases.back_mut() else { return Lease::Exhausted };
        last.0 = until;
        let place = ((usize::from(last.1) * CHUNK_BYTES + mine.filled) / PLACE_BYTES) as u16;
        mine.filled += len.next_multiple_of(PLACE_BYTES);
        Lease::Place(place, self.memory.mapping.base().as_ptr().wrapping_add(offset_of(place)))
    }

    /// Where byte `offset` of the lane's next `len` will lie, if no chunk is taken or comes back
    /// before then.
    pub fn upcoming(&self, account: u32, len: usize, offset: usize) -> Option<*const u8> {
        let mine = &self.accounts[account];
        let last = mine.leases.back().filter(|_| mine.filled + len.min(CHUNK_BYTES) <= CHUNK_BYTES);
        let at = last.map_or(0, |_| mine.filled) + offset;
        let mut chunks = last.map(|last| &last.1).into_iter().chain(self.free.iter().rev());
        let start = SKEW + usize::from(*chunks.nth(at / CHUNK_BYTES)?) * CHUNK_BYTES;
        Some(self.memory.mapping.base().as_ptr().wrapping_add(start + at % CHUNK_BYTES))
    }

    fn add_chunk(&mut self, account: u32, consumed: impl FnOnce() -> u64) -> Result<(), Lease> {
        if self.free.len() <= CHUNKS / 2 && clock::coarse() >= self.next_recall {
            // Idle lanes may hold chunks that their readers have long been done with.
            self.next_recall = clock::coarse() + SWEEP_PERIOD_NS;
            self.recall();
        }
        let mine = &mut self.accounts[account];
        let must_wait = |mine: &Account, free: &[u16]| match free.len() {
            0 => !mine.leases.is_empty(),
            free if free <= CHUNKS / 2 => mine.leases.len() >= SCARCE_LANE_CHUNKS,
            _ => mine.leases.len() >= LANE_CHUNKS,
        };
        if must_wait(mine, &self.free) {
            mine.reclaim(consumed(), &mut self.free);
            if must_wait(mine, &self.free) {
                return Err(Lease::Wait);
            }
        }
        if self.free.is_empty() {
            self.recall();
            self.sweep_orphans();
        }
        let chunk = self.free.pop().ok_or(Lease::Exhausted)?;
        let mine = &mut self.accounts[account];
        mine.leases.push_back((u64::MAX, chunk));
        mine.filled = 0;
        Ok(())
    }

    /// Takes back the chunks that any lane's reader is done with.
    fn recall(&mut self) {
        self.accounts.values_mut().for_each(|any| any.reclaim(any.consumed(), &mut self.free));
    }

    /// Takes back the chunks that a lane's reader is done with.
    pub fn settle(&mut self, account: u32) {
        let account = &mut self.accounts[account];
        if !account.leases.is_empty() {
            account.reclaim(account.consumed(), &mut self.free);
        }
        // An orphan also holds a descriptor, which should not wait for the next connection.
        if !self.orphans.is_empty() && clock::coarse() >= self.next_sweep {
            self.next_sweep = clock::coarse() + SWEEP_PERIOD_NS;
            self.sweep_orphans();
        }
    }

    /// Ends a lane's account once its peer has read everything or hung up.
    pub fn close_account(&mut self, account: u32, peer: Rc<Doorbell>) {
        self.orphans.push((account, peer));
        self.sweep_orphans();
    }

    /// Ends the account of a dropped lane whose socket has just woken the port as `token`.
    pub fn woken(&mut self, token: u64) {
        if self.orphans.iter().any(|(_, peer)| peer.token.get() == token) {
            self.sweep_orphans();
        }
    }

    fn sweep_orphans(&mut self) {
        self.orphans.retain(|(index, peer)| {
            let account = &mut self.accounts[*index];
            // A peer that only shut its lane may still hold a lent body; one that dropped it cannot.
            let consumed = if peer.has_hung_up() { u64::MAX } else { account.consumed() };
            account.reclaim(consumed, &mut self.free);
            !account.leases.is_empty() || self.accounts.remove(*index).is_none()
        });
    }
}
