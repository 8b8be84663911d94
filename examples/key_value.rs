//! A one-sided key-value lookup: the client searches the server's hash table with gets alone.

use plait::{Context, Endpoint, Event, Filter, RemoteKey, Result, Rights, Worker};
use std::net::SocketAddr;
use std::thread;

const CAPITALS: [(&str, &str); 4] =
    [("Chile", "Santiago"), ("Ghana", "Accra"), ("Nepal", "Kathmandu"), ("Norway", "Oslo")];
const KEY_TAG: u64 = 1;

/// A slot has a name and a value, each padded with zeroes. A name that finds its slot taken goes
/// to the next, so an empty slot ends a search.
const SLOTS: usize = 8;
const FIELD_BYTES: usize = 32;
const SLOT_BYTES: usize = 2 * FIELD_BYTES;

/// The offsets at which `name` may lie, in order.
fn places(name: &str) -> impl Iterator<Item = usize> {
    let hash = name.bytes().fold(0, |hash, byte| (hash * 31 + usize::from(byte)) % SLOTS);
    (0..SLOTS).map(move |step| (hash + step) % SLOTS * SLOT_BYTES)
}

fn main() -> Result<()> {
    let context = Context::new()?;
    let mut server = context.worker()?;
    let addr = server.listen("127.0.0.1:0")?.local_addr();
    let client = thread::spawn(move || ask(addr));
    serve(&context, server)?;
    client.join().expect("the client panicked")
}

fn serve(context: &Context, mut worker: Worker) -> Result<()> {
    // Peers may only read it. Those on this machine map it, and then need nothing from the server.
    let table = context.allocate(SLOTS * SLOT_BYTES, Rights::READ)?;
    let mut taken = Vec::new();
    for (name, value) in CAPITALS {
        let place = places(name).find(|place| !taken.contains(place)).expect("a free slot");
        table.write(place, name.as_bytes())?;
        table.write(place + FIELD_BYTES, value.as_bytes())?;
        taken.push(place);
    }

    loop {
        // Gets that come by TCP are answered inside this wait. They are no events.
        match worker.wait_event(None)? {
            Some(Event::Incoming(request)) => {
                let client = worker.accept(request)?;
                let send = worker.tag_send(client, KEY_TAG, table.key().as_bytes().to_vec());
                worker.wait(send).ok()?;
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

fn ask(addr: SocketAddr) -> Result<()> {
    let mut worker = Context::new()?.worker()?;
    let server = worker.connect(addr)?;
    let receive = worker.tag_recv(Filter::tag(KEY_TAG).sent_by(server), vec![0; 1024]);
    let table = RemoteKey::from_bytes(worker.wait(receive).ok()?.data().unwrap_or(&[]))?;

    for name in ["Norway", "Ghana", "Atlantis", "Nepal", "Chile"] {
        let value = look_up(&mut worker, server, &table, name)?;
        println!("{name}: {}", value.as_deref().unwrap_or("not found"));
    }
    let close = worker.close(server);
    worker.wait(close).ok().map(drop)
}

fn look_up(
    worker: &mut Worker,
    server: Endpoint,
    table: &RemoteKey,
    name: &str,
) -> Result<Option<String>> {
    let text = |field: &[u8]| String::from_utf8_lossy(field).trim_end_matches('\0').to_owned();
    for place in places(name) {
        let get = worker.get(server, table, place, vec![0; SLOT_BYTES]);
        let slot = worker.wait(get).ok()?;
        let (found, value) = slot.data().expect("a vector").split_at(FIELD_BYTES);
        match text(found) {
            found if found == name => return Ok(Some(text(value))),
            found if found.is_empty() => break,
            _ => {}
        }
    }
    Ok(None)
}
