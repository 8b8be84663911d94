//! Finds the processes that can be looked into, fetches their reports, and says why not.

use super::report::{Context, FORMAT};
use super::untrusted::Text;
use plait::internal::{Window, windows};
use plait::{Error, Result};
use plait_base::error;
use rustix::process::geteuid;
use serde::Deserialize;
use serde_json::Value;
use std::fs;

/// A process of this user, and its contexts.
pub struct Process {
    /// As we number it.
    pub pid: u32,
    pub name: Text,
    is_stopped: bool,
    windows: Vec<Window>,
}

/// From `/proc/PID/status`.
struct Status {
    name: Text,
    state: char,
    uid: u32,
    /// The process, if the number was that of one of its threads.
    pid: u32,
    /// As it numbers itself, in its own PID namespace.
    own_pid: u32,
    threads: u32,
}

impl Status {
    fn read(pid: u32) -> Option<Self> {
        let text = fs::read(format!("/proc/{pid}/status")).ok()?;
        let text = String::from_utf8_lossy(&text);
        let field = |name| text.lines().find_map(|it| it.strip_prefix(name)?.strip_prefix(":\t"));
        let pid = field("Tgid")?.parse().ok()?;
        let own_pid = field("NStgid").and_then(|it| it.split('\t').next_back()?.parse().ok());
        Some(Self {
            name: Text(field("Name")?.into()),
            state: field("State")?.chars().next()?,
            uid: field("Uid")?.split('\t').nth(1)?.parse().ok()?,
            pid,
            own_pid: own_pid.unwrap_or(pid),
            threads: field("Threads")?.parse().ok()?,
        })
    }

    /// A process whose first thread has exited is a zombie too, but lives on.
    fn has_ended(&self) -> bool {
        matches!(self.state, 'Z' | 'X') && self.threads <= 1
    }

    fn with(self, windows: &[Window]) -> Option<Process> {
        let windows =
            Vec::from_iter(windows.iter().filter(|it| it.own_pid == self.own_pid).cloned());
        let Self { pid, name, state, .. } = self;
        (!windows.is_empty()).then_some(Process { pid, name, is_stopped: state == 'T', windows })
    }
}

pub fn has_ended(pid: u32) -> bool {
    Status::read(pid).is_none_or(|it| it.has_ended())
}

impl Process {
    /// All of this user's that have a context in this network namespace.
    pub fn all() -> Result<Vec<Self>> {
        let (windows, us) = (windows()?, geteuid().as_raw());
        let entries = fs::read_dir("/proc").map_err(|cause| Error::os("list /proc", cause))?;
        let pids = entries.flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
        let ours = pids.filter_map(Status::read).filter(|it| it.uid == us);
        Ok(ours.filter_map(|it| it.with(&windows)).collect())
    }

    /// Fails as `Unreachable` if there is nothing to see, and as `AccessDenied` if it is not ours.
    pub fn find(pid: u32) -> Result<Self> {
        let status = Status::read(pid).filter(|it| !it.has_ended()).ok_or_else(|| {
            error!(
                Unreachable,
                "there is no process {pid}; `plait inspect` lists those to look into"
            )
        })?;
        let (name, them, us) = (status.name.clone(), status.uid, geteuid().as_raw());
        if them != us {
            return Err(error!(
                AccessDenied,
                "process {pid} ({name}) is user {them}'s, and only they may look into it; you are \
                 user {us}. Try: sudo -u '#{them}' plait inspect {pid}"
            ));
        }
        status.with(&windows()?).ok_or_else(|| nothing_to_see(pid, &name))
    }

    /// The report of each context, of which there is at least one. In each, `pid` is our number
    /// for the process. Fails as `TimedOut` if it is stopped.
    pub fn reports(&self) -> Result<Vec<Value>> {
        let Self { pid, name, .. } = self;
        if self.is_stopped {
            return Err(error!(
                TimedOut,
                "process {pid} ({name}) is stopped, so it cannot answer; `kill -CONT {pid}` resumes it"
            ));
        }
        let mut reports = Vec::new();
        for window in &self.windows {
            let Some(bytes) = window.look(*pid)? else { continue };
            let mut report = match serde_json::from_slice(&bytes) {
                Ok(report @ Value::Object(_)) if report["format"] == FORMAT => report,
                Err(cause) if cause.is_eof() => {
                    return Err(error!(Unreachable, "process {pid} ended while it answered"));
                }
                _ => return Err(self.unreadable(format_args!("it is not in format {FORMAT}"))),
            };
            (report["pid"], report["own_pid"]) = ((*pid).into(), window.own_pid.into());
            reports.push(report);
        }
        if reports.is_empty() { Err(nothing_to_see(*pid, name)) } else { Ok(reports) }
    }

    /// The same, parsed.
    pub fn contexts(&self) -> Result<Vec<Context>> {
        let parse = |report| Context::deserialize(report).map_err(|why| self.unreadable(why));
        self.reports()?.iter().map(parse).collect()
    }

    fn unreadable(&self, why: impl ToString) -> Error {
        let (pid, why) = (self.pid, Text(why.to_string()));
        error!(
            InvalidInput,
            "cannot read the report of process {pid}: {why}; use the command of its plait's release"
        )
    }
}

fn nothing_to_see(pid: u32, name: &Text) -> Error {
    let network = |of: &str| fs::read_link(format!("/proc/{of}/ns/net")).ok();
    if network(&pid.to_string()).is_some_and(|it| Some(it) != network("thread-self")) {
        let users = |of: &str| fs::read_link(format!("/proc/{of}/ns/user")).ok();
        let is_near = users(&pid.to_string()) == users("thread-self");
        let more = if is_near { "" } else { " --user --preserve-credentials" };
        return error!(
            Unreachable,
            "process {pid} ({name}) is in another network namespace. Look from there: \
             nsenter --target {pid} --net{more} plait inspect {pid}"
        );
    }
    error!(
        Unreachable,
        "process {pid} ({name}) has no plait context, or its setting `inspect` is off \
         (PLAIT_INSPECT); `plait inspect` lists the processes to look into"
    )
}
