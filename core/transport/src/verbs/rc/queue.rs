//! The accounts of a send queue.
//!
//! Requests complete in order, so one that is signalled speaks for all before it, and only then is
//! their room free. After an error, every unfinished request completes, signalled or not.

use crate::verbs::post::{MAX_CHAIN, Poster, Work};
use crate::verbs::queue_pair::Qp;
use crate::verbs::queues::{BATCH, completions, done};
use plait_base::Error;
use rdma_core_sys as sys;
use std::collections::VecDeque;
use std::sync::Arc;

/// One in this many requests that owe nothing is signalled.
const SIGNAL_PERIOD: u64 = 32;

/// Why a queue takes no more.
pub struct Breakdown {
    pub why: Error,
    /// The status of the first request that failed, if it came to that.
    pub status: Option<u32>,
}

/// A send queue. A request may have a debt: a `D` that is handed back once it has succeeded.
pub struct SendQueue<D> {
    /// First, so that the device has let go before a debt frees memory.
    pub qp: Arc<Qp>,
    poster: Poster,
    depth: u64,
    /// Ids count from 1: the last that was given out, the last that has left the queue, and the last
    /// that succeeded.
    taken: u64,
    retired: u64,
    succeeded: u64,
    /// Requests that will be posted together.
    held: Vec<Work>,
    debts: VecDeque<(u64, D)>,
    pub breakdown: Option<Breakdown>,
}

impl<D> SendQueue<D> {
    pub fn new(qp: Arc<Qp>, depth: usize) -> Self {
        let (poster, depth, held, debts) = (qp.poster, depth as u64, Vec::new(), VecDeque::new());
        Self { qp, poster, depth, taken: 0, retired: 0, succeeded: 0, held, debts, breakdown: None }
    }

    /// How many more requests fit.
    #[inline(always)]
    pub fn room(&self) -> usize {
        (self.depth - (self.taken - self.retired)) as usize
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.taken == self.retired
    }

    pub fn is_unused(&self) -> bool {
        self.taken == 0
    }

    #[inline(always)]
    pub fn held(&self) -> usize {
        self.held.len()
    }

    #[inline(always)]
    pub fn has_debts(&self) -> bool {
        !self.debts.is_empty()
    }

    /// Posts a request that owes nothing, and signals it now and then.
    ///
    /// # Safety
    /// There must be room, nothing may be held, and its memory must be valid until it completes.
    #[inline(always)]
    pub unsafe fn post(&mut self, work: Work) {
        self.taken += 1;
        let signalled = work.signalled || self.taken.is_multiple_of(SIGNAL_PERIOD);
        // SAFETY: the caller vouches for the request.
        let code = unsafe { self.poster.post(Work { id: self.taken, signalled, ..work }) };
        if code != 0 {
            self.refuse(code);
        }
    }

    /// Keeps a request until [`ring`](Self::ring). A signalled one must follow before the queue is full.
    ///
    /// # Safety
    /// There must be room, and its memory must be valid until it completes.
    #[inline]
    pub unsafe fn hold(&mut self, work: Work, debt: Option<D>) {
        self.taken += 1;
        self.held.push(Work { id: self.taken, ..work });
        self.debts.extend(debt.map(|debt| (self.taken, debt)));
    }

    /// Posts what is held, and has the last of it signalled if asked.
    pub fn ring(&mut self, signal: bool) {
        let Some(last) = self.held.last_mut() else { return };
        last.signalled |= signal;
        // SAFETY: whoever had them held vouched for them.
        let mut codes =
            self.held.chunks(MAX_CHAIN).map(|chain| unsafe { self.poster.post_all(chain) });
        if let Some(code) = codes.find(|&code| code != 0) {
            self.refuse(code);
        }
        self.held.clear();
    }

    /// Takes back what is held. Its debts stay unpaid.
    pub fn drop_held(&mut self) {
        self.taken -= self.held.drain(..).count() as u64;
    }

    #[cold]
    fn refuse(&mut self, code: i32) {
        if let Err(why) = done(code, "post a request", &self.qp.device) {
            self.breakdown.get_or_insert(Breakdown { why, status: None });
        }
    }

    /// Learns what has completed.
    pub fn reap(&mut self) {
        let mut room = completions();
        while !self.is_empty() {
            let all = self.qp.cq.poll(&mut room).unwrap_or_else(|why| {
                self.breakdown.get_or_insert(Breakdown { why, status: None });
                &[]
            });
            for it in all.iter().filter(|it| (1..=self.taken).contains(&it.wr_id)) {
                self.retired = self.retired.max(it.wr_id);
                match (it.status, &self.breakdown) {
                    (_, Some(_)) => {}
                    (sys::IBV_WC_SUCCESS, None) => self.succeeded = it.wr_id,
                    (status, None) => {
                        // A flush says nothing of the requests before it.
                        if status != sys::IBV_WC_WR_FLUSH_ERR {
                            self.succeeded = it.wr_id - 1;
                        }
                        let why = self.qp.cq.failure(status);
                        self.breakdown = Some(Breakdown { why, status: Some(status) });
                    }
                }
            }
            if all.len() < BATCH {
                return;
            }
        }
    }

    /// Whether the request of the oldest debt has succeeded.
    #[inline]
    pub fn has_paid(&self) -> bool {
        self.debts.front().is_some_and(|it| it.0 <= self.succeeded)
    }

    #[inline]
    pub fn next_paid(&mut self) -> Option<D> {
        if self.has_paid() { self.debts.pop_front().map(|it| it.1) } else { None }
    }

    pub fn unpaid(&self) -> impl Iterator<Item = &D> {
        self.debts.iter().map(|it| &it.1)
    }

    /// Hands back every debt, for a queue whose device has let go.
    pub fn write_off(&mut self) -> impl Iterator<Item = D> {
        self.debts.drain(..).map(|it| it.1)
    }

    /// Asks for a wake-up at the next completion, which may be a failure, unless none can come.
    pub fn arm(&self) {
        if !self.is_empty() {
            self.qp.cq.arm();
        }
    }
}
