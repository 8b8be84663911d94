//! Interfaces, RDMA ports and their libraries: which are there, up, and allowed by the settings.

use super::finding::{Finding, Status};
use super::limits;
use crate::local;
use plait::Settings;
use plait::info::{self, Device};
use plait::internal::{RdmaPortInfo, rdma_ports};
use rustix::net::{AddressFamily, SocketType, socket};
use std::os::fd::AsRawFd;
use std::{fs, mem};

pub fn examine(settings: &Settings) -> Vec<Finding> {
    let wants_rdma = settings.values().transports.has_rdma();
    let has_ports = local::rdma_ports(settings).is_ok();
    let mut findings = vec![limits::locked_memory(has_ports || needs_rdma(settings))];
    let (names, ports) = (interface_names(), rdma_ports().unwrap_or_default());
    match info::devices() {
        Ok(up) => findings.extend(interfaces(&names, &up, settings)),
        Err(error) => findings.push(Status::Broken.of("interfaces", error)),
    }
    findings.extend(ports.iter().map(|it| port(it, settings)));
    for name in named_devices(settings) {
        if !names.contains(&name) && !ports.iter().any(|port| port_names(port).contains(&name)) {
            let finding = Status::Broken.of("net_devices", format!("there is no device {name}"));
            findings.push(finding.mend("name an interface or a port that `plait info` lists"));
        }
    }
    if wants_rdma {
        findings.extend(libraries(settings));
    }
    findings
}

/// Whether the settings leave no other way to another host.
pub fn needs_rdma(settings: &Settings) -> bool {
    let transports = settings.values().transports;
    transports.has_rdma() && !transports.contains("tcp")
}

/// What it means that RDMA does not work.
pub fn rdma_failure(settings: &Settings) -> Status {
    let has_hardware =
        fs::read_dir("/sys/class/infiniband").is_ok_and(|mut it| it.next().is_some());
    match (needs_rdma(settings), has_hardware) {
        (true, _) => Status::Broken,
        (false, true) => Status::Limited,
        (false, false) => Status::Unused,
    }
}

/// Those that `net_devices` asks for by name.
fn named_devices(settings: &Settings) -> Vec<String> {
    let list = settings.get("net_devices").ok().filter(|it| it != "all" && !it.starts_with('^'));
    list.iter().flat_map(|list| list.split(',')).map(String::from).collect()
}

/// Also those that are down. Unlike `/sys`, this file follows the network namespace.
fn interface_names() -> Vec<String> {
    let table = fs::read_to_string("/proc/self/net/dev").unwrap_or_default();
    table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim().into())).collect()
}

fn has_carrier(name: &str) -> Option<bool> {
    let socket = socket(AddressFamily::UNIX, SocketType::DGRAM, None).ok()?;
    // SAFETY: zeroes are a valid request.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    let room = &mut request.ifr_name[..libc::IFNAMSIZ - 1];
    room.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as _);
    // SAFETY: the call fills the request's flags, which are read only if it succeeds.
    unsafe {
        let is_filled = libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFFLAGS as _, &mut request) == 0;
        is_filled.then(|| i32::from(request.ifr_ifru.ifru_flags) & libc::IFF_RUNNING != 0)
    }
}

fn interfaces(names: &[String], up: &[Device], settings: &Settings) -> Vec<Finding> {
    let (named, mut findings) = (named_devices(settings), Vec::new());
    let (mut usable, mut idle) = (Vec::new(), Vec::new());
    for name in names {
        let fault = match up.iter().find(|device| &device.name == name) {
            None => Some(("down", format!("run `ip link set {name} up`"))),
            Some(_) if has_carrier(name) == Some(false) => {
                Some(("without a carrier", "check its cable and the other end".into()))
            }
            Some(device) if device.addresses.is_empty() => {
                Some(("without an address", "give it one with `ip address add`".into()))
            }
            Some(_) => None,
        };
        match fault {
            Some((state, remedy)) if named.contains(name) => {
                let detail = format!("it is {state}, and net_devices names it");
                findings.push(Status::Broken.of(format!("interface {name}"), detail).mend(remedy));
            }
            Some((state, _)) => idle.push(format!("{name} is {state}")),
            None if settings.values().net_devices.contains(name) => usable.push(name.as_str()),
            None => idle.push(format!("{name} is not in net_devices")),
        }
    }
    if !usable.is_empty() {
        findings.push(Status::Ok.of("interfaces", usable.join(", ")));
    } else if settings.values().transports.contains("tcp") {
        let finding = Status::Limited.of("interfaces", "none is both usable and in net_devices");
        findings.push(finding.mend("for tcp, bring one up or add one to net_devices"));
    }
    if !idle.is_empty() {
        findings.push(Status::Unused.of("other interfaces", idle.join(", ")));
    }
    findings
}

/// What `net_devices` may call a port.
fn port_names(port: &RdmaPortInfo) -> Vec<String> {
    let device = port.name.split(':').next().map(String::from);
    [Some(port.name.clone()), device, port.interface.clone()].into_iter().flatten().collect()
}

fn port(port: &RdmaPortInfo, settings: &Settings) -> Finding {
    let (check, names) = (format!("port {}", port.name), port_names(port));
    if !settings.values().net_devices.contains_any(names.iter()) {
        return Status::Unused.of(check, "it is not in net_devices");
    }
    let is_named = named_devices(settings).iter().any(|name| names.contains(name));
    let failure = if is_named { Status::Broken } else { Status::Limited };
    if !port.active {
        return failure.of(check, "it is down").mend(match &port.interface {
            Some(name) if port.ethernet => {
                format!("run `ip link set {name} up`, and check its cable")
            }
            _ => "check its cable, and that a subnet manager such as opensm runs".into(),
        });
    }
    let alone = settings.clone().with("net_devices", &port.name);
    match alone.and_then(|settings| info::usable_rdma_ports(&settings)) {
        Ok(_) => Status::Ok.of(check, format!("active, MTU {}", port.mtu)),
        Err(error) => failure.of(check, error).mend(
            "give its interface an address, and compare rdma_gid_index and rdma_pkey with `plait info`",
        ),
    }
}

fn libraries(settings: &Settings) -> [Finding; 2] {
    let failure = rdma_failure(settings);
    let verbs = match rdma_core_sys::verbs() {
        Ok(_) => Status::Ok.of("libibverbs", "loaded"),
        Err(why) => failure.of("libibverbs", why),
    };
    let cm = match rdma_core_sys::cm() {
        Ok(_) => Status::Ok.of("librdmacm", "loaded"),
        Err(why) => {
            let status = if failure == Status::Unused { failure } else { Status::Limited };
            status.of("librdmacm", format!("{why}; RoCE routes go unchecked"))
        }
    };
    [verbs, cm]
}
