//! The RDMA ports of this host as plain data, for people and programs to read.

use super::device::Device;
use super::distance::distance;
use super::port::{Gid, RdmaPort, ports};
use super::site;
use plait_base::settings::Values;
use plait_base::{Result, error};
use rdma_core_sys::{IBV_ATOMIC_GLOB, IBV_ATOMIC_HCA};
use std::net::Ipv4Addr;

/// A port of an InfiniBand or RoCE device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RdmaPortInfo {
    /// The device and the port's number, such as `mlx5_0:1`.
    pub name: String,
    /// Whether it can carry traffic.
    pub active: bool,
    /// Whether its link layer is Ethernet (RoCE) rather than InfiniBand.
    pub ethernet: bool,
    /// The link's data rate in megabits a second, if its driver reports one.
    pub speed_mbps: Option<u64>,
    /// The most bytes of payload in one packet.
    pub mtu: u32,
    /// Its Ethernet or IPoIB interface.
    pub interface: Option<String>,
    /// Its global addresses.
    pub gids: Vec<Gid>,
    /// Its partition keys. The top bit marks full membership.
    pub pkeys: Vec<u16>,
    /// The NUMA node that the device is attached to.
    pub numa_node: Option<u32>,
    /// How far it is from the CPUs that the calling thread may run on. Smaller is nearer.
    pub distance: u32,
    /// Whether its driver has the `ibv_wr_*` calls as well as `ibv_post_send`.
    pub extended_posting: bool,
    /// What the device's atomic operations are atomic with.
    pub atomics: RdmaAtomics,
}

/// What the atomic operations of an RDMA device are atomic with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RdmaAtomics {
    /// It has none.
    None,
    /// Only with others through the same device.
    Device,
    /// Also with those of processors and other devices.
    Global,
}

/// Lists the RDMA ports, also those that are down. With no usable device it fails as
/// `Unsupported`, and says why.
pub fn rdma_ports() -> Result<Vec<RdmaPortInfo>> {
    Ok(Device::open_all()?.iter().flat_map(ports).map(describe).collect())
}

/// Names the ports that a connection could be made from now, or says why there is none.
pub fn usable_rdma_ports(values: &Values) -> Result<Vec<String>> {
    let mut ports = Vec::from_iter(Device::open_all()?.iter().flat_map(ports));
    ports.retain(|port| port.is_in(&values.net_devices));
    if ports.is_empty() {
        return Err(error!(Unsupported, "net_devices allows no RDMA port"));
    }
    let sites = site::on(&ports, Ipv4Addr::UNSPECIFIED.into(), values)?;
    let mut names = Vec::from_iter(sites.into_iter().map(|site| site.port.name));
    names.dedup();
    Ok(names)
}

fn describe(port: RdmaPort) -> RdmaPortInfo {
    RdmaPortInfo {
        active: port.active,
        ethernet: port.ethernet,
        speed_mbps: (port.speed_mbps != 0).then_some(port.speed_mbps),
        mtu: port.mtu,
        pkeys: port.valid_pkeys().map(|(_, key)| key).collect(),
        numa_node: port.numa_node,
        distance: distance(&port),
        extended_posting: port.device.offers_extended_posting(),
        atomics: match port.device.attr.atomic_cap {
            IBV_ATOMIC_HCA => RdmaAtomics::Device,
            IBV_ATOMIC_GLOB => RdmaAtomics::Global,
            _ => RdmaAtomics::None,
        },
        name: port.name,
        interface: port.interface,
        gids: port.gids,
    }
}
