//! What the RDMA connections of one port share, on any thread.

use super::device::Device;
use super::domain::Domain;
use super::queue_pair::Qp;
use super::queues::Channel;
use super::site::Site;
use super::{rc, ud};
use crate::Wakeup;
use plait_base::{Result, lock};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// A port's completion channels and receive queues. Each is made at first need.
pub struct Depot {
    pub domain: Arc<Domain>,
    channels: Mutex<Vec<Arc<Channel>>>,
    shelves: Mutex<Vec<Arc<rc::Shelf>>>,
    stations: Mutex<Vec<Arc<ud::Station>>>,
    /// Each `rc` connection holds a count of this.
    pub(super) census: Arc<()>,
    /// Lanes for which the service thread has news. The flag is written under the list's lock.
    stirred: Mutex<Vec<u64>>,
    has_stirred: AtomicBool,
    wakeup: Wakeup,
}

fn find_or_make<T>(
    all: &Mutex<Vec<Arc<T>>>,
    fits: impl Fn(&T) -> bool,
    make: impl FnOnce() -> Result<Arc<T>>,
) -> Result<Arc<T>> {
    let mut all = lock(all);
    if let Some(found) = all.iter().find(|it| fits(it)) {
        return Ok(found.clone());
    }
    make().inspect(|made| all.push(made.clone()))
}

impl Depot {
    pub fn new(domain: Arc<Domain>, wakeup: Wakeup) -> Arc<Self> {
        let (channels, shelves, stations, census, stirred, has_stirred) = Default::default();
        Arc::new(Self { domain, channels, shelves, stations, census, stirred, has_stirred, wakeup })
    }

    /// Whether further peers should get datagrams rather than a queue pair each.
    pub fn is_crowded(&self) -> bool {
        Arc::strong_count(&self.census) > self.domain.values.max_rc_peers
    }

    pub(super) fn channel(&self, device: &Arc<Device>) -> Result<Arc<Channel>> {
        let make = || Channel::new(device).map(Arc::new);
        find_or_make(&self.channels, |it| Arc::ptr_eq(&it.device, device), make)
    }

    pub(super) fn shelf(&self, device: &Arc<Device>) -> Result<Arc<rc::Shelf>> {
        let make = || rc::Shelf::new(&self.domain, self.channel(device)?).map(Arc::new);
        find_or_make(&self.shelves, |it| Arc::ptr_eq(&it.cq.device, device), make)
    }

    pub(super) fn station(&self, site: &Site) -> Result<Arc<ud::Station>> {
        let make = || ud::Station::new(&self.domain, site, self.channel(&site.port.device)?);
        find_or_make(&self.stations, |it| it.serves(site), make)
    }

    /// Makes a queue pair, whose rings a device pins too.
    pub(super) fn queue_pair(&self, make: impl Fn() -> Result<Qp>) -> Result<Arc<Qp>> {
        self.domain.making_room(128 << 10, make).map(Arc::new)
    }

    /// Wakes a lane.
    pub(super) fn stir(&self, token: u64) {
        let mut stirred = lock(&self.stirred);
        stirred.push(token);
        self.has_stirred.store(true, Relaxed);
        drop(stirred);
        self.wakeup.ring();
    }

    #[inline(always)]
    pub(super) fn has_stirred(&self) -> bool {
        self.has_stirred.load(Relaxed)
    }

    pub(super) fn take_stirred(&self) -> Vec<u64> {
        let mut stirred = lock(&self.stirred);
        self.has_stirred.store(false, Relaxed);
        std::mem::take(&mut stirred)
    }
}
