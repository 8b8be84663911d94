//! Workers: completions, cancelling and progress.

use crate::args::{create, extent, given, release};
use crate::completion::plait_completion;
use crate::connection::plait_connection;
use crate::context::plait_context;
use crate::options::{check_known, duration};
use crate::queue::Queue;
use crate::sized::{Growing, Place};
use crate::status::{guard, plait_error, plait_status};
use crate::submit::{Handle, complete};
use plait::shared::{Connection, Driver};
use plait::{Address, Result};
use plait_base::{error, lock};
use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex, OnceLock};

/// One progress engine, with its connections and pending operations. Workers share no lock.
pub struct plait_worker {
    pub(crate) queue: Arc<Queue>,
    address: OnceLock<Address>,
    /// Made on first use, since it takes descriptors.
    driver: Mutex<Option<Driver>>,
}

impl Handle for plait_worker {
    const NAME: &str = "worker";

    #[inline(always)]
    fn queue(&self) -> Result<&Arc<Queue>> {
        Ok(&self.queue)
    }
}

impl plait_worker {
    /// The connection that a receive names, if any.
    #[inline]
    pub(crate) fn own<'a>(
        &self,
        from: Option<&'a plait_connection>,
    ) -> Result<Option<&'a Connection>> {
        match from {
            Some(it) if !Arc::ptr_eq(&it.queue, &self.queue) => {
                Err(error!(InvalidInput, "`from` is a connection of another worker"))
            }
            _ => Ok(from.map(|it| &it.inner)),
        }
    }

    fn with_driver<T>(&self, work: impl FnOnce(&mut Driver) -> Result<T>) -> Result<T> {
        self.queue.lineage.check()?;
        match &mut *lock(&self.driver) {
            Some(driver) => work(driver),
            none => work(none.insert(self.queue.worker.driver()?)),
        }
    }
}

impl Drop for plait_worker {
    fn drop(&mut self) {
        // It fails in a forked child, where the operations are the parent's.
        _ = self.queue.drain();
    }
}

/// Choices for a worker, of which there are none yet. Zero is each one's default, and so are no
/// options at all.
#[repr(C)]
pub struct plait_worker_options {
    /// The sizeof this struct.
    pub size: usize,
    /// Zero.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

// SAFETY: its two narrow fields share a word.
unsafe impl Growing for plait_worker_options {}

/// Makes a worker.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_worker_new(
    context: Option<&plait_context>,
    options: *const plait_worker_options,
    worker: Option<&mut *mut plait_worker>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        create(worker, "worker", || {
            // SAFETY: the header's contract.
            let options = unsafe { plait_worker_options::from_options(options) }?;
            check_known(options.flags, options.reserved)?;
            let queue = Queue::new(given(context, "context")?.0.shared_worker()?)?;
            Ok(plait_worker { queue, address: OnceLock::new(), driver: Mutex::new(None) })
        })
    })
}

/// Gives the worker's address, for plait_connect_worker. Whoever has it can connect, unless a
/// secret or a certificate is required.
#[unsafe(no_mangle)]
pub extern "C" fn plait_worker_address(
    worker: Option<&plait_worker>,
    address: Option<&mut *const c_void>,
    length: Option<&mut usize>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        let (worker, address) = (given(worker, "worker")?, given(address, "address")?);
        let fresh = worker.queue.running()?.address()?;
        let bytes = worker.address.get_or_init(|| fresh).as_bytes();
        *given(length, "length")? = bytes.len();
        *address = bytes.as_ptr().cast();
        Ok(())
    })
}

/// Drives the worker until some pending operations have completed, `wait_ns` has passed, or
/// plait_wake is called. A wait of zero makes progress once.
///
/// It stores up to `capacity` completions, each of `stride` bytes (the sizeof one), and their number,
/// which may be zero, in `count`. Of several threads that poll, one gets each completion. It fails
/// as PLAIT_CLOSED when the worker is stopped and has no more to give.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_poll(
    worker: Option<&plait_worker>,
    completions: *mut plait_completion,
    capacity: usize,
    stride: usize,
    wait_ns: u64,
    count: Option<&mut usize>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        let count = given(count, "count")?;
        *count = 0;
        let worker = given(worker, "worker")?;
        if capacity == 0 {
            return Err(error!(InvalidInput, "a poll needs room for at least one completion"));
        }
        let first = extent(completions, capacity, "completions")?;
        // SAFETY: the header's contract.
        let first = unsafe { Place::sized(first, stride, "completions") }?;
        worker
            .queue
            .poll(capacity, duration(wait_ns), |index, done| {
                // SAFETY: the index is below the capacity.
                unsafe { first.at(index) }.write(done);
                *count = index + 1;
            })
            .map(drop)
    })
}

/// Drives the worker until one operation has completed, and returns its status. No poll gets it
/// meanwhile. If `wait_ns` passes first this returns PLAIT_PENDING, and the operation goes on.
///
/// An id that is stale, or that another thread waits for, gives PLAIT_INVALID_INPUT with a
/// completion whose `operation` is zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_wait(
    worker: Option<&plait_worker>,
    operation: u64,
    wait_ns: u64,
    completion: *mut plait_completion,
) -> plait_status {
    let wait = || given(worker, "worker")?.queue.wait(operation, duration(wait_ns));
    // SAFETY: the header's contract.
    unsafe { complete(completion, wait) }
}

/// Makes one plait_poll return with no completions: one that waits now, or else the next that would.
/// It also makes an armed descriptor readable.
#[unsafe(no_mangle)]
pub extern "C" fn plait_wake(
    worker: Option<&plait_worker>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || given(worker, "worker")?.queue.worker.interrupt())
}

/// Asks that a pending operation end early, as PLAIT_CANCELED. That wins until its message is
/// matched. Either way it still completes, and has its buffers until then.
#[unsafe(no_mangle)]
pub extern "C" fn plait_cancel(
    worker: Option<&plait_worker>,
    operation: u64,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        let queue = &given(worker, "worker")?.queue;
        queue.worker.cancel(queue.find(operation)?)
    })
}

/// Cancels a pending operation as PLAIT_TIMED_OUT after `timeout_ns`, which may be zero. This
/// replaces an earlier deadline; PLAIT_FOREVER means none.
#[unsafe(no_mangle)]
pub extern "C" fn plait_set_timeout(
    worker: Option<&plait_worker>,
    operation: u64,
    timeout_ns: u64,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        let queue = &given(worker, "worker")?.queue;
        queue.worker.set_timeout(queue.find(operation)?, duration(timeout_ns))
    })
}

/// Gives the descriptor to wait for after plait_worker_arm, by level or by edge. Do not read or
/// close it.
#[unsafe(no_mangle)]
pub extern "C" fn plait_worker_fd(
    worker: Option<&plait_worker>,
    fd: Option<&mut c_int>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        let fd = given(fd, "fd")?;
        *fd = given(worker, "worker")?.with_driver(|driver| Ok(driver.as_fd().as_raw_fd()))?;
        Ok(())
    })
}

/// Makes progress for a few microseconds, and prepares one event loop to sleep.
///
/// If `armed` becomes true, the descriptor turns readable when there is work or a completion,
/// whatever other threads do meanwhile. Then, or at once if it is false, call plait_poll with a
/// wait of zero and arm again. It fails as PLAIT_CLOSED when plait_poll would.
#[unsafe(no_mangle)]
pub extern "C" fn plait_worker_arm(
    worker: Option<&plait_worker>,
    armed: Option<&mut bool>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        let (worker, armed) = (given(worker, "worker")?, given(armed, "armed")?);
        *armed = false;
        worker.queue.check_pollable()?;
        *armed = worker.with_driver(Driver::turn_for_collector)?;
        Ok(())
    })
}

/// Starts a thread that drives the worker whenever nobody else does, unless there is one. It has all
/// signals blocked, sleeps while there is no traffic, and ends with the worker's last handle.
#[unsafe(no_mangle)]
pub extern "C" fn plait_worker_start_thread(
    worker: Option<&plait_worker>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || given(worker, "worker")?.queue.running()?.start_progress_thread())
}

/// Closes every listener and connection by force, and cancels every operation, also those that
/// other threads block in. Pending ones still complete, and new ones fail as PLAIT_CLOSED.
#[unsafe(no_mangle)]
pub extern "C" fn plait_worker_stop(
    worker: Option<&plait_worker>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || given(worker, "worker")?.queue.stop())
}

/// Stops a worker and frees it. Completions that were not taken are dropped, and on return the buffers
/// of their operations are free. Close its connections first, so that all that was sent arrives.
/// Its other handles must still be freed.
#[unsafe(no_mangle)]
pub extern "C" fn plait_worker_free(worker: Option<Box<plait_worker>>) {
    release(worker);
}
