//! A byte stream: a title of known length, then bytes up to the end.

use plait::{Buffer, Context, ErrorKind, Event, Result, Worker};
use std::net::SocketAddr;
use std::thread;

fn main() -> Result<()> {
    let context = Context::new()?;
    let (mut reader, writer) = (context.worker()?, context.worker()?);
    let addr = reader.listen("127.0.0.1:0")?.local_addr();
    let writer = thread::spawn(move || write(writer, addr));
    read(reader)?;
    writer.join().expect("the writer panicked")
}

fn write(mut worker: Worker, addr: SocketAddr) -> Result<()> {
    let reader = worker.connect(addr)?;
    let title = worker.stream_send(reader, "dots");
    worker.wait(title).ok()?;

    let mut block = Buffer::from(vec![b'.'; 100_000]);
    for _ in 0..100 {
        // A slow reader makes this wait longer; nothing piles up.
        let send = worker.stream_send(reader, block);
        block = worker.wait(send).ok()?.into_buffer();
    }
    // After a close the reader gets every byte, and then the end.
    let close = worker.close(reader);
    worker.wait(close).ok().map(drop)
}

fn read(mut worker: Worker) -> Result<()> {
    let writer = loop {
        if let Some(Event::Incoming(request)) = worker.wait_event(None)? {
            break worker.accept(request)?;
        }
    };

    // This waits until the buffer is full.
    let title = worker.stream_recv_all(writer, vec![0; 4]);
    let title = worker.wait(title).ok()?;
    println!("title: {}", String::from_utf8_lossy(title.data().unwrap_or(&[])));

    let (mut buffer, mut total) = (Buffer::from(vec![0; 64 << 10]), 0);
    loop {
        // This takes what is there, however the writer cut it.
        let receive = worker.stream_recv(writer, buffer);
        match worker.wait(receive).ok() {
            Ok(piece) => (total, buffer) = (total + piece.transferred(), piece.into_buffer()),
            Err(error) if error.kind() == ErrorKind::Closed => break,
            Err(error) => return Err(error),
        }
    }
    println!("{total} bytes, then the end");
    let close = worker.close(writer);
    worker.wait(close).ok().map(drop)
}
