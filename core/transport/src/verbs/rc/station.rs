//! The worker's side of a shelf: it sorts arrivals by connection, and hands out buffers.

use super::inbox::{Arrival, Inbox};
use super::shelf::Shelf;
use super::{HEAD_BYTES, MAX_BODY};
use crate::verbs::queues::{BATCH, completions};
use crate::verbs::table::Table;
use plait_base::clock::{self, Nanos};
use plait_base::{Error, error, lock};
use rdma_core_sys as sys;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

/// By then a device has given back whatever buffers a halted queue pair held.
const SETTLING_NS: Nanos = 1_000_000_000;

/// No queue pair has this number, since theirs have 24 bits.
const NOBODY: u32 = u32::MAX;

pub struct Station {
    pub shelf: Arc<Shelf>,
    /// By the number of the queue pair. Frames may come before a connection has its lane.
    inboxes: RefCell<Table<Rc<Inbox>>>,
    /// The one that got the last arrival, and will most likely get the next.
    recent: RefCell<(u32, Rc<Inbox>)>,
    /// Receive buffers that wait to be posted together.
    spent: [Cell<u32>; BATCH],
    spent_count: Cell<usize>,
    restock_at: usize,
    window: usize,
    /// Send buffers that are not in use.
    free: RefCell<Vec<u32>>,
    stirred: RefCell<Vec<u64>>,
    has_stirred: Cell<bool>,
    next_sweep: Cell<Nanos>,
}

impl Station {
    pub fn new(shelf: Arc<Shelf>) -> Self {
        Self {
            inboxes: RefCell::default(),
            recent: RefCell::new((NOBODY, Rc::default())),
            spent: Default::default(),
            spent_count: 0.into(),
            window: shelf.window,
            restock_at: BATCH.min(shelf.window),
            free: RefCell::new((0..shelf.outbound.slots as u32).rev().collect()),
            stirred: RefCell::default(),
            has_stirred: false.into(),
            next_sweep: 0.into(),
            shelf,
        }
    }

    pub fn inbox(&self, number: u32) -> Rc<Inbox> {
        self.sweep();
        self.inboxes.borrow_mut().entry(number.into()).or_default().clone()
    }

    /// Sorts a batch of arrivals. Returns whether there was any.
    #[inline(always)]
    pub fn poll(&self) -> bool {
        let mut room = completions();
        match self.shelf.cq.poll(&mut room) {
            Ok([]) => false,
            Ok(arrivals) => {
                self.sort(arrivals);
                true
            }
            Err(why) => self.fail_all(&why),
        }
    }

    /// Sorts all that has arrived by now.
    pub fn drain(&self) {
        _ = (0..=self.shelf.inbound.slots / BATCH).all(|_| self.poll());
    }

    #[inline(always)]
    fn sort(&self, arrivals: &[sys::ibv_wc]) {
        let mut recent = self.recent.borrow_mut();
        for arrival in arrivals {
            if recent.0 != arrival.qp_num && !self.turn_to(arrival, &mut recent) {
                continue;
            }
            let (inbox, slot) = (&*recent.1, arrival.wr_id as u32);
            let is_sound = arrival.status == sys::IBV_WC_SUCCESS
                && arrival.opcode == sys::IBV_WC_RECV
                && arrival.wc_flags & sys::IBV_WC_WITH_IMM != 0;
            let is_frame =
                (HEAD_BYTES..=HEAD_BYTES + MAX_BODY).contains(&(arrival.byte_len as usize));
            if is_sound && is_frame && inbox.held() < self.window {
                inbox.push(Arrival { slot: slot as u16, len: arrival.byte_len as u16 });
            } else {
                self.give_back(slot);
                if !is_sound || arrival.byte_len != 0 {
                    self.blame(inbox, arrival.status);
                }
            }
            // SAFETY: every bit pattern is a number. A failed arrival has ended the connection.
            let credits = u32::from_be(unsafe { arrival.__bindgen_anon_1.imm_data });
            inbox.credits.set(inbox.credits.get().saturating_add(credits));
            self.stir(inbox);
        }
    }

    /// Finds an arrival's inbox. If its connection has ended, gives its buffer back instead.
    #[inline(never)]
    fn turn_to(&self, arrival: &sys::ibv_wc, recent: &mut (u32, Rc<Inbox>)) -> bool {
        let number = arrival.qp_num.into();
        let known = self.inboxes.borrow().get(&number).cloned();
        let inbox = known.or_else(|| {
            let is_open = lock(&self.shelf.roster).open.contains(&number);
            is_open.then(|| self.inboxes.borrow_mut().entry(number).or_default().clone())
        });
        let Some(inbox) = inbox else {
            self.give_back(arrival.wr_id as u32);
            return false;
        };
        *recent = (arrival.qp_num, inbox);
        true
    }

    #[cold]
    fn blame(&self, inbox: &Inbox, status: u32) {
        inbox.has_fault.set(true);
        inbox.fault.borrow_mut().get_or_insert_with(|| match status {
            sys::IBV_WC_SUCCESS => {
                error!(Protocol, "the peer sent a malformed frame, or past its credits")
            }
            _ => self.shelf.cq.failure(status),
        });
    }

    #[cold]
    fn fail_all(&self, why: &Error) -> bool {
        for inbox in self.inboxes.borrow().values().filter(|it| !it.has_fault.replace(true)) {
            inbox.fault.replace(Some(why.clone()));
            self.stir(inbox);
        }
        false
    }

    #[inline(always)]
    fn stir(&self, inbox: &Inbox) {
        if inbox.parked.get() != 0 {
            self.stirred.borrow_mut().push(inbox.parked.take());
            self.has_stirred.set(true);
        }
    }

    #[inline(always)]
    pub fn has_stirred(&self) -> bool {
        self.has_stirred.get()
    }

    #[inline(never)]
    pub fn take_stirred(&self, woken: &mut dyn FnMut(u64)) {
        self.has_stirred.set(false);
        while let Some(token) = { self.stirred.borrow_mut().pop() } {
            woken(token);
        }
    }

    /// Asks for an event at the next arrival. False if a lane has work.
    pub fn park(&self) -> bool {
        self.sweep();
        self.shelf.cq.arm();
        !self.poll() && !self.has_stirred()
    }

    /// Takes back a receive buffer that nothing refers to any more.
    #[inline(always)]
    pub fn give_back(&self, slot: u32) {
        let count = self.spent_count.get();
        self.spent[count % BATCH].set(slot);
        self.spent_count.set(count + 1);
        if count + 1 == self.restock_at {
            self.restock();
        }
    }

    #[inline(never)]
    fn restock(&self) {
        let spent = self.spent.each_ref().map(Cell::get);
        // SAFETY: each was given back.
        if let Err(why) = unsafe { self.shelf.restock(&spent[..self.spent_count.take()]) } {
            self.fail_all(&why);
        }
    }

    /// Gives back the buffers of a connection that has ended.
    pub fn forget(&self, number: u64) {
        self.recent.borrow_mut().0 = NOBODY;
        let inbox = self.inboxes.borrow_mut().remove(&number);
        inbox.iter().flat_map(|it| it.release_all()).for_each(|slot| self.give_back(slot));
    }

    /// Now and then, clears away what ended connections have left.
    pub fn sweep(&self) {
        let now = clock::coarse();
        if now < self.next_sweep.get() {
            return;
        }
        self.next_sweep.set(now + SETTLING_NS);
        if lock(&self.shelf.roster).halted.is_empty() {
            return;
        }
        self.drain();
        let mut roster = lock(&self.shelf.roster);
        let is_gone = |number: &u64| !roster.open.contains(number);
        let gone: Vec<_> = self.inboxes.borrow().keys().copied().filter(is_gone).collect();
        gone.into_iter().for_each(|number| self.forget(number));
        roster.bury(now.saturating_sub(SETTLING_NS));
    }

    #[inline]
    pub fn take_send_slot(&self) -> Option<u32> {
        self.free.borrow_mut().pop()
    }

    pub fn has_send_slot(&self) -> bool {
        !self.free.borrow().is_empty()
    }

    #[inline]
    pub fn free_send_slot(&self, slot: u32) {
        self.free.borrow_mut().push(slot);
    }
}
