//! What only sysfs knows of a device: where it is plugged in, and its network interfaces.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

/// An attribute, without its line end.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().into())
}

/// Whether a directory is named like `0000:3b:00.1`.
pub fn is_pci_function(name: &OsStr) -> bool {
    let parts = Vec::from_iter(name.to_str().unwrap_or_default().split([':', '.']));
    parts.len() == 4 && parts.iter().all(|part| u32::from_str_radix(part, 16).is_ok())
}

/// The PCI function of the device in `directory`. A subfunction lies below its own.
pub fn pci_function(directory: &Path) -> Option<PathBuf> {
    let parent = directory.join("device").canonicalize().ok()?;
    parent.ancestors().find(|path| path.file_name().is_some_and(is_pci_function)).map(Into::into)
}

/// `None` also where the firmware names no node, which sysfs shows as -1.
pub fn numa_node(pci_function: &Path) -> Option<u32> {
    read(pci_function.join("numa_node"))?.parse().ok()
}

/// The interface of a port whose GIDs name none: IPoIB, or RoCE without addresses.
pub fn interface(directory: &Path, port: u8) -> Option<String> {
    let Ok(interfaces) = fs::read_dir(directory.join("device/net")) else {
        // A software device names the interface that it runs over.
        return read(directory.join("parent"));
    };
    let from_zero = port.checked_sub(1)?.to_string();
    let of_port = |path: &PathBuf| read(path.join("dev_port")).is_some_and(|it| it == from_zero);
    let paths = interfaces.flatten().map(|entry| entry.path()).filter(of_port);
    // The interfaces of further partitions have a parent.
    let first = paths.min_by_key(|path| (path.join("parent").exists(), path.clone()))?;
    Some(first.file_name()?.to_string_lossy().into_owned())
}

/// A made-up tree of files, removed when dropped.
#[cfg(test)]
pub struct Tree(pub PathBuf);

#[cfg(test)]
impl Tree {
    pub fn new() -> Self {
        let id = u64::from_ne_bytes(plait_base::os::random().unwrap());
        Self(std::env::temp_dir().canonicalize().unwrap().join(format!("plait-sysfs-{id:x}")))
    }

    pub fn put(&self, path: &str, line: &str) {
        let path = self.0.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{line}\n")).unwrap();
    }
}

#[cfg(test)]
impl Drop for Tree {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subfunction_is_where_its_function_is() {
        let (tree, function) = (Tree::new(), "pci0000:3a/0000:3a:00.0/0000:3b:00.1");
        tree.put(&format!("{function}/mlx5_core.sf.2/sfnum"), "2");
        tree.put("mlx5_2/node_type", "1: CA");
        let (directory, found) = (tree.0.join("mlx5_2"), tree.0.join(function));
        assert_eq!(pci_function(&directory), None);
        std::os::unix::fs::symlink(found.join("mlx5_core.sf.2"), directory.join("device")).unwrap();
        assert_eq!(pci_function(&directory).as_ref(), Some(&found));
        for (shown, node) in [("1", Some(1)), ("-1", None)] {
            tree.put(&format!("{function}/numa_node"), shown);
            assert_eq!(numa_node(&found), node);
        }
    }

    #[test]
    fn each_port_has_its_own_interface() {
        let tree = Tree::new();
        tree.put("parent", "eth0");
        assert_eq!(interface(&tree.0, 1).as_deref(), Some("eth0"));
        for (name, port) in [("ib0", "0"), ("ib1", "1"), ("child", "1")] {
            tree.put(&format!("device/net/{name}/dev_port"), port);
        }
        tree.put("device/net/child/parent", "ib1");
        let found = [1, 2, 3].map(|port| interface(&tree.0, port));
        assert_eq!(found, [Some("ib0".into()), Some("ib1".into()), None]);
    }
}
