//! The side that leads, keeps the time and reports.

use super::bench::{self, Bench, Side, Timing};
use super::case::Case;
use super::catalog::Rhythm;
use super::link::{self, CLIENT_ID, Link, Order};
use super::network::Route;
use super::plan::{Budget, Plan};
use super::report::{Measurement, Report};
use super::samples::{Latencies, MAX_SAMPLES};
use crate::Result;
use plait::{Context, Path, Settings};
use std::time::{Duration, Instant};

/// The loops read no clock to know when to stop, so a time is spent in several rounds, each sized
/// by the speed so far. A sudden load then stretches only one short round.
const ROUNDS_PER_BUDGET: u32 = 5;
const LONGEST_ROUND: Duration = Duration::from_millis(250);
/// A short round says little about a long one: it may have fitted into the transport's buffers.
const MAX_GROWTH: u64 = 8;

pub fn run(plan: &Plan, settings: &Settings, route: &Route, report: &mut Report) -> Result<()> {
    for (index, &transport) in plan.transports.iter().enumerate() {
        let mut settings = settings.clone();
        if let Some(name) = transport {
            settings.set("transports", name)?;
        }
        let context = Context::with_settings(settings)?;
        let mut worker = context.worker()?;
        let peer = link::connect(&mut worker, route, CLIENT_ID)?;
        let mut link = Link { context: &context, route: Some(route), worker: &mut worker, peer };
        let again = index + 1 < plan.transports.len();
        let outcome = run_cases(&mut link, plan, transport, report);
        match outcome.and_then(|()| link.order(&Order::Close { again })) {
            Ok(()) => link.close()?,
            Err(error) => return Err(link.give_up(error)),
        }
    }
    Ok(())
}

fn run_cases(
    link: &mut Link<'_>,
    plan: &Plan,
    transport: Option<&str>,
    report: &mut Report,
) -> Result<()> {
    let path = checked_path(link, transport)?;
    report.connected(&path, transport.is_some());
    for case in &plan.cases {
        report.starting(path.transport, case);
        let measurement = measure(link, plan, case, report)?;
        report.add(checked_path(link, Some(path.transport))?.transport, case, &measurement)?;
    }
    Ok(())
}

fn checked_path(link: &Link<'_>, wanted: Option<&str>) -> Result<Path> {
    let path = link.worker.path(link.peer).ok_or("the connection to the server has ended")?;
    match wanted {
        Some(wanted) if wanted != path.transport => {
            Err(format!("the messages would travel by {}, not {wanted}", path.transport).into())
        }
        _ => Ok(path.clone()),
    }
}

fn measure(link: &mut Link<'_>, plan: &Plan, case: &Case, report: &Report) -> Result<Measurement> {
    link.order(&Order::Begin(case.clone()))?;
    let bench = bench::begin(link, case.clone(), Side::Client)?;
    let is_ping_pong = case.validate()?.rhythm == Rhythm::PingPong;
    let mut run = Run { bench, is_ping_pong, pace: Pace::default() };
    spend(link, &mut run, plan.warmup, |_| {})?;
    let measurement = spend(link, &mut run, plan.timed, |share| report.at(share))?;
    link.order(&Order::End)?;
    // SAFETY: a round that fails ends this function.
    unsafe { run.bench.end() }?;
    link.await_signal()?;
    Ok(measurement)
}

/// What the rounds of a case share.
struct Run {
    bench: Box<dyn Bench>,
    is_ping_pong: bool,
    pace: Pace,
}

/// Runs rounds until the budget is used, and tells `progress` the share used after each.
fn spend(
    link: &mut Link<'_>,
    run: &mut Run,
    budget: Budget,
    progress: impl Fn(f64),
) -> Result<Measurement> {
    let Run { ref mut bench, is_ping_pong, ref mut pace } = *run;
    let latencies = is_ping_pong.then(Latencies::new);
    let mut total = Measurement { iterations: 0, elapsed: Duration::ZERO, latencies };
    let (start, mut used) = (Instant::now(), 0.0);
    while total.iterations < budget.iterations && used < 1.0 {
        let mut iterations = budget.iterations - total.iterations;
        if let Some(time) = budget.time {
            iterations = iterations.min(pace.fitting(LONGEST_ROUND.min(time / ROUNDS_PER_BUDGET)));
        }
        if is_ping_pong {
            iterations = iterations.min(MAX_SAMPLES);
        }
        link.order(&Order::Round(iterations))?;
        let timings = bench.round(link, iterations)?;
        if let Some(latencies) = &mut total.latencies {
            timings.iter().for_each(|timing| latencies.add(&timing.stamps, timing.elapsed));
        }
        let elapsed = span(&timings);
        *pace = Pace { iterations, elapsed };
        total.iterations += iterations;
        total.elapsed += elapsed;
        used = budget.time.map_or(0.0, |time| start.elapsed().div_duration_f64(time));
        progress(used.max(total.iterations as f64 / budget.iterations as f64));
    }
    Ok(total)
}

/// The time from the first thread's start to the last one's end.
fn span(timings: &[Timing]) -> Duration {
    let start = timings.iter().map(|timing| timing.start).min();
    let end = timings.iter().map(|timing| timing.start + timing.elapsed).max();
    start.zip(end).map_or(Duration::ZERO, |(start, end)| end - start)
}

/// The last round.
#[derive(Default)]
struct Pace {
    iterations: u64,
    elapsed: Duration,
}

impl Pace {
    /// How many iterations should take `time`.
    fn fitting(&self, time: Duration) -> u64 {
        let estimate = self.iterations as f64 * time.div_duration_f64(self.elapsed);
        (estimate as u64).min(self.iterations.saturating_mul(MAX_GROWTH)).max(1)
    }
}
