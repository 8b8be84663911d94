//! The engine's face for one-sided operations.

use super::Engine;
use crate::memory::Action;
use crate::steps::ending::held;
use crate::steps::{access, flush};
use crate::{Buffer, Endpoint, Op, RemoteKey};
use plait_base::Result;
use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};

impl Engine {
    /// Writes `data` into a peer's region.
    #[inline(always)]
    pub fn put(&mut self, to: Endpoint, key: &RemoteKey, offset: usize, data: Buffer) -> Op {
        match held(&mut self.peers, to) {
            Ok(peer) => access::put(&mut self.shared, peer, key, offset, data),
            Err(error) => Op::failed(error, Some(to), data),
        }
    }

    /// Fills `buffer` from a peer's region.
    #[inline(always)]
    pub fn get(&mut self, from: Endpoint, key: &RemoteKey, offset: usize, buffer: Buffer) -> Op {
        match held(&mut self.peers, from) {
            Ok(peer) => access::get(&mut self.shared, peer, key, offset, buffer),
            Err(error) => Op::failed(error, Some(from), buffer),
        }
    }

    /// Does an atomic operation on a word of a peer's region.
    #[inline(always)]
    pub fn atomic(&mut self, to: Endpoint, key: &RemoteKey, offset: usize, action: Action) -> Op {
        match held(&mut self.peers, to) {
            Ok(peer) => access::atomic(&mut self.shared, peer, key, offset, action),
            Err(error) => Op::failed(error, Some(to), Buffer::EMPTY),
        }
    }

    /// On each endpoint, puts later one-sided operations and sends after earlier one-sided ones.
    #[inline]
    pub fn fence(&mut self) {
        self.shared.fences += 1;
        self.shared.fenced_at = self.shared.next_order();
        fence(Ordering::SeqCst);
    }

    /// [Flushes](Self::flush) every endpoint that has anything to flush.
    pub fn flush_all(&mut self) -> Op {
        flush::worker(&mut self.shared, &mut self.peers)
    }

    /// The address here of a local peer's allocated region.
    pub fn pointer(&mut self, endpoint: Endpoint, key: &RemoteKey) -> Result<NonNull<u8>> {
        access::pointer(held(&mut self.peers, endpoint)?, key)
    }
}
