//! Sends a few tagged messages to `echo_server`, and prints what comes back.
//!
//! Usage: `echo_client [ADDRESS]`

use plait::{Context, Filter};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(10);

fn main() -> plait::Result<()> {
    let addr = std::env::args().nth(1).unwrap_or("127.0.0.1:7470".into());
    let mut worker = Context::new()?.worker()?;
    // The endpoint can be used at once. If nobody listens, its first operation fails.
    let server = worker.connect(addr)?;

    for (tag, text) in [(1, "one"), (2, "two"), (3, "three")] {
        let send = worker.tag_send(server, tag, text);
        worker.wait_timeout(send, PATIENCE).ok()?;

        // A receive that names its sender fails if that peer goes away.
        let receive = worker.tag_recv(Filter::tag(tag).sent_by(server), vec![0; 64]);
        let echo = worker.wait_timeout(receive, PATIENCE).ok()?;
        println!("tag {}: {}", echo.tag(), String::from_utf8_lossy(echo.data().unwrap_or(&[])));
    }

    let close = worker.close(server);
    worker.wait_timeout(close, PATIENCE).ok()?;
    Ok(())
}
