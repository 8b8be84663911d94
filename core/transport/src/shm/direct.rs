//! Copies straight between two processes, and the gates by which each can put a stop to them.

use super::doorbell::Doorbell;
use super::segment::Segment;
use crate::wide::SLOW_DISTANCES;
use crate::{Direct, Direction, Exposure, Loans, Remote, Sent, Span};
use plait_base::{Error, Result, error};
use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

/// Set in a gate by its owner, for good, when it shuts its lane.
pub const REVOKED: u64 = 1;
/// Set in a gate by the peer while it writes to the owner's memory.
pub const BUSY: u64 = 2;
/// The bits above those count the pledges that were recalled or claimed.
const PLEDGE_SHIFT: u32 = 2;

/// Our gate and the peer's.
pub struct Gates {
    segment: Segment,
    doorbell: Rc<Doorbell>,
    peer_pid: Option<i32>,
    exposures: usize,
    has_pledged: bool,
}

impl Gates {
    pub fn new(segment: Segment, doorbell: Rc<Doorbell>, peer_pid: Option<i32>) -> Self {
        Self { segment, doorbell, peer_pid, exposures: 0, has_pledged: false }
    }

    pub fn can_copy(&self) -> bool {
        self.peer_pid.is_some()
    }

    /// Voids the peer's reads from now on, and lets it begin no more writes.
    pub fn revoke(&self) {
        // REVOKE
        self.segment.inbound.gate().fetch_or(REVOKED, SeqCst);
    }

    /// After [`revoke`](Self::revoke): whether a write to our memory may still be under way.
    pub fn peer_is_writing(&self) -> bool {
        // Pairs with LEAVE.
        let busy = self.segment.inbound.gate().load(Acquire) & BUSY != 0;
        busy && (self.exposures > 0 || self.has_pledged) && !self.doorbell.has_hung_up()
    }

    /// Whether the peer has shut its lane. If so, all its records can be seen.
    pub fn peer_has_shut(&self) -> bool {
        // Pairs with REVOKE.
        self.segment.outbound.gate().load(Acquire) & REVOKED != 0
    }

    /// Runs a copy that the peer's shut waits for.
    fn hold<T>(&self, copy: impl FnOnce() -> Result<T>) -> Result<T> {
        let gate = self.segment.outbound.gate();
        // Either this sees REVOKE, or the owner sees BUSY and waits.
        gate.fetch_or(BUSY, SeqCst);
        let copied = self.check_peer().and_then(|()| copy());
        // LEAVE
        if gate.fetch_and(!BUSY, SeqCst) & REVOKED != 0 {
            self.doorbell.ring();
        }
        copied
    }
}

/// Ends a pledge, unless the other side has.
fn redeem(gate: &AtomicU64, pledge: u64) -> bool {
    let next =
        |word: u64| (word >> PLEDGE_SHIFT == pledge).then(|| word.wrapping_add(1 << PLEDGE_SHIFT));
    gate.fetch_update(SeqCst, SeqCst, next).is_ok()
}

impl Loans for Gates {
    fn pledge(&mut self) -> u64 {
        self.has_pledged = true;
        self.segment.inbound.gate().load(SeqCst) >> PLEDGE_SHIFT
    }

    fn recall(&mut self, pledge: u64) -> bool {
        redeem(self.segment.inbound.gate(), pledge)
    }

    fn claim(&mut self, pledge: u64) -> bool {
        redeem(self.segment.outbound.gate(), pledge)
    }

    fn touch(&mut self, copy: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.hold(copy)
    }

    /// Then its process id is still its own, too.
    fn check_peer(&self) -> Result<()> {
        if self.peer_has_shut() || self.doorbell.has_hung_up() {
            return Err(error!(PeerLost, "cannot reach the peer's memory: it closed or died"));
        }
        Ok(())
    }
}

impl Direct for Gates {
    unsafe fn expose(&mut self, span: &mut Span, _role: Exposure) -> Result<Remote> {
        self.exposures += 1;
        Ok(Remote { addr: span.addr.expose_provenance() as u64, key: 0 })
    }

    fn conceal(&mut self, _span: Span) {
        self.exposures = self.exposures.saturating_sub(1);
    }

    unsafe fn copy(&mut self, way: Direction, local: Span, remote: Remote) -> Result<Sent> {
        let pid = self.peer_pid.ok_or_else(|| error!(Unsupported, "direct copies are off"))?;
        // SAFETY: the caller vouches for `local`.
        let copy = || unsafe { transfer_fast(way, pid, local, remote) };
        let copied = match way {
            Direction::Read => {
                let copied = copy();
                // An owner that revokes reuses its memory at once, so look only after reading.
                fence(SeqCst);
                self.check_peer().and(copied)
            }
            Direction::Write => self.hold(copy),
        };
        copied.map(|len| Sent { len, ticket: 0 })
    }
}

/// Checks that we may read process `pid`, and that it is the peer: `expected` lies at `addr`.
pub fn probe(pid: i32, addr: u64, expected: [u8; 16]) -> Result<()> {
    let mut found = [0; 16];
    let local = Span::host(found.as_mut_ptr(), found.len());
    // SAFETY: `found` is writable.
    let len = unsafe { transfer(Direction::Read, pid, local, Remote { addr, key: 0 }) }?;
    if len != found.len() || found != expected {
        return Err(error!(Unsupported, "process {pid} is not the peer: {SHARE_PIDS}"));
    }
    Ok(())
}

const SHARE_PIDS: &str = "direct copies need both processes in one PID namespace";

const PAGE_BYTES: usize = 4096;
/// The kernel copies with `rep movsb`. So a copy at one of the [`SLOW_DISTANCES`] takes a detour, in
/// pieces that stay in the cache.
const DETOUR_BYTES: usize = 128 << 10;

thread_local! {
    static DETOUR: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Frees the room that this thread keeps for detours.
pub fn shed_detour() {
    _ = DETOUR.try_with(Cell::take);
}

/// As [`transfer`], but avoids the alignment at which that is slow.
unsafe fn transfer_fast(way: Direction, pid: i32, local: Span, remote: Remote) -> Result<usize> {
    let ahead = local.addr.addr().wrapping_sub(remote.addr as usize);
    let distance = if way == Direction::Read { ahead } else { ahead.wrapping_neg() };
    if !SLOW_DISTANCES.contains(&(distance % PAGE_BYTES)) {
        // SAFETY: the caller vouches for `local`.
        return unsafe { transfer(way, pid, local, remote) };
    }
    let mut room = DETOUR.try_with(Cell::take).unwrap_or_default();
    room.reserve_exact(DETOUR_BYTES + PAGE_BYTES);
    let skew = (local.addr.addr() + PAGE_BYTES / 2).wrapping_sub(room.as_ptr().addr()) % PAGE_BYTES;
    let local = local.part(0, DETOUR_BYTES);
    let detour = Span::host(room.as_mut_ptr().wrapping_add(skew), local.len);
    // SAFETY: the caller vouches for `local`, and the detour is as long and lies within the room.
    let copied = unsafe {
        match way {
            Direction::Read => transfer(way, pid, detour, remote)
                .inspect(|&len| detour.bytes().take(len).copy_to(local.addr)),
            Direction::Write => {
                local.bytes().copy_to(detour.addr);
                transfer(way, pid, detour, remote)
            }
        }
    };
    _ = DETOUR.try_with(|kept| kept.set(room));
    copied
}

/// Copies at least one byte, if `local` has any.
///
/// # Safety
/// `local` must be valid for the copy.
unsafe fn transfer(way: Direction, pid: i32, local: Span, remote: Remote) -> Result<usize> {
    let ours = libc::iovec { iov_base: local.addr.cast(), iov_len: local.len };
    let theirs = libc::iovec { iov_base: remote.addr as *mut _, iov_len: local.len };
    // SAFETY: the caller vouches for our side, and the kernel checks the other.
    let copied = unsafe {
        match way {
            Direction::Read => libc::process_vm_readv(pid, &ours, 1, &theirs, 1, 0),
            Direction::Write => libc::process_vm_writev(pid, &ours, 1, &theirs, 1, 0),
        }
    };
    match copied {
        ..0 => Err(refusal(way, pid, io::Error::last_os_error())),
        0 if local.len > 0 => Err(refusal(way, pid, io::Error::from_raw_os_error(libc::EFAULT))),
        _ => Ok(copied as usize),
    }
}

#[cold]
fn refusal(way: Direction, pid: i32, cause: io::Error) -> Error {
    let verb = if way == Direction::Read { "read" } else { "write" };
    let action = format!("{verb} the memory of process {pid}");
    let remedy = match cause.raw_os_error().unwrap_or(0) {
        libc::EPERM | libc::EACCES => {
            "direct copies need one user, kernel.yama.ptrace_scope=0 and, in a container, CAP_SYS_PTRACE"
        }
        libc::ENOSYS => "the kernel or a seccomp filter must allow process_vm_readv and _writev",
        libc::ESRCH => SHARE_PIDS,
        _ => return Error::os(action, cause),
    };
    error!(Unsupported, "cannot {action}: {cause}; {remedy}")
}
