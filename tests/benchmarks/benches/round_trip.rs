//! An awaited 8-byte round trip between two processes, beside tokio's own `TcpStream` on loopback.
//!
//! The two take turns in one run, on the same runtimes. Exits with 1 if a row is over its target.

use plait::shared::Connection;
use plait::{Buffer, Context, Settings, SharedWorker};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::env;
use std::io::Result;
use std::process::{Command, ExitCode};
use std::time::Instant;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};

/// Each transport, the most that it may take of `TcpStream`'s time, and its trips in a round.
const TRANSPORTS: [(&str, f64, u32); 2] = [("shm", 0.2, 10_000), ("tcp", 1.0, 1_000)];
const TOKIO_TRIPS: u32 = 1_000;
const ROUNDS: usize = 31;
/// Each flavour of runtime, and whether the ping-pong is a spawned task or `block_on`'s future.
const PLACES: [(&str, &str); 4] = [
    ("current_thread", "task"),
    ("current_thread", "block_on"),
    ("multi_thread", "task"),
    ("multi_thread", "block_on"),
];

/// Threads that are started later inherit the processor.
fn pin(side: usize, allowed: &CpuSet) -> Result<()> {
    let mut only = CpuSet::new();
    let cpu = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).nth(side);
    cpu.into_iter().for_each(|cpu| only.set(cpu));
    Ok(sched_setaffinity(None, if cpu.is_some() { &only } else { allowed })?)
}

fn start(flavour: &str, transport: &str) -> Result<(Runtime, SharedWorker)> {
    let mut builder = match flavour {
        "current_thread" => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let context = Context::with_settings(Settings::default().with("transports", transport)?)?;
    Ok((builder.worker_threads(2).enable_all().build()?, context.shared_worker()?))
}

fn run<T: Send + 'static>(
    runtime: &Runtime,
    place: &str,
    future: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    match place {
        "task" => runtime.block_on(runtime.spawn(future))?,
        _ => runtime.block_on(future),
    }
}

/// Times trips, but for the first tenth, which wake the peer. Gives nanoseconds for one.
macro_rules! time {
    ($trips:expr, $trip:block) => {{
        let (warm_up, mut start) = ($trips / 10, Instant::now());
        for trip in 0..warm_up + $trips {
            if trip == warm_up {
                start = Instant::now();
            }
            $trip
        }
        start.elapsed().as_nanos() as f64 / f64::from($trips)
    }};
}

/// One side's part. Returns the times of plait and of `TcpStream` in each round.
async fn play(
    side: usize,
    ours: Connection,
    mut theirs: TcpStream,
    trips: u32,
) -> Result<Vec<[f64; 2]>> {
    theirs.set_nodelay(true)?;
    let (mut buffer, mut bytes, mut rounds) = (Buffer::from(vec![0; 8]), [0; 8], Vec::new());
    for _ in 0..ROUNDS {
        let plait = time!(trips, {
            for turn in 0..2 {
                let op =
                    if turn == side { ours.tag_send(1, buffer) } else { ours.tag_recv(1, buffer) };
                buffer = op.await?.into_buffer();
            }
        });
        let tokio = time!(TOKIO_TRIPS, {
            for turn in 0..2 {
                match turn == side {
                    true => theirs.write_all(&bytes).await?,
                    false => _ = theirs.read_exact(&mut bytes).await?,
                }
            }
        });
        rounds.push([plait, tokio]);
    }
    ours.close().await?;
    Ok(rounds)
}

/// The other process, which is given the row's settings and the two addresses.
fn answer(args: &[String]) -> Result<()> {
    let [flavour, place, transport, trips, ours, theirs] = args else { panic!("six arguments") };
    pin(1, &sched_getaffinity(None)?)?;
    let (runtime, worker) = start(flavour, transport)?;
    let (connecting, theirs) = (worker.connect(ours), theirs.clone());
    let trips = trips.parse().expect("a count");
    let rounds =
        async move { play(1, connecting.await?, TcpStream::connect(theirs).await?, trips).await };
    run(&runtime, place, rounds).map(drop)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn measure(
    flavour: &str,
    place: &str,
    row: (&'static str, f64, u32),
    allowed: &CpuSet,
) -> Result<bool> {
    let (transport, target, trips) = row;
    pin(0, allowed)?;
    let (runtime, worker) = start(flavour, transport)?;
    let (ours, theirs) =
        (worker.listen("127.0.0.1:0")?, runtime.block_on(TcpListener::bind("127.0.0.1:0"))?);
    sched_setaffinity(None, allowed)?;
    let mut peer = Command::new(env::current_exe()?)
        .args(["--answer", flavour, place, transport, &trips.to_string()])
        .args([ours.local_addr(), theirs.local_addr()?].map(|addr| addr.to_string()))
        .spawn()?;
    pin(0, allowed)?;
    let rounds = run(&runtime, place, async move {
        let ours = ours.accept().await?;
        assert_eq!(ours.path().map(|path| path.transport), Some(transport));
        play(0, ours, theirs.accept().await?.0, trips).await
    });
    assert!(peer.wait()?.success(), "the other process failed");

    let rounds = rounds?;
    let [plait, tokio] = [0, 1].map(|which| median(rounds.iter().map(|round| round[which])));
    let ratio = median(rounds.iter().map(|[plait, tokio]| plait / tokio));
    let verdict = if ratio <= target { "" } else { "   short" };
    println!(
        "{transport:5}{flavour:16}{place:10}{plait:10.0}{tokio:14.0}{ratio:8.3}x{target:7.2}x{verdict}"
    );
    Ok(ratio <= target)
}

fn main() -> Result<ExitCode> {
    let args: Vec<_> = env::args().skip(1).collect();
    if args.first().is_some_and(|first| first == "--answer") {
        return answer(&args[1..]).map(|()| ExitCode::SUCCESS);
    }
    println!("{:31}{:>10}{:>14}{:>9}{:>8}", "", "plait ns", "TcpStream ns", "ratio", "target");
    let (allowed, mut all_met) = (sched_getaffinity(None)?, true);
    for row in TRANSPORTS {
        for (flavour, place) in PLACES {
            all_met &= measure(flavour, place, row, &allowed)?;
        }
    }
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
