//! One poll of a future: it drives the worker briefly, then leaves that to the background.

use super::duty::Host;
use super::hub::{Guard, Hub};
use super::runtime;
use super::slots::Outcome;
use super::state::State;
use crate::Result;
use plait_base::clock::{self, Nanos};
use plait_base::slab::Key;
use std::sync::Arc;
use std::task::{Context, Poll};

/// The longest that one poll keeps its thread. It covers a round trip over TCP on one host.
const SPIN_NS: Nanos = 25_000;
/// While polling is in vain, as when the peer is a task of the same thread, only one poll in this
/// many tries it.
const MAX_PENALTY: u32 = 256;

/// An error means that the operation cannot be driven, and is still pending.
#[inline]
pub fn poll(hub: &Arc<Hub>, key: Key, cx: &mut Context<'_>, fresh: bool) -> Poll<Result<Outcome>> {
    let mut state = hub.lock()?;
    if let Some(outcome) = state.take(key) {
        return Poll::Ready(Ok(outcome));
    }
    let mut spun = 0;
    if fresh && state.duty.skips == 0 {
        let outcome;
        // It must not depend on luck whether a program without a driver works.
        (state, outcome, spun) = spin(hub, ensure_driver(hub, state)?, key);
        if let Some(outcome) = outcome {
            drop(state);
            runtime::charge(spun);
            return Poll::Ready(Ok(outcome));
        }
    } else {
        state.duty.skips -= u32::from(fresh);
    }
    state = ensure_driver(hub, state)?;
    if let Some(outcome) = state.take(key) {
        return Poll::Ready(Ok(outcome));
    }
    let State { duty, slots, .. } = &mut *state;
    slots.watch(key, Some(cx.waker()));
    duty.summon(&mut slots.wakes);
    drop(state);
    runtime::charge(spun);
    Poll::Pending
}

/// It may let go of the lock meanwhile.
fn ensure_driver<'a>(hub: &'a Arc<Hub>, mut state: Guard<'a>) -> Result<Guard<'a>> {
    let is_driven = state.duty.has_thread || state.duty.has_loop(Host::Foreign);
    if is_driven { Ok(state) } else { runtime::ensure_driver(hub, state) }
}

/// Polls until this or another operation is ready. Returns how long that took.
fn spin<'a>(hub: &'a Hub, mut state: Guard<'a>, key: Key) -> (Guard<'a>, Option<Outcome>, Nanos) {
    let (start, readied) = (clock::now(), state.slots.readied);
    let mut goes_on = hub.spin_time > 0;
    let mut spun = 0;
    let outcome = loop {
        state.advance(true);
        let outcome = state.take(key);
        if outcome.is_some() || state.slots.readied != readied || !goes_on {
            break outcome;
        }
        let mut spin = state.duty.spin;
        drop(state);
        let now = clock::now();
        spun = now - start;
        goes_on = spun < SPIN_NS && spin.goes_on(spun, now);
        state = hub.relock_last();
        state.duty.spin = spin;
    };
    let duty = &mut state.duty;
    if outcome.is_some() {
        duty.beats += 1;
        duty.penalty /= 2;
    } else {
        duty.skips = duty.penalty;
        duty.penalty = (2 * duty.penalty + 1).min(MAX_PENALTY);
    }
    (state, outcome, spun)
}
