//! Counts the descriptors of the whole process, so this is its only test.

use plait::{Context, Event, Settings};
use std::time::{Duration, Instant};

fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

#[test]
fn an_aborted_endpoint_with_unread_chunks_goes_when_its_peer_does() -> plait::Result<()> {
    let limit = Duration::from_secs(20);
    let context = Context::with_settings(Settings::default())?;
    let (mut client, mut server) = (context.worker()?, context.worker()?);
    let addr = server.listen("127.0.0.1:0")?.local_addr();
    let before = open_descriptors();
    let mut ends = Vec::new();
    for _ in 0..40 {
        ends.push(client.connect(addr)?);
        let Some(Event::Incoming(request)) = server.wait_event(Some(limit))? else { panic!() };
        server.accept(request)?;
    }
    for end in ends {
        let send = client.tag_send(end, 1, vec![0; 2048]);
        client.wait_timeout(send, limit).ok()?;
        let abort = client.abort(end);
        client.wait(abort).ok()?;
    }
    drop(server);

    let start = Instant::now();
    while open_descriptors() > before {
        assert!(start.elapsed() < limit, "{} descriptors, from {before}", open_descriptors());
        client.wait_event(Some(Duration::from_millis(10)))?;
    }
    Ok(())
}
