//! Flow control: a receiver shares one budget among its peers as credit for eager bytes.

use crate::Endpoint;
use crate::wire::{Control, Flow, MAX_EAGER, MAX_HEADER, MESSAGE_COST, MIN_WINDOW};
use plait_base::{Error, Result, error};

/// The most credit that a peer keeps while its messages are being consumed. It covers 1 ms at
/// 8 GB/s; more is lent only for messages that wait for their receives.
const STEADY_WINDOW: usize = 8 << 20;
/// A window that is in use grows to this unasked. Credit then goes back once in 500 small messages,
/// and no longer shows in their latency.
const BUSY_WINDOW: usize = 512 << 10;
/// The most that is lent at a time beyond what was asked for.
const LOAN_STEP: usize = 1 << 20;

/// A worker's memory for eager bytes.
pub struct Budget {
    limit: usize,
    /// Windows beyond their minimum, and the messages of peers that have ended.
    granted: usize,
    /// Active bytes that hold up the next overdraft: the last one, and those of peers that have ended.
    overdrawn: usize,
    pub peers: usize,
    /// Peers whose active message waits for other peers' bytes to be consumed.
    pub starved: Vec<Endpoint>,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        let limit = limit.min(isize::MAX as u64) as usize;
        Self { limit, granted: 0, overdrawn: 0, peers: 0, starved: Vec::new() }
    }

    pub fn granted(&self) -> usize {
        self.granted
    }

    /// Whether a starved peer can be served.
    #[inline]
    pub fn can_relieve(&self) -> bool {
        !self.starved.is_empty() && self.overdrawn == 0
    }

    fn room(&self) -> usize {
        self.limit.saturating_sub(self.granted)
    }

    /// Idle windows take at most half of the budget for a flow.
    fn steady_window(&self) -> usize {
        (self.limit / (2 * self.peers.max(1))).clamp(MIN_WINDOW, STEADY_WINDOW)
    }

    /// Notes that bytes of a peer that has ended were consumed.
    pub fn release(&mut self, flow: Flow, cost: usize) {
        self.granted -= cost;
        if flow == Flow::Active {
            self.overdrawn -= cost;
        }
    }
}

/// The receiver's account of one flow from one peer.
pub struct Window {
    flow: Flow,
    /// The sum of `left`, `freed` and what waiting messages hold.
    size: usize,
    /// What the peer may still send.
    left: usize,
    /// Consumed, and not yet returned.
    freed: usize,
    /// `freed` is returned when it reaches this.
    due: usize,
    /// The part of `size` that the budget had no room for. It is repaid before any is returned.
    overdrawn: usize,
    /// The credit that the peer waits for.
    want: Option<usize>,
    /// The message that it waits for cannot be announced instead.
    whole: bool,
    /// A want is answered at once, without waiting for messages to be consumed.
    pub prompt: bool,
    retired: bool,
}

impl Window {
    pub fn new(flow: Flow) -> Self {
        let (size, due) = (MIN_WINDOW, MIN_WINDOW / 4);
        Self {
            flow,
            size,
            left: size,
            freed: 0,
            due,
            overdrawn: 0,
            want: None,
            whole: false,
            prompt: flow == Flow::Tag,
            retired: false,
        }
    }

    /// Counts bytes that arrive.
    #[inline(always)]
    pub fn charge(&mut self, cost: usize) -> Result<()> {
        #[cold]
        fn overrun(cost: usize, left: usize) -> Error {
            error!(Protocol, "the peer sent {cost} bytes with credit for {left}")
        }
        self.left = self.left.checked_sub(cost).ok_or_else(|| overrun(cost, self.left))?;
        Ok(())
    }

    /// Counts bytes that were consumed. Returns whether [`grant`](Self::grant) has work.
    #[inline(always)]
    pub fn free(&mut self, cost: usize) -> bool {
        self.freed += cost;
        self.freed >= self.due
    }

    /// Whether the peer waits for credit that consuming its own messages cannot give.
    pub fn is_starved(&self) -> bool {
        self.want.is_some() && self.left + self.freed == self.size
    }

    /// Notes that the peer has run out. [`grant`](Self::grant) answers.
    pub fn want(&mut self, budget: &mut Budget, bytes: usize, whole: bool) -> Result<()> {
        let most = match self.flow {
            Flow::Tag | Flow::Active => MAX_EAGER + MAX_HEADER + MESSAGE_COST,
            Flow::Stream => MIN_WINDOW,
        };
        if bytes > most || self.retired || self.want.replace(bytes).is_some() {
            return Err(error!(Protocol, "the peer may not ask for {bytes} bytes of credit"));
        }
        self.whole = whole;
        self.double(budget, STEADY_WINDOW);
        Ok(())
    }

    fn double(&mut self, budget: &mut Budget, most: usize) {
        let doubled = (2 * self.size).min(budget.steady_window()).min(most);
        self.widen(budget, doubled.saturating_sub(self.size).min(budget.room()));
    }

    /// Takes back credit that the peer will not use.
    pub fn refund(&mut self, bytes: usize) -> Result<()> {
        self.charge(bytes)?;
        self.freed += bytes;
        Ok(())
    }

    fn widen(&mut self, budget: &mut Budget, bytes: usize) {
        self.size += bytes;
        self.freed += bytes;
        budget.granted += bytes;
    }

    /// Settles what was freed, and returns the credit to send, if any.
    #[inline(never)]
    pub fn grant(&mut self, budget: &mut Budget) -> Option<Control> {
        if self.retired {
            budget.release(self.flow, std::mem::take(&mut self.freed));
            return None;
        }
        let overdraft = budget.granted.saturating_sub(budget.limit).min(self.size - MIN_WINDOW);
        let surplus = self.size.saturating_sub(budget.steady_window());
        let excess = surplus.max(overdraft).max(self.overdrawn).min(self.freed);
        let repaid = excess.min(self.overdrawn);
        self.overdrawn -= repaid;
        budget.overdrawn -= repaid;
        self.size -= excess;
        self.freed -= excess;
        budget.granted -= excess;

        if excess == 0 && self.freed >= self.size / 4 {
            self.double(budget, BUSY_WINDOW);
        }
        let answer = self.want.and_then(|want| self.lend(budget, want));
        self.want = self.want.filter(|_| answer.is_none());
        let urgent = self.want.is_some() || self.overdrawn > 0;
        self.due = if urgent { 0 } else { self.size.min(STEADY_WINDOW) / 4 };
        if answer.is_none() && (self.want.is_some() || self.freed == 0) {
            return None;
        }
        let bytes = std::mem::take(&mut self.freed);
        self.left += bytes;
        Some(Control::Credit { flow: self.flow, bytes, answer })
    }

    /// Widens the window towards `want` where it may. Returns whether that is enough, or `None` if
    /// the peer is to wait. A sender that gets too little announces its message.
    fn lend(&mut self, budget: &mut Budget, want: usize) -> Option<bool> {
        let lacking = want.saturating_sub(self.left + self.freed);
        let all_consumed = self.left + self.freed == self.size;
        let fits = lacking <= budget.room();
        match self.flow {
            _ if lacking == 0 => Some(true),
            _ if self.prompt => {
                if fits {
                    self.widen(budget, lacking.max(self.size.min(LOAN_STEP)).min(budget.room()));
                }
                Some(fits)
            }
            Flow::Active if all_consumed && !fits && !self.whole => Some(false),
            // Unmatched tagged messages may fill the budget for ever, so one message may overdraw it.
            Flow::Active if all_consumed && (fits || budget.overdrawn == self.overdrawn) => {
                let overdraft = lacking.saturating_sub(budget.room());
                self.overdrawn += overdraft;
                budget.overdrawn += overdraft;
                self.widen(budget, lacking);
                Some(true)
            }
            _ => None,
        }
    }

    /// Ends the account: the budget gets back all but what waiting messages hold.
    pub fn retire(&mut self, budget: &mut Budget) {
        if !std::mem::replace(&mut self.retired, true) {
            let held = self.size - self.left - self.freed;
            if self.flow == Flow::Active {
                budget.overdrawn = budget.overdrawn - self.overdrawn + held;
            }
            budget.granted += held;
            budget.granted -= self.size - MIN_WINDOW;
            (self.left, self.freed, self.due, self.want) = (0, 0, 0, None);
        }
    }
}

/// The sender's account of one flow.
#[derive(Clone, Copy)]
pub struct Credit {
    pub left: usize,
    /// The `Want` that is unanswered.
    pub asked: Option<usize>,
    /// A want of this much was refused, and there has been no sign of new room since.
    pub refused: usize,
    /// It asked for more than the smallest window, and gives back what it does not use.
    pub borrowed: bool,
}

impl Default for Credit {
    fn default() -> Self {
        Self { left: MIN_WINDOW, asked: None, refused: usize::MAX, borrowed: false }
    }
}
