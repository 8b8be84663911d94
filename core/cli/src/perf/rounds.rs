//! The loops that are timed, as both sides run them.

use super::case::{Case, Layout};
use super::catalog::{Rhythm, Test};
use super::link::Link;
use super::memory::{Checked, Memory, Scattered, Shared};
use super::samples::ticks;
use super::traffic::{Kind, Traffic};
use crate::Result;
use std::time::{Duration, Instant};

/// The verifying round has this many messages, or fewer if they would pass [`CHECKED_BYTES`].
const CHECKED_MESSAGES: usize = 200;
const CHECKED_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

/// Runs one side of a round, and returns the time that it took.
pub type Runner = fn(&mut Link<'_>, Round<'_>, Buffers<'_>) -> Result<Duration>;

pub struct Round<'a> {
    case: &'a Case,
    rhythm: Rhythm,
    side: Side,
    iterations: u64,
    stamps: &'a mut Vec<u64>,
}

/// The usual buffers get loops of their own, with no indirect calls.
pub enum Buffers<'a> {
    Shared(&'a mut Shared),
    Other(&'a mut dyn Memory),
}

/// One side of a case, from its verification to the check of its timed buffers.
pub struct Bench {
    case: Case,
    test: &'static Test,
    side: Side,
    memory: Scattered,
    stamps: Vec<u64>,
    has_run: bool,
    /// A round failed, so its operations may still have the buffers.
    is_broken: bool,
}

impl Bench {
    /// Validates the case and runs an untimed round in which every byte is checked.
    pub fn begin(link: &mut Link<'_>, case: Case, side: Side) -> Result<Self> {
        let test = case.validate()?;
        let fitting = CHECKED_BYTES / case.size().max(1);
        let checked = Case { copy: true, window: case.window.min(fitting.max(1)), ..case.clone() };
        let iterations = fitting.clamp(2, CHECKED_MESSAGES) as u64;
        let mut stamps = Vec::new();
        let round =
            Round { case: &checked, rhythm: test.rhythm, side, iterations, stamps: &mut stamps };
        (test.run)(link, round, Buffers::Other(&mut Checked::new(&checked)))?;
        let memory = Scattered::new(&case)?;
        Ok(Self { case, test, side, memory, stamps, has_run: false, is_broken: false })
    }

    pub fn rhythm(&self) -> Rhythm {
        self.test.rhythm
    }

    /// The client's timestamps from the last round of a ping-pong.
    pub fn stamps(&self) -> &[u64] {
        &self.stamps
    }

    pub fn round(&mut self, link: &mut Link<'_>, iterations: u64) -> Result<Duration> {
        let Self { case, test, side, memory, stamps, .. } = self;
        let buffers = match (case.send_layout, case.receive_layout) {
            (Layout::Contig, Layout::Contig) => Buffers::Shared(&mut memory.shared),
            _ => Buffers::Other(memory),
        };
        let round = Round { case, rhythm: test.rhythm, side: *side, iterations, stamps };
        self.has_run |= iterations > 0;
        (test.run)(link, round, buffers).inspect_err(|_| self.is_broken = true)
    }

    /// Checks what the timed rounds left in the buffers.
    pub fn end(self) -> Result<()> {
        if self.is_broken {
            return Err("the test has failed".into());
        }
        let receives = self.side == Side::Server || self.test.rhythm == Rhythm::PingPong;
        // SAFETY: a round that succeeds leaves no operation pending.
        unsafe { self.memory.into_shared().finish(receives && self.has_run) }
    }
}

/// The [`Runner`] of the tests that carry messages.
pub fn run<K: Kind>(
    link: &mut Link<'_>,
    round: Round<'_>,
    buffers: Buffers<'_>,
) -> Result<Duration> {
    match buffers {
        Buffers::Shared(memory) => run_on::<K, _>(link, round, memory),
        Buffers::Other(memory) => run_on::<K, _>(link, round, memory),
    }
}

fn run_on<K: Kind, M: Memory + ?Sized>(
    link: &mut Link<'_>,
    round: Round<'_>,
    memory: &mut M,
) -> Result<Duration> {
    let Round { case, rhythm, side, iterations, stamps } = round;
    if (side, rhythm) == (Side::Client, Rhythm::PingPong) {
        // Not zeroes, whose pages would first be touched inside the loop.
        stamps.resize(iterations as usize + 2, 1);
    }
    // The server signals when it is ready, and when it has everything.
    let meet = if side == Side::Client { Link::await_signal } else { Link::signal };
    meet(link)?;
    let mut traffic = Traffic::new(link, case, memory, iterations)?;
    let start = Instant::now();
    match (side, rhythm) {
        (Side::Client, Rhythm::PingPong) => ping::<K, M>(&mut traffic, case.window, stamps),
        (Side::Server, Rhythm::PingPong) => pong::<K, M>(&mut traffic, case.window, iterations),
        (Side::Client, Rhythm::OneWay) => flood::<K, M>(&mut traffic, case.window, iterations),
        (Side::Server, Rhythm::OneWay) => drain::<K, M>(&mut traffic, case.window, iterations),
    }?;
    let own_time = start.elapsed();
    traffic.settle::<K>()?;
    meet(link)?;
    Ok(if rhythm == Rhythm::PingPong { own_time } else { start.elapsed() })
}

/// Runs a round trip for each of the `stamps` but the first and the last.
#[inline(never)]
fn ping<K: Kind, M: Memory + ?Sized>(
    traffic: &mut Traffic<'_, M>,
    window: usize,
    stamps: &mut [u64],
) -> Result<()> {
    let [start, trips @ .., end] = stamps else { return Ok(()) };
    *start = ticks();
    for (count, stamp) in (1..).zip(trips) {
        traffic.await_sends::<K>(window)?;
        traffic.send::<K>()?;
        // These two overlap the message's flight.
        *stamp = ticks();
        traffic.post::<K>()?;
        traffic.await_arrivals::<K>(count)?;
    }
    *end = ticks();
    Ok(())
}

#[inline(never)]
fn pong<K: Kind, M: Memory + ?Sized>(
    traffic: &mut Traffic<'_, M>,
    window: usize,
    iterations: u64,
) -> Result<()> {
    for done in 0..iterations {
        traffic.post::<K>()?;
        traffic.await_arrivals::<K>(done + 1)?;
        traffic.await_sends::<K>(window)?;
        traffic.send::<K>()?;
    }
    Ok(())
}

#[inline(never)]
fn flood<K: Kind, M: Memory + ?Sized>(
    traffic: &mut Traffic<'_, M>,
    window: usize,
    iterations: u64,
) -> Result<()> {
    for _ in 0..iterations {
        traffic.await_sends::<K>(window)?;
        traffic.send::<K>()?;
    }
    Ok(())
}

#[inline(never)]
fn drain<K: Kind, M: Memory + ?Sized>(
    traffic: &mut Traffic<'_, M>,
    window: usize,
    iterations: u64,
) -> Result<()> {
    if K::POSTS {
        for posted in 0..iterations {
            traffic.await_arrivals::<K>((posted + 1).saturating_sub(window as u64))?;
            traffic.post::<K>()?;
        }
    }
    traffic.await_arrivals::<K>(iterations)
}
