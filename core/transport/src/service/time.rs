//! Timers, and ways to wait for the first of two things.

use super::executor::{self, Executor};
use plait_base::clock::{self, Nanos};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};

#[derive(Default)]
pub(super) struct Timers {
    /// By time, and then by a serial number that keeps equal times apart.
    waiting: RefCell<BTreeMap<(Nanos, u64), Waker>>,
    made: Cell<u64>,
}

impl Timers {
    pub fn until_next(&self) -> Option<Nanos> {
        self.waiting.borrow().keys().next().map(|(when, _)| when.saturating_sub(clock::now()))
    }

    pub fn fire(&self) {
        let (now, mut waiting) = (clock::now(), self.waiting.borrow_mut());
        while let Some(due) = waiting.first_entry().filter(|first| first.key().0 <= now) {
            due.remove().wake();
        }
    }
}

/// Takes its entry away when dropped, so that a cancelled sleep causes no wake-up.
struct Timer(Rc<Executor>, (Nanos, u64));

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.timers.waiting.borrow_mut().remove(&self.1);
    }
}

/// Waits for `span` from the first poll, rounded up to whole milliseconds.
pub(crate) async fn sleep(span: Nanos) {
    let executor = executor::current();
    let when = clock::now().saturating_add(span);
    let serial = executor.timers.made.replace(executor.timers.made.get() + 1);
    let timer = Timer(executor, (when, serial));
    poll_fn(|cx| {
        if clock::now() >= when {
            return Poll::Ready(());
        }
        timer.0.timers.waiting.borrow_mut().insert(timer.1, cx.waker().clone());
        Poll::Pending
    })
    .await;
}

/// The output of whichever finishes first. A tie goes to `first`.
pub(crate) async fn race<T>(first: impl Future<Output = T>, second: impl Future<Output = T>) -> T {
    let (mut first, mut second) = (pin!(first), pin!(second));
    poll_fn(|cx| match first.as_mut().poll(cx) {
        Poll::Pending => second.as_mut().poll(cx),
        ready => ready,
    })
    .await
}

/// The output of `work`, or `None` if it takes longer than `span`.
pub(crate) async fn timeout<T>(span: Nanos, work: impl Future<Output = T>) -> Option<T> {
    let expiry = async {
        sleep(span).await;
        None
    };
    race(async { Some(work.await) }, expiry).await
}

/// Lets every other ready task run once.
pub(crate) async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
