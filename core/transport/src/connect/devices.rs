//! The network interfaces of this host.

use plait_base::os::Fd;
use plait_base::{Error, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use std::ffi::CStr;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

/// A network interface that is up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Device {
    /// The name that the `net_devices` setting uses, such as `eth0`.
    pub name: String,
    /// Its IPv4 and IPv6 addresses.
    pub addresses: Vec<IpAddr>,
    /// Whether it leads only to this host.
    pub loopback: bool,
    /// The most bytes in one packet.
    pub mtu: Option<u32>,
    /// The link's speed in megabits a second, if its driver reports one.
    pub speed_mbps: Option<u64>,
}

/// Lists the network interfaces that are up.
pub fn devices() -> Result<Vec<Device>> {
    let mut devices = Vec::<Device>::new();
    for Entry { name, loopback, subnet } in entries()? {
        let index = devices.iter().position(|device| device.name == name).unwrap_or_else(|| {
            let speed = std::fs::read_to_string(format!("/sys/class/net/{name}/speed"));
            let speed_mbps = speed.ok().and_then(|text| text.trim().parse().ok());
            let (mtu, addresses) = (mtu(&name), Vec::new());
            devices.push(Device { name, addresses, loopback, mtu, speed_mbps });
            devices.len() - 1
        });
        devices[index].addresses.extend(subnet.map(|(ip, _)| ip));
    }
    Ok(devices)
}

/// One address of an interface that is up.
#[derive(Clone, Debug)]
pub struct Attachment {
    pub device: String,
    pub ip: IpAddr,
    pub mask: IpAddr,
}

impl Attachment {
    /// Whether `other` is in the same subnet.
    pub fn neighbours(&self, other: IpAddr) -> bool {
        use IpAddr::{V4, V6};
        match (self.ip, self.mask, other) {
            (V4(ip), V4(mask), V4(other)) => ip & mask == other & mask,
            (V6(ip), V6(mask), V6(other)) => ip & mask == other & mask,
            _ => false,
        }
    }
}

/// Every address of ours but the link-local ones, which mean nothing without an interface.
pub fn attachments() -> Result<Vec<Attachment>> {
    let usable = |Entry { name, subnet, .. }| {
        let (ip, mask) = subnet?;
        let link_local = match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        (!link_local).then_some(Attachment { device: name, ip, mask })
    };
    Ok(entries()?.into_iter().filter_map(usable).collect())
}

struct Entry {
    name: String,
    loopback: bool,
    /// An address and its mask.
    subnet: Option<(IpAddr, IpAddr)>,
}

fn entries() -> Result<Vec<Entry>> {
    let mut list = ptr::null_mut();
    // SAFETY: `list` is a place for the pointer.
    if unsafe { libc::getifaddrs(&mut list) } != 0 {
        return Err(Error::os("list the network interfaces", io::Error::last_os_error()));
    }
    let (mut entries, mut next) = (Vec::new(), list);
    // SAFETY: the list's nodes, names and addresses stay valid until it is freed, after the loop.
    unsafe {
        while let Some(node) = next.as_ref() {
            next = node.ifa_next;
            if node.ifa_flags & libc::IFF_UP as u32 != 0 && !node.ifa_name.is_null() {
                // An alias such as eth0:1 is one more address of eth0.
                let label = CStr::from_ptr(node.ifa_name).to_string_lossy();
                entries.push(Entry {
                    name: label.split(':').next().unwrap_or_default().into(),
                    loopback: node.ifa_flags & libc::IFF_LOOPBACK as u32 != 0,
                    subnet: ip_at(node.ifa_addr).zip(ip_at(node.ifa_netmask)),
                });
            }
        }
        libc::freeifaddrs(list);
    }
    Ok(entries)
}

/// # Safety
/// `addr` must be null or point to a whole socket address of its family.
unsafe fn ip_at(addr: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the family says which type the caller vouched for.
    unsafe {
        match i32::from(addr.as_ref()?.sa_family) {
            libc::AF_INET => {
                let addr = addr.cast::<libc::sockaddr_in>().read_unaligned();
                Some(addr.sin_addr.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 => {
                Some(addr.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}

/// Asks the kernel, because /sys may show another network namespace.
fn mtu(name: &str) -> Option<u32> {
    let open = || socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
    let socket = Fd::open(open).ok()?;
    // SAFETY: zeros are a valid request, its name keeps a final zero, and the call sets the MTU.
    unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        let room = &mut request.ifr_name[..libc::IFNAMSIZ - 1];
        room.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as _);
        let failed = libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &mut request) != 0;
        if failed { None } else { request.ifr_ifru.ifru_mtu.try_into().ok() }
    }
}
