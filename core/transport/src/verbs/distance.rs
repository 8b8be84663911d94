//! How far a port is from the CPUs of this thread.

use super::port::{RdmaPort, sysfs};
use rustix::thread::{CpuSet, sched_getaffinity};
use std::path::Path;

/// The firmware's distance from a NUMA node to itself.
const LOCAL: u32 = 10;
/// The depth of a device that is not on PCI. It is software, so any other should win a tie.
const DEEPEST: u32 = 99;

/// Smaller is nearer: 100 times the mean NUMA distance from the CPUs that the calling thread may
/// run on, plus the number of PCI bridges above the device.
pub fn distance(port: &RdmaPort) -> u32 {
    let cpus = sched_getaffinity(None).ok();
    let allowed = |cpu| cpus.is_none_or(|cpus| cpu < CpuSet::MAX_CPU && cpus.is_set(cpu));
    let numa = numa_distance(Path::new("/sys/devices/system/node"), port.numa_node, allowed);
    numa * (DEEPEST + 1) + pci_depth(port.pci_path.as_deref())
}

/// A device whose node is unknown is taken to be on all of them.
fn numa_distance(nodes: &Path, device: Option<u32>, allowed: impl Fn(usize) -> bool) -> u32 {
    let read = |path: &str| sysfs::read(nodes.join(path)).unwrap_or_default();
    let online = numbers(&read("online"));
    let device = device.map(|node| node as usize).filter(|node| online.contains(node));
    let (mut sum, mut count) = (0, 0);
    for from in &online {
        let cpus = numbers(&read(&format!("node{from}/cpulist")));
        let weight = cpus.into_iter().filter(|&cpu| allowed(cpu)).count() as u64;
        // A row has one column for each node that is online, whatever their numbers.
        for (&to, cell) in online.iter().zip(read(&format!("node{from}/distance")).split(' ')) {
            if let (true, Ok(cell)) = (device.is_none_or(|node| node == to), cell.parse::<u8>()) {
                sum += weight * u64::from(cell);
                count += weight;
            }
        }
    }
    (sum + count / 2).checked_div(count).map_or(LOCAL, |mean| mean as u32)
}

fn pci_depth(function: Option<&Path>) -> u32 {
    let bridges = |path: &Path| path.iter().filter(|name| sysfs::is_pci_function(name)).count();
    function.and_then(Path::parent).map_or(DEEPEST, |path| DEEPEST.min(bridges(path) as u32))
}

/// The members of a list such as `0-3,8`.
fn numbers(list: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    list.split(',').filter_map(range).flatten().map(usize::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use sysfs::Tree;

    /// Two sockets, numbered with a gap, and a node of memory alone.
    fn machine() -> Tree {
        let tree = Tree::new();
        tree.put("online", "0,8-9");
        for (node, cpus, row) in
            [(0, "0-1,4", "10 22 40"), (8, "2-3,5", "22 10 40"), (9, "", "40 40 10")]
        {
            tree.put(&format!("node{node}/cpulist"), cpus);
            tree.put(&format!("node{node}/distance"), row);
        }
        tree
    }

    #[test]
    fn the_distance_is_the_mean_over_the_allowed_cpus() {
        let tree = machine();
        let from = |cpus: &[usize]| {
            [0, 8].map(|node| numa_distance(&tree.0, Some(node), |cpu| cpus.contains(&cpu)))
        };
        assert_eq!(from(&[4]), [10, 22]);
        assert_eq!(from(&[2, 5]), [22, 10]);
        assert_eq!(from(&[0, 1, 4, 5]), [13, 19]);
        assert_eq!(from(&[0, 1, 2, 3, 4, 5]), [16, 16]);
    }

    #[test]
    fn what_is_unknown_gets_a_middling_or_local_distance() {
        let tree = machine();
        assert_eq!([None, Some(3)].map(|node| numa_distance(&tree.0, node, |_| true)), [24, 24]);
        assert_eq!(numa_distance(&tree.0, Some(0), |_| false), LOCAL);
        assert_eq!(numa_distance(&tree.0.join("absent"), Some(0), |_| true), LOCAL);
        assert_eq!(numbers("x,3-1,-,2-99999999999,7"), [7]);
    }

    #[test]
    fn depth_counts_bridges() {
        let depth = |path| pci_depth(Some(&Path::new("/sys/devices/pci0000:3a").join(path)));
        assert_eq!(depth("0000:3a:00.0"), 0);
        assert_eq!(depth("0000:3a:00.0/0000:3b:00.0/0000:3c:08.0/0000:3d:00.1"), 3);
        assert_eq!(pci_depth(None), DEEPEST);
    }
}
