//! Operations that nobody waits for, and that still have memory of the program's.

use super::task::Job;
use crate::home::Home;
use crate::process;
use plait::internal::OperationId;
use plait_base::lock;
use pyo3::prelude::*;
use std::collections::HashMap;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Those of one worker, by ticket.
struct Brood {
    home: Arc<Home>,
    jobs: HashMap<u64, Box<dyn Job>>,
}

#[derive(Default)]
pub struct Orphans {
    broods: Mutex<Vec<Brood>>,
    tickets: AtomicU64,
}

impl Orphans {
    /// Keeps a job until it is over. If it is already, it comes back.
    pub(super) fn adopt(&self, home: &Arc<Home>, mut job: Box<dyn Job>) -> Option<Box<dyn Job>> {
        let ticket = self.tickets.fetch_add(1, Relaxed);
        if job.enlist(ticket) {
            return Some(job);
        }
        let mut broods = lock(&self.broods);
        let place = broods.iter().position(|it| Arc::ptr_eq(&it.home, home)).unwrap_or_else(|| {
            broods.push(Brood { home: home.clone(), jobs: HashMap::new() });
            broods.len() - 1
        });
        broods[place].jobs.insert(ticket, job);
        process::note_chores();
        None
    }

    /// Those of a worker. This needs no GIL.
    pub fn of(&self, home: &Home) -> Vec<OperationId> {
        let broods = lock(&self.broods);
        let brood = broods.iter().find(|it| ptr::eq(&*it.home, home));
        brood.iter().flat_map(|it| it.jobs.values()).filter_map(|job| job.id()).collect()
    }

    /// Releases the memory of those that are over.
    pub fn reap(&self, _: Python<'_>) {
        // Releasing can run the program's code, so these are dropped after the lock.
        let (mut over, mut gone) = (Vec::new(), Vec::new());
        let mut broods = lock(&self.broods);
        for Brood { home, jobs } in broods.iter_mut() {
            let mut tickets = [0; 32];
            while let Ok(count @ 1..) = home.worker.tickets(&mut tickets) {
                for &ticket in &tickets[..count] {
                    if jobs.get_mut(&ticket).is_some_and(|job| job.enlist(ticket)) {
                        over.extend(jobs.remove(&ticket));
                    }
                }
            }
        }
        gone.extend(broods.extract_if(.., |brood| brood.jobs.is_empty()));
        if !broods.is_empty() {
            process::note_chores();
        }
    }
}
