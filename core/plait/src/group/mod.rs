//! Collective operations among a fixed set of processes or threads, for programs that are not MPI.
//!
//! ```
//! use plait::group::{Collective, Group, Reduction};
//!
//! # fn main() -> plait::Result<()> {
//! # let settings = plait::Settings::default().with("net_devices", "lo")?;
//! # let context = plait::Context::with_settings(settings)?;
//! // Started as `plait run -n 4 -- PROGRAM`, or by torchrun, srun or mpirun.
//! let group = Group::from_env(&context)?;
//!
//! let mut gradient = vec![1.0f32; 1000];
//! group.run(Collective::all_reduce(Reduction::Sum), &mut gradient)?;
//! assert_eq!(gradient[0], group.size() as f32);
//!
//! let all = vec![0; group.size()];
//! let request = group.start(Collective::all_gather(), (vec![group.rank()], all))?;
//! // Compute meanwhile.
//! let (_, ranks) = request.finish()?;
//! assert_eq!(ranks[0], 0);
//! group.close()
//! # }
//! ```

mod card;
mod closing;
mod collective;
mod combiner;
mod data;
mod forming;
mod half;
mod hub;
mod job;
mod kernels;
mod links;
mod lock;
pub(crate) mod patience;
mod plan;
mod recent;
pub(crate) mod reduction;
mod rendezvous;
mod request;
mod runner;
mod schedule;
mod signature;

pub use collective::{Blocks, Collective};
pub use data::{Buffers, Data, Datatype, Element};
pub use half::{Bf16, F16};
pub use reduction::{Custom, Reduction};
pub use request::{Failure, Request};

use crate::{Context, Result};
use hub::Hub;
use patience::Deadline;
use plait_base::error;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// One rank's part in a group.
///
/// Every rank starts the same collectives in the same order, and they run in that order. Any thread
/// may call. A group has a worker and a sleeping thread of its own, so groups never hold each other up.
///
/// A call whose own arguments are wrong starts nothing. Any other error of a collective means that the
/// group has failed: every later call gives it, and so does any other rank that needs this one.
///
/// Dropping a group [closes](Self::close) it. During a panic, or with collectives still running, it
/// is [aborted](Self::abort) instead.
pub struct Group {
    hub: Arc<Hub>,
    thread: Mutex<Option<JoinHandle<()>>>,
    context: Context,
    rank: usize,
    size: usize,
}

/// # Collectives
impl Group {
    /// This member's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Runs a collective, and gives the data back when this rank's part is done. After an error the
    /// output may have been partly written.
    #[inline]
    pub fn run<D: Data>(&self, collective: Collective, mut data: D) -> Result<D> {
        // SAFETY: the data is left alone until this returns.
        unsafe { self.run_on(&collective, &data.buffers()) }.map(|()| data)
    }

    unsafe fn run_on(&self, collective: &Collective, buffers: &Buffers) -> Result<()> {
        // SAFETY: the caller vouches for the buffers until this returns or unwinds.
        self.hub.abort_on_panic(|| unsafe { self.hub.run(collective, buffers) })
    }

    /// Starts a collective, and does not wait.
    pub fn start<D: Data + Send + 'static>(
        &self,
        collective: Collective,
        data: D,
    ) -> Result<Request<D>, Failure<D>> {
        self.prepare(collective, data)?.started()
    }

    /// Checks and plans a collective that is to be [started](Request::start) again and again. This
    /// involves no other rank.
    pub fn prepare<D: Data + Send + 'static>(
        &self,
        collective: Collective,
        data: D,
    ) -> Result<Request<D>, Failure<D>> {
        Request::new(&self.hub, collective, data)
    }

    /// Replaces the setting `group_timeout` for collectives that have not begun to wait: how long each may
    /// take from its turn on. When it passes, the group fails. `None` means no limit.
    pub fn set_timeout(&self, timeout: Option<Duration>) -> Result<()> {
        self.hub.lock().map(|mut runner| runner.timeout = timeout)
    }
}

/// # Ending
impl Group {
    /// Gives the error with which the group has failed or closed, as far as this rank knows. So it
    /// tells whether a call that failed has left the group usable.
    pub fn check(&self) -> Result<()> {
        self.hub.lock()?.check_open()
    }

    /// Waits for this rank's collectives, and until all that it sent will arrive even if the process
    /// exits. It does not wait for the others to close. Later calls fail as
    /// [`Closed`](crate::ErrorKind::Closed), or with the group's failure, which this returns too.
    pub fn close(&self) -> Result<()> {
        let mut runner = self.hub.lock()?;
        runner.close();
        let outcome = self.hub.wait(runner, runner::CLOSED, Deadline::NEVER);
        self.end_thread();
        outcome.map(drop)
    }

    /// Fails the group as [`Canceled`](crate::ErrorKind::Canceled), unless it has ended. That ends the
    /// waits of other threads, and of other ranks.
    pub fn abort(&self) -> Result<()> {
        self.hub.lock()?.abort(error!(Canceled, "it was aborted"));
        self.end_thread();
        Ok(())
    }

    fn end_thread(&self) {
        if self.hub.lock().is_ok_and(|runner| runner.check().is_err()) {
            self.hub.rouse();
            let thread = plait_base::lock(&self.thread).take();
            thread.filter(|it| it.thread().id() != thread::current().id()).map(JoinHandle::join);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let is_quiet = self.hub.lock().is_ok_and(|runner| runner.is_idle());
        _ = if is_quiet && !thread::panicking() { self.close() } else { self.abort() };
        if self.hub.lineage.is_inherited() {
            // The thread is the parent's.
            std::mem::forget(self.thread.get_mut().map(Option::take));
        }
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Group(rank {} of {})", self.rank, self.size)
    }
}
