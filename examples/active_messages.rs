//! A remote call by active messages: the server fetches a large payload and replies with its sum.

use plait::{Buffer, Context, Event, Result, Worker};
use std::net::SocketAddr;
use std::thread;

/// The ids of the two kinds of message.
const SUM: u32 = 1;
const REPLY: u32 = 2;
/// The server declines a longer payload, which then never leaves its sender.
const MAX_LEN: usize = 64 << 20;

fn main() -> Result<()> {
    let context = Context::new()?;
    let mut server = context.worker()?;
    let addr = server.listen("127.0.0.1:0")?.local_addr();
    let server = thread::spawn(move || serve(server));
    call(context.worker()?, addr)?;
    server.join().expect("the server panicked")
}

fn serve(mut worker: Worker) -> Result<()> {
    loop {
        match worker.wait_event(None)? {
            Some(Event::Incoming(request)) => _ = worker.accept(request)?,
            Some(Event::Active(message))
                if message.id() == SUM && message.payload_len() <= MAX_LEN =>
            {
                let (client, len) = (message.sender(), message.payload_len());
                let name = message.header().to_vec();
                println!("server: {len} bytes of {}", String::from_utf8_lossy(&name));

                // The message borrows the worker. Keeping it ends that, and names its payload,
                // which goes straight into our buffer if it still waits at the sender.
                let payload = message.keep();
                let fetch = worker.fetch(payload, vec![0; len]);
                let fetched = worker.wait(fetch).ok()?;
                let sum: u64 = fetched.data().unwrap_or(&[]).iter().map(|&it| u64::from(it)).sum();

                let header = sum.to_le_bytes();
                let reply = worker.am_send(client, REPLY, &header, Buffer::EMPTY);
                worker.wait(reply).ok()?;
            }
            Some(Event::Closed(client)) => {
                let close = worker.close(client);
                return worker.wait(close).ok().map(drop);
            }
            Some(Event::Failed(_, error)) => return Err(error),
            _ => {}
        }
    }
}

fn call(mut worker: Worker, addr: SocketAddr) -> Result<()> {
    let server = worker.connect(addr)?;
    let send = worker.am_send(server, SUM, b"threes", vec![3; 4_000_000]);
    worker.wait(send).ok()?;

    // An active message needs no receive.
    loop {
        match worker.wait_event(None)? {
            Some(Event::Active(reply)) if reply.id() == REPLY => {
                let mut sum = [0; 8];
                reply.header().copy_to(&mut sum);
                println!("client: the sum is {}", u64::from_le_bytes(sum));
                break;
            }
            Some(Event::Failed(_, error)) => return Err(error),
            _ => {}
        }
    }
    let close = worker.close(server);
    worker.wait(close).ok().map(drop)
}
