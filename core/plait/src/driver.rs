//! Drives an engine in the real world: it brings the port's wake-ups, and it sleeps.

use crate::inspect::{Entry, Notes, Sheet, Wait};
use crate::spin::Spin;
use crate::wireup::{Arrival, Wireup};
use crate::{Context, Endpoint, Event, Filter, RequestId, Result};
use plait_base::clock::{self, Nanos};
use plait_base::counters::WorkerStat;
use plait_base::{span, trace};
use plait_protocol::{Config, Engine};
use plait_transport::{Port, Wakeup};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A worker that polls lanes looks for the wake-ups of the others after this much effort. A look
/// is a system call.
const LOOK_PERIOD_NS: u64 = 40_000;
/// The same while every endpoint is polled, when a look can tell only of an end or a new rail. It
/// saves a stream 2 to 4%.
const RARE_LOOK_PERIOD_NS: u64 = 400_000;
/// A wait reads the clock after this much effort, so that a quick answer is not kept waiting.
const CHECK_PERIOD_NS: u64 = 1_500;
/// Polls that find nothing read it this often.
const IDLE_POLLS_PER_CHECK: u32 = 16;
/// A program that spins on mapped memory serves its peers every few microseconds.
const CALLS_PER_PROGRESS: u32 = 256;
/// After this many of its calls within a tick, only one in as many reads the clock.
const EXACT_CALLS: u32 = 16;
/// How long a dropped worker waits for a peer that is in the middle of writing to its memory.
const WRITER_PATIENCE_NS: Nanos = 1_000_000_000;

/// Wakes a worker from any thread.
#[derive(Clone)]
pub struct Waker {
    raised: Arc<AtomicBool>,
    wakeup: Wakeup,
}

impl Waker {
    /// Ends the worker's present or next [`wait_event`](crate::Worker::wait_event), or its sleep
    /// after [`arm`](crate::Worker::arm).
    pub fn wake(&self) {
        // Pairs with the swap in `take_wake`.
        self.raised.store(true, Ordering::Release);
        self.wakeup.ring();
    }
}

impl fmt::Debug for Waker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waker").finish_non_exhaustive()
    }
}

fn wake(engine: &mut Engine, token: u64) {
    Endpoint::from_bits(token).into_iter().for_each(|it| engine.wake(it));
}

pub(crate) struct Driver {
    pub engine: Engine,
    pub wireup: Wireup,
    pub port: Port,
    pub waker: Waker,
    spin: Spin,
    /// The effort, and the coarse time, at the last look for wake-ups.
    looked: (u64, Nanos),
    /// Idle polls since the clock was read for them, and the time of the last look that they caused.
    idle: (u32, Nanos),
    /// Calls of `is_due` since it last was.
    unserved: u32,
    /// Something moved in a call that is not for progress. That may be a message which is no event,
    /// so the next progress must say so, and there is no sleep before.
    pub unseen: bool,
    /// Until the worker is shut down.
    entry: Option<Entry>,
    pub sheet: Arc<Sheet>,
    probes: Notes,
    times_progress: bool,
    times_sleep: bool,
    /// When it was parked, if that is timed, until the next look.
    asleep: Option<(Option<Nanos>, trace::Span)>,
}

impl Driver {
    pub fn new(context: &Context, tail_bytes: u16) -> Result<Self> {
        let values = context.settings().values().clone();
        let port = Port::new(context.service.clone())?;
        let spin = Spin::new(clock::nanos(values.spin_time));
        let seed = u64::from_ne_bytes(plait_base::os::random()?);
        let (regions, clock) = (context.regions.clone(), Box::new(clock::now));
        let [times_progress, times_sleep] = ["progress", "sleep"].map(|it| values.timers.has(it));
        let engine = Engine::new(Config { values, seed, tail_bytes, regions, clock });
        engine.mark(clock::coarse());
        let entry = context.roll.enter(port.id(), engine.board().clone(), context.settings())?;
        let sheet = entry.0.clone();
        let mut probes = Notes::new(sheet.clone());
        probes.grow();
        let waker = Waker { raised: Arc::default(), wakeup: port.wakeup() };
        Ok(Self {
            engine,
            wireup: Wireup::new(sheet.clone(), port.id()),
            port,
            waker,
            spin,
            looked: (0, 0),
            idle: (0, 0),
            unserved: 0,
            unseen: false,
            entry: Some(entry),
            sheet,
            probes,
            times_progress,
            times_sleep,
            asleep: None,
        })
    }

    /// Returns whether anything moved.
    #[inline(never)]
    pub fn progress(&mut self) -> bool {
        self.poll()
    }

    /// As [`progress`](Self::progress), inlined for a caller that spins on it.
    #[inline(always)]
    pub fn poll(&mut self) -> bool {
        self.look_if_late();
        if self.round(false) {
            return true;
        }
        if self.engine.has_parked() {
            self.idle.0 += 1;
            if self.idle.0 == IDLE_POLLS_PER_CHECK {
                self.look_if_slow();
            }
        }
        self.unseen && std::mem::take(&mut self.unseen)
    }

    /// Makes progress that the program did not ask for.
    #[inline(never)]
    pub fn progress_aside(&mut self) {
        // Its result includes what was unseen before.
        self.unseen = self.progress();
    }

    /// Effort leaves out what a caller does between its polls, such as yielding the core. Without
    /// this, a message on a parked lane could wait for the next tick.
    #[inline(never)]
    fn look_if_slow(&mut self) {
        let now = clock::now();
        self.idle.0 = 0;
        if now - self.idle.1 >= LOOK_PERIOD_NS {
            self.idle.1 = now;
            self.look(Some(0));
        }
    }

    /// Polls until something moves, for a microsecond or two. Returns whether anything did.
    pub fn poll_briefly(&mut self) -> bool {
        self.look_if_late();
        let end = self.engine.effort().unwrap_or(0) + CHECK_PERIOD_NS;
        while !self.round(true) {
            if self.engine.effort().is_none_or(|effort| effort >= end) {
                return std::mem::take(&mut self.unseen);
            }
        }
        true
    }

    /// Whether a caller that needs no progress should make some: at each tick of the clock, and after
    /// many calls. One that calls often reads the clock only now and then, unless it is `exact`.
    #[inline(always)]
    pub fn is_due(&mut self, exact: bool) -> bool {
        self.unserved += 1;
        let checks = self.unserved < EXACT_CALLS || self.unserved.is_multiple_of(EXACT_CALLS);
        (exact || checks) && self.check_due()
    }

    #[inline(never)]
    fn check_due(&mut self) -> bool {
        let due = self.unserved >= CALLS_PER_PROGRESS || clock::coarse() != self.looked.1;
        self.unserved = if due { 0 } else { self.unserved };
        due
    }

    /// Whether polling may keep the peer from its core.
    #[inline]
    pub fn shares_core(&self) -> bool {
        self.spin.shares_core
    }

    /// Makes the next progress take the port's wake-ups.
    pub fn look_soon(&mut self) {
        self.looked.1 = 0;
    }

    /// Effort hardly grows in a program that calls rarely, so time counts too.
    #[inline]
    pub fn look_if_late(&mut self) {
        let time = clock::coarse();
        if time != self.looked.1 {
            self.look_at(time);
        }
    }

    #[inline(never)]
    fn look_at(&mut self, time: Nanos) {
        self.looked.1 = time;
        self.engine.mark(time);
        self.engine.sweep();
        self.look(Some(0));
    }

    #[inline(always)]
    fn round(&mut self, waiting: bool) -> bool {
        if self.times_progress { self.timed_round(waiting) } else { self.bare_round(waiting) }
    }

    #[cold]
    #[inline(never)]
    fn timed_round(&mut self, waiting: bool) -> bool {
        let start = clock::now();
        let moved = self.bare_round(waiting);
        self.engine.board().stats()[WorkerStat::ProgressNanos].add(clock::now() - start);
        moved
    }

    #[inline(always)]
    fn bare_round(&mut self, waiting: bool) -> bool {
        let is_due = |effort: u64| match effort - self.looked.0 {
            ..LOOK_PERIOD_NS => false,
            since => self.engine.has_parked() || since >= RARE_LOOK_PERIOD_NS,
        };
        if self.engine.effort().is_none_or(is_due) {
            self.look(Some(0));
        }
        if self.port.has_queues() {
            self.poll_queues();
        }
        let exchanged = self.exchange();
        self.engine.poll(waiting && !exchanged) | exchanged
    }

    #[inline(never)]
    fn poll_queues(&mut self) {
        self.port.poll(|token| wake(&mut self.engine, token));
    }

    #[inline]
    fn exchange(&mut self) -> bool {
        let due = self.port.has_news() || self.engine.wants_dial();
        if due {
            self.wireup.exchange(&mut self.port, &mut self.engine);
        }
        due
    }

    /// Takes the port's wake-ups, sleeping up to `timeout` for the first.
    #[inline(never)]
    fn look(&mut self, timeout: Option<Nanos>) {
        let engine = &mut self.engine;
        self.port.wait(timeout, |token| wake(engine, token));
        self.looked.0 = engine.effort().unwrap_or(self.looked.0);
        if let Some((since, _)) = self.asleep.take() {
            let stats = engine.board().stats();
            stats[WorkerStat::Asleep].set(0);
            stats[WorkerStat::SleepNanos].add(since.map_or(0, |since| clock::now() - since));
        }
    }

    /// Notes the outcome of a probe, for whoever looks into a program that keeps probing.
    #[inline]
    pub fn probed<T>(&mut self, filter: Filter, outcome: Result<Option<T>>) -> Result<Option<T>> {
        match outcome {
            Ok(None) => self.probes.set(0, Wait::LatestProbe, filter),
            _ => self.probes.clear(0),
        }
        outcome
    }

    #[inline(always)]
    pub fn has_events(&mut self) -> bool {
        self.engine.has_events() || self.wireup.has_events()
    }

    #[inline(always)]
    pub fn next_event(&mut self) -> Option<Event<'_>> {
        // The program must know an endpoint before it hears of its messages.
        if self.wireup.has_events() {
            return self.wireup.next_arrival(&mut self.port).map(|arrival| match arrival {
                Arrival::Incoming(request) => Event::Incoming(request),
                Arrival::Joined(endpoint) => Event::Joined(endpoint),
            });
        }
        match self.engine.next_completion() {
            Some((request, completion)) => Some(Event::Completed(request, completion)),
            None => self.engine.next_notice().map(Event::of),
        }
    }

    #[inline(always)]
    fn event_or_wake(&mut self) -> Option<()> {
        (self.has_events() || self.take_wake()).then_some(())
    }

    #[inline(never)]
    pub fn wait_for_event(&mut self, until: Option<Nanos>) {
        self.wait_for(until, Self::event_or_wake);
    }

    #[inline(never)]
    pub fn wait_for_request(&mut self, request: RequestId) -> Result<()> {
        if !self.engine.is_complete(request)? {
            self.wait_for(None, |it| it.engine.is_complete(request).unwrap_or(true).then_some(()));
        }
        Ok(())
    }

    /// Whether the waker was used since this was last asked.
    #[inline]
    pub fn take_wake(&self) -> bool {
        let raised = &self.waker.raised;
        raised.load(Ordering::Relaxed) && raised.swap(false, Ordering::Acquire)
    }

    /// Makes the port wake at the next thing that can move, or at `until`. False if something can
    /// move now.
    pub fn park(&mut self, until: Option<Nanos>) -> bool {
        // Whatever comes next must look at once, even if a send has made some lane hot by then.
        self.look_soon();
        if self.unseen || self.exchange() || !self.engine.park() || !self.port.park() {
            return false;
        }
        if self.engine.shed() {
            self.port.shed();
        }
        self.port.set_alarm(self.engine.next_deadline().into_iter().chain(until).min());
        self.engine.mark(clock::coarse());
        if self.asleep.is_none() {
            let stats = self.engine.board().stats();
            [WorkerStat::Sleeps, WorkerStat::Asleep].into_iter().for_each(|it| stats[it].add(1));
            let span = span!("sleep", "worker {:016x}", self.port.id());
            self.asleep = Some((self.times_sleep.then(clock::now), span));
        }
        true
    }

    /// Whether every lane is still parked. Even a look at the events can send credit on one.
    pub fn is_parked(&self) -> bool {
        self.engine.effort().is_none() && self.port.is_parked()
    }

    /// Makes progress until `ready` gives something or the time is `until`.
    #[inline(always)]
    pub fn wait_for<T>(
        &mut self,
        until: Option<Nanos>,
        mut ready: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let (mut idle_since, mut moved) = (None, std::mem::take(&mut self.unseen));
        self.look_if_late();
        loop {
            let check_at = self.engine.effort().unwrap_or(0) + CHECK_PERIOD_NS;
            loop {
                moved |= self.round(true);
                if let Some(outcome) = ready(self) {
                    return Some(outcome);
                }
                if self.engine.effort().is_none_or(|effort| effort >= check_at) {
                    break;
                }
            }
            let now = clock::now();
            if until.is_some_and(|until| until <= now) {
                self.look(Some(0));
                self.progress();
                return ready(self);
            }
            if std::mem::take(&mut moved) {
                idle_since = None;
                self.look_if_late();
                continue;
            }
            let since = *idle_since.get_or_insert(now);
            if !self.spin.goes_on(now - since, now) && self.park(until) {
                // Parking may have completed what we wait for.
                if let Some(outcome) = ready(self) {
                    return Some(outcome);
                }
                if self.is_parked() {
                    self.look(None);
                    self.engine.mark(clock::coarse());
                    self.spin.woke(clock::now() - since);
                }
            }
        }
    }

    /// Ends every connection, and frees the buffers once no peer can write to them.
    pub fn shut_down(mut self) {
        // The counters are written as the program left them.
        self.entry = None;
        let give_up = clock::now() + WRITER_PATIENCE_NS;
        while !self.engine.shut_all() {
            if clock::now() >= give_up && self.engine.owns_exposed_memory() {
                // The writer is stopped, perhaps for ever.
                return std::mem::forget(self.engine);
            }
            self.look(Some(WRITER_PATIENCE_NS / 10));
        }
    }
}
