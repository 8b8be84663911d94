//! The two ends of a way through an RDMA network.

use super::distance::distance;
use super::port::{Gid, GidKind, RdmaPort};
use super::route;
use super::talk::{MAX_PLACES, Place};
use plait_base::settings::Values;
use plait_base::{ErrorKind, Result, error};
use rdma_core_sys as sys;
use std::net::IpAddr;
use std::time::Duration;

/// For routed packets, unless the route says otherwise.
const HOP_LIMIT: u8 = 64;
/// How many of a port's addresses are offered.
const GIDS_PER_PORT: usize = 3;

/// One of our ports, with the source address and partition to use on it.
#[derive(Clone)]
pub struct Site {
    pub port: RdmaPort,
    pub gid_index: u8,
    pub pkey_index: u16,
    /// What the peer is told of it.
    pub place: Place,
}

impl Site {
    pub fn new(port: &RdmaPort, gid: &Gid, values: &Values) -> Result<Self> {
        let (pkey_index, pkey) = port.pkey_index(values.rdma_pkey)?;
        let place = Place {
            device: port.device.guid,
            port: port.number,
            network: match gid.kind {
                GidKind::Infiniband => Place::INFINIBAND,
                GidKind::RoceV1 => Place::ROCE_V1,
                GidKind::RoceV2 => Place::ROCE_V2,
            },
            needs_grh: port.ethernet || port.needs_grh,
            lid: port.lid,
            gid: gid.raw,
            pkey,
            mtu: port.mtu,
            speed_mbps: port.speed_mbps.try_into().unwrap_or(u32::MAX),
            distance: distance(port),
        };
        Ok(Self { port: port.clone(), gid_index: gid.index, pkey_index, place })
    }
}

/// The sites on some ports, nearest first. A port's address that is `routed` comes before its others.
pub fn on(ports: &[RdmaPort], routed: IpAddr, values: &Values) -> Result<Vec<Site>> {
    let (mut sites, mut faults) = (Vec::new(), Vec::new());
    for port in ports {
        let mut gids = port.usable_gids(values.rdma_gid_index.map(|it| it as u8));
        gids.sort_by_key(|gid| gid.ip() != Some(routed));
        let made = gids.iter().take(GIDS_PER_PORT).map(|gid| Site::new(port, gid, values));
        match made.collect::<Result<Vec<_>>>() {
            _ if !port.active => faults.push(format!("{} is down", port.name)),
            Ok(_) if gids.is_empty() => {
                faults.push(format!("{} has no usable GID (rdma_gid_index)", port.name));
            }
            Ok(mut made) => {
                // An address that cannot be routed is worth a try only for want of any other.
                let has_ip = made.iter().any(|site| site.place.ip().is_some());
                made.retain(|site| site.place.ip().is_some() == has_ip);
                sites.extend(made);
            }
            Err(why) => faults.push(why.to_string()),
        }
    }
    sites.sort_by_key(|site| site.place.distance);
    sites.truncate(MAX_PLACES);
    if sites.is_empty() { Err(error!(Unreachable, "{}", faults.join(", "))) } else { Ok(sites) }
}

/// One of our sites, and the peer's port that it reaches.
#[derive(Clone)]
pub struct Rail {
    pub site: Site,
    pub peer: Place,
    hop_limit: u8,
}

impl Rail {
    pub fn new(site: Site, peer: Place) -> Self {
        Self { site, peer, hop_limit: HOP_LIMIT }
    }

    pub fn mtu(&self) -> u32 {
        self.site.place.mtu.min(self.peer.mtu)
    }

    pub fn speed_mbps(&self) -> u64 {
        self.site.place.speed_mbps.min(self.peer.speed_mbps).into()
    }

    /// Checks that the route to a RoCE v2 peer leaves by our port. This also finds the next hop,
    /// for which making a queue pair would otherwise block.
    pub async fn resolve(&mut self, limit: Duration) -> Result<()> {
        let (Some(from), Some(to)) = (self.site.place.ip(), self.peer.ip()) else { return Ok(()) };
        let port = &self.site.port;
        match route::resolve(Some(from), to, limit).await {
            Ok(found) if (&found.device, found.port) == (&port.device.name, port.number) => {
                self.hop_limit = found.hop_limit.max(1);
                Ok(())
            }
            Ok(found) => Err(error!(
                Unreachable,
                "the route to {to} leaves by {}, not {}", found.device, port.name
            )),
            // Without librdmacm the kernel finds the route when it needs it.
            Err(why) if why.kind() == ErrorKind::Unsupported => Ok(()),
            Err(why) => Err(why),
        }
    }

    pub fn address(&self, values: &Values) -> sys::ibv_ah_attr {
        let mut address = sys::ibv_ah_attr {
            dlid: self.peer.lid,
            sl: values.rdma_service_level as u8,
            is_global: (self.site.place.needs_grh || self.peer.needs_grh).into(),
            port_num: self.site.port.number,
            ..Default::default()
        };
        address.grh.dgid.raw = self.peer.gid;
        (address.grh.sgid_index, address.grh.hop_limit) = (self.site.gid_index, self.hop_limit);
        address.grh.traffic_class = values.rdma_traffic_class as u8;
        address
    }
}
