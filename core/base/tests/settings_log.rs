//! The `log_level` setting. It holds for a whole process, so each case runs in a process of its own.

use std::process::{Command, Stdio};
use std::{env, io};

use plait_base::settings::Settings;

/// Runs the first test in a child, and gives its process id and what it wrote to stderr.
fn run(level: &str, stderr: Stdio) -> (u32, String) {
    let child = Command::new(env::current_exe().unwrap())
        .args(["--exact", "logging_leaves_the_subscriber_to_the_application", "--nocapture"])
        .env("PLAIT_LOG_LEVEL", level)
        .stdout(Stdio::null())
        .stderr(stderr)
        .spawn()
        .unwrap();
    let (pid, output) = (child.id(), child.wait_with_output().unwrap());
    assert!(output.status.success(), "{output:?}");
    (pid, String::from_utf8(output.stderr).unwrap())
}

/// The other tests run this in a child process, with a level.
#[test]
fn logging_leaves_the_subscriber_to_the_application() {
    let level = Settings::from_env().unwrap().values().log_level;
    if level.is_some() {
        // SAFETY: no handler is installed. This is how a C program starts.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        // As in a child that was forked while another thread was printing.
        std::thread::spawn(|| std::mem::forget(io::stderr().lock())).join().unwrap();
    }
    plait_base::log::init(level);
    assert!(!tracing::dispatcher::has_been_set());
    tracing::error!("the application's own");
    plait_base::log!(INFO, "shown");
    plait_base::log!(DEBUG, "hidden");
}

#[test]
fn off_prints_nothing() {
    assert_eq!(run("off", Stdio::piped()).1, "");
}

#[test]
fn lines_carry_the_pid() {
    let (pid, text) = run("info", Stdio::piped());
    assert!(text.contains(&format!("[{pid}]")) && text.ends_with("shown\n"), "{text}");
    assert_eq!(text.lines().count(), 1, "{text}");
}

#[test]
fn a_stderr_with_no_reader_is_harmless() {
    let (_, writer) = io::pipe().unwrap();
    run("info", writer.into());
}
