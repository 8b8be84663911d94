//! Sizes, times and counts as people type them. The arithmetic is in integers, so it is exact.

use std::time::Duration;

use super::Parsed;
use crate::{Result, error};

pub(super) const A_SIZE: &str = "a size such as 4096, 8k or 1.5 MiB";
pub(super) const A_TIME: &str = "a time such as 10us, 200 ms, 1.5s or 2 min";
pub(super) const TIME_UNITS: &str = "ns, us, ms, s, min or h";

const SIZE_UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const SECOND_NS: u64 = 1_000_000_000;
/// About 292 years: adding this to a clock's nanoseconds cannot overflow 64 bits.
const MAX_TIME_NS: u64 = i64::MAX as u64;
/// With this many digits, a fraction times any unit still fits 128 bits.
const MAX_FRACTION_DIGITS: usize = 19;
const TOO_LARGE: &str = "it is too large";

/// Reads a number of bytes such as `4096`, `8k` or `1.5 MiB`; `inf` is `u64::MAX`.
///
/// `k`, `KB` and `KiB` all mean 1024, as in UCX.
pub fn parse_size(text: &str) -> Result<u64> {
    size(text).map_err(|why| error!(InvalidInput, "bad size {text:?}: {why}; expected {A_SIZE}"))
}

/// Reads a time such as `10us`, `1.5s` or `2 min`. A bare number is seconds, and `inf` is
/// [`Duration::MAX`], which overflows when added to an `Instant`.
pub fn parse_time(text: &str) -> Result<Duration> {
    time(text).map_err(|why| error!(InvalidInput, "bad time {text:?}: {why}; expected {A_TIME}"))
}

/// Writes a size exactly, in the largest unit that divides it: `8 KiB`, `1500 B`, `inf`.
pub fn format_size(bytes: u64) -> String {
    if bytes == u64::MAX {
        return "inf".into();
    }
    let power = if bytes == 0 { 0 } else { bytes.trailing_zeros() as usize / 10 };
    format!("{} {}", bytes >> (10 * power), SIZE_UNITS[power])
}

pub(super) fn format_time(time: Duration) -> String {
    let ns = time.as_nanos();
    let (unit, scale) = [("s", SECOND_NS.into()), ("ms", 1_000_000), ("us", 1_000)]
        .into_iter()
        .find(|&(_, scale)| ns.is_multiple_of(scale))
        .unwrap_or(("ns", 1));
    format!("{}{unit}", ns / scale)
}

pub(super) fn is_inf(text: &str) -> bool {
    ["inf", "infinity"].iter().any(|word| word.eq_ignore_ascii_case(text.trim()))
}

pub(super) fn size(text: &str) -> Parsed<u64> {
    if is_inf(text) {
        return Ok(u64::MAX);
    }
    let (number, unit) = Decimal::split(text)?;
    let unit = if matches!(unit.as_str(), "" | "byte" | "bytes") { "b" } else { &unit };
    let power = SIZE_UNITS.iter().position(|name| {
        let (name, letter) = (name.to_ascii_lowercase(), name[..1].to_ascii_lowercase());
        unit == name || matches!(unit.strip_prefix(&letter), Some("" | "b" | "i") if name != "b")
    });
    match power {
        None => Err(format!("{unit:?} is not a unit of size")),
        // Even "1.000", which some write for a thousand.
        Some(0) if !number.fraction.is_empty() => Err("a number of bytes has no fraction".into()),
        Some(power) => number.times(1 << (10 * power)),
    }
}

pub(super) fn time(text: &str) -> Parsed<Duration> {
    if is_inf(text) {
        return Ok(Duration::MAX);
    }
    let (number, unit) = Decimal::split(text)?;
    let unit_ns = match unit.as_str() {
        "ns" | "nsec" => 1,
        // The micro sign and the Greek letter look the same.
        "us" | "usec" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" | "msec" => 1_000_000,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => SECOND_NS,
        "m" | "min" | "mins" | "minute" | "minutes" => 60 * SECOND_NS,
        "h" | "hr" | "hour" | "hours" => 3600 * SECOND_NS,
        _ => return Err(format!("{unit:?} is not a unit of time")),
    };
    let ns = number.times(unit_ns)?;
    if ns > MAX_TIME_NS { Err(TOO_LARGE.into()) } else { Ok(Duration::from_nanos(ns)) }
}

pub(super) fn count(text: &str) -> Parsed<usize> {
    let (number, unit) = Decimal::split(text)?;
    if !unit.is_empty() || !number.fraction.is_empty() {
        return Err("it is not a whole number".into());
    }
    number.times(1)?.try_into().map_err(|_| TOO_LARGE.into())
}

/// The digits before and after the point.
struct Decimal {
    whole: String,
    fraction: String,
}

impl Decimal {
    /// Splits text into a number and the unit after it, in lower case.
    fn split(text: &str) -> Parsed<(Self, String)> {
        let text = text.trim();
        let text = text.strip_prefix('+').unwrap_or(text);
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '_');
        let number = &text[..text.len() - unit.len()];
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if text.starts_with('-') {
            Err("it is negative".into())
        } else if unit.starts_with(',') {
            Err("a comma is ambiguous (write 1.5 or 1_500)".into())
        } else if !number.contains(|c: char| c.is_ascii_digit()) || fraction.contains('.') {
            Err("it is not a number".into())
        } else {
            let (whole, fraction) = (whole.replace('_', ""), fraction.replace('_', ""));
            Ok((Self { whole, fraction }, unit.trim_start().to_ascii_lowercase()))
        }
    }

    /// Multiplies, rounding down.
    fn times(&self, scale: u64) -> Parsed<u64> {
        let value = |digits: &str| match digits {
            "" => Ok(0),
            _ => digits.parse::<u64>().map(u128::from).map_err(|_| TOO_LARGE),
        };
        let fraction = &self.fraction[..self.fraction.len().min(MAX_FRACTION_DIGITS)];
        let scale = u128::from(scale);
        let part = value(fraction)? * scale / 10u128.pow(fraction.len() as u32);
        (value(&self.whole)? * scale + part).try_into().map_err(|_| TOO_LARGE.into())
    }
}
