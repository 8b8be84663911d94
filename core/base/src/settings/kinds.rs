//! The kinds of single value that a setting can hold.

use std::time::Duration;

use tracing::Level;

use super::{Parsed, names, units};

/// How one type of value is read from trimmed text, written back, and described in an error.
pub(super) trait Kind<T> {
    fn parse(&self, text: &str) -> Parsed<T>;
    fn format(&self, value: &T) -> String;
    /// Completes "expected ...".
    fn accepted(&self) -> String;
}

/// Whether the kernel copies large messages straight between two local processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirectCopy {
    /// When that is measured to be faster.
    Auto,
    /// Whenever the kernel allows it.
    On,
    /// Never.
    Off,
}

pub(super) struct Size;

impl Kind<u64> for Size {
    fn parse(&self, text: &str) -> Parsed<u64> {
        units::size(text)
    }

    fn format(&self, value: &u64) -> String {
        units::format_size(*value)
    }

    fn accepted(&self) -> String {
        format!("{}, or inf", units::A_SIZE)
    }
}

pub(super) struct SizeOrAuto;

impl Kind<Option<u64>> for SizeOrAuto {
    fn parse(&self, text: &str) -> Parsed<Option<u64>> {
        if text.eq_ignore_ascii_case("auto") { Ok(None) } else { units::size(text).map(Some) }
    }

    fn format(&self, value: &Option<u64>) -> String {
        value.map_or_else(|| "auto".into(), units::format_size)
    }

    fn accepted(&self) -> String {
        format!("{}, or inf or auto", units::A_SIZE)
    }
}

pub(super) struct Time {
    pub min: Duration,
}

impl Kind<Duration> for Time {
    fn parse(&self, text: &str) -> Parsed<Duration> {
        match units::time(text)? {
            Duration::MAX => Err("it must be finite".into()),
            time if time < self.min => Err("it is too short".into()),
            time => Ok(time),
        }
    }

    fn format(&self, value: &Duration) -> String {
        units::format_time(*value)
    }

    fn accepted(&self) -> String {
        match self.min {
            Duration::ZERO => units::A_TIME.into(),
            min => format!("a time of at least {}, in {}", self.format(&min), units::TIME_UNITS),
        }
    }
}

pub(super) struct TimeOrInf {
    pub min: Duration,
}

impl Kind<Option<Duration>> for TimeOrInf {
    fn parse(&self, text: &str) -> Parsed<Option<Duration>> {
        if units::is_inf(text) { Ok(None) } else { Time { min: self.min }.parse(text).map(Some) }
    }

    fn format(&self, value: &Option<Duration>) -> String {
        value.map_or_else(|| "inf".into(), units::format_time)
    }

    fn accepted(&self) -> String {
        format!("{}, or inf", Time { min: self.min }.accepted())
    }
}

pub(super) struct Count {
    pub min: usize,
    pub max: usize,
}

impl Kind<usize> for Count {
    fn parse(&self, text: &str) -> Parsed<usize> {
        match units::count(text)? {
            count if count < self.min => Err("it is too small".into()),
            count if count > self.max => Err("it is too large".into()),
            count => Ok(count),
        }
    }

    fn format(&self, value: &usize) -> String {
        value.to_string()
    }

    fn accepted(&self) -> String {
        match *self {
            Self { min, max: usize::MAX } => format!("a whole number of at least {min}"),
            Self { min, max } => format!("a whole number from {min} to {max}"),
        }
    }
}

pub(super) struct Switch;

impl Kind<DirectCopy> for Switch {
    fn parse(&self, text: &str) -> Parsed<DirectCopy> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(DirectCopy::Auto),
            "on" | "yes" | "y" | "true" | "1" => Ok(DirectCopy::On),
            "off" | "no" | "n" | "false" | "0" => Ok(DirectCopy::Off),
            other => Err(names::unknown("choice", other, ["auto", "on", "off"])),
        }
    }

    fn format(&self, value: &DirectCopy) -> String {
        format!("{value:?}").to_ascii_lowercase()
    }

    fn accepted(&self) -> String {
        "auto, on or off".into()
    }
}

pub(super) struct LogLevel;

const LEVELS: [(&str, Option<Level>); 6] = [
    ("off", None),
    ("error", Some(Level::ERROR)),
    ("warn", Some(Level::WARN)),
    ("info", Some(Level::INFO)),
    ("debug", Some(Level::DEBUG)),
    ("trace", Some(Level::TRACE)),
];

impl Kind<Option<Level>> for LogLevel {
    fn parse(&self, text: &str) -> Parsed<Option<Level>> {
        match LEVELS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            Some(&(_, level)) => Ok(level),
            None => Err(names::unknown("level", text, LEVELS.map(|(name, _)| name))),
        }
    }

    fn format(&self, value: &Option<Level>) -> String {
        value.map_or("off", |level| level.as_str()).to_ascii_lowercase()
    }

    fn accepted(&self) -> String {
        "off, error, warn, info, debug or trace".into()
    }
}
