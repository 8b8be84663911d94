//! The guest's links and devices: their counters, and faults that end with the test.
//!
//! Device N sits on vethN. The near side has the even ones, each cabled to the next.

use crate::kit::{Role, os, until};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{env, fs, thread};

#[track_caller]
fn assert_in_guest() {
    let is_guest = fs::exists("/run/command").unwrap_or(false)
        && fs::exists("/sys/class/infiniband").unwrap_or(false)
        && os::list("/sys/class/infiniband") == ["rxe0", "rxe1", "rxe2", "rxe3"]
        && os::list("/sys/class/net") == ["lo", "veth0", "veth1", "veth2", "veth3"]
        && read("/proc/1/cmdline").contains("/run/command");
    assert!(is_guest, "these tests change links, so they run only inside tests/tools/rdma-vm");
}

fn read(path: &str) -> String {
    fs::read_to_string(path).expect(path).trim().into()
}

/// Runs `ip` or `tc`, and gives what it printed.
#[track_caller]
fn iproute(line: &str) -> String {
    assert_in_guest();
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());
    let (program, arguments) = line.split_once(' ').unwrap();
    let output = Command::new(program).env("PATH", path).args(arguments.split(' ')).output();
    let output = output.expect("cannot run it: install iproute2");
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a test's first role, alone.
pub fn run(role: &Role) {
    static TURN: Mutex<()> = Mutex::new(());
    assert_in_guest();
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let _mender = Mender;
    role.run();
}

/// It lives in the harness, since a role that hangs is ended with no unwinding.
struct Mender;

impl Drop for Mender {
    fn drop(&mut self) {
        mend();
    }
}

/// Ends every fault.
pub fn mend() {
    let queues = iproute("tc qdisc show");
    if queues.lines().any(|it| it.contains("netem") && it.contains("dev lo ")) {
        iproute("tc qdisc del dev lo root");
    }
    let mut was_faulty = false;
    for n in 0..4 {
        if queues.lines().any(|it| it.contains("netem") && it.contains(&format!("dev veth{n} "))) {
            iproute(&format!("tc qdisc del dev veth{n} root"));
            was_faulty = true;
        }
        if read(&format!("/sys/class/net/veth{n}/operstate")) == "down" {
            iproute(&format!("ip link set dev veth{n} up"));
            was_faulty = true;
        }
    }
    if was_faulty {
        until(|| (0..4).all(is_active));
        // A look-up that met the fault would be repeated only a second later.
        iproute("ip neighbour flush all");
    }
}

fn is_active(n: usize) -> bool {
    read(&format!("/sys/class/infiniband/rxe{n}/ports/1/state")).ends_with("ACTIVE")
        && read(&format!("/sys/class/net/veth{n}/operstate")) == "up"
}

/// Makes this share of the packets vanish in both directions on a cable, 0 or 1.
pub fn lose(cable: usize, percent: u32) {
    for n in [2 * cable, 2 * cable + 1] {
        iproute(&format!("tc qdisc replace dev veth{n} root netem limit 100000 loss {percent}%"));
    }
}

/// Makes every packet of TCP vanish.
pub fn silence_sockets() {
    iproute("tc qdisc replace dev lo root netem loss 100%");
}

/// How many of a device's packets have vanished since [`lose`].
pub fn dropped(n: usize) -> u64 {
    let text = iproute(&format!("tc -s qdisc show dev veth{n}"));
    text.split_once("dropped ").unwrap().1.split_once(',').unwrap().0.parse().unwrap()
}

pub fn take_down(n: usize) {
    iproute(&format!("ip link set dev veth{n} down"));
}

/// One of the counters of each device.
pub fn counters(name: &str) -> [usize; 4] {
    // The kernel keeps showing old values for 10 ms.
    thread::sleep(Duration::from_millis(25));
    let path = |n| format!("/sys/class/infiniband/rxe{n}/ports/1/hw_counters/{name}");
    [0, 1, 2, 3].map(|n| read(&path(n)).parse().unwrap())
}

/// The bytes that each device's link has brought. TCP between the guest's addresses goes by `lo`.
pub fn arrived() -> [usize; 4] {
    [0, 1, 2, 3].map(|n| bytes_in(&format!("veth{n}")))
}

pub fn bytes_in(interface: &str) -> usize {
    read(&format!("/sys/class/net/{interface}/statistics/rx_bytes")).parse().unwrap()
}

pub fn growth(before: [usize; 4], after: [usize; 4]) -> [usize; 4] {
    [0, 1, 2, 3].map(|n| after[n] - before[n])
}
