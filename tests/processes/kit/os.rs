//! What a process can do to itself, and learn of itself and others.

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, Resource, Rlimit, WaitOptions};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use std::fs;
use std::os::fd::BorrowedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

pub fn any_readable(fds: &[BorrowedFd<'_>], timeout: Duration) -> bool {
    let mut fds: Vec<_> = fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let timeout = timeout.try_into().unwrap();
    rustix::io::retry_on_intr(|| poll(&mut fds, Some(&timeout))).unwrap() > 0
}

/// Lowers a limit for good, as `ulimit` does.
pub fn limit(resource: Resource, most: u64) {
    process::setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) }).unwrap();
}

/// Makes root subject to the checks that others meet. Call it before any thread is started.
pub fn drop_capabilities() {
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    set_capabilities(None, sets).unwrap();
}

/// Runs `body` in a forked child.
pub fn fork(body: impl FnOnce()) -> Pid {
    // SAFETY: glibc keeps its allocator usable in the child, and the rest is what is under test.
    match unsafe { libc::fork() } {
        0 => {
            let failed = catch_unwind(AssertUnwindSafe(body)).is_err();
            // SAFETY: this only ends the process.
            unsafe { libc::_exit(failed.into()) }
        }
        pid => Pid::from_raw(pid.max(0)).expect("cannot fork"),
    }
}

/// Waits for a forked child to succeed.
#[track_caller]
pub fn join(child: Pid) {
    let mut ended = None;
    super::until(|| {
        ended = process::waitpid(Some(child), WaitOptions::NOHANG).unwrap();
        ended.is_some()
    });
    assert_eq!(ended.unwrap().1.exit_status(), Some(0));
}

/// A field of the `status` file in a directory of /proc.
pub fn status(directory: &str, field: &str) -> String {
    let text = fs::read_to_string(format!("{directory}/status")).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.expect(field).trim().trim_end_matches(" kB").into()
}

/// A size from this process's status, in bytes.
pub fn memory(field: &str) -> usize {
    status("/proc/self", field).parse::<usize>().unwrap() << 10
}

/// The sorted names in a directory.
pub fn list(directory: &str) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

/// What all threads of a process have used. Load from others adds to neither number.
#[derive(Debug)]
pub struct Usage {
    pub sleeps: u64,
    pub cpu: Duration,
}

impl Usage {
    pub fn of(pid: Pid) -> Self {
        let tasks = format!("/proc/{}/task", pid.as_raw_pid());
        let sleeps = |id| status(&format!("{tasks}/{id}"), "voluntary_ctxt_switches");
        let sleeps = list(&tasks).iter().map(|id| sleeps(id).parse::<u64>().unwrap()).sum();
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: each call gets a place for its result.
        unsafe {
            assert_eq!(libc::clock_getcpuclockid(pid.as_raw_pid(), &mut clock), 0);
            assert_eq!(libc::clock_gettime(clock, &mut time), 0);
        }
        Self { sleeps, cpu: Duration::new(time.tv_sec as u64, time.tv_nsec as u32) }
    }

    /// Fails if the process did more since `earlier` than settle down to sleep.
    #[track_caller]
    pub fn assert_idle_since(&self, earlier: &Self) {
        let used = Self { sleeps: self.sleeps - earlier.sleeps, cpu: self.cpu - earlier.cpu };
        assert!(used.sleeps <= 10 && used.cpu < Duration::from_millis(50), "{used:?}");
    }
}
