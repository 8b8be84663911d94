//! Stores values at `tokio_server` and reads them back, with several calls at a time.
//!
//! Usage: `tokio_client [ADDRESS]`

use plait::Context;
use std::time::Duration;
use tokio::time::timeout;

const SET: u32 = 1;
const GET: u32 = 2;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let addr = std::env::args().nth(1).unwrap_or("127.0.0.1:7471".into());
    let worker = Context::new()?.shared_worker()?;
    let server = timeout(Duration::from_secs(10), worker.connect(addr)).await??;

    // A call is a list of frames each way. The receiver needs to know no sizes.
    tokio::try_join!(
        server.call(SET, ["small", "hello"]),
        server.call(SET, [b"large".to_vec(), vec![7; 10_000_000]]),
    )?;

    // An operation starts when it is made, so these three overlap.
    let calls = ["small", "large", "other"].map(|key| (key, server.call(GET, [key])));
    for (key, call) in calls {
        match call.await {
            Ok(frames) => println!("{key}: {} bytes", frames[0].len()),
            Err(error) => println!("{key}: {error}"),
        }
    }

    Ok(server.close().await?)
}
