//! What 1,000 connected, once-used, idle endpoints cost: in a ping-pong's time, and in memory.
//!
//! Two pinned threads each have a plain worker and a crowded one, and take turns between the two
//! pairs. Exits with 1 if a row is over its target.

use plait::{Context, Endpoint, Event, Result, Settings, Worker};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::process::ExitCode;
use std::time::Instant;
use std::{fs, thread};

const IDLE: usize = 1_000;
const MAX_SLOWDOWN: f64 = 1.10;
const MAX_KIB: f64 = 64.0;
const ROUNDS: usize = 101;
/// Ping-pongs in a round are spread over this many connections, because the speed of one depends
/// on where its memory happens to lie.
const PAIRS: usize = 8;
/// The one use of an idle endpoint, each way.
const USE_BYTES: usize = 1024;

/// Two workers, and the two ends of some of their connections.
struct Pair {
    workers: [Worker; 2],
    ends: Vec<[Endpoint; 2]>,
}

impl Pair {
    fn new(context: &Context, transport: &str, connections: usize) -> Result<Self> {
        let mut pair = Self { workers: [context.worker()?, context.worker()?], ends: Vec::new() };
        let addr = pair.workers[1].listen("127.0.0.1:0")?.local_addr();
        for _ in 0..connections {
            let [client, server] = &mut pair.workers;
            let near = client.connect(addr)?;
            let Some(Event::Incoming(request)) = server.wait_event(None)? else { unreachable!() };
            let ends = [near, server.accept(request)?];
            for (side, end) in ends.into_iter().enumerate() {
                let send = pair.workers[side].tag_send(end, 0, vec![1; USE_BYTES]);
                pair.workers[side].wait(send).ok()?;
                let receive = pair.workers[1 - side].tag_recv(0, vec![0; USE_BYTES]);
                pair.workers[1 - side].wait(receive).ok()?;
            }
            assert_eq!(pair.workers[0].path(near).map(|path| path.transport), Some(transport));
            pair.ends.push(ends);
        }
        Ok(pair)
    }
}

fn resident_kib() -> f64 {
    let statm = fs::read_to_string("/proc/self/statm").expect("procfs is mounted");
    let pages: f64 = statm.split(' ').nth(1).and_then(|it| it.parse().ok()).expect("a count");
    pages * rustix::param::page_size() as f64 / 1024.0
}

fn pin(side: usize, allowed: &CpuSet) {
    if let Some(cpu) = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).nth(side) {
        let mut only = CpuSet::new();
        only.set(cpu);
        sched_setaffinity(None, &only).expect("an allowed processor");
    }
}

/// One side of a ping-pong. Returns the one-way time in nanoseconds.
fn ping_pong(worker: &mut Worker, end: Endpoint, side: usize, trips: u32) -> Result<f64> {
    let (mut buffer, mut start) = (vec![0; 8].into(), Instant::now());
    // The first trips wake the peer.
    let warm_up = trips / 10;
    for trip in 0..warm_up + trips {
        if trip == warm_up {
            start = Instant::now();
        }
        for turn in 0..2 {
            let op = if turn == side {
                worker.tag_send(end, 1, buffer)
            } else {
                worker.tag_recv(1, buffer)
            };
            buffer = worker.wait(op).ok()?.into_buffer();
        }
    }
    Ok(start.elapsed().as_nanos() as f64 / f64::from(2 * trips))
}

/// One side's part. Returns the times of the plain and the crowded worker in each round.
fn play(
    side: usize,
    mut workers: [(Worker, Vec<Endpoint>); 2],
    trips: u32,
) -> Result<Vec<[f64; 2]>> {
    let mut round = |number: usize| {
        let [plain, crowded] = workers
            .each_mut()
            .map(|(worker, ends)| ping_pong(worker, ends[number % PAIRS], side, trips));
        Ok([plain?, crowded?])
    };
    (0..ROUNDS).map(&mut round).collect()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn measure(transport: &str, trips: u32) -> Result<bool> {
    let context = Context::with_settings(Settings::default().with("transports", transport)?)?;
    let plain = Pair::new(&context, transport, PAIRS)?;
    let before = resident_kib();
    let crowded = Pair::new(&context, transport, PAIRS + IDLE)?;
    // This process holds both ends, and counts shared pages once for each.
    let kib = (resident_kib() - before) / (2 * IDLE) as f64;

    let [[plain_0, plain_1], [crowded_0, crowded_1]] =
        [plain, crowded].map(|Pair { workers: [near, far], ends }| {
            let ends_of = |side: usize| ends.iter().map(|ends| ends[side]).collect();
            [(near, ends_of(0)), (far, ends_of(1))]
        });
    let allowed = sched_getaffinity(None).expect("our own affinity");
    let sides = [(0, [plain_0, crowded_0]), (1, [plain_1, crowded_1])].map(|(side, workers)| {
        thread::spawn(move || {
            pin(side, &allowed);
            play(side, workers, trips)
        })
    });
    let [rounds, other] = sides.map(|side| side.join().expect("no panic"));
    let rounds = other.and(rounds)?;

    let [plain, crowded] = [0, 1].map(|which| median(rounds.iter().map(|round| round[which])));
    let ratio = median(rounds.iter().map(|[plain, crowded]| crowded / plain));
    let met = ratio < MAX_SLOWDOWN && kib < MAX_KIB;
    println!(
        "{transport:10}{plain:10.0}{crowded:14.0}{ratio:9.3}x{kib:12.1}{}",
        if met { "" } else { "   short" }
    );
    Ok(met)
}

fn main() -> Result<ExitCode> {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .expect("within the hard limit");
    println!("targets: a slowdown under {MAX_SLOWDOWN:.2}x, and under {MAX_KIB} KiB an endpoint");
    println!("{:10}{:>10}{:>14}{:>10}{:>12}", "", "plain ns", "crowded ns", "slowdown", "KiB each");
    let all_met = measure("shm", 50_000)? & measure("tcp", 1_000)?;
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
