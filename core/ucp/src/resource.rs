//! Transports and devices under UCX's names, by which programs decide what they are running on.

use plait::{Path, Settings, info};
use plait_base::lock;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::sync::Mutex;

/// A transport and a device.
pub type Resource = [String; 2];

fn named(transport: &str, device: &str) -> Resource {
    let transport = match transport {
        "shm" => "posix",
        "rc" => "rc_verbs",
        "ud" => "ud_verbs",
        same => same,
    };
    [transport.into(), device.into()]
}

/// All that a context with these settings could use.
pub fn offered(settings: &Settings) -> Vec<Resource> {
    let (mut all, mut ports) = (Vec::new(), None);
    for transport in info::transports(settings).iter().filter(|it| it.enabled) {
        let devices = if transport.is_rdma() {
            ports
                .get_or_insert_with(|| info::usable_rdma_ports(settings).unwrap_or_default())
                .clone()
        } else if transport.attributes.crosses_hosts {
            let names = info::devices().unwrap_or_default().into_iter().map(|it| it.name);
            names.filter(|it| settings.values().net_devices.contains(it)).collect()
        } else {
            vec!["memory".into()]
        };
        all.extend(devices.iter().map(|device| named(transport.attributes.name, device)));
    }
    all
}

/// Those that a connection uses, beginning with the one that carries its messages.
pub fn used(path: &Path) -> Vec<Resource> {
    match &path.devices[..] {
        [] => vec![named(path.transport, if path.transport == "tcp" { "net" } else { "memory" })],
        devices => devices.iter().map(|device| named(path.transport, device)).collect(),
    }
}

/// A name that the program may keep for ever. A host has only a few.
pub fn lasting(name: &str) -> &'static CStr {
    static NAMES: Mutex<BTreeSet<&CStr>> = Mutex::new(BTreeSet::new());
    let (name, mut names) = (CString::new(name).unwrap_or_default(), lock(&NAMES));
    let kept = names.get(&*name).copied().unwrap_or_else(|| Box::leak(name.into()));
    names.insert(kept);
    kept
}
