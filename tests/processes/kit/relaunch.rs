//! Starting a function in a fresh copy of this program, and waiting for it. The GPU tests use it too.

use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};
use rustix::process::{Signal, set_parent_process_death_signal};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

/// Anything that takes longer hangs, however loaded the machine is.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// The variable that names the function which a copy runs.
pub const ENTRY: &str = "PLAIT_TEST_ENTRY";

/// Waits for a condition that nothing signals.
#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    let give_up = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < give_up, "the condition never held");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Keeps our settings from a copy, and its traffic on loopback.
pub fn clear_settings(command: &mut Command) {
    for (name, _) in env::vars_os() {
        if ["PLAIT_", "UCX_"].iter().any(|it| name.to_string_lossy().starts_with(it)) {
            command.env_remove(name);
        }
    }
    command.env("PLAIT_NET_DEVICES", "lo");
}

/// Has a copy run `body` in place of `main`.
pub fn enter_at(command: &mut Command, body: fn()) {
    command.env(ENTRY, (body as usize).wrapping_sub(origin()).to_string());
}

/// The program is loaded at another address each time, so code is named by its distance from here.
pub fn origin() -> usize {
    ENTER as usize
}

/// A copy runs before `main`. So it has no thread, signal disposition or output of the test harness
/// or of Rust's start-up code, and looks to plait like any C program.
#[used]
#[unsafe(link_section = ".init_array")]
static ENTER: extern "C" fn() = enter;

extern "C" fn enter() {
    let Ok(entry) = env::var(ENTRY) else { return };
    set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    let address = origin().wrapping_add(entry.parse().unwrap());
    // SAFETY: the starter runs this same program, and took the distance of a `fn()`.
    let body = unsafe { std::mem::transmute::<usize, fn()>(address) };
    std::process::exit(if std::panic::catch_unwind(body).is_ok() { 0 } else { 101 });
}

/// Keeps what copies print.
pub struct Output(File);

impl Output {
    pub fn new() -> Self {
        let file = File::from(memfd_create("output", MemfdFlags::CLOEXEC).unwrap());
        fcntl_setfl(&file, OFlags::APPEND).unwrap();
        Self(file)
    }

    pub fn stdio(&self) -> Stdio {
        self.0.try_clone().unwrap().into()
    }

    pub fn text(&self) -> String {
        let bytes = fs::read(format!("/proc/self/fd/{}", self.0.as_raw_fd())).unwrap();
        String::from_utf8_lossy(&bytes).into()
    }
}
