//! The worker: the public face of one engine.

use crate::driver::Driver;
use crate::{Context, Result};
use plait_base::clock::{self, Nanos};
use plait_base::os::Lineage;
use std::fmt;
use std::mem::ManuallyDrop;
use std::time::Duration;

/// One progress engine, with its endpoints and pending operations. One thread uses it at a time.
///
/// No call blocks but the waits and the lookup of a host name. Pending operations move only while
/// the worker is asked for [`progress`](Self::progress) or waits, and at times when it starts a get,
/// a fetching atomic or a flush.
///
/// Dropping a worker closes its endpoints by force and drops the buffers of pending operations,
/// after waiting for any peer that is in the middle of copying into one.
/// [`close`](Self::close) the endpoints first, so that all that was sent arrives.
pub struct Worker {
    pub(crate) driver: ManuallyDrop<Driver>,
    pub(crate) lineage: Lineage,
}

// SAFETY: every `Rc` and pointer in the driver refers to what the driver alone owns, or to the
// buffers of operations, which are `Send`.
unsafe impl Send for Worker {}

/// Starts an operation on the engine; in a forked child, hands the buffer back with the error.
/// A closure in its place would not be inlined, and the buffer would pass through memory.
macro_rules! submit {
    ($worker:ident, $buffer:ident => $($call:tt)+) => {{
        let $buffer: Buffer = $buffer.into();
        match $worker.driver() {
            Ok(driver) => driver.engine.$($call)+,
            Err(error) => Op::failed(error, None, $buffer),
        }
    }};
}

mod connections;
mod front_end;
mod messages;
mod one_sided;
mod pending;
mod progress;

pub(crate) fn after(timeout: Duration) -> Option<Nanos> {
    // Nothing runs for 292 years, and no timer reaches further.
    clock::now().checked_add(clock::nanos(timeout)).filter(|&time| time <= i64::MAX as u64)
}

impl Worker {
    pub(crate) fn new(context: &Context, tail_bytes: u16) -> Result<Self> {
        Ok(Self {
            driver: ManuallyDrop::new(Driver::new(context, tail_bytes)?),
            lineage: Lineage::current(),
        })
    }

    #[inline(always)]
    fn driver(&mut self) -> Result<&mut Driver> {
        self.lineage.check().map(|()| &mut *self.driver)
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Worker({:016x})", self.driver.port.id())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // In a forked child, everything in the driver belongs to the parent.
        if !self.lineage.is_inherited() {
            // SAFETY: the driver is not used again.
            unsafe { ManuallyDrop::take(&mut self.driver) }.shut_down();
        }
    }
}
