//! A context's RDMA devices, and the program's memory as they see it.

use super::device::Device;
use super::events;
use super::gpu_pins::{GpuBytes, GpuPins};
use super::matchmaking::Silences;
use super::memory::Mr;
use super::port::{RdmaPort, ports};
use super::site::{self, Site};
use super::tether::Tether;
use crate::gpu::Place;
use crate::pinning::{Cache, Known, Pinned, Pinner};
use crate::service::Spawner;
use crate::{DeviceKey, Span};
use plait_base::counters::{LaneMeter, Stat};
use plait_base::settings::{DeviceAtomics, Values};
use plait_base::{Result, error, lock};
use rdma_core_sys as sys;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::{Arc, Mutex, Once, OnceLock, Weak};

/// The class of a pin is its access flags, which lie below this bit, and the device's index.
const DEVICE_SHIFT: u32 = 24;

/// The RDMA side of a context. It opens no device before one is needed.
pub struct Domain {
    pub(crate) values: Values,
    pub(crate) context: u64,
    pub(crate) spawner: Spawner,
    opened: OnceLock<Result<Opened>>,
    /// Until an event outdates them.
    ports: Mutex<Option<Arc<[RdmaPort]>>>,
    tethers: Mutex<Vec<Weak<Tether>>>,
    tidying: Once,
    pub(super) gpu_pins: GpuPins,
    pub(crate) silences: Silences,
}

struct Opened {
    devices: Vec<Arc<Device>>,
    cache: Cache<Registrar>,
}

pub struct Registrar(Vec<Arc<Device>>);

impl Pinner for Registrar {
    type Handle = Mr;

    fn pin(&self, class: u32, range: Range<usize>) -> Result<Mr> {
        Mr::new(&self.0[(class >> DEVICE_SHIFT) as usize], range, class % (1 << DEVICE_SHIFT))
    }
}

/// Keeps some of the program's memory pinned.
pub type Pin = Pinned<Registrar>;

/// Lets peers' devices reach a region, until it is dropped.
#[derive(Default)]
pub struct Export {
    /// What they need for that.
    pub keys: Vec<DeviceKey>,
    _registrations: Vec<Mr>,
}

impl Domain {
    pub(crate) fn new(values: &Values, context: u64, spawner: Spawner) -> Arc<Self> {
        let (opened, ports, tethers, silences) = Default::default();
        let (values, tidying, gpu_pins) = (values.clone(), Once::new(), GpuPins::new(values));
        Arc::new(Self {
            values,
            context,
            spawner,
            opened,
            ports,
            tethers,
            tidying,
            gpu_pins,
            silences,
        })
    }

    fn opened(self: &Arc<Self>) -> Result<&Opened> {
        let open = || {
            let devices = Device::open_all()?;
            for device in devices.iter().cloned() {
                let domain = Arc::downgrade(self);
                self.spawner.spawn(move || events::watch(domain, device));
            }
            let bound = self.values.pin_cache.try_into().unwrap_or(usize::MAX);
            Ok(Opened { cache: Cache::new(Registrar(devices.clone()), bound), devices })
        };
        self.opened.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    /// Every port that `net_devices` allows, in any state.
    pub(crate) fn ports(self: &Arc<Self>) -> Result<Arc<[RdmaPort]>> {
        let Values { transports, net_devices, .. } = &self.values;
        if !transports.has_rdma() {
            return Err(error!(Unsupported, "the transports setting excludes rc and ud"));
        }
        let devices = &self.opened()?.devices;
        let find = || devices.iter().flat_map(ports).filter(|it| it.is_in(net_devices)).collect();
        let ports = lock(&self.ports).get_or_insert_with(find).clone();
        if ports.is_empty() {
            return Err(error!(Unsupported, "net_devices allows no RDMA port"));
        }
        Ok(ports)
    }

    pub(super) fn forget_ports(&self) {
        *lock(&self.ports) = None;
    }

    /// Where we can be reached now.
    pub(crate) fn sites(self: &Arc<Self>, routed: IpAddr) -> Result<Vec<Site>> {
        site::on(&self.ports()?, routed, &self.values)
    }

    /// The same site as another context's, whose settings chose it.
    pub(super) fn adopt(self: &Arc<Self>, site: &Site) -> Result<Site> {
        let wanted = &site.port.device;
        let device = self.opened()?.devices.iter().find(|it| it.name == wanted.name);
        let device = device
            .ok_or_else(|| error!(Unsupported, "this context could not open {}", wanted.name))?;
        Ok(Site { port: RdmaPort { device: device.clone(), ..site.port.clone() }, ..site.clone() })
    }

    /// Has a connection told of its ports' events.
    pub(super) fn enrol(&self, tether: &Arc<Tether>) {
        let mut tethers = lock(&self.tethers);
        if tethers.len() == tethers.capacity() {
            tethers.retain(|it| it.strong_count() > 0);
        }
        tethers.push(Arc::downgrade(tether));
    }

    pub(super) fn tethers(&self) -> Vec<Arc<Tether>> {
        lock(&self.tethers).iter().filter_map(Weak::upgrade).collect()
    }

    /// The flag that lets a device write in any order, if the settings want it. Only for memory
    /// that is read after a completion.
    pub(super) fn relaxed(&self) -> u32 {
        if self.values.rdma_relaxed_ordering { sys::IBV_ACCESS_RELAXED_ORDERING } else { 0 }
    }

    /// Makes something that pins about `bytes` outside the cache, whose idle pins make way for it.
    pub(super) fn making_room<T>(&self, bytes: usize, make: impl Fn() -> Result<T>) -> Result<T> {
        self.cache().map_or_else(&make, |cache| cache.making_room(bytes, &make))
    }

    pub(super) fn cache(&self) -> Option<&Cache<Registrar>> {
        Some(&self.opened.get()?.as_ref().ok()?.cache)
    }

    /// Pins a buffer that is not empty.
    pub(super) fn pin(
        self: &Arc<Self>,
        device: &Arc<Device>,
        span: Span,
        access: u32,
        meter: &LaneMeter,
    ) -> Result<Pin> {
        may_pin(device)?;
        let Opened { devices, cache } = self.opened()?;
        let index = devices.iter().position(|it| Arc::ptr_eq(it, device));
        let index = index.ok_or_else(|| error!(InvalidInput, "the device is another context's"))?;
        let count = |pin: &Pin| {
            meter.add(if pin.was_kept { Stat::PinHits } else { Stat::PinMisses }, 1);
        };
        if span.memory.is_gpu() {
            return self.pin_gpu((index, device), span, access).inspect(count);
        }
        let start = span.addr.expose_provenance();
        // A peer gets no key to parts of a region that were never sent.
        let widen = access & (sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE) == 0;
        let class = (index as u32) << DEVICE_SHIFT | access | self.relaxed();
        let pin = cache.get(class, start..start + span.len, widen).inspect(count)?;
        if !self.tidying.is_completed()
            && let Some(reports) = cache.reports()
        {
            let domain = Arc::downgrade(self);
            self.tidying.call_once(|| self.spawner.spawn(move || events::tidy(domain, reports)));
        }
        Ok(pin)
    }

    #[inline(never)]
    fn pin_gpu(
        self: &Arc<Self>,
        device: (usize, &Arc<Device>),
        span: Span,
        access: u32,
    ) -> Result<Pin> {
        let bytes = GpuBytes::of(span, &self.values)?;
        let outcome = self.gpu_pins.get(&bytes, device, access | self.relaxed());
        if self.gpu_pins.needs_sweeper() {
            let domain = Arc::downgrade(self);
            self.spawner.spawn(move || events::sweep(domain));
        }
        outcome.map(|(mr, was_kept)| Pin::new(mr, was_kept))
    }

    /// The devices that can serve this context's regions.
    fn exporters(self: &Arc<Self>) -> Vec<Arc<Device>> {
        let ports = self.values.transports.contains("rc").then(|| self.ports().ok()).flatten();
        let mut devices: Vec<_> =
            ports.iter().flat_map(|it| it.iter()).filter(|it| it.active).collect();
        devices.dedup_by_key(|port| port.device.guid);
        devices.into_iter().map(|port| port.device.clone()).take(DeviceKey::MAX).collect()
    }

    /// Notes that `range` stays mapped until the guard is dropped, so that its pins can be kept.
    pub fn know(self: &Arc<Self>, range: Range<usize>) -> Option<Known> {
        self.exporters().first()?;
        Some(self.opened().ok()?.cache.know(range))
    }

    /// Lets peers' devices read, write and change words of `range`, as the three `rights` say. A
    /// device that cannot pin it gets no key, and its peers send frames. Memory that lies `on_gpu`
    /// gets no atomics.
    pub fn export(
        self: &Arc<Self>,
        range: Range<usize>,
        on_gpu: Option<&Place>,
        token: u64,
        rights: [bool; 3],
    ) -> Export {
        let ([read, write, atomic], mut export) = (rights, Export::default());
        let devices = self.exporters();
        if devices.is_empty() || range.is_empty() {
            return export;
        }
        let in_software = |why| plait_base::log!(INFO, "a region is served in software: {why}");
        let on_gpu = on_gpu.map(|it| GpuBytes::at(it.clone(), range.clone(), &self.values));
        let Ok(on_gpu) = on_gpu.transpose().map_err(in_software) else { return export };
        let base = DeviceKey::base(token, range.start);
        for device in &devices {
            let atomics = atomic
                && on_gpu.is_none()
                && match self.values.rdma_atomics {
                    DeviceAtomics::Auto => device.attr.atomic_cap == sys::IBV_ATOMIC_GLOB,
                    DeviceAtomics::On => device.attr.atomic_cap != sys::IBV_ATOMIC_NONE,
                    DeviceAtomics::Off => false,
                };
            let flags = [
                (read, sys::IBV_ACCESS_REMOTE_READ),
                (write, sys::IBV_ACCESS_REMOTE_WRITE | sys::IBV_ACCESS_LOCAL_WRITE),
                (atomics, sys::IBV_ACCESS_REMOTE_ATOMIC | sys::IBV_ACCESS_LOCAL_WRITE),
            ];
            let access = flags.iter().filter(|it| it.0).fold(0, |all, it| all | it.1);
            if access == 0 {
                continue;
            }
            let pin = || Mr::based(device, range.clone(), base, access);
            let pinned = match &on_gpu {
                Some(bytes) => self.gpu_pins.making_room(|| bytes.register(device, base, access)),
                None => may_pin(device).and_then(|()| self.making_room(range.len(), pin)),
            };
            match pinned {
                Ok(mr) => {
                    export.keys.push(DeviceKey { device: device.guid, key: mr.rkey, atomics });
                    export._registrations.push(mr);
                }
                Err(why) => in_software(why),
            }
        }
        export
    }
}

/// Fails if a fork could leave the device with pages that are no longer the program's.
pub fn may_pin(device: &Device) -> Result<()> {
    if device.pins_survive_fork() {
        return Ok(());
    }
    Err(error!(
        Unsupported,
        "a fork would take pinned pages from the device: use Linux 5.14 and rdma-core 35 or later, \
         or set RDMAV_FORK_SAFE=1"
    ))
}
