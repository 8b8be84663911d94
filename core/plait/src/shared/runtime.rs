//! tokio: a driver task in each runtime that awaits the worker, and fairness to its other tasks.

use super::Driver;
use super::duty::Host;
use super::hub::{Guard, Hub};
use crate::{Error, Result};
use plait_base::clock::Nanos;
use plait_base::error;
use std::future::poll_fn;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;
use tokio::task::{coop, yield_now};

/// Polling for this long counts as one operation, of which tokio lets a task do 128 in a row.
const UNIT_NS: Nanos = 2_000;

/// Runs `poll` unless the task has used up its turn.
#[inline]
pub fn cooperate<T>(
    cx: &mut Context<'_>,
    poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
) -> Poll<T> {
    let turn = ready!(coop::poll_proceed(cx));
    let polled = poll(cx);
    if polled.is_ready() {
        turn.made_progress();
    }
    polled
}

/// Takes the time that a task spent polling out of its turn.
#[inline]
pub fn charge(spun: Nanos) {
    let mut cx = Context::from_waker(Waker::noop());
    for _ in (0..(spun / UNIT_NS).min(128)).take_while(|_| coop::has_budget_remaining()) {
        _ = coop::poll_proceed(&mut cx).map(|turn| turn.made_progress());
    }
}

/// Has the task polled again after the runtime's other tasks, timers and sockets.
pub fn give_way(cx: &mut Context<'_>) {
    _ = pin!(yield_now()).poll(cx);
}

pub fn is_current() -> bool {
    Handle::try_current().is_ok()
}

/// Sees to it that the current runtime drives the worker.
#[inline]
pub fn ensure_driver<'a>(hub: &'a Arc<Hub>, mut state: Guard<'a>) -> Result<Guard<'a>> {
    let runtime = Handle::try_current().map_err(|_| super::undriven())?;
    let host = Host::Tokio(runtime.id());
    if !state.duty.has_loop(host) {
        drop(state);
        start(hub, &runtime, host)?;
        state = hub.relock();
    }
    let gone = || error!(Unsupported, "the tokio runtime is shutting down, or has no I/O driver");
    if state.duty.has_loop(host) { Ok(state) } else { Err(gone()) }
}

struct Source(Driver);

impl AsRawFd for Source {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

#[cold]
fn start(hub: &Arc<Hub>, runtime: &Handle, host: Host) -> Result<()> {
    let source = Source(Driver::new(hub)?);
    let mut state = hub.relock();
    if state.duty.has_loop(host) {
        // Another task was quicker.
        return Ok(());
    }
    source.0.settle_in(&mut state, host);
    drop(state);
    // SAFETY: the driver owns its descriptor, and never replaces it.
    let register = || unsafe { AsyncFd::register_with_interest(source, Interest::READABLE) };
    // A panic is tokio's only way to say that a runtime has no I/O driver.
    let source = catch_unwind(AssertUnwindSafe(register))
        .map_err(|_| error!(Unsupported, "the tokio runtime has no I/O driver: use enable_io"))?
        .map_err(|cause| Error::os("register with the tokio runtime", cause.into_parts().1))?;
    runtime.spawn(drive(source));
    Ok(())
}

async fn drive(mut source: AsyncFd<Source>) {
    loop {
        match poll_fn(|cx| Poll::Ready(source.get_mut().0.turn_for(Some(cx.waker())))).await {
            Ok(false) => yield_now().await,
            Ok(true) if poll_fn(|cx| poll_rested(&source, cx)).await => {}
            _ => return,
        }
    }
}

/// Waits for the end of the driver's rest. False if the runtime is shutting down.
fn poll_rested(source: &AsyncFd<Source>, cx: &mut Context<'_>) -> Poll<bool> {
    match source.poll_read_ready(cx) {
        Poll::Ready(ready) => Poll::Ready(ready.map(|mut ready| ready.clear_ready()).is_ok()),
        Poll::Pending if source.get_ref().0.is_wanted() => Poll::Ready(true),
        Poll::Pending => Poll::Pending,
    }
}
