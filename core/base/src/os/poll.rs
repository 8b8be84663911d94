//! Sleeping and waking: epoll, eventfd and timerfd.

use super::Fd;
use crate::clock::Nanos;
use crate::{Error, Result};
use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

/// An edge-triggered set of descriptors.
#[derive(Debug)]
pub struct Epoll(Fd);

impl Epoll {
    /// Makes an empty set.
    pub fn new() -> Result<Self> {
        Fd::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))
            .map(Self)
            .map_err(|cause| Error::os("create an epoll set", cause))
    }

    /// Reports `token` each time `fd` gets input or hangs up and, if asked, becomes writable.
    pub fn add(&self, fd: impl AsFd, token: u64, writable: bool) -> Result<()> {
        use epoll::EventFlags as On;
        let mut flags = On::IN | On::RDHUP | On::ET;
        flags.set(On::OUT, writable);
        epoll::add(&self.0, fd, epoll::EventData::new_u64(token), flags)
            .map_err(|cause| Error::os("watch a descriptor", cause))
    }

    /// Stops watching `fd`.
    pub fn remove(&self, fd: impl AsFd) {
        _ = epoll::delete(&self.0, fd);
    }

    /// Waits up to `timeout` (whole milliseconds, rounded up; `None` for ever) and passes every
    /// token that is ready to `ready`. A signal ends the wait early.
    pub fn wait(&self, mut timeout: Option<Nanos>, mut ready: impl FnMut(u64)) {
        const BATCH: usize = 64;
        loop {
            let mut space = [const { MaybeUninit::<libc::epoll_event>::uninit() }; BATCH];
            let millis = |nanos: Nanos| nanos.div_ceil(1_000_000).try_into().unwrap_or(i32::MAX);
            let (set, limit) = (self.0.as_raw_fd(), timeout.map_or(-1, millis));
            // SAFETY: there is room for that many. Through libc: Valgrind faults rustix's call.
            let count =
                unsafe { libc::epoll_wait(set, space.as_mut_ptr().cast(), BATCH as _, limit) };
            let events = &space[..count.try_into().unwrap_or(0)];
            // SAFETY: the kernel wrote these.
            events.iter().for_each(|event| ready(unsafe { event.assume_init() }.u64));
            if events.len() < BATCH {
                return;
            }
            timeout = Some(0);
        }
    }
}

/// An eventfd by which any thread wakes an [`Epoll`].
#[derive(Debug)]
pub struct Bell(Fd);

impl Bell {
    /// Makes a silent bell.
    pub fn new() -> Result<Self> {
        Fd::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
            .map(Self)
            .map_err(|cause| Error::os("create an eventfd", cause))
    }

    /// Makes one edge. The counter need never be read: it cannot overflow in a machine's life.
    pub fn ring(&self) {
        _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

/// A timerfd that wakes an [`Epoll`] at a point of [`clock::now`](crate::clock::now).
#[derive(Debug)]
pub struct Alarm {
    fd: Fd,
    set_for: Option<Nanos>,
}

impl Alarm {
    /// Makes an alarm that is off.
    pub fn new() -> Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let fd = Fd::open(|| time::timerfd_create(TimerfdClockId::Monotonic, flags))
            .map_err(|cause| Error::os("create a timer", cause))?;
        Ok(Self { fd, set_for: None })
    }

    /// The time that it is set for.
    pub fn time(&self) -> Option<Nanos> {
        self.set_for
    }

    /// Sets the alarm, or turns it off. Setting it to what it was costs nothing.
    pub fn set(&mut self, when: Option<Nanos>) {
        if std::mem::replace(&mut self.set_for, when) != when {
            let it_value = timespec(when.map_or(0, |when| when.max(1)));
            let setting = Itimerspec { it_interval: timespec(0), it_value };
            _ = time::timerfd_settime(&self.fd, TimerfdTimerFlags::ABSTIME, &setting);
        }
    }
}

fn timespec(nanos: Nanos) -> Timespec {
    Timespec { tv_sec: (nanos / 1_000_000_000) as _, tv_nsec: (nanos % 1_000_000_000) as _ }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
