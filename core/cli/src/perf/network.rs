//! The addresses that the command line asks for.

use super::args::Args;
use crate::Result;
use plait::info::{self, Device};
use plait::internal::rdma_ports;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

/// What ucx_perftest calls the device of shared memory.
const NO_INTERFACE: &str = "memory";

/// The way to a server.
pub struct Route {
    pub to: Vec<SocketAddr>,
    pub from: Option<SocketAddr>,
}

impl Route {
    pub fn to(addr: SocketAddr) -> Self {
        Self { to: vec![addr], from: None }
    }
}

pub fn route(args: &Args, host: &str) -> Result<Route> {
    let to = resolve(args, host)?;
    let from = device(args)?.map(|device| addr_of(&device, to[0].is_ipv6())).transpose()?;
    Ok(Route { to, from: from.map(|ip| (ip, 0).into()) })
}

pub fn listening_addr(args: &Args) -> Result<SocketAddr> {
    let ip = match (&args.bind, device(args)?) {
        (Some(bind), _) => return Ok(resolve(args, bind)?[0]),
        (None, Some(device)) => addr_of(&device, args.ipv6)?,
        (None, None) if args.ipv6 => Ipv6Addr::UNSPECIFIED.into(),
        (None, None) => Ipv4Addr::UNSPECIFIED.into(),
    };
    Ok((ip, args.port()).into())
}

/// Where the server of a local pair listens.
pub fn loopback_addr(args: &Args) -> Result<SocketAddr> {
    if let Some(Device { name, loopback: false, .. }) = device(args)? {
        return Err(format!("a local pair uses loopback only; for {name}, run a server").into());
    }
    Ok(if args.ipv6 { (Ipv6Addr::LOCALHOST, 0).into() } else { (Ipv4Addr::LOCALHOST, 0).into() })
}

/// At least one address for a name or number, which may have a port. IPv4 comes first.
fn resolve(args: &Args, host: &str) -> Result<Vec<SocketAddr>> {
    let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    let has_port = host.contains("]:") || host.matches(':').count() == 1;
    let found =
        if has_port { host.to_socket_addrs() } else { (bare, args.port()).to_socket_addrs() };
    let found = found.map_err(|error| format!("cannot resolve {host:?}: {error}"))?;
    let mut addrs = Vec::from_iter(found.filter(|addr| addr.is_ipv6() || !args.ipv6));
    addrs.sort_by_key(SocketAddr::is_ipv6);
    if addrs.is_empty() {
        return Err(format!("{host} has no IPv6 address; leave out -6").into());
    }
    Ok(addrs)
}

/// The device that was asked for, if it is an RDMA port. It has no say in the socket's address.
pub fn rdma_port(args: &Args) -> Option<&str> {
    let is_port = |name| rdma_ports().is_ok_and(|all| all.iter().any(|it| it.name == name));
    args.device.as_deref().filter(|&name| is_port(name))
}

fn device(args: &Args) -> Result<Option<Device>> {
    let is_interface = |name: &&str| *name != NO_INTERFACE && rdma_port(args).is_none();
    let Some(name) = args.device.as_deref().filter(is_interface) else {
        return Ok(None);
    };
    match info::devices()?.into_iter().find(|device| device.name == name) {
        None => Err(format!("no device {name:?} is up; `plait info` lists them").into()),
        found => Ok(found),
    }
}

fn addr_of(device: &Device, ipv6: bool) -> Result<IpAddr> {
    let usable = |ip: &IpAddr| match ip {
        IpAddr::V4(_) => !ipv6,
        IpAddr::V6(ip) => ipv6 && !ip.is_unicast_link_local(),
    };
    let found = device.addresses.iter().copied().find(usable);
    let version = if ipv6 { 6 } else { 4 };
    Ok(found.ok_or_else(|| format!("{} has no usable IPv{version} address", device.name))?)
}
