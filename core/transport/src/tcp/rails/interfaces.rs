//! Which interfaces could carry a rail, and which of them to pair with the peer's.

use super::wire::{MAX_ADDRESSES, MAX_WAYS, Spare, Way};
use crate::connect::{Attachment, attachments};
use plait_base::clock::{self, Nanos};
use plait_base::os::Fd;
use plait_base::settings::DeviceSet;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use std::cell::RefCell;
use std::cmp::Reverse;
use std::mem;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

/// A burst of connections shares one listing, which can take a millisecond on a host of containers.
const LISTING_LIFE_NS: Nanos = 100_000_000;
/// A link this many times slower than the header lane's adds less than pulling in pieces costs.
const MAX_SLOWNESS: u32 = 8;

/// This host, as a connection sees it.
pub struct Host {
    pub all: Vec<IpAddr>,
    /// The speed of the header lane's interface.
    pub speed: u32,
    pub spares: Vec<(Attachment, Spare)>,
}

/// Two addresses that a rail could join.
#[derive(Debug)]
pub struct Pair<'a> {
    pub ours: &'a Attachment,
    pub theirs: IpAddr,
    pub speed: u32,
}

/// Whether `peer` is on another host, and we have a further interface than that of `local`.
pub fn has_spare(local: IpAddr, peer: IpAddr, allowed: &DeviceSet) -> bool {
    thread_local!(static LISTING: RefCell<(Nanos, Vec<Attachment>)> = RefCell::default());
    let look = |listing: &RefCell<(Nanos, Vec<Attachment>)>| {
        let ((expiry, all), now) = (&mut *listing.borrow_mut(), clock::now());
        if now >= *expiry {
            (*expiry, *all) = (now + LISTING_LIFE_NS, attachments().unwrap_or_default());
        }
        all.iter().all(|ours| ours.ip != peer) && spares(all, local, allowed).next().is_some()
    };
    LISTING.try_with(look).unwrap_or(false)
}

fn device_of(all: &[Attachment], ip: IpAddr) -> Option<&str> {
    all.iter().find(|ours| ours.ip == ip).map(|ours| &*ours.device)
}

fn spares<'a>(
    all: &'a [Attachment],
    local: IpAddr,
    allowed: &'a DeviceSet,
) -> impl Iterator<Item = &'a Attachment> {
    let taken = device_of(all, local);
    all.iter().filter(move |Attachment { device, ip, .. }| {
        let is_loopback = ip.is_loopback() || device == "lo";
        !is_loopback && taken.is_some_and(|taken| taken != device) && allowed.contains(device)
    })
}

impl Host {
    /// Looks at the interfaces now. The header lane has the address `local`.
    pub fn survey(local: IpAddr, allowed: &DeviceSet) -> Self {
        Self::of(&attachments().unwrap_or_default(), local, allowed, |it| speed(it).unwrap_or(0))
    }

    pub fn of(
        all: &[Attachment],
        local: IpAddr,
        allowed: &DeviceSet,
        speed: impl Fn(&str) -> u32,
    ) -> Self {
        let mut listed = Vec::<(Attachment, Spare)>::new();
        for ours in spares(all, local, allowed).take(MAX_ADDRESSES) {
            let spare = match listed.iter().find(|(other, _)| other.device == ours.device) {
                Some(&(_, sibling)) => Spare { ip: ours.ip, ..sibling },
                None => {
                    Spare { interface: listed.len() as u8, speed: speed(&ours.device), ip: ours.ip }
                }
            };
            listed.push((ours.clone(), spare));
        }
        let speed = device_of(all, local).map_or(0, speed);
        Self { all: all.iter().map(|ours| ours.ip).collect(), speed, spares: listed }
    }

    /// Pairs our interfaces with the peer's, the fastest first, and also gives the header lane's
    /// speed. A link whose speed neither side knows counts as equal to the others.
    pub fn pair(&self, their_speed: u32, theirs: &[Spare]) -> (u32, Vec<Pair<'_>>) {
        let mut links = Vec::new();
        // Two hosts often have the same private address on a bridge such as docker0.
        for (ours, near) in
            self.spares.iter().filter(|it| theirs.iter().all(|far| far.ip != it.0.ip))
        {
            let reached = theirs.iter().filter(|far| self.reaches(ours, far.ip));
            links.extend(reached.map(|far| (ours, near, far, slower(near.speed, far.speed))));
        }
        let fastest = || links.iter().filter_map(|link| link.3).max();
        let header = slower(self.speed, their_speed).or_else(fastest).unwrap_or(1);
        links.sort_by_key(|&(.., speed)| Reverse(speed.unwrap_or(header)));

        let (mut pairs, mut used) = (Vec::new(), Vec::<[u8; 2]>::new());
        for (ours, near, far, speed) in links {
            let speed = speed.unwrap_or(header);
            let is_free = used.iter().all(|it| it[0] != near.interface && it[1] != far.interface);
            if is_free && speed >= header / MAX_SLOWNESS && pairs.len() < MAX_WAYS {
                used.push([near.interface, far.interface]);
                pairs.push(Pair { ours, theirs: far.ip, speed });
            }
        }
        (header, pairs)
    }

    /// The interface from which to dial `way`, unless the peer names one that no rail may take.
    pub fn start_of(&self, way: &Way) -> Option<&Attachment> {
        let mut spares = self.spares.iter().map(|(ours, _)| ours);
        spares.find(|ours| ours.ip == way.from && self.reaches(ours, way.to.ip()))
    }

    fn reaches(&self, from: &Attachment, to: IpAddr) -> bool {
        from.neighbours(to) && !to.is_loopback() && !to.is_unspecified() && !self.all.contains(&to)
    }
}

fn slower(one: u32, other: u32) -> Option<u32> {
    [one, other].into_iter().filter(|&speed| speed > 0).min()
}

/// What `/sys/class/net/NAME/speed` says. Asks the kernel, because /sys may show another network
/// namespace.
fn speed(name: &str) -> Option<u32> {
    /// Linux's `ethtool_cmd`.
    #[repr(C)]
    #[derive(Default)]
    struct Query {
        command: u32,
        before: [u32; 2],
        speed_low: u16,
        between: [u16; 7],
        speed_high: u16,
        after: [u16; 7],
    }
    const _: () = assert!(size_of::<Query>() == 44);
    const ETHTOOL_GSET: u32 = 1;

    let open = || socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
    let socket = Fd::open(open).ok()?;
    let mut query = Query { command: ETHTOOL_GSET, ..Query::default() };
    // SAFETY: zeros are a valid request, its name keeps a final zero, and the call fills `query`.
    let failed = unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        let room = &mut request.ifr_name[..libc::IFNAMSIZ - 1];
        room.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as _);
        request.ifr_ifru.ifru_data = (&raw mut query).cast();
        libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) != 0
    };
    let speed = u32::from(query.speed_high) << 16 | u32::from(query.speed_low);
    (!failed && speed != u32::MAX).then_some(speed)
}
