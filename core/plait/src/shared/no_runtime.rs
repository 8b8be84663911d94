//! What stands in for `runtime.rs` without tokio.

use super::hub::{Guard, Hub};
use crate::Result;
use plait_base::clock::Nanos;
use std::task::{Context, Poll};

#[inline]
pub fn cooperate<T>(
    cx: &mut Context<'_>,
    poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
) -> Poll<T> {
    poll(cx)
}

#[inline]
pub fn charge(_spun: Nanos) {}

pub fn give_way(cx: &mut Context<'_>) {
    cx.waker().wake_by_ref();
}

pub fn is_current() -> bool {
    false
}

pub fn ensure_driver<'a>(_hub: &'a Hub, _state: Guard<'a>) -> Result<Guard<'a>> {
    Err(super::undriven())
}
