//! A port's table of global addresses, and which of them to use.

use super::sysfs;
use crate::verbs::device::{Device, text};
use rdma_core_sys::*;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

/// One global address of an RDMA port.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gid {
    /// Its place in the port's table.
    pub index: u8,
    /// The address, in network byte order.
    pub raw: [u8; 16],
    /// The protocol that it belongs to.
    pub kind: GidKind,
    /// The network interface whose address it is, for RoCE.
    pub interface: Option<String>,
}

/// The protocol that packets from a [`Gid`] use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GidKind {
    /// InfiniBand.
    Infiniband,
    /// RoCE straight over Ethernet, which cannot be routed.
    RoceV1,
    /// RoCE over UDP.
    RoceV2,
}

impl GidKind {
    /// Its name for people, such as `RoCE v2`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Infiniband => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        }
    }
}

impl Gid {
    /// The IP address that a RoCE GID stands for.
    pub fn ip(&self) -> Option<IpAddr> {
        (self.kind != GidKind::Infiniband).then(|| Ipv6Addr::from(self.raw).to_canonical())
    }
}

/// RoCE v2 before v1, and within each IPv4, global IPv6, then link-local addresses. InfiniBand
/// has its own at index 0.
pub(super) fn usable(gids: &[Gid], forced: Option<u8>) -> Vec<&Gid> {
    let mut usable = Vec::from_iter(gids.iter().filter(|gid| match forced {
        Some(index) => gid.index == index,
        None => gid.kind != GidKind::Infiniband || gid.index == 0,
    }));
    usable.sort_by_key(|gid| {
        let reach = match gid.ip() {
            Some(IpAddr::V4(ip)) if !ip.is_link_local() => 0,
            Some(IpAddr::V6(ip)) if !ip.is_unicast_link_local() => 1,
            _ => 2,
        };
        (gid.kind == GidKind::RoceV1, reach)
    });
    usable
}

/// The table of one port.
pub(in crate::verbs) struct Table<'a> {
    pub device: &'a Device,
    /// The device's, in sysfs.
    pub directory: &'a Path,
    pub port: u8,
    pub ethernet: bool,
}

impl Table<'_> {
    /// The entries in use. An address handle can name only the first 256.
    pub fn read(&self, length: i32) -> Vec<Gid> {
        let indexes = (0..=u8::MAX).take(length.try_into().unwrap_or(0));
        // InfiniBand's unused entries hold the subnet's prefix alone.
        let used = |gid: &Gid| gid.raw[if self.ethernet { 0 } else { 8 }..].iter().any(|&b| b != 0);
        indexes.filter_map(|index| self.entry(index)).filter(used).collect()
    }

    fn entry(&self, index: u8) -> Option<Gid> {
        let Some(query) = self.device.verbs._ibv_query_gid_ex else {
            return self.entry_from_sysfs(index);
        };
        let (mut entry, size) = (ibv_gid_entry::default(), size_of::<ibv_gid_entry>());
        // SAFETY: the context is open, `entry` is writable, and any bytes are a GID.
        let raw = unsafe {
            let code =
                query(self.device.context, self.port.into(), index.into(), &mut entry, 0, size);
            (code == 0).then_some(entry.gid.raw)?
        };
        let kind = self.kind(entry.gid_type == IBV_GID_TYPE_ROCE_V2);
        Some(Gid { index, raw, kind, interface: interface_name(entry.ndev_ifindex) })
    }

    /// Before rdma-core 32, only sysfs has an entry's kind and interface.
    pub fn entry_from_sysfs(&self, index: u8) -> Option<Gid> {
        let Device { verbs, context, .. } = *self.device;
        let mut gid = ibv_gid::default();
        // SAFETY: the context is open, `gid` is writable, and any bytes are a GID.
        let raw = unsafe {
            ((verbs.ibv_query_gid)(context, self.port, index.into(), &mut gid) == 0)
                .then_some(gid.raw)?
        };
        let attribute = |name| {
            sysfs::read(
                self.directory.join(format!("ports/{}/gid_attrs/{name}/{index}", self.port)),
            )
        };
        let kind = self.kind(attribute("types").is_some_and(|name| name == "RoCE v2"));
        Some(Gid { index, raw, kind, interface: attribute("ndevs") })
    }

    fn kind(&self, second_version: bool) -> GidKind {
        match (self.ethernet, second_version) {
            (false, _) => GidKind::Infiniband,
            (true, false) => GidKind::RoceV1,
            (true, true) => GidKind::RoceV2,
        }
    }
}

fn interface_name(index: u32) -> Option<String> {
    let mut name = [0; libc::IF_NAMESIZE];
    // SAFETY: the buffer has the size that the call asks for, and it gives a C string or null.
    let name =
        (index != 0).then(|| unsafe { text(libc::if_indextoname(index, name.as_mut_ptr())) });
    name.filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::GidKind::*;
    use super::*;

    fn table(entries: &[(&str, GidKind)]) -> Vec<Gid> {
        let gid = |(index, &(address, kind)): (u8, &(&str, GidKind))| Gid {
            index,
            raw: address.parse::<Ipv6Addr>().unwrap().octets(),
            kind,
            interface: None,
        };
        (0..).zip(entries).map(gid).collect()
    }

    fn order(gids: &[Gid], forced: Option<u8>) -> Vec<u8> {
        usable(gids, forced).iter().map(|gid| gid.index).collect()
    }

    #[test]
    fn routable_roce_comes_first() {
        let gids = table(&[
            ("fe80::1", RoceV1),
            ("fe80::1", RoceV2),
            ("::ffff:169.254.0.1", RoceV2),
            ("2001:db8::1", RoceV2),
            ("::ffff:192.0.2.1", RoceV1),
            ("::ffff:192.0.2.1", RoceV2),
        ]);
        assert_eq!(order(&gids, None), [5, 3, 1, 2, 4, 0]);
        assert_eq!(order(&gids, Some(4)), [4]);
        assert_eq!(order(&gids, Some(6)), []);
        assert_eq!(gids[5].ip(), Some([192, 0, 2, 1].into()));
    }

    #[test]
    fn infiniband_uses_its_first_unless_forced() {
        let gids = table(&[("fe80::1", Infiniband), ("fe80::2", Infiniband)]);
        assert_eq!((order(&gids, None), order(&gids, Some(1))), (vec![0], vec![1]));
        assert_eq!(gids[0].ip(), None);
    }
}
