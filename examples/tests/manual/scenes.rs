// What each Rust block of the manual takes for granted, and checks of what it did.

use plait::group::{Collective, Group, Reduction};
use plait::shared::Connection;
use plait::{Atomic, Context, Endpoint, ErrorKind, Event, Filter, RemoteKey, Result, Rights};
use plait::{Settings, Worker};
use rustix::event::{PollFd, PollFlags, poll};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;
use std::{process, thread};

/// A worker, its endpoint, and the other end of that. The peer makes progress by itself.
fn pair(context: &Context) -> Result<(Worker, Endpoint, Connection)> {
    let (mut worker, peer) = (context.worker()?, context.shared_worker()?);
    peer.start_progress_thread()?;
    let listener = peer.listen("127.0.0.1:0")?;
    let endpoint = worker.connect(listener.local_addr())?;
    let connection = listener.accept().wait()?;
    let flush = worker.flush(endpoint);
    worker.wait(flush).ok()?;
    Ok((worker, endpoint, connection))
}

fn readme_server(addr: &str) -> Result<()> {
    block!("README.md", 1);
    Ok(())
}

fn readme_client(addr: &str) -> Result<()> {
    let attempt = || -> Result<()> {
        block!("README.md", 2);
        Ok(())
    };
    // The server does not say when it listens.
    for _ in 0..2000 {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Unreachable => {}
            outcome => return outcome,
        }
        thread::sleep(Duration::from_millis(10));
    }
    attempt()
}

fn quick_start() -> Result<()> {
    block!("docs/rust.md", 1);
    main()
}

fn errors() -> Result<()> {
    let (mut worker, endpoint, connection) = pair(&Context::new()?)?;
    let receive = || -> Result<()> {
        block!("docs/rust.md", 2);
        Ok(())
    };
    receive()?;
    let (send, close) = (worker.tag_send(endpoint, 7, "hello"), worker.close(endpoint));
    worker.wait(send).ok()?;
    worker.wait(close).ok()?;
    connection.ended().wait()?;
    receive()?;
    receive()
}

fn receive() -> Result<()> {
    let (mut worker, _, peer) = pair(&Context::new()?)?;
    peer.tag_send(0x23, &[0]).wait()?;
    peer.tag_send(0x13, &[1, 2]).wait()?;
    block!("docs/messaging.md", 1);
    assert_eq!(buffer.len(), 4096);
    Ok(())
}

fn event_loop() -> Result<()> {
    let (mut worker, _, peer) = pair(&Context::new()?)?;
    // The message is sent only once the loop sleeps.
    let wait_until_readable = |fd: BorrowedFd<'_>| {
        peer.am_send(3, &[], "").detach();
        poll(&mut [PollFd::new(&fd, PollFlags::IN)], None).unwrap();
    };
    let handle = |event: Event<'_>| {
        if let Event::Active(message) = event {
            println!("active message {}", message.id());
            process::exit(0);
        }
    };
    block!("docs/messaging.md", 2);
}

fn memory() -> Result<()> {
    const KEY: u64 = 1;
    let context = Context::new()?;
    let (mut worker, peer, connection) = pair(&context)?;
    block!("docs/memory.md", 1);
    region.write(0, &41u64.to_ne_bytes())?;
    region.write(4096, &[9; 64])?;
    let (packed, _) = connection.tag_recv_vec(KEY).wait()?;

    // Any worker of the context serves the region.
    let (mut worker, owner, _serving) = pair(&context)?;
    block!("docs/memory.md", 2);
    assert_eq!(region.atomic_u64(0)?.load(std::sync::atomic::Ordering::SeqCst), 42);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn threads(addr: &str) -> Result<()> {
    let listener = Context::new()?.shared_worker()?.listen(addr)?;
    let client = async {
        block!("docs/threads.md", 1);
        assert_eq!(answer, b"HELLO");

        let sender = worker.connect(addr).await?;
        sender.am_send(0, &[], vec![5; 1 << 20]).await?;
        sender.close().await
    };
    let server = async {
        let connection = listener.accept().await?;
        let (text, _) = connection.tag_recv_vec(7).await?;
        connection.tag_send(7, text.to_ascii_uppercase()).await?;

        let connection = listener.accept().await?;
        block!("docs/threads.md", 2);
        assert!(payload.data() == Some(&vec![5; 1 << 20]));
        connection.close().await
    };
    tokio::try_join!(client, server).map(drop)
}

fn counters() -> Result<()> {
    let (mut worker, endpoint, _peer) = pair(&Context::new()?)?;
    let send = worker.tag_send(endpoint, 7, "hello");
    worker.wait(send).ok()?;
    let sent = Counter::named("tags_sent")?;
    assert_eq!(worker.counter(sent, Scope::Worker)?, 1);
    block!("docs/counters.md", 1);
    assert_eq!(worker.counter(sent, Scope::Worker)?, 0);
    Ok(())
}

fn settings() -> Result<()> {
    block!("docs/settings.md", 1);
    assert_ne!(settings.get("spin_time")?, Settings::default().get("spin_time")?);
    Ok(())
}

fn group() -> Result<()> {
    block!("docs/groups.md", 1);
    assert!(group.size() > 1 && gradient.iter().all(|&sum| sum == group.size() as f32));
    Ok(())
}
