//! A thread that waits, and drives the worker meanwhile. The background thread is one for ever.

use super::duty::Pulse;
use super::hub::{Guard, Hub};
use super::state::State;
use crate::{Error, Result};
use plait_base::clock::{self, Nanos};
use plait_base::os::with_signals_blocked;
use rustix::event::{PollFd, PollFlags, Timespec};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

/// How long graceful closes may go on after the last handle has been dropped.
const LINGER_NS: Nanos = 10_000_000_000;

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Looks for the end of a wait. If that has not come, the waker is to be woken when it does.
pub trait Goal<T>: FnMut(&mut State, Option<&Waker>) -> Option<T> {}

impl<T, F: FnMut(&mut State, Option<&Waker>) -> Option<T>> Goal<T> for F {}

struct Wait<'a, G> {
    hub: &'a Hub,
    goal: G,
    until: Option<Nanos>,
    /// Up to this time it polls for itself, whoever else does.
    young_until: Nanos,
    pulse: Pulse,
    /// When something last moved.
    idle_since: Nanos,
}

/// Drives the worker, or lets others drive it, until `goal` gives something or the time is `until`.
#[inline]
pub fn wait<T>(hub: &Hub, until: Option<Nanos>, mut goal: impl Goal<T>) -> Result<Option<T>> {
    let mut state = hub.lock()?;
    if let Some(found) = goal(&mut state, None) {
        return Ok(Some(found));
    }
    state.duty.beats += 1;
    let now = clock::now();
    let (young_until, pulse) = (now.saturating_add(hub.spin_time), Pulse::new(&state.duty, now));
    let mut wait = Wait { hub, goal, until, young_until, pulse, idle_since: now };
    let (mut state, mut found) = wait.poll(state);
    // A caller that only looks in needs no way to rest.
    if found.is_none() && until.is_none_or(|until| now < until) {
        (state, found) = wait.rest(state);
    }
    let State { duty, slots, .. } = &mut *state;
    duty.hand_over(&mut slots.wakes);
    Ok(found)
}

impl<'a, G> Wait<'a, G> {
    fn is_over(&self, now: Nanos) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// Polls while that is worth it, letting go of the lock every microsecond or two.
    #[inline]
    fn poll<T>(&mut self, mut state: Guard<'a>) -> (Guard<'a>, Option<T>)
    where
        G: Goal<T>,
    {
        state.duty.pollers += 1;
        let mut goes_on = true;
        let found = loop {
            let moved = state.advance(true);
            let found = (self.goal)(&mut state, None);
            if found.is_some() || !goes_on {
                break found;
            }
            let now = clock::now();
            let is_spare = now >= self.young_until
                && (state.duty.pollers > 1 || self.pulse.standby(&state.duty, now).is_some());
            if is_spare || self.is_over(now) {
                break None;
            }
            let mut spin = state.duty.spin;
            drop(state);
            if moved {
                self.idle_since = now;
            } else {
                goes_on = spin.goes_on(now - self.idle_since, now);
            }
            state = self.hub.relock_last();
            state.duty.spin = spin;
        };
        state.duty.pollers -= 1;
        (state, found)
    }

    /// The rest of a wait whose first polling was in vain.
    #[inline(never)]
    fn rest<T>(&mut self, mut state: Guard<'a>) -> (Guard<'a>, Option<T>)
    where
        G: Goal<T>,
    {
        let unparker = Waker::from(Arc::new(Unparker(thread::current())));
        let mut has_polled = true;
        loop {
            let now = clock::now();
            let standby = self.pulse.standby(&state.duty, now);
            let found;
            if self.is_over(now) {
                state.worker.driver.look_soon();
                state.advance(false);
                found = (self.goal)(&mut state, None);
                return (state, found);
            } else if standby.is_some() || state.duty.is_taken() {
                (state, found) = self.step_back(state, &unparker, standby);
                (has_polled, self.idle_since) = (false, clock::now());
            } else if std::mem::take(&mut has_polled) && state.park() {
                (state, found) = self.sleep(state);
            } else {
                (state, found) = self.poll(state);
                has_polled = true;
            }
            if found.is_some() {
                return (state, found);
            }
        }
    }

    /// Stands by, or else lies dormant.
    fn step_back<T>(
        &mut self,
        mut state: Guard<'a>,
        unparker: &Waker,
        standby: Option<Nanos>,
    ) -> (Guard<'a>, Option<T>)
    where
        G: Goal<T>,
    {
        if let Some(found) = (self.goal)(&mut state, Some(unparker)) {
            return (state, Some(found));
        }
        let standby = standby.filter(|_| state.duty.standby.is_none());
        match standby {
            Some(_) => state.duty.standby = Some(unparker.clone()),
            None => state.duty.dormant.push(unparker.clone()),
        }
        drop(state);
        match standby.into_iter().chain(self.until).min() {
            Some(end) => {
                thread::park_timeout(Duration::from_nanos(end.saturating_sub(clock::now())))
            }
            None => thread::park(),
        }
        let mut state = self.hub.relock();
        match standby {
            Some(_) => state.duty.standby = None,
            None => state.duty.dormant.retain(|it| it.data() != unparker.data()),
        }
        let found = (self.goal)(&mut state, None);
        (state, found)
    }

    /// Sleeps on the descriptor of a worker that has just been parked.
    fn sleep<T>(&mut self, mut state: Guard<'a>) -> (Guard<'a>, Option<T>)
    where
        G: Goal<T>,
    {
        let Hub { ringer, .. } = self.hub;
        let waker = Waker::from(ringer.clone());
        if let Some(found) = (self.goal)(&mut state, Some(&waker)) {
            return (state, Some(found));
        }
        (state.duty.sleeper, state.duty.armed) = (Some(Some(waker)), true);
        drop(state);

        let worker = self.hub.fd();
        let mut fds = [PollFd::new(&ringer.0, PollFlags::IN), PollFd::new(&worker, PollFlags::IN)];
        let left = self.until.map(|until| Duration::from_nanos(until.saturating_sub(clock::now())));
        _ = rustix::event::poll(&mut fds, left.and_then(|it| Timespec::try_from(it).ok()).as_ref());
        if !fds[0].revents().is_empty() {
            _ = rustix::io::read(&ringer.0, &mut [0; 8]);
        }

        let (mut state, now) = (self.hub.relock(), clock::now());
        let was_roused = matches!(state.duty.sleeper.take(), Some(None));
        if !was_roused {
            state.duty.spin.woke(now - self.idle_since);
        }
        self.idle_since = now;
        state.worker.driver.look_soon();
        // The first look takes our waker back, so that our own progress does not ring the bell.
        let found = (self.goal)(&mut state, None).or_else(|| {
            state.advance(false);
            (self.goal)(&mut state, None)
        });
        (state, found)
    }
}

/// Starts the background thread, unless there is one.
pub fn start_thread(hub: &Arc<Hub>, state: &mut State) -> Result<()> {
    if !state.duty.has_thread {
        let hub = hub.clone();
        let builder = thread::Builder::new().name("plait-progress".into());
        // It is never joined: it may be running a waker that waits for the thread which stops it.
        with_signals_blocked(|| builder.spawn(move || run(&hub)))
            .map_err(|cause| Error::os("start the progress thread", cause))?;
        state.duty.has_thread = true;
    }
    Ok(())
}

fn run(hub: &Hub) {
    let wait_until = |until, reached: fn(&State) -> bool| {
        _ = wait(hub, until, |state: &mut State, waker: Option<&Waker>| {
            state.duty.thread = waker.cloned();
            reached(state).then_some(())
        });
    };
    wait_until(None, |state| state.duty.stopping);
    wait_until(Some(clock::now() + LINGER_NS), |state| state.duty.closes == 0);
}
