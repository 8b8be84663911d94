//! Threads connect in a ring by worker address, with no listener, and pass their ranks on.

use plait::{Address, Context, Filter, Result, Settings, Worker};
use std::thread;

const RANKS: usize = 4;
const GREETING: u64 = 1;

fn main() -> Result<()> {
    // An address offers every network interface unless told otherwise.
    let context = Context::with_settings(Settings::from_env()?.with("net_devices", "lo")?)?;
    let mut workers = (0..RANKS).map(|_| context.worker()).collect::<Result<Vec<_>>>()?;
    // Processes would trade `Address::as_bytes` by some other channel, such as their launcher.
    let addresses = &workers.iter_mut().map(Worker::address).collect::<Result<Vec<_>>>()?;

    thread::scope(|scope| {
        let threads: Vec<_> = (workers.into_iter().enumerate())
            .map(|(rank, worker)| scope.spawn(move || greet(worker, rank, addresses)))
            .collect();
        for (rank, thread) in threads.into_iter().enumerate() {
            println!("rank {rank} got {:?}", thread.join().expect("a rank panicked")?);
        }
        Ok(())
    })
}

fn greet(mut worker: Worker, rank: usize, addresses: &[Address]) -> Result<String> {
    // Nobody accepts. Our endpoint to a neighbour and its endpoint to us become one connection.
    let next = worker.connect_worker(&addresses[(rank + 1) % RANKS])?;
    let previous = worker.connect_worker(&addresses[(rank + RANKS - 1) % RANKS])?;

    let receive = worker.tag_recv(Filter::tag(GREETING).sent_by(previous), vec![0; 64]);
    let send = worker.tag_send(next, GREETING, format!("hello from rank {rank}"));
    let greeting = worker.wait(receive).ok()?;

    for op in [send, worker.close(next), worker.close(previous)] {
        worker.wait(op).ok()?;
    }
    Ok(String::from_utf8_lossy(greeting.data().unwrap_or(&[])).into_owned())
}
