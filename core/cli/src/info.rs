//! `plait info`: what this build and this machine offer.

mod counters;
mod gpu;
mod rdma;

use crate::Result;
use crate::text::{bandwidth, columns};
use plait::info::{self, Device, Transport};
use plait::internal::{self, DomainAttributes};
use plait::{Setting, Settings};
use plait_base::settings::{DeviceAtomics, format_size};
use serde_json::{Value, json};
use std::io::{self, Write};

/// The ports that a transport can use, or why it has none. `None` if it needs none.
type Ports<'a> = Option<&'a plait::Result<Vec<String>>>;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// List the counters instead
    #[arg(long)]
    counters: bool,
}

pub fn run(args: &Args) -> Result<()> {
    if args.counters {
        return counters::run(args.json);
    }
    let settings = Settings::from_env()?;
    let (devices, transports) = (info::devices()?, info::transports(&settings));
    let (rdma_ports, gpus) = (internal::rdma_ports(), info::gpus());
    let usable = info::usable_rdma_ports(&settings);
    let ports_of = |transport: &Transport| transport.is_rdma().then_some(&usable);
    let mut out = io::stdout().lock();
    if args.json {
        let all = json!({
            "version": info::VERSION,
            "wire_version": info::WIRE_VERSION,
            "devices": Value::from_iter(devices.iter().map(device_json)),
            "rdma": rdma::json(&rdma_ports),
            "gpu": gpu::json(&gpus),
            "memory_types": gpu::memory_types(&gpus),
            "transports": Value::from_iter(transports.iter().map(|it| transport_json(it, ports_of(it), &settings))),
            "settings": Value::from_iter(settings.iter().map(setting_json)),
        });
        return Ok(writeln!(out, "{all:#}")?);
    }
    writeln!(out, "plait {}, wire version {}", info::VERSION, info::WIRE_VERSION)?;
    write!(out, "\nDevices\n{}", columns(devices.iter().map(device_cells)))?;
    write!(out, "\n{}", rdma::text(&rdma_ports))?;
    write!(out, "\n{}", gpu::text(&gpus))?;
    for transport in &transports {
        let ports = ports_of(transport);
        let state = match ports {
            _ if !transport.enabled => "disabled by the settings",
            Some(Err(_)) => "enabled, but not usable here",
            _ => "enabled",
        };
        writeln!(out, "\nTransport {} ({state})", transport.attributes.name)?;
        write!(out, "{}", columns(transport_cells(transport, ports, &settings)))?;
    }
    writeln!(out, "\nSettings")?;
    for Setting { name, value, source, help, .. } in settings.iter() {
        writeln!(out, "  {name} = {value} ({source})\n      {help}")?;
    }
    Ok(())
}

fn device_cells(device: &Device) -> [String; 3] {
    let facts = [
        device.loopback.then(|| "loopback".into()),
        device.mtu.map(|mtu| format!("MTU {mtu}")),
        device.speed_mbps.map(|speed| format!("{speed} Mbit/s")),
    ];
    let addresses = device.addresses.iter().map(ToString::to_string);
    [device.name.clone(), list(facts.into_iter().flatten()), list(addresses)]
}

fn transport_cells(transport: &Transport, ports: Ports, settings: &Settings) -> Vec<[String; 2]> {
    let it = transport.attributes;
    let capabilities = [
        (it.crosses_hosts, "reaches other hosts"),
        (it.direct_copy, "direct copy"),
        (it.durable, "sent frames outlive the sender"),
        (it.borrows, "sends from the caller's memory"),
    ];
    let domain = [
        (it.domain.needs_registration, "needs registration"),
        (!it.domain.needs_registration, "no registration"),
        (it.domain.remote_access, "remote access"),
    ];
    let mut costs = format!(
        "latency {} ns, {} ns a frame, {} ns a poll, {}",
        it.latency_ns,
        it.overhead_ns,
        it.poll_ns,
        bandwidth(it.bandwidth)
    );
    if it.direct_copy {
        costs += &format!(", {} ns a direct copy", it.direct_overhead_ns);
    }
    let memory = list(memory_types(&it.domain));
    let facts = [
        ("capabilities", those_true(capabilities)),
        ("largest frame", format_size(it.max_frame as u64)),
        ("cost estimates", costs),
        ("memory domain", format!("{}: {memory} memory, {}", it.domain.name, those_true(domain))),
    ];
    let protocols = transport.protocols.iter().map(|protocol| {
        [format!("from {}", format_size(protocol.from as u64)), protocol.name.into()]
    });
    let one_sided = one_sided(transport, settings)
        .map(|(memory, way)| [format!("{memory} regions"), way.into()]);
    let facts = facts.into_iter().map(|(name, value)| [name.into(), value]);
    let ports = ports.map(|ports| match ports {
        Ok(names) => ["ports".into(), names.join(", ")],
        Err(why) => ["ports".into(), format!("none: {why}")],
    });
    ports.into_iter().chain(facts).chain(protocols).chain(one_sided).collect()
}

/// How puts, gets and atomics reach each kind of region.
fn one_sided(transport: &Transport, settings: &Settings) -> [(&'static str, &'static str); 2] {
    const MAPPED: &str = "mapped: loads, stores and atomic instructions";
    const SERVED: &str = "served by the progress of the target's worker";
    if transport.is_rdma() && transport.attributes.domain.remote_access {
        let way = match settings.values().rdma_atomics {
            DeviceAtomics::Auto => "if pinned, devices do puts and gets, and global atomics",
            DeviceAtomics::On => "if pinned, devices do puts, gets and the atomics that they have",
            DeviceAtomics::Off => "if pinned, devices do puts and gets, but no atomics",
        };
        return [("allocated", way), ("registered", way)];
    }
    let allocated = if transport.attributes.crosses_hosts { SERVED } else { MAPPED };
    [("allocated", allocated), ("registered", SERVED)]
}

fn those_true<const N: usize>(facts: [(bool, &str); N]) -> String {
    list(facts.into_iter().filter(|fact| fact.0).map(|fact| fact.1.into()))
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().reduce(|all, item| all + ", " + &item).unwrap_or_else(|| "none".into())
}

fn memory_types(domain: &DomainAttributes) -> Vec<String> {
    domain.memory_types.iter().map(ToString::to_string).collect()
}

fn device_json(device: &Device) -> Value {
    json!({
        "name": device.name,
        "addresses": device.addresses,
        "loopback": device.loopback,
        "mtu": device.mtu,
        "speed_mbps": device.speed_mbps,
    })
}

fn transport_json(transport: &Transport, ports: Ports, settings: &Settings) -> Value {
    let it = transport.attributes;
    let protocols = transport.protocols.iter().enumerate().map(|(index, protocol)| {
        let below = transport.protocols.get(index + 1).map(|next| next.from);
        json!({ "from": protocol.from, "below": below, "name": protocol.name })
    });
    json!({
        "name": it.name,
        "enabled": transport.enabled,
        "usable": transport.enabled && ports.is_none_or(|ports| ports.is_ok()),
        "ports": ports.map(|ports| ports.as_deref().unwrap_or_default()),
        "unavailable": ports.and_then(|ports| Some(ports.as_ref().err()?.to_string())),
        "capabilities": {
            "crosses_hosts": it.crosses_hosts,
            "direct_copy": it.direct_copy,
            "durable": it.durable,
            "borrows": it.borrows,
        },
        "limits": { "max_frame": it.max_frame, "max_header": plait::MAX_HEADER },
        "costs": {
            "latency_ns": it.latency_ns,
            "overhead_ns": it.overhead_ns,
            "poll_ns": it.poll_ns,
            "bytes_per_second": it.bandwidth,
            "direct_overhead_ns": it.direct_copy.then_some(it.direct_overhead_ns),
        },
        "domain": {
            "name": it.domain.name,
            "memory_types": memory_types(&it.domain),
            "needs_registration": it.domain.needs_registration,
            "remote_access": it.domain.remote_access,
        },
        "protocols": Value::from_iter(protocols),
        "one_sided": Value::from_iter(one_sided(transport, settings)),
    })
}

fn setting_json(setting: Setting) -> Value {
    json!({
        "name": setting.name,
        "value": setting.value,
        "default": setting.default,
        "source": setting.source.to_string(),
        "help": setting.help,
    })
}
