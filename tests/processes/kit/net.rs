//! Hosts made of network namespaces, and the kernel's view of their sockets.

use super::{Process, Role, hear, os, param, say};
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::process::Command;
use std::{env, fs};

/// The addresses at the two ends of the [`cable`].
pub const NEAR: &str = "10.77.0.1";
pub const FAR: &str = "10.77.0.2";

impl Role {
    /// Gives it a network namespace of its own, in which plait may use every interface.
    pub fn on_own_host(self) -> Self {
        self.unshare(&["--net"]).set_unless_set("net_devices", "").with("other_network", network())
    }
}

fn network() -> String {
    fs::read_link("/proc/self/ns/net").unwrap().display().to_string()
}

/// Runs `ip`, in a role that is [on its own host](Role::on_own_host).
#[track_caller]
pub fn ip(arguments: &str) {
    assert_ne!(network(), param::<String>("other_network"), "this network is not ours to change");
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());
    let status = Command::new("ip").env("PATH", path).args(arguments.split(' ')).status();
    assert!(status.expect("cannot run ip: install iproute2").success(), "ip {arguments}");
}

/// Starts a role on another host, which must call [`plug_in`], and joins that host to this one.
pub fn cable(far: Role) -> Process {
    cables(far, 1)
}

/// As [`cable`], with several. The nth joins two interfaces named ethN, in the subnet 10.77.N.0.
pub fn cables(far: Role, count: usize) -> Process {
    let far = far.on_own_host().start();
    far.expect("booted");
    let pid = far.pid().as_raw_pid();
    for n in 0..count {
        ip(&format!("link add name eth{n} type veth peer name eth{n} netns {pid}"));
    }
    bring_up(1, count);
    far.say(count);
    far.expect("plugged in");
    far
}

pub fn plug_in() {
    say("booted");
    bring_up(2, hear().parse().unwrap());
    say("plugged in");
}

fn bring_up(host: u8, cables: usize) {
    ip("link set dev lo up");
    for n in 0..cables {
        ip(&format!("address add 10.77.{n}.{host}/24 dev eth{n}"));
        ip(&format!("link set dev eth{n} up"));
    }
}

/// Makes all that this host sends to `address` vanish, with no sign of it to either kernel.
pub fn lose_packets_to(address: &str) {
    let n = address.split('.').nth(2).unwrap();
    ip(&format!("neighbour replace {address} lladdr 02:00:00:00:00:01 dev eth{n} nud permanent"));
}

/// How many bytes the nth cable has carried to this host, and from it.
pub fn carried(n: usize) -> [usize; 2] {
    let (table, name) = (fs::read_to_string("/proc/net/dev").unwrap(), format!("eth{n}:"));
    let line = table.lines().find_map(|line| line.trim_start().strip_prefix(&name)).unwrap();
    [0, 8].map(|column| line.split_whitespace().nth(column).unwrap().parse().unwrap())
}

/// Resets this process's one TCP connection to `address`, as a firewall might.
pub fn reset_connection_to(address: &str) {
    // SAFETY: the number is only asked about, until it proves to be the socket, which stays open.
    let borrow = |name: &String| unsafe { BorrowedFd::borrow_raw(name.parse().unwrap()) };
    let peer = |fd| SocketAddr::try_from(rustix::net::getpeername(fd).ok()??).ok();
    let open = os::list("/proc/self/fd");
    let socket = open
        .iter()
        .map(borrow)
        .find(|&fd| peer(fd).is_some_and(|peer| peer.ip().to_string() == address));
    rustix::net::connect_unspec(socket.expect("there is no such connection")).unwrap();
}

/// A line of the socket tables in /proc/net.
#[derive(Debug)]
pub struct Socket {
    pub is_wildcard: bool,
    pub listens: bool,
    pub is_established: bool,
    ports: [u16; 2],
    probes_window: bool,
}

/// The TCP and UDP sockets of this network namespace.
pub fn sockets() -> Vec<Socket> {
    let parse = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let ends = [1, 2].map(|at| fields[at].split_once(':').unwrap());
        Socket {
            is_wildcard: ends[0].0.bytes().all(|digit| digit == b'0'),
            listens: fields[3] == "0A",
            is_established: fields[3] == "01",
            ports: ends.map(|(_, port)| u16::from_str_radix(port, 16).unwrap()),
            probes_window: fields[5].starts_with("04:"),
        }
    };
    let tables = ["tcp", "tcp6", "udp", "udp6"]
        .map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap());
    tables.iter().flat_map(|table| table.lines().skip(1).map(parse)).collect()
}

/// Whether the TCP connection of `path` has output that the peer has no room for.
pub fn faces_full_window(path: &plait::Path) -> bool {
    let ports = [path.local_addr, path.peer_addr].map(|end| SocketAddr::port(&end.unwrap()));
    sockets().iter().any(|socket| socket.ports == ports && socket.probes_window)
}
