//! The RDMA ports in `plait info`.

use super::list;
use crate::text::columns;
use plait::internal::{Gid, RdmaAtomics, RdmaPortInfo};
use serde_json::{Value, json};
use std::net::Ipv6Addr;

type Ports = plait::Result<Vec<RdmaPortInfo>>;

pub fn text(ports: &Ports) -> String {
    if let Some(reason) = why_none(ports) {
        return format!("No RDMA ports: {reason}\n");
    }
    let section = |port: &RdmaPortInfo| {
        format!("RDMA port {} ({})\n{}", port.name, state(port), columns(cells(port)))
    };
    Vec::from_iter(ports.iter().flatten().map(section)).join("\n")
}

pub fn json(ports: &Ports) -> Value {
    json!({
        "ports": Value::from_iter(ports.iter().flatten().map(port_json)),
        "unavailable": why_none(ports),
    })
}

fn why_none(ports: &Ports) -> Option<String> {
    match ports {
        Ok(ports) => ports.is_empty().then(|| "no port of any device answers".into()),
        Err(error) => Some(error.to_string()),
    }
}

fn cells(port: &RdmaPortInfo) -> Vec<[String; 2]> {
    let speed = port.speed_mbps.map(|speed| format!("{speed} Mbit/s"));
    let link = [Some(link_layer(port).into()), speed, Some(format!("MTU {}", port.mtu))];
    let mut rows = vec![
        ["link".into(), list(link.into_iter().flatten())],
        ["interface".into(), list(port.interface.clone())],
    ];
    rows.extend(port.gids.iter().map(|gid| {
        let facts = [address(gid), gid.kind.name().into()];
        [format!("GID {}", gid.index), list(facts.into_iter().chain(gid.interface.clone()))]
    }));
    let facts = [
        ("partition keys", list(port.pkeys.iter().map(|key| format!("{key:#06x}")))),
        ("NUMA node", port.numa_node.map_or("unknown".into(), |node| node.to_string())),
        ("distance", port.distance.to_string()),
        ("posting", posting(port).join(", ")),
        ("atomics", atomics(port).into()),
    ];
    rows.extend(facts.map(|(name, value)| [name.into(), value]));
    rows
}

fn port_json(port: &RdmaPortInfo) -> Value {
    let gids = port.gids.iter().map(|gid| {
        json!({
            "index": gid.index,
            "address": address(gid),
            "kind": gid.kind.name(),
            "interface": gid.interface,
        })
    });
    json!({
        "name": port.name,
        "state": state(port),
        "link_layer": link_layer(port),
        "speed_mbps": port.speed_mbps,
        "mtu": port.mtu,
        "interface": port.interface,
        "gids": Value::from_iter(gids),
        "partition_keys": port.pkeys,
        "numa_node": port.numa_node,
        "distance": port.distance,
        "posting": posting(port),
        "atomics": atomics(port),
    })
}

fn address(gid: &Gid) -> String {
    gid.ip().unwrap_or(Ipv6Addr::from(gid.raw).into()).to_string()
}

fn state(port: &RdmaPortInfo) -> &'static str {
    if port.active { "active" } else { "down" }
}

fn link_layer(port: &RdmaPortInfo) -> &'static str {
    if port.ethernet { "Ethernet" } else { "InfiniBand" }
}

fn posting(port: &RdmaPortInfo) -> &'static [&'static str] {
    if port.extended_posting { &["classic", "extended"] } else { &["classic"] }
}

fn atomics(port: &RdmaPortInfo) -> &'static str {
    match port.atomics {
        RdmaAtomics::Device => "device",
        RdmaAtomics::Global => "global",
        _ => "none",
    }
}
