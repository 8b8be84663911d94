//! Many small gets at scattered offsets and then one flush, beside one get at a time.
//!
//! The region belongs to a second process, which does nothing but wait for events. The two ways
//! take turns in one run, and every byte is checked after each.

use plait::{
    Buffer, Context, Endpoint, Event, Filter, RemoteKey, Result, Rights, Settings, Worker,
};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::env;
use std::process::Command;
use std::time::{Duration, Instant};

const GETS: usize = 10_000;
const GET_BYTES: usize = 64;
const PLACES: usize = 1 << 18;
const ROUNDS: usize = 15;
const ROWS: [(&str, &str); 3] = [("shm", "allocated"), ("shm", "registered"), ("tcp", "allocated")];
const PATIENCE: Duration = Duration::from_secs(30);

fn pin(side: usize, allowed: &CpuSet) {
    if let Some(cpu) = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).nth(side) {
        let mut only = CpuSet::new();
        only.set(cpu);
        sched_setaffinity(None, &only).expect("an allowed processor");
    }
}

fn context(transport: &str) -> Result<Context> {
    Context::with_settings(Settings::default().with("transports", transport)?)
}

/// The bytes at one place of the region.
fn content(place: usize) -> impl Iterator<Item = u8> {
    (place as u64 + 1).to_le_bytes().into_iter().cycle().take(GET_BYTES)
}

/// The place that the nth get of the run reads. An odd stride visits every place before any twice.
fn place(number: usize) -> usize {
    number.wrapping_mul(0x9e37_79b1) % PLACES
}

/// The other process.
fn serve(transport: &str, memory: &str, addr: &str) -> Result<()> {
    pin(1, &sched_getaffinity(None).expect("our own affinity"));
    let (context, bytes) = (context(transport)?, Vec::from_iter((0..PLACES).flat_map(content)));
    let region = if memory == "registered" {
        context.register(bytes, Rights::READ)?
    } else {
        let region = context.allocate(bytes.len(), Rights::READ)?;
        region.write(0, &bytes)?;
        region
    };
    let mut worker = context.worker()?;
    let reader = worker.connect(addr)?;
    let send = worker.tag_send(reader, 0, region.key().as_bytes().to_vec());
    worker.wait(send).ok()?;
    while !matches!(worker.wait_event(None)?, Some(Event::Closed(_) | Event::Failed(..))) {}
    Ok(())
}

struct Reader {
    worker: Worker,
    owner: Endpoint,
    key: RemoteKey,
    /// The gets so far.
    count: usize,
}

impl Reader {
    /// Returns the nanoseconds for each get.
    fn round(&mut self, in_one_batch: bool) -> Result<f64> {
        let Self { worker, owner, key, count } = self;
        // Not zeroes, whose pages would first be touched inside the loop. After a failure gets may
        // still have this memory, so it is freed only at the end.
        let mut room = std::mem::ManuallyDrop::new(vec![0xff_u8; GETS * GET_BYTES]);
        let start = Instant::now();
        for (index, slot) in room.chunks_mut(GET_BYTES).enumerate() {
            // SAFETY: the slot is left alone until its get has completed.
            let buffer = unsafe { Buffer::from_raw_mut(slot.as_mut_ptr(), GET_BYTES) };
            let get = worker.get(*owner, key, place(*count + index) * GET_BYTES, buffer);
            if !in_one_batch || get.pending().is_none() {
                worker.wait(get).ok()?;
            }
        }
        let flush = worker.flush(*owner);
        worker.wait(flush).ok()?;
        while let Some((_, get)) = worker.next_completion() {
            get.ok()?;
        }
        let elapsed = start.elapsed();

        let expected = (*count..*count + GETS).map(place).flat_map(content);
        assert!(room.iter().copied().eq(expected), "a get brought the wrong bytes");
        drop(std::mem::ManuallyDrop::into_inner(room));
        *count += GETS;
        Ok(elapsed.as_nanos() as f64 / GETS as f64)
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn measure(transport: &str, memory: &str, allowed: &CpuSet) -> Result<()> {
    sched_setaffinity(None, allowed).expect("our own affinity");
    let mut worker = context(transport)?.worker()?;
    let addr = worker.listen("127.0.0.1:0")?.local_addr().to_string();
    let mut other = Command::new(env::current_exe().expect("our own path"))
        .args(["--serve", transport, memory, &addr])
        .spawn()
        .expect("a second process");
    pin(0, allowed);
    let rounds = read(worker, transport);
    assert!(other.wait().is_ok_and(|status| status.success()), "the other process failed");

    let rounds = rounds?;
    let [batched, single] = [0, 1].map(|which| median(rounds.iter().map(|round| round[which])));
    let gain = median(rounds.iter().map(|[batched, single]| single / batched));
    println!("{transport:5}{memory:12}{batched:12.1}{single:16.1}{gain:8.1}x");
    Ok(())
}

/// Returns the times of a batch and of single gets in each round.
fn read(mut worker: Worker, transport: &str) -> Result<Vec<[f64; 2]>> {
    let Some(Event::Incoming(request)) = worker.wait_event(Some(PATIENCE))? else {
        panic!("the other process did not connect")
    };
    let owner = worker.accept(request)?;
    let receive = worker.tag_recv(Filter::tag(0).sent_by(owner), vec![0; 1024]);
    let key = RemoteKey::from_bytes(worker.wait(receive).ok()?.data().unwrap_or(&[]))?;
    assert_eq!(worker.path(owner).map(|path| path.transport), Some(transport));

    let mut reader = Reader { worker, owner, key, count: 0 };
    // The first touch of each page of a mapping is a fault.
    for _ in 0..3 {
        reader.round(true)?;
    }
    (0..ROUNDS).map(|_| Ok([reader.round(true)?, reader.round(false)?])).collect()
}

fn main() -> Result<()> {
    if let [flag, transport, memory, addr] = &Vec::from_iter(env::args().skip(1))[..]
        && flag == "--serve"
    {
        return serve(transport, memory, addr);
    }
    let allowed = sched_getaffinity(None).expect("our own affinity");
    println!("{GETS} gets of {GET_BYTES} B from {} MiB", (PLACES * GET_BYTES) >> 20);
    println!("{:17}{:>12}{:>16}{:>9}", "ns per get", "one flush", "one at a time", "gain");
    ROWS.into_iter().try_for_each(|(transport, memory)| measure(transport, memory, &allowed))
}
