//! A shared worker's operations on the memory of peers.

use super::operation::{Finish, succeeded, transferred};
use super::plain::{self, Purpose};
use super::{Connection, Operation, SharedWorker, Transfer};
use crate::{Atomic, Buffer, Error, RemoteKey, Result, Word};
use plait_protocol::Action;
use std::ptr::NonNull;

/// # One-sided operations
///
/// These are as on a [`Worker`](crate::Worker#one-sided-operations). A target that is busy needs a
/// [background driver](SharedWorker::start_progress_thread) to serve its registered memory.
impl Connection {
    /// Writes `data` into the peer's region. It is over when the buffer is free; only a
    /// [`flush`](Self::flush) says that the bytes are in the region.
    #[inline]
    pub fn put(&self, key: &RemoteKey, offset: usize, data: impl Into<Buffer>) -> Transfer {
        self.transfer(data.into(), |worker, to, data| worker.put(to, key, offset, data))
    }

    /// Fills `buffer` from the peer's region.
    #[inline]
    pub fn get(&self, key: &RemoteKey, offset: usize, buffer: impl Into<Buffer>) -> Transfer {
        self.submit(buffer.into(), Purpose::Other, transferred, |state, from, buffer| {
            state.kept_up(false).get(from, key, offset, buffer)
        })
    }

    /// Changes an aligned word of the peer's region atomically. It is over as a put is.
    #[inline]
    pub fn atomic<T: Word>(
        &self,
        key: &RemoteKey,
        offset: usize,
        atomic: Atomic<T>,
    ) -> Operation<()> {
        self.submit(Buffer::EMPTY, Purpose::Other, succeeded, |state, to, _| {
            state.worker.atomic(to, key, offset, atomic)
        })
    }

    /// As [`atomic`](Self::atomic), and gives the word's earlier value.
    #[inline]
    pub fn fetch_atomic<T: Word>(
        &self,
        key: &RemoteKey,
        offset: usize,
        atomic: Atomic<T>,
    ) -> Operation<T> {
        self.fetch_atomic_as(key, offset, atomic)
    }

    /// As [`fetch_atomic`](Self::fetch_atomic), for a binding that wants one type for both widths.
    #[doc(hidden)]
    #[inline]
    pub fn fetch_atomic_as<T: Word, Value: Word>(
        &self,
        key: &RemoteKey,
        offset: usize,
        atomic: Atomic<T>,
    ) -> Operation<Value> {
        let value: Finish<Value, Error> =
            |outcome, owner| Ok(Value::from_widened(transferred(outcome, owner)?.value()));
        self.submit(Buffer::EMPTY, Purpose::Other, value, |state, to, _| {
            state.kept_up(false).atomic(to, key, offset, Action::new(atomic, true))
        })
    }

    /// The address in this process of a local peer's allocated region, as
    /// [`Worker::pointer`](crate::Worker::pointer) gives it.
    pub fn pointer(&self, key: &RemoteKey) -> Result<NonNull<u8>> {
        self.worker().hub().lock()?.worker.pointer(self.endpoint(), key)
    }
}

/// # One-sided operations
impl SharedWorker {
    /// Makes the one-sided operations and the sends that follow on each connection take effect
    /// after the one-sided operations before it there. It does not wait.
    pub fn fence(&self) {
        if let Ok(mut state) = self.hub().lock() {
            state.worker.fence();
        }
    }

    /// [Flushes](Connection::flush) every connection, and reports the first failure.
    pub fn flush_all(&self) -> Operation<()> {
        let started = self.start(|state| {
            let op = state.kept_up(true).flush_all();
            plain::start(state, op, Purpose::Other)
        });
        self.own(started, succeeded)
    }
}
