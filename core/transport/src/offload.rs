//! One-sided operations that a lane's device does by itself.

use crate::Span;

/// What lets one device of a region's owner serve that region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceKey {
    /// The device's GUID.
    pub device: u64,
    /// Its key for the region.
    pub key: u32,
    /// Whether its atomics may be used there.
    pub atomics: bool,
}

impl DeviceKey {
    /// The most that a region has.
    pub const MAX: usize = 16;

    /// The address by which devices know a region. They hand a released region's key out again, so
    /// this depends on its secret `token`. Its low bits are the real address's, for huge pages.
    pub fn base(token: u64, addr: usize) -> u64 {
        const LOW: u64 = (1 << 30) - 1;
        token.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 2 & !LOW | addr as u64 & LOW
    }
}

/// What a device can do to a region. Its atomics are on 64-bit words, and fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)] // the names say it
pub enum Task {
    Put,
    Get,
    Add(u64),
    CompareSwap { expected: u64, new: u64 },
}

/// An operation for [`Lane::offload`](crate::Lane::offload).
#[derive(Clone, Copy, Debug)]
pub struct Access<'a> {
    /// What is done.
    pub task: Task,
    /// The bytes of a put or the room of a get, which are not empty; or nothing.
    pub local: Span,
    /// The id of the context that owns the region.
    pub owner: u64,
    /// The address there, from the region's [base](DeviceKey::base).
    pub addr: u64,
    /// The region's keys.
    pub keys: &'a [DeviceKey],
}

/// Whether a lane took an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Started {
    /// It did. Outcomes come in the order started, and puts take effect in that order.
    Now,
    /// Try again after the next outcome.
    Later,
    /// It has to go as frames.
    Never,
}

/// News of offloaded operations, which comes among a lane's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The oldest has taken effect at the target. An atomic gives the word's earlier value.
    Done(u64),
    /// The target's device refused the oldest.
    Refused,
    /// All that are left had no effect, and are dropped.
    Undone,
    /// One that was put off may be tried again.
    Room,
}
