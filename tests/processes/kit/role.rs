//! Roles: functions that run in a fresh copy of this program, each with its own settings.

use super::relaunch::{ENTRY, clear_settings, enter_at};
use super::{Process, SECRET, Way};
use rustix::process::geteuid;
use std::collections::BTreeMap;
use std::env;
use std::fmt::{Debug, Display};
use std::process::Command;
use std::str::FromStr;

/// A process to be started.
#[derive(Clone)]
pub struct Role {
    name: &'static str,
    body: fn(),
    variables: BTreeMap<String, String>,
    namespaces: Vec<&'static str>,
}

pub fn role(name: &'static str, body: fn()) -> Role {
    Role { name, body, variables: BTreeMap::new(), namespaces: Vec::new() }
}

/// What [`Role::with`] gave to this role or to one that started it.
#[track_caller]
pub fn param<T: FromStr<Err: Debug>>(name: &str) -> T {
    env::var(format!("PLAIT_TEST_{}", name.to_uppercase())).expect(name).parse().unwrap()
}

impl Role {
    /// Gives it a plait setting. An empty value means the default.
    pub fn set(mut self, setting: &str, value: impl Display) -> Self {
        self.variables.insert(format!("PLAIT_{}", setting.to_uppercase()), value.to_string());
        self
    }

    /// Gives it a variable that is not plait's.
    pub fn export(mut self, name: &str, value: impl Display) -> Self {
        self.variables.insert(name.into(), value.to_string());
        self
    }

    /// As [`set`](Self::set), but an earlier value stands.
    pub fn set_unless_set(self, setting: &str, value: impl Display) -> Self {
        let is_set = self.variables.contains_key(&format!("PLAIT_{}", setting.to_uppercase()));
        if is_set { self } else { self.set(setting, value) }
    }

    /// Gives it a [`param`].
    pub fn with(self, name: &str, value: impl Display) -> Self {
        self.set(&format!("test_{name}"), value)
    }

    pub fn over(self, way: Way) -> Self {
        let role = self.set("transports", way.transport).set("direct_copy", way.direct_copy);
        if way.encrypted { role.set("secret", SECRET).set("encryption", "required") } else { role }
    }

    /// Puts it in new namespaces, named by the options of `unshare`.
    pub fn unshare(mut self, options: &[&'static str]) -> Self {
        self.namespaces.extend(options);
        self
    }

    pub fn start(&self) -> Process {
        let program = env::current_exe().unwrap();
        let mut command = Command::new(&program);
        if !self.namespaces.is_empty() {
            command = Command::new("unshare");
            command.args((!geteuid().is_root()).then_some("--map-root-user"));
            command.args(&self.namespaces).arg(program);
        }
        let is_first = env::var_os(ENTRY).is_none();
        if is_first {
            clear_settings(&mut command);
            command.env("PLAIT_TEST_CONTACT", "listener");
        }
        enter_at(command.envs(&self.variables), self.body);
        Process::start(format!("{} {:?}", self.name, self.variables), command, is_first)
    }

    /// Starts it, and waits for it to succeed.
    pub fn run(&self) {
        self.start().finish();
    }

    /// Runs one copy for each way, all at once.
    pub fn run_over(&self, ways: &[Way]) {
        let copies: Vec<_> = ways.iter().map(|&way| self.clone().over(way).start()).collect();
        copies.into_iter().for_each(Process::finish);
    }
}
