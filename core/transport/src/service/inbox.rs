//! What other threads hand to the service thread: new tasks and wake-ups.

use super::executor::LocalFuture;
use plait_base::os::{Bell, Lineage};
use plait_base::slab::Key;
use plait_base::{Result, lock};
use std::mem;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Wake, Waker};

pub(super) enum Job {
    Start(Box<dyn FnOnce() -> LocalFuture + Send>),
    Poll(Key),
}

pub(super) struct Inbox {
    pub bell: Bell,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    jobs: Vec<Job>,
    asleep: bool,
    stopped: bool,
}

impl Inbox {
    pub fn new() -> Result<Self> {
        Ok(Self { bell: Bell::new()?, state: Mutex::default() })
    }

    fn push(&self, job: Job) {
        let mut state = lock(&self.state);
        if state.stopped {
            // The job is dropped after the lock, since dropping it may wake a task.
            return;
        }
        state.jobs.push(job);
        let asleep = mem::take(&mut state.asleep);
        drop(state);
        if asleep {
            self.bell.ring();
        }
    }

    pub fn stop(&self) {
        lock(&self.state).stopped = true;
        self.bell.ring();
    }

    /// Swaps the waiting jobs into the empty `jobs`. False once the thread is to stop.
    pub fn take(&self, jobs: &mut Vec<Job>) -> bool {
        let mut state = lock(&self.state);
        mem::swap(&mut state.jobs, jobs);
        !state.stopped
    }

    /// Asks for the bell at the next job. False if one is waiting already.
    pub fn doze(&self) -> bool {
        let mut state = lock(&self.state);
        state.asleep = state.jobs.is_empty() && !state.stopped;
        state.asleep
    }

    pub fn rise(&self) {
        lock(&self.state).asleep = false;
    }
}

/// Starts tasks on the service thread, from any thread. It does not keep the thread alive.
#[derive(Clone)]
pub(crate) struct Spawner {
    inbox: Weak<Inbox>,
    lineage: Lineage,
}

impl Spawner {
    pub(super) fn new(inbox: &Arc<Inbox>) -> Self {
        Self { inbox: Arc::downgrade(inbox), lineage: Lineage::current() }
    }

    /// Calls `make` on the service thread and runs its future there. Tasks start in the order
    /// spawned. If the thread has stopped, or we are in a forked child, `make` is dropped instead.
    pub fn spawn<F>(&self, make: impl FnOnce() -> F + Send + 'static)
    where
        F: Future<Output = ()> + 'static,
    {
        self.push(Job::Start(Box::new(|| Box::pin(async { make().await }))));
    }

    pub(super) fn waker(&self, task: Key) -> Waker {
        Arc::new(TaskWaker { spawner: self.clone(), task }).into()
    }

    fn push(&self, job: Job) {
        if !self.lineage.is_inherited()
            && let Some(inbox) = self.inbox.upgrade()
        {
            inbox.push(job);
        }
    }
}

struct TaskWaker {
    spawner: Spawner,
    task: Key,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.spawner.push(Job::Poll(self.task));
    }
}
