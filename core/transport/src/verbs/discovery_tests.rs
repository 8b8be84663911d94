//! Discovery against the four Soft-RoCE devices of `tests/tools/rdma-vm`.

use super::device::{Device, Event};
use super::port::{GidKind, RdmaPort, Table, ports};
use super::route::{Resolved, resolve};
use super::survey::{RdmaAtomics, rdma_ports};
use crate::service::{Service, timeout};
use plait_base::settings::Values;
use plait_base::{ErrorKind, Result};
use rdma_core_sys::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(30);

fn open(name: &str) -> Arc<Device> {
    let devices = Device::open_all().expect("run this test in tests/tools/rdma-vm");
    let named = |name: &str| devices.iter().find(|device| device.name == name).cloned();
    // Tests change links, which must not happen on a real machine.
    let first = named("rxe0").expect("run this test in tests/tools/rdma-vm");
    assert_eq!(ports(&first)[0].usable_gids(None)[0].ip(), Some(ip("198.51.100.1")));
    named(name).unwrap()
}

fn port(name: &str) -> RdmaPort {
    ports(&open(name)).remove(0)
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn shell(script: &str) {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
    assert!(Command::new("sh").args(["-ec", &script]).status().unwrap().success(), "{script}");
}

fn on_service<T: Send + 'static, F: Future<Output = T> + 'static>(
    make: impl FnOnce() -> F + Send + 'static,
) -> T {
    let (service, (done, outcome)) = (Service::start(&Values::default()).unwrap(), mpsc::channel());
    service.spawner.spawn(move || async move { done.send(make().await).unwrap() });
    outcome.recv_timeout(PATIENCE).unwrap()
}

fn route(from: Option<&str>, to: &str, limit: Duration) -> Result<Resolved> {
    open("rxe0");
    let (from, to) = (from.map(ip), ip(to));
    on_service(move || resolve(from, to, limit))
}

fn await_event(device: &Device, wanted: &Event) {
    let (began, pause) = (Instant::now(), Timespec { tv_sec: 1, tv_nsec: 0 });
    while !std::iter::from_fn(|| device.next_event()).any(|event| event == *wanted) {
        assert!(began.elapsed() < PATIENCE, "no {wanted:?}");
        _ = poll(&mut [PollFd::new(&device.async_fd(), PollFlags::IN)], Some(&pause));
    }
}

#[test]
fn a_port_is_described() {
    let port = port("rxe1");
    assert_eq!((&*port.name, port.number, port.mtu), ("rxe1:1", 1, 4096));
    assert!(port.active && port.ethernet && port.needs_grh);
    assert_eq!((port.speed_mbps, port.interface.as_deref()), (10_000, Some("veth1")));
    assert!(port.max_message >= 1 << 20 && port.pci_path.is_none() && port.numa_node.is_none());
    let best = port.usable_gids(None)[0];
    assert_eq!((best.index, best.kind, best.ip()), (1, GidKind::RoceV2, Some(ip("198.51.100.2"))));
    assert_eq!(port.usable_gids(Some(0))[0].raw[8..], port.device.guid.to_be_bytes());
    assert_eq!(port.pkey_index(None).unwrap(), (0, 0xffff));
    let error = port.pkey_index(Some(5)).unwrap_err().to_string();
    assert_eq!(error, "rxe1:1 has no partition key 0x0005 (rdma_pkey): it has [0xffff]");
    assert!(port.device.pins_survive_fork());

    let info = rdma_ports().unwrap().into_iter().find(|info| info.name == port.name).unwrap();
    assert_eq!((info.distance, info.atomics), (1099, RdmaAtomics::Device));
    assert!(info.extended_posting);
}

#[test]
fn old_libraries_get_the_same_gids() {
    let port = port("rxe1");
    let directory = Path::new("/sys/class/infiniband/rxe1");
    let table = Table { device: &port.device, directory, port: 1, ethernet: true };
    for gid in &port.gids {
        assert_eq!(table.entry_from_sysfs(gid.index).as_ref(), Some(gid));
    }
}

#[test]
fn the_current_versions_of_symbols_are_loaded() {
    let verbs = open("rxe0").verbs;
    // SAFETY: the names are C strings, and the library is loaded already.
    let current = |name: &std::ffi::CStr| unsafe {
        let library = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        libc::dlvsym(library, name.as_ptr(), c"IBVERBS_1.1".as_ptr()) as usize
    };
    assert_eq!(verbs.ibv_get_device_list as usize, current(c"ibv_get_device_list"));
    assert_eq!(verbs.ibv_create_qp as usize, current(c"ibv_create_qp"));
    assert_eq!(verbs.ibv_reg_mr as usize, current(c"ibv_reg_mr"));
}

#[test]
fn memory_registers_with_an_optional_flag() {
    let (device, mut bytes) = (open("rxe0"), [0u8; 64]);
    for access in [IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING] {
        // SAFETY: the bytes outlive the region.
        unsafe {
            let region = device.verbs.reg_mr(device.pd, bytes.as_mut_ptr().cast(), 64, access);
            assert_eq!(region.as_ref().map(|region| region.length), Some(64));
            assert_eq!((device.verbs.ibv_dereg_mr)(region), 0);
        }
    }
}

#[test]
fn a_forked_child_leaves_the_device_alone() {
    let device = open("rxe0");
    // SAFETY: the child makes only calls that need no lock but the allocator's, and then exits.
    let status = unsafe {
        let (events, commands) = (device.async_fd().as_raw_fd(), (*device.context).cmd_fd);
        let child = libc::fork();
        if child == 0 {
            let closed = [events, commands].iter().all(|&fd| libc::fcntl(fd, libc::F_GETFD) < 0);
            let inert = device.next_event().is_none() && ports(&device).is_empty();
            drop(device);
            libc::_exit(i32::from(!(closed && inert)));
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!(status, 0);
    assert!(device.offers_extended_posting(), "the protection domain is gone");
}

#[test]
fn a_device_reports_its_link() {
    open("rxe0");
    shell(
        "ip link add spare0 type veth peer name spare1; ip link set spare0 up
         ip link set spare1 up; rdma link add spare type rxe netdev spare0",
    );
    let device = open("spare");
    shell("ip link set spare0 down");
    await_event(&device, &Event::PortDown(1));
    let down = ports(&device).remove(0);
    assert_eq!((down.active, down.interface.as_deref()), (false, Some("spare0")));
    shell("ip link set spare0 up");
    await_event(&device, &Event::PortChanged(1));
    // Removing a Soft-RoCE device waits until every context is closed.
    drop((down, device));
    shell("rdma link delete spare; ip link delete spare0");
}

#[test]
fn a_route_names_the_port_and_gid_of_its_source() {
    for (from, to, device) in [
        ("198.51.100.1", "198.51.100.2", "rxe0"),
        ("198.51.100.2", "::ffff:198.51.100.1", "rxe1"),
        ("203.0.113.1", "203.0.113.2", "rxe2"),
    ] {
        let found = route(Some(from), to, PATIENCE).unwrap();
        assert_eq!((&*found.device, found.port, found.mtu), (device, 1, Some(4096)));
        assert_eq!(Ipv6Addr::from(found.gid).to_canonical(), ip(from));
        assert!(found.hop_limit > 0);
    }
    assert_eq!(route(None, "203.0.113.2", PATIENCE).unwrap().device, "rxe3");
}

#[test]
fn what_has_no_route_is_unreachable() {
    for (from, to) in [
        (None, "192.0.2.1"),
        (None, "198.51.100.77"),
        (None, "fe80::1"),
        (Some("192.0.2.1"), "198.51.100.2"),
        (Some("::1"), "198.51.100.2"),
    ] {
        let error = route(from, to, Duration::from_millis(300)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unreachable, "{error}");
        assert!(error.to_string().contains(to), "{error}");
    }
}

#[test]
fn a_resolution_can_be_dropped_half_way() {
    open("rxe0");
    let silent = || resolve(None, ip("198.51.100.78"), Duration::MAX);
    assert!(on_service(move || timeout(50_000_000, silent())).is_none());
    route(None, "198.51.100.2", PATIENCE).unwrap();
}
