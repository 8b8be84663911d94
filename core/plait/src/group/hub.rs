//! Shares a runner between the program's threads and the group's own.
//!
//! Whoever waits holds the lock, and drives the worker even while it sleeps. A thread that wants the
//! lock wakes it, and it makes way. A second waiter follows: it sleeps until something has finished.

mod tender;

use super::lock::{Held, Lock};
use super::patience::Deadline;
use super::reduction::{Reducer, reentered};
use super::runner::{Runner, Ticket};
use super::{Buffers, Collective};
use crate::{Error, Result, Waker};
use plait_base::error;
use plait_base::os::Lineage;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};

/// How often a driver that makes way yields, before it queues for the lock like anyone else.
const MOST_YIELDS: u32 = 64;

fn panicked() -> Error {
    error!(Canceled, "a call panicked")
}

struct Seat {
    runner: Runner,
    /// A waiter has made way, and will be back.
    has_driver: bool,
    followers: Vec<Thread>,
}

pub struct Hub {
    /// Not dropped in a forked child, where the parent may have been in the middle of changing it.
    seat: ManuallyDrop<Lock<Seat>>,
    /// The threads that wait for the lock. The waker orders a rise before the driver's next look.
    contenders: AtomicUsize,
    waker: Waker,
    reducer: Reducer,
    /// The runner's, as of the last release of the lock.
    finished: AtomicU64,
    is_urgent: AtomicBool,
    tender: OnceLock<Thread>,
    pub lineage: Lineage,
}

pub struct Guard<'a> {
    hub: &'a Hub,
    seat: ManuallyDrop<Held<'a, Seat>>,
}

impl Deref for Guard<'_> {
    type Target = Runner;

    #[inline]
    fn deref(&self) -> &Runner {
        &self.seat.runner
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Runner {
        &mut self.seat.runner
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let Seat { runner, followers, .. } = &**self.seat;
        if !(followers.is_empty() && runner.is_idle() && runner.spent.is_empty()) {
            return self.hand_over();
        }
        self.hub.finished.store(runner.finished, Relaxed);
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.seat) };
    }
}

impl Guard<'_> {
    /// The drop of a guard that leaves something to others.
    #[inline(never)]
    fn hand_over(&mut self) {
        let Seat { runner, has_driver, followers } = &mut **self.seat;
        let has_news = runner.finished != self.hub.finished.load(Relaxed);
        self.hub.finished.store(runner.finished, Relaxed);
        if has_news || !*has_driver || runner.check().is_err() {
            followers.drain(..).for_each(|follower| follower.unpark());
        }
        if !runner.is_idle() && !*has_driver {
            self.hub.urge();
        }
        let spent = std::mem::take(&mut runner.spent);
        // SAFETY: the guard is being dropped, and does not use the field again.
        unsafe { ManuallyDrop::drop(&mut self.seat) };
        // This is the program's code. It must not unwind a caller whose buffers are still in use.
        catch_unwind(AssertUnwindSafe(|| drop(spent))).unwrap_or_else(std::mem::forget);
    }
}

impl Hub {
    pub fn new(runner: Runner, waker: Waker) -> Arc<Self> {
        let reducer = runner.reducer.clone();
        let seat =
            ManuallyDrop::new(Lock::new(Seat { runner, has_driver: false, followers: Vec::new() }));
        let (contenders, finished, is_urgent, tender) = Default::default();
        Arc::new(Self {
            seat,
            contenders,
            waker,
            reducer,
            finished,
            is_urgent,
            tender,
            lineage: Lineage::current(),
        })
    }

    /// `None` if another thread has the lock.
    #[inline]
    pub fn try_lock(&self) -> Result<Option<Guard<'_>>> {
        self.lineage.check()?;
        Ok(self.seat.try_lock().map(|seat| self.guard(seat)))
    }

    #[inline]
    pub fn lock(&self) -> Result<Guard<'_>> {
        match self.try_lock()? {
            Some(guard) => Ok(guard),
            None if self.reducer.is_this_thread() => Err(reentered()),
            None => Ok(self.contend()),
        }
    }

    #[cold]
    fn contend(&self) -> Guard<'_> {
        self.contenders.fetch_add(1, Relaxed);
        self.waker.wake();
        let guard = self.queue_up();
        self.contenders.fetch_sub(1, Relaxed);
        guard
    }

    /// Takes the lock when it is free, without asking for it.
    fn queue_up(&self) -> Guard<'_> {
        self.guard(self.seat.lock())
    }

    #[inline]
    fn guard<'a>(&'a self, seat: Held<'a, Seat>) -> Guard<'a> {
        Guard { hub: self, seat: ManuallyDrop::new(seat) }
    }

    #[inline]
    fn is_wanted(&self) -> bool {
        self.contenders.load(Relaxed) > 0
    }

    fn let_contenders_in(&self) {
        (0..MOST_YIELDS).take_while(|_| self.is_wanted()).for_each(|_| thread::yield_now());
    }

    /// Takes a turn even if the lock is wanted, or callers that keep asking would stop all progress.
    #[inline]
    fn turn(&self, guard: &mut Guard<'_>, until: Deadline) {
        guard.turn(if self.is_wanted() { Deadline::PAST } else { until });
    }

    /// A job that outlived a panic of its caller would go on with buffers that are gone.
    #[inline(always)]
    pub fn abort_on_panic<T>(&self, call: impl FnOnce() -> T) -> T {
        catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
            _ = self.lock().map(|mut runner| runner.abort(panicked()));
            resume_unwind(panic)
        })
    }

    /// Whether `count` collectives are known to have succeeded. The caller takes the lock before it
    /// touches their buffers.
    pub fn seems_finished(&self, count: Ticket) -> bool {
        self.finished.load(Relaxed) >= count
    }

    /// Runs a collective to its end.
    ///
    /// # Safety
    /// The buffers must be its own until this returns, or the group is aborted.
    #[inline(always)]
    pub unsafe fn run(&self, collective: &Collective, buffers: &Buffers) -> Result<()> {
        self.lineage.check()?;
        let mut guard = match self.seat.by_favour() {
            Some(seat) => self.guard(seat),
            None => self.lock_to_run()?,
        };
        // SAFETY: the caller vouches for the buffers, and this ends only when the job is over.
        let started = catch_unwind(AssertUnwindSafe(|| unsafe { guard.run(collective, buffers) }));
        let ticket = started.unwrap_or_else(|panic| {
            // Its transfers are in no queue, so no other thread may have the lock before this.
            guard.abort(panicked());
            resume_unwind(panic)
        });
        let count = ticket? + 1;
        if guard.finished >= count {
            return Ok(());
        }
        self.wait_to_run(guard, count)
    }

    #[inline(never)]
    fn lock_to_run(&self) -> Result<Guard<'_>> {
        let mut guard = self.lock()?;
        guard.seat.earn_favour();
        Ok(guard)
    }

    #[inline(never)]
    fn wait_to_run<'a>(&'a self, mut guard: Guard<'a>, count: Ticket) -> Result<()> {
        if guard.seat.is_by_favour() {
            guard = match guard.seat.has_driver {
                true => {
                    drop(guard);
                    self.contend()
                }
                false => self.make_way(guard),
            };
        }
        self.wait(guard, count, Deadline::NEVER).map(drop)
    }

    /// Waits until `count` collectives have succeeded, and says whether they have by the deadline.
    /// After an error none of them is running.
    #[inline]
    pub fn wait(&self, guard: Guard<'_>, count: Ticket, deadline: Deadline) -> Result<bool> {
        if guard.has_finished(count)? { Ok(true) } else { self.wait_long(guard, count, deadline) }
    }

    fn wait_long(&self, guard: Guard<'_>, count: Ticket, deadline: Deadline) -> Result<bool> {
        let mut guard = Some(guard);
        let outcome = deadline.wait(|until| {
            let guard = guard.take().unwrap_or_else(|| self.contend());
            Ok(self.drive(guard, count, until)?.then_some(()))
        });
        outcome.map(|finished| finished.is_some()).or_else(|why: Error| {
            // The wait may only have been interrupted, perhaps by a handler that forked.
            let mut guard = self.lock()?;
            guard.abort(why);
            guard.has_finished(count)
        })
    }

    /// Releases the lock and takes it again, as the one driver all along.
    fn make_way<'a>(&'a self, mut guard: Guard<'a>) -> Guard<'a> {
        guard.seat.has_driver = true;
        // What is dropped with the guard may wait in this group, and would follow us.
        let spent = std::mem::take(&mut guard.spent);
        drop(guard);
        self.let_contenders_in();
        guard = self.seat.try_lock().map_or_else(|| self.contend(), |seat| self.guard(seat));
        guard.seat.has_driver = false;
        guard.spent.extend(spent);
        guard
    }

    fn drive<'a>(&'a self, mut guard: Guard<'a>, count: Ticket, until: Deadline) -> Result<bool> {
        let mut has_turned = false;
        while !guard.has_finished(count)? {
            if has_turned && until.has_passed() {
                return Ok(false);
            }
            has_turned = true;
            if guard.seat.has_driver {
                guard.seat.followers.push(thread::current());
                drop(guard);
                until.left().map_or_else(thread::park, thread::park_timeout);
                guard = self.contend();
                guard.seat.followers.retain(|it| it.id() != thread::current().id());
                continue;
            }
            let before = guard.finished;
            self.turn(&mut guard, until);
            // Followers and tests learn of a finished collective when the lock is released.
            if (guard.finished != before || self.is_wanted()) && !guard.has_finished(count)? {
                guard = self.make_way(guard);
            }
        }
        Ok(true)
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        if !self.lineage.is_inherited() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.seat) };
        }
    }
}
