//! Processes for tests: fresh ones, forked ones, and ones that are denied a system call.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

const MODE: &str = "PLAIT_TEST_USERFAULTFD";

/// Runs the test of this name again in new processes, where this calls `test`.
pub fn alone(name: &str, test: impl FnOnce(bool)) {
    if let Ok(mode) = std::env::var(MODE) {
        // SAFETY: the call takes no pointer. Its signal ends a test that has deadlocked.
        unsafe { libc::alarm(120) };
        if mode == "denied" {
            deny(libc::SYS_userfaultfd);
        }
        return test(host_can_watch());
    }
    let name = name.split_once("::").unwrap().1;
    for mode in ["allowed", "denied"] {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let run = command.args(["--exact", name, "--nocapture"]).env(MODE, mode).output().unwrap();
        let [out, err] = [&run.stdout, &run.stderr].map(|text| String::from_utf8_lossy(text));
        assert!(out.contains(" 1 passed"), "userfaultfd {mode}: {}\n{out}{err}", run.status);
    }
}

/// Found out apart from the code under test, which could otherwise pass by never watching.
fn host_can_watch() -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split(['.', '-']).take(2).flat_map(str::parse).collect();
    let mut api = [0xAA_u64, 0, 0];
    // SAFETY: the request takes three words, and the descriptor is our own or invalid.
    unsafe {
        let fd = libc::syscall(libc::SYS_userfaultfd, 1) as libc::c_int;
        libc::ioctl(fd, libc::_IOWR::<[u64; 3]>(0xAA, 0x3F), api.as_mut_ptr());
        libc::close(fd);
    }
    let (write_protect, since_5_18) = (api[1] & 1 != 0, api[1] & 1 << 11 != 0);
    write_protect && (since_5_18 || version[..] >= [5, 15][..])
}

/// Makes a system call fail in this thread and in those that it starts.
pub fn deny(call: libc::c_long) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the program outlives the call, which copies it.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

/// Runs `child` on `inherited` in a forked child, which must not panic. Gives that back.
pub fn forked<T>(inherited: T, child: impl FnOnce(T)) -> T {
    let mut status = -1;
    // SAFETY: the process's other threads sleep, and the child never returns.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(catch_unwind(AssertUnwindSafe(|| child(inherited))).is_err().into()),
            pid => libc::waitpid(pid, &mut status, 0),
        };
    }
    assert_eq!(status, 0, "the child failed");
    inherited
}
