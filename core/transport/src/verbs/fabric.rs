//! The worker's side of a port's RDMA connections: it polls the queues that they share, tells which
//! lanes have work, and sleeps.

use super::depot::Depot;
use super::end::{Parts, Side};
use super::queues::Channel;
use super::{rc, ud};
use crate::AnyLane;
use plait_base::Result;
use plait_base::os::Epoll;
use std::rc::Rc;
use std::sync::Arc;

pub struct Fabric {
    depot: Arc<Depot>,
    epoll: Rc<Epoll>,
    /// What that set reports the channels as.
    token: u64,
    channels: Vec<Arc<Channel>>,
    connected: Vec<Rc<rc::Station>>,
    datagrams: Vec<Arc<ud::Station>>,
    /// Every shared queue is armed. An event disarms one, even if it wakes no lane.
    is_armed: bool,
}

impl Fabric {
    /// When `epoll` reports `token`, call [`take_events`](Self::take_events).
    pub fn new(depot: Arc<Depot>, epoll: Rc<Epoll>, token: u64) -> Self {
        let (channels, connected, datagrams) = Default::default();
        Self { depot, epoll, token, channels, connected, datagrams, is_armed: false }
    }

    /// Makes a lane, whose wake-ups are reported as `token`, of a connection from any port.
    pub fn attach(&mut self, parts: Parts, token: u64) -> Result<AnyLane> {
        self.is_armed = false;
        let (end, leash) = parts.settle(&self.depot, token)?;
        // The channels of further rails are made now, so that all are watched from the start.
        for rail in &end.rails {
            self.watch(self.depot.channel(&rail.site.port.device)?)?;
        }
        Ok(match end.side {
            Side::Rc(connection) => {
                let shelf = &connection.shelf;
                let known = self.connected.iter().find(|it| Arc::ptr_eq(&it.shelf, shelf)).cloned();
                let station = known.unwrap_or_else(|| {
                    self.connected.push(Rc::new(rc::Station::new(shelf.clone())));
                    self.connected[self.connected.len() - 1].clone()
                });
                let lane = rc::RcLane::new(connection, station, leash, end.peer, token);
                AnyLane::rc(Box::new(lane))
            }
            Side::Ud(connection) => {
                if !self.datagrams.iter().any(|it| Arc::ptr_eq(it, &connection.station)) {
                    self.datagrams.push(connection.station.clone());
                }
                Box::new(ud::UdLane::new(connection, leash, token)).into()
            }
        })
    }

    fn watch(&mut self, channel: Arc<Channel>) -> Result<()> {
        if !self.channels.iter().any(|it| Arc::ptr_eq(it, &channel)) {
            self.epoll.add(&*channel, self.token, false)?;
            self.channels.push(channel);
        }
        Ok(())
    }

    /// Hands what has arrived to its lanes, and passes `woken` those that are not being polled or
    /// have news from the service thread.
    #[inline]
    pub fn poll(&mut self, woken: &mut impl FnMut(u64)) {
        for station in &self.connected {
            station.poll();
            if station.has_stirred() {
                station.take_stirred(woken);
            }
        }
        if !self.datagrams.is_empty() || self.depot.has_stirred() {
            self.poll_rest(woken);
        }
    }

    #[inline(never)]
    fn poll_rest(&self, woken: &mut dyn FnMut(u64)) {
        for station in &self.datagrams {
            station.poll(woken);
        }
        if self.depot.has_stirred() {
            self.depot.take_stirred().into_iter().for_each(woken);
        }
    }

    /// Asks for an event at the next arrival, once every lane is parked. False if a lane has work.
    pub fn park(&mut self) -> bool {
        self.is_armed = self.connected.iter().all(|station| station.park())
            && self.datagrams.iter().all(|station| station.park());
        self.is_parked()
    }

    /// Whether the set will still tell of all that happens next.
    pub fn is_parked(&self) -> bool {
        self.is_armed
            && !self.depot.has_stirred()
            && !self.connected.iter().any(|it| it.has_stirred())
    }

    pub fn take_events(&mut self, woken: &mut impl FnMut(u64)) {
        self.is_armed = false;
        self.channels.iter().for_each(|channel| channel.drain(woken));
    }
}
