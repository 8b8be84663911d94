//! One end of an RDMA connection, from its handshake until a worker takes it.

use super::depot::Depot;
use super::domain::may_pin;
use super::queues::{Cq, completions};
use super::site::Rail;
use super::talk::{Card, Kind, Talk};
use super::tender::{self, Header};
use super::tether::Leash;
use super::{rc, ud};
use crate::service::sleep;
use plait_base::os::Fd;
use plait_base::settings::DirectCopy;
use plait_base::{Result, error};
use rustix::net::sockopt;
use std::future::pending;
use std::sync::Arc;

/// The service thread polls this often while it waits for a device.
const TICK_NS: u64 = 1_000_000;

/// The part that a side plays in a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It dialled a listener, and sends nothing until it is accepted, perhaps by another worker.
    Client,
    Server,
    /// The connection is by worker address, and either side may send first.
    Peer,
}

pub(super) enum Side {
    Rc(rc::Connection),
    Ud(ud::Connection),
}

pub struct End {
    depot: Arc<Depot>,
    /// The first carries the frames.
    pub(super) rails: Vec<Rail>,
    pub(super) side: Side,
    pub(super) peer: Card,
    role: Role,
}

/// Waits on the service thread for the one signalled request of a queue.
pub(super) async fn completion(cq: &Cq) -> Result<()> {
    loop {
        match cq.poll(&mut completions())?.first().map(|it| it.status) {
            Some(rdma_core_sys::IBV_WC_SUCCESS) => return Ok(()),
            Some(status) => return Err(cq.failure(status)),
            None => sleep(TICK_NS).await,
        }
    }
}

impl End {
    /// Makes our end on the first of `rails`, of which there must be one.
    pub fn new(depot: &Arc<Depot>, kind: Kind, role: Role, rails: Vec<Rail>) -> Result<Self> {
        let side = match kind {
            Kind::Rc => Side::Rc(rc::Connection::new(depot, &rails[0])?),
            Kind::Ud => Side::Ud(ud::Connection::new(depot, &rails[0])?),
        };
        match &side {
            _ if role == Role::Server => {}
            Side::Rc(connection) => connection.expect_frames(),
            Side::Ud(connection) => connection.expect_frames(),
        }
        Ok(Self { depot: depot.clone(), rails, side, peer: Card::default(), role })
    }

    pub fn kind(&self) -> Kind {
        if matches!(self.side, Side::Rc(_)) { Kind::Rc } else { Kind::Ud }
    }

    pub fn card(&self) -> Card {
        let card = match &self.side {
            Side::Rc(connection) => connection.card(),
            Side::Ud(connection) => connection.card(),
        };
        Card { context: self.depot.domain.context, ..card }
    }

    /// The names of our ports.
    pub fn devices(&self) -> Vec<String> {
        self.rails.iter().map(|rail| rail.site.port.name.clone()).collect()
    }

    /// Fails if large messages cannot go straight from buffer to buffer.
    pub fn direct_copy(&self) -> Result<()> {
        match self.side {
            Side::Ud(_) => Err(error!(Unsupported, "datagrams have none")),
            _ if self.depot.domain.values.direct_copy == DirectCopy::Off => {
                Err(error!(Unsupported, "direct_copy is off on one side"))
            }
            _ => may_pin(&self.rails[0].site.port.device),
        }
    }

    pub fn connect(&mut self, peer: Card) -> Result<()> {
        self.peer = peer;
        self.header().connect(&self.rails[0], peer, &self.depot.domain.values)
    }

    fn header(&self) -> Header {
        match &self.side {
            Side::Rc(connection) => Header::Rc(connection.qp.clone()),
            Side::Ud(connection) => Header::Ud(connection.handle()),
        }
    }

    /// Returns once a whole packet has gone to the peer's end and been answered.
    pub async fn probe(&self) -> Result<()> {
        match &self.side {
            Side::Rc(connection) => connection.probe(self.peer.trial, self.rails[0].mtu()).await,
            Side::Ud(connection) => {
                for round in 0u32.. {
                    if connection.probe(round.is_power_of_two() || round.is_multiple_of(64))? {
                        break;
                    }
                    sleep(TICK_NS).await;
                }
                Ok(())
            }
        }
    }

    /// Answers the peer's probe, for as long as this is polled.
    pub async fn answer_probe<T>(&self) -> T {
        let Side::Ud(connection) = &self.side else { return pending().await };
        loop {
            connection.station.tend();
            sleep(TICK_NS).await;
        }
    }

    /// Joins it to the handshake's socket. A listener's client may yet go to another worker, and
    /// needs nothing until it is accepted. Any other is served from now on.
    pub fn finish(self, socket: Fd) -> Parts {
        // Keepalive rests while a message is unacknowledged. So few are sent that even a stopped
        // peer's kernel takes them all.
        let limit =
            self.depot.domain.values.keepalive_timeout.map_or(0, |it| it.as_millis() / 6 * 5);
        _ = sockopt::set_tcp_user_timeout(&socket, limit.min(i32::MAX as u128) as u32);
        let mut parts = Parts { leash: Leash::new(socket), end: self, is_served: false };
        if parts.end.role != Role::Server {
            parts.serve();
        }
        parts
    }
}

/// A connection that waits for its worker. Dropping it closes the connection.
pub struct Parts {
    leash: Leash,
    end: End,
    is_served: bool,
}

impl Parts {
    fn serve(&mut self) {
        if !std::mem::replace(&mut self.is_served, true) {
            let (End { depot, rails, .. }, tether) = (&self.end, self.leash.clone());
            tether.moor(depot.clone(), rails.clone());
            depot.domain.enrol(&tether);
            let (header, role) = (self.end.header(), self.end.role);
            depot.domain.spawner.spawn(move || tender::run(tether, header, role));
        }
    }

    /// Makes it a connection of the port with this depot, on which its lane has this token.
    pub(super) fn settle(mut self, depot: &Arc<Depot>, token: u64) -> Result<(End, Leash)> {
        if !Arc::ptr_eq(depot, &self.end.depot) {
            // A queue pair receives through its worker's queues, so it takes a new one.
            let mut rails = self.end.rails.clone();
            for rail in &mut rails {
                rail.site = depot.domain.adopt(&rail.site)?;
            }
            let mut end = End::new(depot, self.end.kind(), self.end.role, rails)?;
            end.connect(self.end.peer)?;
            if let Side::Rc(connection) = &mut end.side {
                connection.is_moving = true;
            }
            self.leash.say(&Talk::Move(end.card()));
            self.end = end;
        }
        self.serve();
        self.leash.wakes(token);
        Ok((self.end, self.leash))
    }
}
