//! The worker's operations on the memory of peers.

use super::Worker;
use crate::{Atomic, Buffer, Endpoint, Op, RemoteKey, Result, Word};
use plait_protocol::Action;
use std::ptr::NonNull;

/// # One-sided operations
///
/// These reach a peer's [`Region`](crate::Region) by its key, at an offset in bytes, and the peer's
/// program sees no event. A local peer's [allocated](crate::Context::allocate) region is reached by
/// the processor, at once. Over `rc`, devices do puts and gets, which then cannot be cancelled. All
/// else is served by the progress of the peer's worker.
///
/// Operations take effect in no set order, among themselves or with messages, except that
/// what follows a [`fence`](Self::fence) or a completed [`flush`](Self::flush) comes after the
/// operations before it. One that the region does not allow changes nothing, and gives
/// [`AccessDenied`](crate::ErrorKind::AccessDenied). The endpoint lives on.
///
/// ```
/// use plait::{Atomic, Context, RemoteKey, Rights};
///
/// # fn main() -> plait::Result<()> {
/// # let mut settings = plait::Settings::default();
/// # settings.set("net_devices", "lo")?;
/// let context = Context::with_settings(settings)?;
/// let region = context.allocate(4096, Rights::ALL)?;
/// let packed = region.key().as_bytes().to_vec();
///
/// // A peer gets the packed key by any means. Here the worker is its own peer.
/// let mut worker = context.worker()?;
/// let address = worker.address()?;
/// let (peer, key) = (worker.connect_worker(&address)?, RemoteKey::from_bytes(&packed)?);
///
/// let put = worker.put(peer, &key, 8, "hello");
/// worker.wait(put).ok()?;
/// worker.fence();
/// let count = worker.fetch_atomic(peer, &key, 0, Atomic::Add(1u64));
/// assert_eq!(worker.wait(count).ok()?.value(), 0);
///
/// let mut seen = [0; 5];
/// region.read(8, &mut seen)?;
/// assert_eq!(&seen, b"hello");
/// # Ok(())
/// # }
/// ```
impl Worker {
    /// Writes `data` into a peer's region.
    ///
    /// It completes when the buffer is free. Only a later [`flush`](Self::flush) says that the bytes
    /// are in the region, or that the peer refused them. If it is cancelled, its completion tells how
    /// many were sent.
    #[inline(always)]
    pub fn put(
        &mut self,
        to: Endpoint,
        key: &RemoteKey,
        offset: usize,
        data: impl Into<Buffer>,
    ) -> Op {
        submit!(self, data => put(to, key, offset, data))
    }

    /// Fills `buffer` from a peer's region. If it fails or is cancelled, some of the buffer may have
    /// been written.
    #[inline(always)]
    pub fn get(
        &mut self,
        from: Endpoint,
        key: &RemoteKey,
        offset: usize,
        buffer: impl Into<Buffer>,
    ) -> Op {
        self.keep_up(false);
        submit!(self, buffer => get(from, key, offset, buffer))
    }

    /// Changes an aligned word of a peer's region atomically. It completes as a
    /// [`put`](Self::put) does.
    #[inline(always)]
    pub fn atomic<T: Word>(
        &mut self,
        to: Endpoint,
        key: &RemoteKey,
        offset: usize,
        atomic: Atomic<T>,
    ) -> Op {
        self.act(to, key, offset, Action::new(atomic, false))
    }

    /// As [`atomic`](Self::atomic), and completes with the word's earlier
    /// [`value`](crate::Completion::value). Once it is sent, it is too late to cancel it.
    #[inline(always)]
    pub fn fetch_atomic<T: Word>(
        &mut self,
        to: Endpoint,
        key: &RemoteKey,
        offset: usize,
        atomic: Atomic<T>,
    ) -> Op {
        self.keep_up(false);
        self.act(to, key, offset, Action::new(atomic, true))
    }

    #[inline(always)]
    fn act(&mut self, to: Endpoint, key: &RemoteKey, offset: usize, action: Action) -> Op {
        match self.driver() {
            Ok(driver) => driver.engine.atomic(to, key, offset, action),
            Err(error) => Op::failed(error, Some(to), Buffer::EMPTY),
        }
    }

    /// Makes the one-sided operations and the sends that follow on each endpoint take effect after
    /// the one-sided operations before it on that endpoint. It does not wait.
    #[inline]
    pub fn fence(&mut self) {
        self.driver.engine.fence();
    }

    /// [Flushes](Self::flush) every endpoint that has anything to flush, and reports the first
    /// failure. An endpoint that ended with unflushed puts or atomics fails one such flush.
    pub fn flush_all(&mut self) -> Op {
        self.keep_up(true);
        match self.driver() {
            Ok(driver) => driver.engine.flush_all(),
            Err(error) => Op::failed(error, None, Buffer::EMPTY),
        }
    }

    /// The address in this process of a local peer's allocated region, valid while `key` or a clone
    /// lives. It is writable if the region allows puts or atomics.
    ///
    /// Nothing checks what is done through it, but once the region is released that changes nothing
    /// which the peer can reach. The endpoint must be [connected](Self::flush). A region that cannot
    /// be mapped gives [`Unsupported`](crate::ErrorKind::Unsupported).
    pub fn pointer(&mut self, endpoint: Endpoint, key: &RemoteKey) -> Result<NonNull<u8>> {
        self.driver()?.engine.pointer(endpoint, key)
    }

    /// Operations on mapped memory need no progress. Without this, a program that polls a word there
    /// would never hear of its owner's death, nor serve a peer that must first change the word.
    #[inline(always)]
    pub(super) fn keep_up(&mut self, exact: bool) {
        if !self.lineage.is_inherited() && self.driver.is_due(exact) {
            self.driver.progress_aside();
        }
    }
}
