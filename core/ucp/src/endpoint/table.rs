//! A worker's endpoints, and how an event finds its handle.

use super::Ep;
use crate::text;
use crate::worker::{Tally, UcpWorker};
use plait::{Endpoint, Worker};
use std::collections::{HashMap, HashSet, VecDeque};
use std::ptr;

#[derive(Default)]
pub struct Endpoints {
    /// By the slot of their [`source`](Ep::source).
    slots: Vec<*mut Ep>,
    /// What a handler gets to reply on if we have closed the real one. Its operations fail.
    closed: Option<Box<Ep>>,
    /// Handles that we closed and that a handler may have kept. Their operations fail.
    pub(super) retired: HashSet<*mut Ep>,
    /// The reply endpoints that are kept open though the peer has closed its own, by the peer's
    /// id, oldest first.
    pub(super) lingering: HashMap<u64, VecDeque<Endpoint>>,
    /// The source of the [twin](super::twins) that the program has yet to ask for.
    pub(super) second_twin: Option<Endpoint>,
    turn: usize,
}

fn slot(endpoint: Endpoint) -> usize {
    endpoint.to_bits() as u32 as usize
}

impl Endpoints {
    #[inline(always)]
    pub(super) unsafe fn find(&self, source: Endpoint) -> Option<*mut Ep> {
        self.slots.get(slot(source)).copied().filter(|ep| !ep.is_null() && (**ep).source == source)
    }

    pub unsafe fn is_claimed(&self, endpoint: Endpoint) -> bool {
        self.find(endpoint).is_some_and(|ep| (*ep).is_claimed)
    }

    /// The handle of an endpoint that the engine holds, which is made if there is none.
    pub unsafe fn entry(&mut self, worker: *const UcpWorker, endpoint: Endpoint) -> *mut Ep {
        self.find(endpoint).unwrap_or_else(|| {
            let ep = Box::into_raw(Ep::new(worker, endpoint));
            (*ep).name = text::name(None, ep);
            self.slots.resize(self.slots.len().max(slot(endpoint) + 1), ptr::null_mut());
            self.slots[slot(endpoint)] = ep;
            ep
        })
    }

    #[inline(always)]
    pub unsafe fn for_reply(&mut self, worker: *const UcpWorker, sender: Endpoint) -> *mut Ep {
        let ep = self.find(sender).unwrap_or_else(|| self.closed(worker));
        (*ep).is_shown = true;
        ep
    }

    /// It stands for every sender, so it must lead to none of them.
    #[cold]
    fn closed(&mut self, worker: *const UcpWorker) -> *mut Ep {
        let nowhere = Endpoint::from_bits(u64::MAX).expect("it has a generation");
        &raw mut **self.closed.get_or_insert_with(|| Ep::new(worker, nowhere))
    }

    pub fn iter(&self) -> impl Iterator<Item = *mut Ep> {
        self.slots.iter().copied().filter(|ep| !ep.is_null())
    }

    /// All of them, beginning after the one that had the last turn.
    pub fn in_turn(&self) -> impl Iterator<Item = *mut Ep> {
        let (before, after) = self.slots.split_at(self.turn);
        after.iter().chain(before).copied().filter(|ep| !ep.is_null())
    }

    pub fn pass_turn(&mut self, last: Endpoint) {
        self.turn = slot(last) + 1;
    }

    /// Takes a handle out of the table, for the caller to free. False if it is none of these.
    pub(super) unsafe fn remove(
        &mut self,
        ep: *mut Ep,
        worker: &Worker,
        tally: &mut Tally,
    ) -> bool {
        let source = (*ep).source;
        let is_ours = self.find(source) == Some(ep);
        if is_ours {
            if let Some(path) = worker.path(source) {
                *tally.peers.entry(path.transport).or_default() += 1;
                tally.ports.extend(path.devices.iter().cloned());
            }
            self.slots[slot(source)] = ptr::null_mut();
            if let Some(peer) = worker.joined_from(source)
                && let Some(kept) = self.lingering.get_mut(&peer)
            {
                kept.retain(|&it| it != source);
                if kept.is_empty() {
                    self.lingering.remove(&peer);
                }
            }
        }
        is_ours
    }

    pub unsafe fn free_all(&mut self, worker: &Worker, tally: &mut Tally) {
        for ep in self.iter().collect::<Vec<_>>() {
            self.remove(ep, worker, tally);
            drop(Box::from_raw(ep));
        }
        self.retired.drain().for_each(|ep| drop(Box::from_raw(ep)));
    }
}
