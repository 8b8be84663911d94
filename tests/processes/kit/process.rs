//! A started role, which is killed and reaped however its starter ends.

use super::relaunch::Output;
use super::{PATIENCE, cues, os, until};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use std::fmt::Display;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::{net::UnixStream, process::CommandExt};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

pub struct Process {
    name: String,
    child: Child,
    cues: UnixStream,
    /// Only a test's first role has this. It leads a process group, all of which prints here.
    output: Option<Output>,
}

impl Process {
    pub(super) fn start(name: String, mut command: Command, is_first: bool) -> Self {
        let (cues, theirs) = UnixStream::pair().unwrap();
        let output = is_first.then(|| {
            // Orphans come to us, so that they too are reaped.
            process::set_child_subreaper(Some(process::getpid())).unwrap();
            let output = Output::new();
            command.stdout(output.stdio()).stderr(output.stdio()).process_group(0);
            output
        });
        let child = command.stdin(OwnedFd::from(theirs)).spawn();
        let child = child.unwrap_or_else(|why| panic!("cannot start {command:?}: {why}"));
        Self { name, child, cues, output }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn say(&self, cue: impl Display) {
        cues::write(self.as_fd(), cue);
    }

    #[track_caller]
    pub fn hear(&self) -> String {
        cues::read(self.as_fd())
    }

    #[track_caller]
    pub fn expect(&self, cue: &str) {
        assert_eq!(self.hear(), cue, "from {}", self.name);
    }

    pub fn kill(&self) {
        process::kill_process(self.pid(), Signal::KILL).unwrap();
    }

    /// Returns when all of its threads have stopped.
    pub fn stop(&self) {
        process::kill_process(self.pid(), Signal::STOP).unwrap();
        until(|| self.is_stopped());
    }

    pub fn resume(&self) {
        process::kill_process(self.pid(), Signal::CONT).unwrap();
    }

    pub fn is_stopped(&self) -> bool {
        self.is(WaitIdOptions::STOPPED)
    }

    pub fn has_ended(&self) -> bool {
        self.is(WaitIdOptions::EXITED)
    }

    /// It is not reaped here, so its id stays safe to signal.
    fn is(&self, state: WaitIdOptions) -> bool {
        let options = state | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        process::waitid(WaitId::Pid(self.pid()), options).unwrap().is_some()
    }

    pub fn usage(&self) -> os::Usage {
        os::Usage::of(self.pid())
    }

    /// Waits for it to succeed, having printed nothing.
    pub fn finish(mut self) {
        // Longer than any wait inside, which says more when it fails.
        let give_up = Instant::now() + 3 * PATIENCE;
        while !self.has_ended() {
            assert!(Instant::now() < give_up, "{} did not end", self.name);
            thread::sleep(Duration::from_millis(5));
        }
        let status = self.child.wait().unwrap();
        assert!(status.success(), "{} failed: {status}", self.name);
        assert!(self.printed().is_empty(), "{} printed", self.name);
    }

    fn printed(&self) -> String {
        self.output.as_ref().map(Output::text).unwrap_or_default()
    }
}

/// Readable when a cue has come.
impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.cues.as_fd()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if self.output.is_some() {
            // The group's id cannot pass to strangers while we have a child in it.
            while process::waitpgid(self.pid(), WaitOptions::NOHANG).is_ok() {
                _ = process::kill_process_group(self.pid(), Signal::KILL);
                thread::sleep(Duration::from_millis(1));
            }
            eprint!("{}", self.printed());
        }
    }
}
