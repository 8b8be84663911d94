//! What a device's ports are: their state, speed, addresses and partitions.

mod gid;
pub(super) mod sysfs;

#[cfg(all(test, feature = "soft-roce"))]
pub(super) use gid::Table;
pub use gid::{Gid, GidKind};

use super::device::Device;
use plait_base::settings::DeviceSet;
use plait_base::{Result, error, log};
use rdma_core_sys::*;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The bit of a partition key that marks a full member. Two limited members cannot talk.
pub const FULL_MEMBER: u16 = 0x8000;

/// One port, as it was when it was queried.
#[derive(Clone)]
pub struct RdmaPort {
    pub device: Arc<Device>,
    /// From 1.
    pub number: u8,
    /// Such as `mlx5_0:1`.
    pub name: String,
    pub active: bool,
    /// RoCE rather than InfiniBand.
    pub ethernet: bool,
    pub lid: u16,
    /// Whether even packets within the subnet need a global route header.
    pub needs_grh: bool,
    /// In bytes.
    pub mtu: u32,
    pub max_message: usize,
    /// The data rate, or 0 if it is unknown.
    pub speed_mbps: u64,
    /// The entries that are in use.
    pub gids: Vec<Gid>,
    /// By index, with the unused entries.
    pub pkeys: Vec<u16>,
    /// The Ethernet or IPoIB interface.
    pub interface: Option<String>,
    pub numa_node: Option<u32>,
    /// The directory of the PCI function in sysfs.
    pub pci_path: Option<PathBuf>,
}

/// Every port that answers, also those that are down.
pub fn ports(device: &Arc<Device>) -> Vec<RdmaPort> {
    let count = if device.lineage.is_inherited() { 0 } else { device.attr.phys_port_cnt };
    (1..=count).filter_map(|number| RdmaPort::query(device, number)).collect()
}

impl RdmaPort {
    fn query(device: &Arc<Device>, number: u8) -> Option<Self> {
        let name = format!("{}:{number}", device.name);
        let mut attr = ibv_port_attr::default();
        // SAFETY: the context is open, and `attr` is writable.
        let code = unsafe { device.verbs.query_port(device.context, number, &mut attr) };
        if code != 0 {
            log!(DEBUG, "cannot query {name}: {}", io::Error::from_raw_os_error(code));
            return None;
        }
        let directory = Path::new("/sys/class/infiniband").join(&device.name);
        let ethernet = u32::from(attr.link_layer) == IBV_LINK_LAYER_ETHERNET;
        let table = gid::Table { device, directory: &directory, port: number, ethernet };
        let gids = table.read(attr.gid_tbl_len);
        let interface = gids.iter().find_map(|gid| gid.interface.clone());
        let pci_path = sysfs::pci_function(&directory);
        Some(Self {
            device: device.clone(),
            number,
            name,
            active: matches!(attr.state, IBV_PORT_ACTIVE | IBV_PORT_ACTIVE_DEFER),
            ethernet,
            lid: attr.lid,
            needs_grh: ethernet || u32::from(attr.flags) & IB_UVERBS_QPF_GRH_REQUIRED != 0,
            mtu: mtu_bytes(attr.active_mtu).unwrap_or(256),
            max_message: attr.max_msg_sz as usize,
            speed_mbps: speed_mbps(attr.active_width, attr.active_speed, ethernet),
            gids,
            pkeys: (0..attr.pkey_tbl_len).map(|index| pkey(device, number, index)).collect(),
            interface: interface.or_else(|| sysfs::interface(&directory, number)),
            numa_node: pci_path.as_deref().and_then(sysfs::numa_node),
            pci_path,
        })
    }

    /// Whether a set has it: by its own name, its device's or its interface's.
    pub fn is_in(&self, set: &DeviceSet) -> bool {
        let names = [Some(&self.name), Some(&self.device.name), self.interface.as_ref()];
        set.contains_any(names.into_iter().flatten())
    }

    /// The GIDs to send from, best first, or only the one at the `forced` index.
    pub fn usable_gids(&self, forced: Option<u8>) -> Vec<&Gid> {
        gid::usable(&self.gids, forced)
    }

    /// The index and value of the `wanted` partition key, whatever its membership bit, or else of
    /// the first valid one. Full membership is preferred.
    pub fn pkey_index(&self, wanted: Option<u16>) -> Result<(u16, u16)> {
        choose_pkey(&self.pkeys, wanted).ok_or_else(|| {
            let name = &self.name;
            let Some(wanted) = wanted else {
                return error!(Unreachable, "{name} is in no partition: is a subnet manager up?");
            };
            let valid = Vec::from_iter(self.valid_pkeys().map(|(_, key)| format!("{key:#06x}")));
            error!(
                InvalidInput,
                "{name} has no partition key {wanted:#06x} (rdma_pkey): it has [{}]",
                valid.join(", ")
            )
        })
    }

    /// The partition keys that are in use, each after its index.
    pub fn valid_pkeys(&self) -> impl Iterator<Item = (u16, u16)> {
        valid_pkeys(&self.pkeys)
    }
}

/// The bytes that an `ibv_mtu` stands for.
pub fn mtu_bytes(code: ibv_mtu) -> Option<u32> {
    (IBV_MTU_256..=IBV_MTU_4096).contains(&code).then(|| 128 << code)
}

/// Zero, which marks an unused entry, if it cannot be read.
fn pkey(device: &Device, port: u8, index: u16) -> u16 {
    let mut key = 0;
    // SAFETY: the context is open, and `key` is writable.
    let code =
        unsafe { (device.verbs.ibv_query_pkey)(device.context, port, index.into(), &mut key) };
    if code == 0 { u16::from_be(key) } else { 0 }
}

fn valid_pkeys(table: &[u16]) -> impl Iterator<Item = (u16, u16)> {
    (0..=u16::MAX).zip(table.iter().copied()).filter(|(_, key)| key & !FULL_MEMBER != 0)
}

fn choose_pkey(table: &[u16], wanted: Option<u16>) -> Option<(u16, u16)> {
    valid_pkeys(table)
        .filter(|(_, key)| wanted.is_none_or(|wanted| (wanted ^ key) & !FULL_MEMBER == 0))
        .min_by_key(|(_, key)| key & FULL_MEMBER == 0)
}

fn speed_mbps(width: u8, speed: u8, ethernet: bool) -> u64 {
    let lanes = match width {
        1 => 1,
        2 => 4,
        4 => 8,
        8 => 12,
        16 => 2,
        _ => 0,
    };
    // InfiniBand's names count the line code's bits up to FDR. An Ethernet driver picks the name
    // that is nearest to its data rate.
    let (infiniband, named) = match speed {
        1 => (2_000, 2_500),       // SDR
        2 => (4_000, 5_000),       // DDR
        4 => (8_000, 10_000),      // QDR
        8 => (10_000, 10_000),     // FDR10
        16 => (13_636, 14_000),    // FDR
        32 => (25_000, 25_000),    // EDR
        64 => (50_000, 50_000),    // HDR
        128 => (100_000, 100_000), // NDR
        _ => (0, 0),
    };
    lanes * if ethernet { named } else { infiniband }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn speeds_are_data_rates() {
        let four_lanes = [1, 2, 4, 8, 16, 32, 64, 128].map(|speed| speed_mbps(2, speed, false));
        assert_eq!(four_lanes, [8000, 16_000, 32_000, 40_000, 54_544, 100_000, 200_000, 400_000]);
        assert_eq!(speed_mbps(16, 64, false), 100_000);
        assert_eq!(speed_mbps(2, 4, true), 40_000);
        assert_eq!([speed_mbps(3, 4, false), speed_mbps(2, 0, false)], [0, 0]);
    }

    #[test]
    fn only_five_codes_are_mtus() {
        assert_eq!([0, 1, 5, 6, 99].map(mtu_bytes), [None, Some(256), Some(4096), None, None]);
    }

    #[test]
    fn full_membership_is_preferred_but_not_needed() {
        let table = [0, 0x8000, 0x7fff, 0x0002, 0x8001, 0x8002];
        assert_eq!(choose_pkey(&table, None), Some((4, 0x8001)));
        assert_eq!(choose_pkey(&table[..4], None), Some((2, 0x7fff)));
        assert_eq!(choose_pkey(&table[..2], None), None);
        assert_eq!(choose_pkey(&table, Some(2)), Some((5, 0x8002)));
        assert_eq!(choose_pkey(&table, Some(0xffff)), Some((2, 0x7fff)));
        for absent in [0, 0x8000, 3] {
            assert_eq!(choose_pkey(&table, Some(absent)), None);
        }
    }
}
