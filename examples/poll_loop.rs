//! An event loop of your own, which sleeps on a worker and on standard input at once.
//!
//! What you type goes to a thread that sends it back in capitals. End the input with Ctrl-D.

use plait::{Context, Event, Op, Worker};
use rustix::event::{PollFd, PollFlags, poll};
use std::error::Error;
use std::{io, thread};

fn main() -> Result<(), Box<dyn Error>> {
    let context = Context::new()?;
    let (mut worker, mut server) = (context.worker()?, context.worker()?);
    let peer = worker.connect(server.listen("127.0.0.1:0")?.local_addr())?;
    let server = thread::spawn(move || shout(server));

    let (stdin, mut input, mut typing) = (io::stdin(), [0; 4096], true);
    'run: loop {
        worker.progress();
        while let Some(event) = worker.next_event() {
            match event {
                Event::Active(it) => print!("{}", String::from_utf8_lossy(&it.header().to_vec())),
                Event::Completed(_, completion) => _ = completion.ok()?,
                Event::Closed(_) => break 'run,
                Event::Failed(_, error) => return Err(error.into()),
                _ => {}
            }
        }

        // Sleep only if `arm` agrees: then the descriptor is sure to wake us for the next work.
        let timeout = (!worker.arm()?).then(Default::default);
        let mut fds = [PollFd::new(&worker, PollFlags::IN), PollFd::new(&stdin, PollFlags::IN)];
        let watched = if typing { 2 } else { 1 };
        rustix::io::retry_on_intr(|| poll(&mut fds[..watched], timeout.as_ref()))?;

        if !fds[1].revents().is_empty() {
            let len = rustix::io::read(&stdin, &mut input)?;
            typing = len > 0;
            let op = match typing {
                true => worker.am_send(peer, 0, &input[..len], ""),
                // The answers that are still on their way can arrive after a shutdown.
                false => worker.shutdown(peer),
            };
            if let Op::Done(completion) = op {
                completion.ok()?;
            }
        }
    }
    let close = worker.close(peer);
    worker.wait(close).ok()?;
    Ok(server.join().expect("the server panicked")?)
}

/// The peer, which leaves sleeping to the worker.
fn shout(mut worker: Worker) -> plait::Result<()> {
    loop {
        match worker.wait_event(None)? {
            Some(Event::Incoming(request)) => _ = worker.accept(request)?,
            Some(Event::Active(message)) => {
                let (client, text) = (message.sender(), message.header().to_vec());
                let reply = worker.am_send(client, 0, &text.to_ascii_uppercase(), "");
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
