//! What a tagged message costs with 1,000 and with 100,000 receives posted or messages unexpected.
//!
//! A worker sends to itself, so the time is that of a send, a receive and their match. Exits with 1
//! if a row is over its target.

use plait::{Buffer, Context, Endpoint, Event, Filter, Op, Result, Settings, Worker};
use std::process::ExitCode;
use std::time::Instant;

const DEPTHS: [u64; 2] = [1_000, 100_000];
const TARGET: f64 = 2.0;
const ROUNDS: usize = 7;
const MESSAGES_PER_ROUND: u64 = 400_000;
/// How many messages are sent, or receives posted, between two calls for progress.
const BATCH: usize = 25;
/// Open MPI's mask for a receive from any rank: all but bits 20 to 39.
const ANY_RANK: u64 = !(0xf_ffff << 20);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Waiting {
    Posted,
    Unexpected,
}

/// Which of the waiting entries is matched next. Each is replaced, so the depth stays.
#[derive(Clone, Copy, Debug)]
enum Order {
    Oldest,
    Newest,
    Reverse,
    Random,
}

struct Bench {
    worker: Worker,
    endpoint: Endpoint,
    waiting: Waiting,
    masked: bool,
    /// The numbers of the entries to match, in turn.
    turns: Vec<u64>,
    /// The one buffer of all receives: the cache misses of many would not be matching.
    room: *mut u64,
}

impl Bench {
    fn new(waiting: Waiting, masked: bool, order: Order, depth: u64) -> Result<Self> {
        let mut worker =
            Context::with_settings(Settings::default().with("net_devices", "lo")?)?.worker()?;
        let address = worker.address()?;
        let endpoint = worker.connect_worker(&address)?;
        let mut turns: Vec<u64> = (0..depth).collect();
        match order {
            Order::Oldest => {}
            Order::Newest => drop(turns.drain(..turns.len() - BATCH)),
            Order::Reverse => turns = (0..depth).rev().chain(0..depth).collect(),
            Order::Random => turns = (0..4).flat_map(|pass| shuffled(depth, pass)).collect(),
        }
        let room = Box::into_raw(Box::new(0));
        let mut bench = Self { worker, endpoint, waiting, masked, turns, room };
        for batch in (0..depth).collect::<Vec<_>>().chunks(BATCH) {
            bench.add(batch, waiting == Waiting::Posted)?;
        }
        Ok(bench)
    }

    /// Posts receives, or sends messages, with these numbers. Returns how many receives completed.
    fn add(&mut self, numbers: &[u64], receives: bool) -> Result<usize> {
        let (mut received, mut sending) = (0, 0);
        for &number in numbers {
            // Open MPI's layout: 24 bits of tag, 20 of rank and 20 of context.
            let tag = if self.masked { number << 40 | 3 << 20 | 1 } else { number };
            if receives {
                let mask = if self.masked && number % 2 == 0 { ANY_RANK } else { u64::MAX };
                // SAFETY: the room is never freed or read.
                let buffer = unsafe { Buffer::from_raw_mut(self.room.cast(), 8) };
                if let Op::Done(done) = self.worker.tag_recv(Filter::masked(tag, mask), buffer) {
                    done.ok()?;
                    received += 1;
                }
            } else {
                match self.worker.tag_send(self.endpoint, tag, b"8 bytes.") {
                    Op::Done(done) => drop(done.ok()?),
                    Op::Pending(request) => {
                        self.worker.set_user_data(request, 1)?;
                        sending += 1;
                    }
                }
            }
        }
        while self.worker.progress() || sending > 0 {
            while let Some(Event::Completed(_, done)) = self.worker.next_event() {
                let done = done.ok()?;
                if done.user_data() == 1 {
                    sending -= 1;
                } else {
                    received += 1;
                }
            }
        }
        Ok(received)
    }

    /// Nanoseconds a message.
    fn round(&mut self) -> Result<f64> {
        let turns = std::mem::take(&mut self.turns);
        let posted = self.waiting == Waiting::Posted;
        let (start, mut count) = (Instant::now(), 0);
        while count < MESSAGES_PER_ROUND {
            for batch in turns.chunks(BATCH) {
                assert_eq!(self.add(batch, !posted)?, batch.len(), "every entry is matched");
                self.add(batch, posted)?;
            }
            count += turns.len() as u64;
        }
        self.turns = turns;
        Ok(start.elapsed().as_nanos() as f64 / count as f64)
    }
}

fn shuffled(count: u64, seed: u64) -> Vec<u64> {
    let mut numbers: Vec<u64> = (0..count).collect();
    let mut state = seed + 1;
    for last in (1..numbers.len()).rev() {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        numbers.swap(last, (state >> 33) as usize % (last + 1));
    }
    numbers
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result<ExitCode> {
    println!(
        "{:34}{:>10}{:>10}{:>8}   target: under {TARGET}x",
        "ns a message", DEPTHS[0], DEPTHS[1], "ratio"
    );
    let mut all_met = true;
    for waiting in [Waiting::Posted, Waiting::Unexpected] {
        for masked in [false, true] {
            for order in [Order::Oldest, Order::Newest, Order::Reverse, Order::Random] {
                let [shallow, deep] = DEPTHS.map(|depth| Bench::new(waiting, masked, order, depth));
                let (mut shallow, mut deep) = (shallow?, deep?);
                let rounds = (0..ROUNDS).map(|_| Ok((shallow.round()?, deep.round()?)));
                let rounds = rounds.collect::<Result<Vec<_>>>()?;
                let ratio = median(rounds.iter().map(|(shallow, deep)| deep / shallow).collect());
                let (shallow, deep) = rounds.into_iter().unzip();
                let name = format!(
                    "{waiting:?}, {}, {order:?}",
                    if masked { "MPI masks" } else { "exact" }
                );
                let verdict = if ratio < TARGET { "" } else { "   short" };
                println!(
                    "{name:34}{:10.1}{:10.1}{ratio:7.2}x{verdict}",
                    median(shallow),
                    median(deep)
                );
                all_met &= ratio < TARGET;
            }
        }
    }
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
