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
/// Chunks that one lane may have in flight, so that a stalled peer cannot take them all.
pub const LANE_CHUNKS: usize = 16;
/// How often a worker that goes to sleep looks whether its orphans' peers are done.
const SWEEP_PERIOD_NS: Nanos = 50_000_000;

/// Where a chunk begins in its pool.
#[inline]
pub fn chunk_offset(chunk: usize) -> usize {
    SKEW + chunk * CHUNK_BYTES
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
    memory: Arc<PoolMemory>,
    /// A stack, so that the chunks in use stay few and in cache.
    free: Vec<u16>,
    accounts: Slab<Account>,
    /// Accounts of dropped lanes whose peers may yet read their chunks.
    orphans: Vec<(u32, Rc<Doorbell>)>,
    next_sweep: Nanos,
}

struct Account {
    ring: RingMemory,
    /// Chunks in flight, each with the ring position at which the reader is done with it.
    leases: VecDeque<(u64, u16)>,
}

impl Account {
    fn reclaim(&mut self, consumed: u64, free: &mut Vec<u16>) {
        while let Some(&(_, chunk)) = self.leases.front().filter(|lease| lease.0 <= consumed) {
            self.leases.pop_front();
            free.push(chunk);
        }
    }

    fn consumed(&self) -> u64 {
        // Pairs with GIVE-BACK in the ring.
        self.ring.load(Word::Consumed, Acquire)
    }
}

/// The outcome of asking for a chunk.
pub enum Lease {
    /// A chunk's number and first byte.
    Chunk(u16, *mut u8),
    /// Wait for this lane's reader to give one back.
    Wait,
    /// Other lanes have them all, and may keep them for long.
    Exhausted,
}

impl Pool {
    pub fn new(memory: Arc<PoolMemory>) -> Self {
        let free = (0..CHUNKS as u16).rev().collect();
        Self { memory, free, accounts: Slab::default(), orphans: Vec::new(), next_sweep: 0 }
    }

    pub fn open_account(&mut self, ring: RingMemory) -> u32 {
        self.sweep_orphans();
        self.accounts.insert_with(|_| Account { ring, leases: VecDeque::new() }).index()
    }

    /// Takes a chunk until the reader passes ring position `until`. `consumed` looks up the
    /// reader's position.
    pub fn lease(&mut self, account: u32, until: u64, consumed: impl FnOnce() -> u64) -> Lease {
        let mine = &mut self.accounts[account];
        if mine.leases.len() == LANE_CHUNKS || self.free.is_empty() {
            mine.reclaim(consumed(), &mut self.free);
            if !mine.leases.is_empty() && (mine.leases.len() == LANE_CHUNKS || self.free.is_empty())
            {
                return Lease::Wait;
            }
        }
        if self.free.is_empty() {
            self.accounts.values_mut().for_each(|any| any.reclaim(any.consumed(), &mut self.free));
            self.sweep_orphans();
        }
        let Some(chunk) = self.free.pop() else { return Lease::Exhausted };
        self.accounts[account].leases.push_back((until, chunk));
        let base = self.memory.mapping.base().as_ptr();
        Lease::Chunk(chunk, base.wrapping_add(chunk_offset(chunk.into())))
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
