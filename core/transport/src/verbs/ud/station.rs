//! A worker's datagram queue pair on one port, and its timer on the service thread.

use super::flow::MAX_WINDOW;
use super::switchboard::Switchboard;
use crate::service::{sleep, timeout};
use crate::verbs::MAX_MTU;
use crate::verbs::domain::Domain;
use crate::verbs::memory::Arena;
use crate::verbs::queue_pair::{Intake, Qp};
use crate::verbs::queues::{Channel, Cq};
use crate::verbs::site::Site;
use crate::verbs::talk::Talk;
use plait_base::clock::{self, Nanos};
use plait_base::{Result, lock};
use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Poll, Waker};

const INBOUND_SLOTS: usize = 2048;
const OUTBOUND_SLOTS: usize = 256;
/// A device writes this many bytes of routing header before each datagram, or skips them.
pub const ROUTING_BYTES: usize = 40;
pub const INBOUND_STRIDE: usize = (ROUTING_BYTES + MAX_MTU).next_multiple_of(64);
const TICK_NS: Nanos = 4_000_000;
/// Ticking ends after this many with nothing due. To begin again costs a system call.
const QUIET_TICKS: u32 = 8;

pub struct Station {
    pub qp: Qp,
    pub(super) arrivals: Arc<Cq>,
    pub(super) inbound: Arena,
    /// It has a slot for each request that the send queue holds.
    pub(super) outbound: Arena,
    pub(super) window: u16,
    site: Site,
    board: Mutex<Switchboard>,
}

impl Station {
    pub fn new(domain: &Domain, site: &Site, channel: Arc<Channel>) -> Result<Arc<Self>> {
        let device = &site.port.device;
        let deepest = device.attr.max_qp_wr.min(device.attr.max_cqe).max(1) as usize;
        let inbound = Arena::fitting(
            domain,
            device,
            INBOUND_SLOTS.min(deepest),
            INBOUND_STRIDE,
            domain.relaxed(),
        )?;
        let outbound =
            Arena::fitting(domain, device, OUTBOUND_SLOTS.min(inbound.slots / 2), MAX_MTU, 0)?;
        let arrivals = Arc::new(Cq::new(device, Some(channel), inbound.slots)?);
        let intake = Intake::Datagrams(arrivals.clone(), inbound.slots);
        let cq = Cq::new(device, None, outbound.slots)?;
        let qp = Qp::new(cq, outbound.slots, intake, domain.values.rdma_posting)?;
        qp.bind(site)?;
        let window = MAX_WINDOW.min((inbound.slots / 4) as u16);
        let (site, board) = (site.clone(), Mutex::new(Switchboard::new(inbound.slots)));
        let station = Arc::new(Self { qp, arrivals, inbound, outbound, window, site, board });
        station.board().restock(&station);
        station.board().broken.clone().map_or(Ok(()), Err)?;
        let weak = Arc::downgrade(&station);
        domain.spawner.spawn(move || keep_time(weak));
        Ok(station)
    }

    #[inline]
    pub(super) fn board(&self) -> MutexGuard<'_, Switchboard> {
        lock(&self.board)
    }

    pub fn serves(&self, site: &Site) -> bool {
        self.site.place.is_same_port(&site.place)
            && self.site.pkey_index == site.pkey_index
            && self.board().broken.is_none()
    }

    /// Takes in a batch of datagrams, and passes `woken` the parked lanes that have work.
    pub fn poll(&self, woken: &mut dyn FnMut(u64)) {
        let mut board = self.board();
        board.poll(self);
        while let Some(token) = board.stirred.pop() {
            drop(board);
            woken(token);
            board = self.board();
        }
    }

    /// Takes in all that has arrived, for the service thread. A sleeping worker has been woken by it.
    pub fn tend(&self) {
        self.board().drain(self);
    }

    /// Asks for an event at the next arrival. False if a lane has work.
    pub fn park(&self) -> bool {
        self.arrivals.arm();
        let mut board = self.board();
        !board.poll(self) && board.stirred.is_empty()
    }

    /// Returns when it is due again. If that is not soon and it has a `waker`, any send wakes that.
    fn tick(&self, waker: Option<&Waker>) -> Nanos {
        let (mut board, mut calls, now) = (self.board(), Vec::new(), clock::now());
        board.drain(self);
        let due = board.tick(self, now, &mut calls);
        board.task = waker.filter(|_| due > now + TICK_NS).cloned();
        // A tether's lock is taken before this one.
        drop(board);
        for (tether, failure) in calls {
            match failure {
                Some(why) => tether.fail(why),
                None => tether.say(&Talk::Ping),
            }
        }
        due
    }
}

impl Drop for Station {
    fn drop(&mut self) {
        if !self.qp.device.lineage.is_inherited() {
            self.board().task.take().into_iter().for_each(Waker::wake);
        }
    }
}

async fn keep_time(station: Weak<Station>) {
    let (waker, mut quiet) = (poll_fn(|cx| Poll::Ready(cx.waker().clone())).await, QUIET_TICKS);
    while let Some(due) =
        station.upgrade().map(|it| it.tick((quiet == QUIET_TICKS).then_some(&waker)))
    {
        let pause = due.saturating_sub(clock::now());
        if quiet == QUIET_TICKS && pause > TICK_NS {
            let is_woken = || station.upgrade().is_none_or(|it| it.board().task.is_none());
            let woken = poll_fn(|_| if is_woken() { Poll::Ready(()) } else { Poll::Pending });
            quiet = if timeout(pause, woken).await.is_some() { 0 } else { quiet };
        } else {
            quiet = if pause > TICK_NS { quiet + 1 } else { 0 };
            sleep(TICK_NS).await;
        }
    }
}
