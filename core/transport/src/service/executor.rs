//! The service thread's loop, and the tasks that it polls.

use super::inbox::{Inbox, Job, Spawner};
use super::time::Timers;
use super::watched::Sources;
use plait_base::os::Epoll;
use plait_base::slab::{Key, Slab};
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};

/// The bell's token. All others are descriptor numbers.
pub(super) const BELL: u64 = u64::MAX;

pub(super) type LocalFuture = Pin<Box<dyn Future<Output = ()>>>;

pub(super) struct Executor {
    pub sources: Sources,
    pub timers: Timers,
    /// A task's entry is `None` while it is being polled.
    tasks: RefCell<Slab<Option<(LocalFuture, Waker)>>>,
    spawner: Spawner,
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<Executor>>> = const { RefCell::new(None) };
}

pub(super) fn current() -> Rc<Executor> {
    CURRENT.with_borrow(Clone::clone).expect("only tasks of the service thread may call this")
}

pub(super) fn run(epoll: Epoll, inbox: &Arc<Inbox>) {
    let executor = Rc::new(Executor {
        sources: Sources::new(epoll),
        timers: Timers::default(),
        tasks: RefCell::default(),
        spawner: Spawner::new(inbox),
    });
    CURRENT.set(Some(executor.clone()));
    let (mut jobs, mut ready) = (Vec::new(), Vec::new());
    while inbox.take(&mut jobs) {
        for job in jobs.drain(..) {
            executor.poll(match job {
                Job::Start(make) => executor.insert(make()).0,
                Job::Poll(task) => task,
            });
        }
        let timeout = if inbox.doze() { executor.timers.until_next() } else { Some(0) };
        executor.sources.epoll.wait(timeout, |token| ready.push(token));
        inbox.rise();
        ready.drain(..).filter(|&token| token != BELL).for_each(|fd| executor.sources.fire(fd));
        executor.timers.fire();
    }
    let tasks = executor.tasks.borrow_mut().values_mut().filter_map(Option::take).collect();
    Vec::into_iter(tasks).for_each(|task| _ = contain(|| drop(task)));
    drop(jobs);
    CURRENT.set(None);
}

/// Keeps a panic from spreading past one task.
fn contain<T>(step: impl FnOnce() -> T) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(step));
    outcome.inspect_err(|_| plait_base::log!(ERROR, "a task of the service thread panicked")).ok()
}

impl Executor {
    fn insert(&self, future: LocalFuture) -> (Key, Waker) {
        let mut tasks = self.tasks.borrow_mut();
        let task = tasks.insert_with(|_| None);
        let waker = self.spawner.waker(task);
        tasks[task.index()] = Some((future, waker.clone()));
        (task, waker)
    }

    fn poll(&self, task: Key) {
        let entry = self.tasks.borrow_mut().get_mut(task).and_then(Option::take);
        let Some((mut future, waker)) = entry else { return };
        let polled = contain(|| future.as_mut().poll(&mut Context::from_waker(&waker)));
        if polled.is_some_and(|polled| polled.is_pending())
            && let Some(entry) = self.tasks.borrow_mut().get_mut(task)
        {
            *entry = Some((future, waker));
            return;
        }
        self.cancel(task);
        contain(|| drop(future));
    }

    fn cancel(&self, task: Key) {
        let mut tasks = self.tasks.borrow_mut();
        let entry = tasks.get(task).is_some().then(|| tasks.remove(task.index()));
        // The future may own other tasks.
        drop(tasks);
        contain(|| drop(entry));
    }
}

/// A task started by another task. Dropping this drops the task's future at once or, if the task
/// drops its own handle, at its next wait.
pub(crate) struct Task {
    key: Key,
    executor: Rc<Executor>,
}

impl Task {
    pub fn start(future: impl Future<Output = ()> + 'static) -> Self {
        let executor = current();
        let (key, waker) = executor.insert(Box::pin(future));
        waker.wake();
        Self { key, executor }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.executor.cancel(self.key);
    }
}
