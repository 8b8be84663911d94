//! Sends every tagged message back to its sender, until it is interrupted.
//!
//! Usage: `echo_server [ADDRESS]`

use plait::{Context, Event, Filter, Op, Worker};

/// The longest message that is echoed. It bounds what a client can make us allocate at a time.
const MAX_LEN: usize = 1 << 20;

fn main() -> plait::Result<()> {
    let addr = std::env::args().nth(1).unwrap_or("127.0.0.1:7470".into());
    let mut worker = Context::new()?.worker()?;
    println!("listening on {}", worker.listen(addr)?.local_addr());

    // One receive takes any tag from any client.
    let mut receive = worker.tag_recv(Filter::ANY, vec![0; MAX_LEN]);
    loop {
        let received = match receive {
            // The message was already here, so no event will follow.
            Op::Done(received) => received,
            Op::Pending(awaited) => match worker.wait_event(None)? {
                Some(Event::Completed(request, received)) if request == awaited => received,
                Some(Event::Incoming(request)) => {
                    println!("a client came over {}", request.path().transport);
                    worker.accept(request)?;
                    continue;
                }
                Some(Event::Closed(client)) => {
                    println!("a client left");
                    detach(worker.close(client));
                    continue;
                }
                Some(Event::Failed(client, error)) => {
                    println!("a client was lost: {error}");
                    detach(worker.abort(client));
                    continue;
                }
                // An echo or a close has completed.
                _ => continue,
            },
        };
        echo(&mut worker, &received);
        // A completion hands its buffer back for the next operation.
        receive = worker.tag_recv(Filter::ANY, received.into_buffer());
    }
}

fn echo(worker: &mut Worker, received: &plait::Completion) {
    if let Some(error) = received.error() {
        println!("a message was dropped: {error}");
    } else if let (Some(client), Some(data)) = (received.endpoint(), received.data()) {
        detach(worker.tag_send(client, received.tag(), data.to_vec()));
    }
}

/// An operation goes on without its `Op`. If its client is lost, an event says so.
fn detach(_: Op) {}
