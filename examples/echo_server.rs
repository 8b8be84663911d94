//! Sends every tagged message back to its sender, until it is interrupted.
//!
//! Usage: `echo_server [ADDRESS]`

use plait::{Completion, Context, Event, Filter, Worker};

/// The longest message that is echoed. It bounds what a client can make us allocate at a time.
const MAX_LEN: usize = 1 << 20;

/// What a completion is about.
const RECEIVE: u64 = 0;
const OTHER: u64 = 1;

fn main() -> plait::Result<()> {
    let addr = std::env::args().nth(1).unwrap_or("127.0.0.1:7470".into());
    let mut worker = Context::new()?.worker()?;
    println!("listening on {}", worker.listen(addr)?.local_addr());

    // One receive takes any tag from any client. Tracked, it ends in an event.
    let receive = worker.tag_recv(Filter::ANY, vec![0; MAX_LEN]);
    worker.track(receive, RECEIVE)?;
    loop {
        let (next, kind) = match worker.wait_event(None)? {
            Some(Event::Completed(_, received)) if received.user_data() == RECEIVE => {
                echo(&mut worker, &received)?;
                // A completion hands its buffer back for the next operation.
                (worker.tag_recv(Filter::ANY, received.into_buffer()), RECEIVE)
            }
            Some(Event::Incoming(request)) => {
                println!("a client came over {}", request.path().transport);
                worker.accept(request)?;
                continue;
            }
            Some(Event::Closed(client)) => {
                println!("a client left");
                (worker.close(client), OTHER)
            }
            Some(Event::Failed(client, error)) => {
                println!("a client was lost: {error}");
                (worker.abort(client), OTHER)
            }
            // An echo or a close has completed. If its client is lost, an event says so.
            _ => continue,
        };
        worker.track(next, kind)?;
    }
}

fn echo(worker: &mut Worker, received: &Completion) -> plait::Result<()> {
    if let Some(error) = received.error() {
        println!("a message was dropped: {error}");
    } else if let (Some(client), Some(data)) = (received.endpoint(), received.data()) {
        let send = worker.tag_send(client, received.tag(), data.to_vec());
        worker.track(send, OTHER)?;
    }
    Ok(())
}
