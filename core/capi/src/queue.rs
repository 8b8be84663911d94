//! A worker's pending operations, from their ids to their one completion.
//!
//! The table's lock is taken before the shared worker's, and is never held through a wait.

use crate::completion::{Outcome, plait_completion};
use crate::options::{PLAIT_NO_SLEEP, duration, plait_options};
use crate::sized::Growing;
use crate::status::PLAIT_PENDING;
use plait::internal::OperationId;
use plait::shared::Operation;
use plait::{Error, Result, SharedWorker};
use plait_base::os::{self, Lineage};
use plait_base::slab::{Key, Slab};
use plait_base::{clock, error};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

/// The most completions that one poll gives, so that it does not hold the lock for long.
const BATCH: usize = 128;

/// An operation of any type.
trait Pending: Send {
    fn take(&mut self, key: Key, queue: &Arc<Queue>) -> Option<plait_completion>;
    fn wait(&mut self, timeout: Duration, queue: &Arc<Queue>) -> Option<plait_completion>;
}

impl<T: Outcome, E: Outcome> Pending for Operation<T, E> {
    #[inline]
    fn take(&mut self, key: Key, queue: &Arc<Queue>) -> Option<plait_completion> {
        self.take_or_enlist(key.to_bits()).map(|it| it.describe(queue))
    }

    #[inline]
    fn wait(&mut self, timeout: Duration, queue: &Arc<Queue>) -> Option<plait_completion> {
        self.try_wait(timeout).map(|it| it.describe(queue))
    }
}

struct Entry {
    id: OperationId,
    token: u64,
    /// `None` while a thread waits for it.
    operation: Option<Box<dyn Pending>>,
}

/// What all the handles of one worker share.
pub struct Queue {
    pub worker: SharedWorker,
    pub lineage: Lineage,
    table: Mutex<Slab<Entry>>,
    stopped: AtomicBool,
}

#[cold]
fn stopped() -> Error {
    error!(Closed, "the worker was stopped")
}

#[cold]
fn stale(id: u64) -> Error {
    error!(InvalidInput, "{id:#x} is no pending operation of this worker: it may have completed")
}

fn pending(key: Key, token: u64) -> plait_completion {
    let operation = key.to_bits();
    plait_completion { status: PLAIT_PENDING, operation, token, ..plait_completion::zeroed() }
}

impl Queue {
    pub fn new(worker: SharedWorker) -> Result<Arc<Self>> {
        let table = Mutex::new(Slab::salted(u32::from_ne_bytes(os::random()?)));
        Ok(Arc::new(Self { worker, lineage: Lineage::current(), table, stopped: false.into() }))
    }

    /// Fails in a forked child, where a thread that no longer exists may hold the lock.
    #[inline]
    fn table(&self) -> Result<MutexGuard<'_, Slab<Entry>>> {
        self.lineage.check().map(|()| plait_base::lock(&self.table))
    }

    /// The worker, if it takes new work.
    #[inline(always)]
    pub fn running(&self) -> Result<&SharedWorker> {
        self.lineage.check()?;
        if self.stopped.load(SeqCst) { Err(stopped()) } else { Ok(&self.worker) }
    }

    /// Waits for a new operation as long as the options allow, and then makes it pending.
    #[inline(always)]
    pub fn admit<T: Outcome, E: Outcome>(
        self: &Arc<Self>,
        operation: Operation<T, E>,
        options: &plait_options,
    ) -> Result<plait_completion> {
        match operation.id() {
            None => Ok(operation.wait().describe(self)),
            Some(id) => self.admit_unfinished(operation, id, options),
        }
    }

    fn admit_unfinished<T: Outcome, E: Outcome>(
        self: &Arc<Self>,
        mut operation: Operation<T, E>,
        id: OperationId,
        options: &plait_options,
    ) -> Result<plait_completion> {
        if options.timeout_ns > 0 {
            self.worker.set_timeout(id, duration(options.timeout_ns))?;
        }
        if options.wait_ns > 0 && !self.stopped.load(SeqCst) {
            let outcome = match options.flags & PLAIT_NO_SLEEP {
                0 => operation.try_wait(duration(options.wait_ns)),
                _ => operation.try_poll(duration(options.wait_ns)),
            };
            if let Some(outcome) = outcome {
                return Ok(outcome.describe(self));
            }
        }
        let mut table = self.table()?;
        if self.stopped.load(SeqCst) {
            // The stop may have missed it, and nobody may poll any more.
            drop(table);
            self.worker.abort_all()?;
            return Ok(operation.wait().describe(self));
        }
        let key = table.insert_with(|_| Entry { id, token: options.token, operation: None });
        if let Some(done) = Pending::take(&mut operation, key, self) {
            table.remove(key.index());
            return Ok(done);
        }
        table[key.index()].operation = Some(Box::new(operation));
        Ok(pending(key, options.token))
    }

    /// Forgets an operation whose completion is about to be given out.
    fn retire(
        &self,
        table: &mut Slab<Entry>,
        key: Key,
        done: plait_completion,
    ) -> plait_completion {
        let token = table.remove(key.index()).map_or(0, |entry| entry.token);
        if table.is_empty() && self.stopped.load(SeqCst) {
            _ = self.worker.interrupt();
        }
        plait_completion { operation: key.to_bits(), token, ..done }
    }

    /// Fails once the worker is stopped and has given out every completion.
    pub fn check_pollable(&self) -> Result<()> {
        if self.stopped.load(SeqCst) && self.table()?.is_empty() {
            // Each poller passes the news on to the next.
            self.worker.interrupt()?;
            return Err(stopped());
        }
        Ok(())
    }

    /// Gives up to `capacity` completions to `deliver` with their indices, and returns how many.
    pub fn poll(
        self: &Arc<Self>,
        capacity: usize,
        mut timeout: Duration,
        mut deliver: impl FnMut(usize, plait_completion),
    ) -> Result<usize> {
        let is_timed = !timeout.is_zero() && timeout != Duration::MAX;
        let end = is_timed.then(|| clock::now().saturating_add(clock::nanos(timeout)));
        let (mut tickets, mut count) = ([0; BATCH], 0);
        let room = &mut tickets[..BATCH.min(capacity)];
        loop {
            let Some(found) = self.worker.collect(room, timeout)? else {
                return self.check_pollable().map(|()| 0);
            };
            let mut table = self.table()?;
            for key in room[..found].iter().filter_map(|&ticket| Key::from_bits(ticket)) {
                let operation = table.get_mut(key).and_then(|entry| entry.operation.as_mut());
                if let Some(done) = operation.and_then(|it| it.take(key, self)) {
                    deliver(count, self.retire(&mut table, key, done));
                    count += 1;
                }
            }
            if count > 0 {
                return Ok(count);
            } else if let Some(end) = end {
                timeout = Duration::from_nanos(end.saturating_sub(clock::now()));
            }
        }
    }

    /// Waits for one operation, which no poll gets meanwhile.
    pub fn wait(self: &Arc<Self>, id: u64, timeout: Duration) -> Result<plait_completion> {
        let key = Key::from_bits(id).ok_or_else(|| stale(id))?;
        let operation = self.table()?.get_mut(key).ok_or_else(|| stale(id))?.operation.take();
        let mut operation = operation
            .ok_or_else(|| error!(InvalidInput, "another thread waits for operation {id:#x}"))?;
        let done = operation.wait(timeout, self);
        let mut table = self.table()?;
        if let Some(done) = done.or_else(|| operation.take(key, self)) {
            return Ok(self.retire(&mut table, key, done));
        }
        let entry = &mut table[key.index()];
        entry.operation = Some(operation);
        Ok(pending(key, entry.token))
    }

    /// The shared worker's name for a pending operation.
    pub fn find(&self, id: u64) -> Result<OperationId> {
        let table = self.table()?;
        Key::from_bits(id).and_then(|key| table.get(key)).map(|it| it.id).ok_or_else(|| stale(id))
    }

    pub fn stop(&self) -> Result<()> {
        let table = self.table()?;
        self.stopped.store(true, SeqCst);
        self.worker.abort_all()?;
        if table.is_empty() { self.worker.interrupt() } else { Ok(()) }
    }

    /// Stops, and drops every completion once its buffers are free.
    pub fn drain(self: &Arc<Self>) -> Result<()> {
        self.stop()?;
        let mut table = std::mem::take(&mut *self.table()?);
        let operations = table.values_mut().filter_map(|entry| entry.operation.take());
        let completions = operations.filter_map(|mut it| it.wait(Duration::MAX, self));
        completions.for_each(plait_completion::discard);
        Ok(())
    }
}
