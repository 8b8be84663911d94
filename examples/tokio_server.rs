//! A key-value store that answers the calls of `tokio_client`, with a task for each client.
//!
//! Usage: `tokio_server [ADDRESS]`

use plait::Context;
use plait::shared::Connection;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

const SET: u32 = 1;
const GET: u32 = 2;

/// A value is shared, so that a reply needs no copy of it.
type Store = Arc<Mutex<HashMap<Vec<u8>, Arc<[u8]>>>>;

#[tokio::main]
async fn main() -> plait::Result<()> {
    let addr = std::env::args().nth(1).unwrap_or("127.0.0.1:7471".into());
    let listener = Context::new()?.shared_worker()?.listen(addr)?;
    println!("listening on {}", listener.local_addr());

    let store = Store::default();
    loop {
        let (client, store) = (listener.accept().await?, store.clone());
        tokio::spawn(async move {
            // A client that has closed gives an error of the kind `Closed`.
            let Err(end) = serve(client, store).await;
            println!("a client left: {:?}", end.kind());
        });
    }
}

async fn serve(client: Connection, store: Store) -> plait::Result<std::convert::Infallible> {
    loop {
        let request = client.recv_request().await?;
        let value = match (request.method(), request.frames()) {
            (SET, [key, value]) => {
                let old = store.lock().unwrap().insert(key.clone(), value[..].into());
                Ok(old)
            }
            (GET, [key]) => store.lock().unwrap().get(key).cloned().map(Some).ok_or("no such key"),
            _ => Err("no such method"),
        };
        match value {
            Ok(value) => _ = request.reply(value).await?,
            Err(reason) => request.fail(reason).await?,
        }
    }
}
