//! The side that does as it is told.

use super::bench::{self, Side};
use super::link::{CLIENT_ID, Link, Order};
use crate::Result;
use plait::{Context, Endpoint, Event, Listener, Settings, Worker};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// The start of the line that a server prints, before its address.
pub const LISTENING: &str = "listening on ";
/// How long a client may take to come back for its next transport.
const RETURN_PATIENCE: Duration = Duration::from_secs(15);

pub struct Server {
    context: Context,
    worker: Worker,
    listener: Listener,
}

impl Server {
    pub fn listen(settings: Settings, addr: SocketAddr) -> Result<Self> {
        let context = Context::with_settings(settings)?;
        let mut worker = context.worker()?;
        Ok(Self { listener: worker.listen(addr)?, context, worker })
    }

    pub fn addr(&self) -> SocketAddr {
        self.listener.local_addr()
    }

    /// Serves one client to its end.
    pub fn serve(mut self) -> Result<()> {
        let mut deadline = None;
        loop {
            let peer = self.accept(deadline)?;
            let mut link =
                Link { context: &self.context, route: None, worker: &mut self.worker, peer };
            match obey(&mut link) {
                Err(error) => return Err(link.give_up(error)),
                Ok(false) => return link.close(),
                Ok(true) => link.close()?,
            }
            deadline = Some(Instant::now() + RETURN_PATIENCE);
        }
    }

    fn accept(&mut self, deadline: Option<Instant>) -> Result<Endpoint> {
        loop {
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            match self.worker.wait_event(left)? {
                Some(Event::Incoming(request)) if request.client_id() == CLIENT_ID => {
                    return Ok(self.worker.accept(request)?);
                }
                Some(Event::Incoming(stranger)) => _ = self.worker.reject(stranger),
                Some(_) => {}
                None => return Err("the client did not come back for its next transport".into()),
            }
        }
    }
}

/// Follows the orders on one connection. Returns whether the client will connect again.
fn obey(link: &mut Link<'_>) -> Result<bool> {
    let mut current = None;
    loop {
        current = match (link.next_order()?, current) {
            (Order::Begin(case), None) => Some(bench::begin(link, case, Side::Server)?),
            (Order::Round(iterations), Some(mut bench)) => {
                bench.round(link, iterations)?;
                Some(bench)
            }
            (Order::End, Some(bench)) => {
                // SAFETY: a round that fails ends this function.
                unsafe { bench.end() }?;
                link.signal()?;
                None
            }
            (Order::Close { again }, None) => return Ok(again),
            _ => return Err("the client's orders are out of sequence".into()),
        };
    }
}
