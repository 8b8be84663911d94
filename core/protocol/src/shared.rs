//! The parts of an engine that all of its peers share.

use crate::active::Arrival;
use crate::credit::Budget;
use crate::matching::{History, Messages, Posted};
use crate::memory::Visitor;
use crate::peer::{Peer, Peers, Phase};
use crate::request::{Requests, Slot};
use crate::schedule::Schedule;
use crate::spare::Spare;
use crate::wire::{Control, Flow};
use crate::{Config, Endpoint};
use plait_base::Error;
use plait_base::clock::{self, Nanos};
use plait_transport::AnyLane;
use std::collections::VecDeque;

/// Something other than a completion that the program has yet to see.
pub enum Pending {
    Active(Arrival),
    Closed(Endpoint),
    Failed(Endpoint, Error),
}

pub struct Shared {
    pub requests: Requests,
    pub posted: Posted,
    pub messages: Messages,
    pub history: History,
    pub budget: Budget,
    pub spare: Spare,
    pub schedule: Schedule,
    pub notices: VecDeque<Pending>,
    /// How many notices refer to bodies in lanes.
    pub lent: usize,
    /// The active message that the program saw last.
    pub shown: Option<Arrival>,
    /// Shut lanes whose bodies may still be lent.
    pub graveyard: Vec<AnyLane>,
    /// A receive whose message was withdrawn. It is posted again before any other frame is read.
    pub repost: Option<Slot>,
    /// Endpoints that want their first connection.
    pub dials: VecDeque<Endpoint>,
    pub visitor: Visitor,
    /// How many fences the program has made.
    pub fences: u64,
    pub clock: Box<dyn Fn() -> Nanos>,
    pub cancel_grace: Nanos,
    order: u64,
}

impl Shared {
    pub fn new(config: Config) -> Self {
        let Config { values, seed, tail_bytes, regions, clock } = config;
        Self {
            requests: Requests::new(tail_bytes, (seed >> 32) as u32),
            posted: Posted::new(seed),
            messages: Messages::new(seed),
            history: History::new(),
            budget: Budget::new(values.eager_budget),
            spare: Spare::default(),
            schedule: Schedule::default(),
            notices: VecDeque::new(),
            lent: 0,
            shown: None,
            graveyard: Vec::new(),
            repost: None,
            dials: VecDeque::new(),
            visitor: Visitor::new(regions, seed),
            fences: 0,
            clock,
            cancel_grace: clock::nanos(values.cancel_grace),
            order: 0,
        }
    }

    /// The next operation's place in the order of submission. Never zero.
    #[inline]
    pub fn next_order(&mut self) -> u64 {
        self.order += 1;
        self.order
    }

    /// Readies a peer for an operation: it is connected if need be, and polled.
    #[inline]
    pub fn engage(&mut self, peer: &mut Peer) {
        if peer.phase == Phase::Idle {
            peer.phase = Phase::Dialling;
            self.dials.push_back(peer.endpoint);
        }
        self.schedule.heat(peer);
    }

    /// Sends a control frame, and sees to it that it leaves.
    pub fn signal(&mut self, peer: &mut Peer, control: Control) {
        if !peer.is_over() {
            self.schedule.heat(peer);
            peer.outlet.control(control);
        }
    }

    /// Counts eager bytes from `peer` that were consumed.
    #[inline(always)]
    pub fn free(&mut self, peer: &mut Peer, flow: Flow, cost: usize) {
        if peer.inbox.windows[flow as usize].free(cost) {
            self.grant(peer, flow);
        }
    }

    /// As [`free`](Self::free), for bytes that may have outlived their endpoint.
    #[inline(always)]
    pub fn free_from(&mut self, peers: &mut Peers, sender: Endpoint, flow: Flow, cost: usize) {
        match peers.get_mut(sender.0) {
            Some(peer) => self.free(peer, flow, cost),
            None => self.budget.release(flow, cost),
        }
    }

    /// Gives `peer` the credit that it is due.
    #[inline(never)]
    pub fn grant(&mut self, peer: &mut Peer, flow: Flow) {
        let window = &mut peer.inbox.windows[flow as usize];
        let credit = window.grant(&mut self.budget);
        if window.is_starved() && !self.budget.starved.contains(&peer.endpoint) {
            self.budget.starved.push(peer.endpoint);
        }
        if let Some(credit) = credit {
            self.signal(peer, credit);
        }
    }
}
