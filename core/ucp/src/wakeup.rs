//! Sleeping on a worker's event descriptor.
//!
//! In UCX an armed worker stays armed whatever calls follow, from any thread, and its descriptor
//! stays readable until it is armed again. plait's promises less. So the descriptor is a set that
//! holds plait's and an eventfd, which the first call after arming raises: the sleeper then arms
//! again.

use crate::abi::*;
use crate::status::{self, attempt};
use crate::worker::UcpWorker;
use libc::{c_int, c_void};
use plait::{Error, Result, Worker};
use plait_base::error;
use plait_base::os::Fd;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

pub struct Wakeup {
    set: Fd,
    flag: Fd,
    /// The flag was raised by `ucp_worker_signal`.
    signalled: AtomicBool,
    /// The set is in one of the program's own.
    is_lent: bool,
}

impl Wakeup {
    pub unsafe fn new(worker: &Worker, params: *const ucp_worker_params_t) -> Result<Self> {
        let failed = |cause| Error::os("make the worker's event descriptor", cause);
        let set = Fd::open(|| epoll::create(epoll::CreateFlags::CLOEXEC)).map_err(failed)?;
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let flag = Fd::open(|| eventfd(0, flags)).map_err(failed)?;
        epoll::add(&set, &flag, EventData::new_u64(0), EventFlags::IN).map_err(failed)?;
        epoll::add(&set, worker, EventData::new_u64(0), EventFlags::IN).map_err(failed)?;
        let theirs = given!(params.event_fd if UCP_WORKER_PARAM_FIELD_EVENT_FD);
        if let Some(theirs) = theirs {
            if theirs < 0 {
                return Err(error!(InvalidInput, "the event_fd {theirs} is no descriptor"));
            }
            let data = given!(params.user_data if UCP_WORKER_PARAM_FIELD_USER_DATA);
            let events = given!(params.events if UCP_WORKER_PARAM_FIELD_EVENTS).unwrap_or(0);
            let mut flags = EventFlags::IN;
            flags.set(EventFlags::ET, events & UCP_WAKEUP_EDGE != 0);
            let data = EventData::new_ptr(data.unwrap_or_default());
            epoll::add(BorrowedFd::borrow_raw(theirs), &set, data, flags).map_err(failed)?;
        }
        Ok(Self { set, flag, signalled: false.into(), is_lent: theirs.is_some() })
    }

    fn raise(&self) {
        _ = rustix::io::write(&self.flag, &1u64.to_ne_bytes());
    }
}

impl UcpWorker {
    #[cold]
    pub fn disarm(&self) {
        if self.armed.replace(false) && !self.lineage.is_inherited() {
            self.wakeup.raise();
        }
    }

    /// False if there is work, so that the caller must not sleep.
    fn arm(&self) -> Result<bool> {
        self.lineage.check()?;
        let mut held = self.hold_quietly();
        // Lowered first: a signal that this takes away is then seen below.
        _ = rustix::io::read(&self.wakeup.flag, &mut [0; 8]);
        let armed = !self.wakeup.signalled.swap(false, SeqCst) && held.state().worker.arm()?;
        // Another thread may have armed it, and be about to sleep on the flag that was just
        // lowered.
        if armed {
            self.armed.set(true)
        } else {
            self.disarm()
        }
        Ok(armed)
    }
}

export!(
    fn ucp_worker_get_efd(worker: *const UcpWorker, out: *mut c_int) -> Status {
        attempt(|| {
            (*worker).lineage.check()?;
            if (*worker).wakeup.is_lent {
                return Err(error!(
                    Unsupported,
                    "the worker reports to the event_fd that it was given"
                ));
            }
            out.write((*worker).wakeup.set.as_raw_fd());
            Ok(())
        })
    }

    fn ucp_worker_arm(worker: *const UcpWorker) -> Status {
        match (*worker).arm() {
            Ok(true) => UCS_OK,
            Ok(false) => UCS_ERR_BUSY,
            Err(error) => status::of(&error),
        }
    }

    fn ucp_worker_signal(worker: *const UcpWorker) -> Status {
        attempt(|| {
            (*worker).lineage.check()?;
            (*worker).wakeup.signalled.store(true, SeqCst);
            (*worker).wakeup.raise();
            Ok(())
        })
    }

    fn ucp_worker_wait(worker: *const UcpWorker) -> Status {
        attempt(|| {
            if (*worker).arm()? {
                let mut set =
                    [PollFd::from_borrowed_fd((*worker).wakeup.set.as_fd(), PollFlags::IN)];
                rustix::io::retry_on_intr(|| poll(&mut set, None))
                    .map_err(|cause| Error::os("wait for the worker", cause))?;
            }
            Ok(())
        })
    }

    /// It may return at any time, and no system call can watch memory.
    fn ucp_worker_wait_mem(_worker: *const UcpWorker, _address: *const c_void) {
        std::hint::spin_loop();
    }
);
