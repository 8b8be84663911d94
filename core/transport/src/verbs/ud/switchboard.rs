//! Moves datagrams between a station's queue pair and its flows, under the station's lock.

use super::HEAD_BYTES;
use super::flow::{Flow, Stock};
use super::packet::{HEADER_BYTES, Header};
use super::pulse::{Pulse, Step};
use super::station::{INBOUND_STRIDE, ROUTING_BYTES, Station};
use crate::verbs::MAX_MTU;
use crate::verbs::post::{Action, MAX_CHAIN, Work};
use crate::verbs::queue_pair::Ah;
use crate::verbs::queues::{BATCH, Receiver, completions, done};
use crate::verbs::table::Table;
use crate::verbs::tether::Tether;
use plait_base::clock::Nanos;
use plait_base::{Error, error};
use rdma_core_sys as sys;
use std::collections::VecDeque;
use std::mem::{self, MaybeUninit};
use std::sync::{Arc, Weak};
use std::task::Waker;

pub type Call = (Arc<Tether>, Option<Error>);

/// One connection.
pub struct Line {
    /// A frame is its slot and its length.
    pub flow: Flow<(u32, u32)>,
    pub way: Ah,
    /// The peer's queue pair, once it is known.
    pub peer: Option<u32>,
    /// Until then frames are dropped, or clients that nobody has accepted could take every buffer.
    pub expects_frames: bool,
    /// The token of its lane while that is parked, or zero.
    pub parked: u64,
    /// The lane has refused a frame, and taken none since.
    pub is_blocked: bool,
    pub failure: Option<Error>,
    pub tether: Weak<Tether>,
    pub pulse: Pulse,
    /// The id of its last request, and the count of strains that it knows of.
    posted: u64,
    strains: u64,
    is_waiting: bool,
    is_backlogged: bool,
}

impl Line {
    pub fn new(window: u16, way: Ah) -> Self {
        Self {
            flow: Flow::new(window),
            way,
            peer: None,
            expects_frames: false,
            parked: 0,
            is_blocked: false,
            failure: None,
            tether: Weak::new(),
            pulse: Pulse::default(),
            posted: 0,
            strains: 0,
            is_waiting: false,
            is_backlogged: false,
        }
    }
}

#[derive(Default)]
pub struct Switchboard {
    /// By their random names.
    pub lines: Table<Line>,
    /// Receive buffers that wait to be posted together, and how many the device has.
    spent: Vec<u32>,
    stocked: usize,
    /// Datagrams taken since the queue was last empty, and how often those were half of all buffers.
    run: usize,
    strains: u64,
    /// The ids of the last request that was posted, and of the last that has completed.
    posted: u64,
    retired: u64,
    /// The ways of closed lines, until the request with that id has completed.
    old_ways: Vec<(u64, Ah)>,
    /// Lines with something to send, and lines that wait for their peers.
    backlog: VecDeque<u64>,
    waiting: Vec<u64>,
    pub stirred: Vec<u64>,
    pub broken: Option<Error>,
    /// The timer, while it sleeps for longer than a tick.
    pub task: Option<Waker>,
}

impl Switchboard {
    pub fn new(buffers: usize) -> Self {
        Self { spent: (0..buffers as u32).collect(), ..Self::default() }
    }

    fn stock(&self, station: &Station) -> Stock {
        match (self.stocked + self.spent.len(), station.inbound.slots / 4) {
            (left, few) if left < BATCH.min(few) => Stock::Reserve,
            (left, few) if left < few => Stock::Scarce,
            _ => Stock::Plenty,
        }
    }

    /// Whether a line's datagrams may have found no buffer since this was last asked.
    pub fn was_starved(&mut self, station: &Station, name: u64) -> bool {
        let strains = self.strains;
        let seen = self.lines.get_mut(&name).map(|line| mem::replace(&mut line.strains, strains));
        seen != Some(strains) || self.stock(station) == Stock::Reserve
    }

    /// Takes back a receive buffer that nothing refers to any more.
    #[inline]
    pub fn give_back(&mut self, station: &Station, slot: u32) {
        self.spent.push(slot);
        if self.spent.len() >= BATCH.min(self.stocked) {
            self.restock(station);
        }
    }

    pub fn restock(&mut self, station: &Station) {
        // SAFETY: the queue pair is the station's, and each buffer was given back.
        let code = unsafe {
            Receiver::Own(station.qp.raw).post(&station.inbound, &self.spent, INBOUND_STRIDE)
        };
        self.stocked += self.spent.drain(..).count();
        self.check(code, station);
    }

    #[inline]
    fn check(&mut self, code: i32, station: &Station) {
        if let Err(why) = done(code, "post a request", &station.qp.device) {
            self.break_down(why);
        }
    }

    #[cold]
    fn break_down(&mut self, why: Error) {
        for line in self.lines.values_mut() {
            line.failure.get_or_insert_with(|| why.clone());
            self.stirred.extend(Some(mem::take(&mut line.parked)).filter(|&it| it != 0));
        }
        self.broken.get_or_insert(why);
    }

    pub fn close(&mut self, station: &Station, name: u64) {
        if let Some(line) = self.lines.remove(&name) {
            self.old_ways.push((line.posted, line.way));
            self.reap(station);
            line.flow.into_unread().for_each(|(slot, _)| self.give_back(station, slot));
        }
    }

    /// Takes in a batch, and sends what that calls for. Returns whether anything came.
    pub fn poll(&mut self, station: &Station) -> bool {
        let mut room = completions();
        let arrivals = station.arrivals.poll(&mut room).unwrap_or_else(|why| {
            self.break_down(why);
            &[]
        });
        arrivals.iter().for_each(|arrival| self.take_in(station, arrival));
        self.run += arrivals.len();
        self.strains += u64::from(2 * self.run >= station.inbound.slots);
        self.run = if arrivals.len() < BATCH { 0 } else { self.run };
        if self.stocked < BATCH && !self.spent.is_empty() {
            self.restock(station);
        }
        for _ in 0..self.backlog.len() {
            let Some(name) = self.backlog.pop_front() else { break };
            self.lines.entry(name).and_modify(|line| line.is_backlogged = false);
            self.transmit(station, name);
        }
        !arrivals.is_empty()
    }

    /// Takes in all that has arrived by now.
    pub fn drain(&mut self, station: &Station) {
        _ = (0..=station.inbound.slots / BATCH).all(|_| self.poll(station));
    }

    fn take_in(&mut self, station: &Station, arrival: &sys::ibv_wc) {
        let (slot, len) =
            (arrival.wr_id as u32, (arrival.byte_len as usize).saturating_sub(ROUTING_BYTES));
        self.stocked -= 1;
        if arrival.status == sys::IBV_WC_WR_FLUSH_ERR {
            return self.break_down(station.arrivals.failure(arrival.status));
        }
        if arrival.status != sys::IBV_WC_SUCCESS || !(HEADER_BYTES..=MAX_MTU).contains(&len) {
            return self.give_back(station, slot);
        }
        let bytes = station.inbound.slot(slot as usize).wrapping_add(ROUTING_BYTES);
        // SAFETY: the device has written at least a header there, and is done with the buffer.
        let header = Header::decode(unsafe { &*bytes.cast() });
        let stock = self.stock(station);
        let len = if header.is_padded { HEADER_BYTES } else { len };
        let mut frame = (len > HEADER_BYTES).then_some((slot, (len - HEADER_BYTES) as u32));
        let has_frame = frame.is_some();
        let is_from =
            |line: &&mut Line| line.peer == Some(arrival.src_qp) && line.failure.is_none();
        if let Some(line) = self.lines.get_mut(&header.flow).filter(is_from) {
            let stock = if line.expects_frames { stock } else { Stock::Reserve };
            line.failure = match len - HEADER_BYTES {
                1..HEAD_BYTES => Some(error!(Protocol, "the peer sent a frame with half a head")),
                _ => line.flow.hear(&header, &mut frame, stock).err(),
            };
            self.stirred.extend(Some(mem::take(&mut line.parked)).filter(|&it| it != 0));
            if line.flow.has_datagram() && !mem::replace(&mut line.is_backlogged, true) {
                self.backlog.push_back(header.flow);
            }
        }
        if !has_frame || frame.is_some() {
            self.give_back(station, slot);
        }
    }

    /// Has the timer look after a line, until all its frames are acknowledged and it has room.
    #[inline]
    pub fn watch(&mut self, name: u64) {
        if let Some(line) = self.lines.get_mut(&name).filter(|line| !line.is_waiting) {
            line.is_waiting = true;
            line.pulse.restart();
            self.waiting.push(name);
        }
        self.task.take().into_iter().for_each(Waker::wake);
    }

    /// Sends what a line has due. What the send queue has no room for waits for a poll or a tick.
    pub fn transmit(&mut self, station: &Station, name: u64) {
        let depth = station.outbound.slots as u64;
        loop {
            if self.posted - self.retired > depth / 2 {
                self.reap(station);
            }
            let room = MAX_CHAIN.min((depth - (self.posted - self.retired)) as usize);
            let Some(line) = self.lines.get_mut(&name).filter(|it| it.failure.is_none()) else {
                return;
            };
            let Some(peer) = line.peer.filter(|_| line.flow.has_datagram()) else { return };
            if room == 0 {
                if !mem::replace(&mut line.is_backlogged, true) {
                    self.backlog.push_back(name);
                    self.task.take().into_iter().for_each(Waker::wake);
                }
                return;
            }
            let (mut chain, mut count) = ([MaybeUninit::<Work>::uninit(); MAX_CHAIN], 0);
            let action = Action::Datagram(line.way.raw, peer);
            while count < room
                && let Some(bytes) = line.flow.next_datagram()
            {
                self.posted += 1;
                let work = if bytes.len() <= station.qp.max_inline {
                    Work::inline(action, bytes.as_ptr(), bytes.len())
                } else {
                    let slot = (self.posted % depth) as usize;
                    // SAFETY: the request that last had the slot has completed, and a datagram fits.
                    unsafe { station.outbound.slot(slot).copy_from(bytes.as_ptr(), bytes.len()) };
                    Work::pinned(action, station.outbound.piece(slot, bytes.len()))
                };
                let signalled = self.posted.is_multiple_of(depth.div_ceil(8));
                chain[count].write(Work { id: self.posted, signalled, ..work });
                count += 1;
            }
            if count == 0 {
                return;
            }
            line.posted = self.posted;
            let is_all = !line.flow.has_datagram();
            // SAFETY: these were just written. There is room, a way outlives its requests, and what
            // is inline is still in the flow: a bare datagram can only be the last.
            let code = unsafe {
                station.qp.poster.post_all(std::slice::from_raw_parts(chain.as_ptr().cast(), count))
            };
            self.check(code, station);
            if is_all {
                return;
            }
        }
    }

    fn reap(&mut self, station: &Station) {
        let mut room = completions();
        match station.qp.cq.poll(&mut room) {
            Err(why) => self.break_down(why),
            Ok(all) => {
                for it in all {
                    self.retired = it.wr_id;
                    if it.status != sys::IBV_WC_SUCCESS {
                        self.break_down(station.qp.cq.failure(it.status));
                    }
                }
            }
        }
        self.old_ways.retain(|it| it.0 > self.retired);
    }

    /// Asks the peers that have been quiet, and says when to do so next. `calls` gets the tethers to
    /// ping, or else to fail.
    pub fn tick(&mut self, station: &Station, now: Nanos, calls: &mut Vec<Call>) -> Nanos {
        self.reap(station);
        let (mut due, mut waiting) = (Nanos::MAX, mem::take(&mut self.waiting));
        waiting.retain(|&name| {
            let Some(line) = self.lines.get_mut(&name) else { return false };
            let (flow, tether) = (&mut line.flow, &line.tether);
            if line.failure.is_some() || flow.is_drained() && (flow.has_room() || !line.is_blocked)
            {
                calls.extend(
                    line.failure.clone().and_then(|why| Some((tether.upgrade()?, Some(why)))),
                );
                flow.trim();
                line.is_waiting = false;
                return false;
            }
            let step = line.pulse.tick(now, flow.headway(), flow.echoed);
            if step == Step::AskAndPing {
                calls.extend(tether.upgrade().map(|tether| (tether, None)));
                line.pulse.is_pinging = tether.strong_count() > 0;
            }
            if step != Step::Wait {
                flow.ask(0);
            }
            due = due.min(line.pulse.due);
            self.transmit(station, name);
            true
        });
        self.waiting = waiting;
        if self.backlog.is_empty() { due } else { now }
    }
}
