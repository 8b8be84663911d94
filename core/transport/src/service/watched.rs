//! Waiting for descriptors.

use super::executor::{self, Executor};
use super::notify::Notify;
use plait_base::Result;
use plait_base::os::Epoll;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;

pub(super) struct Sources {
    pub epoll: Epoll,
    by_fd: RefCell<HashMap<RawFd, Rc<Edges>>>,
}

/// Whether each direction has had an edge since its last wait.
#[derive(Default)]
struct Edges {
    read: Cell<bool>,
    write: Cell<bool>,
    changed: Notify,
}

impl Sources {
    pub fn new(epoll: Epoll) -> Self {
        Self { epoll, by_fd: RefCell::default() }
    }

    pub fn fire(&self, token: u64) {
        if let Some(edges) = self.by_fd.borrow().get(&(token as RawFd)) {
            edges.read.set(true);
            edges.write.set(true);
            edges.changed.wake_all();
        }
    }
}

/// A descriptor in the service thread's epoll set. Drop this before closing the descriptor.
///
/// Waits are edge-triggered and may end for nothing: try the call, and wait if it would block.
/// Any input wakes the thread, whether or not a task waits for it, so watch a busy socket briefly.
pub(crate) struct Watched {
    fd: RawFd,
    edges: Rc<Edges>,
    executor: Rc<Executor>,
}

impl Watched {
    /// Starts watching. A descriptor that is ready already counts as an edge.
    pub fn new(fd: BorrowedFd<'_>) -> Result<Self> {
        let (executor, edges) = (executor::current(), Rc::<Edges>::default());
        executor.sources.epoll.add(fd, fd.as_raw_fd() as u64, true)?;
        executor.sources.by_fd.borrow_mut().insert(fd.as_raw_fd(), edges.clone());
        Ok(Self { fd: fd.as_raw_fd(), edges, executor })
    }

    /// Waits for input, a hang-up or an error that came since the last such wait.
    pub async fn readable(&self) {
        self.edges.changed.until(|| self.edges.read.take().then_some(())).await;
    }

    /// Waits for room, a hang-up or an error that came since the last such wait.
    pub async fn writable(&self) {
        self.edges.changed.until(|| self.edges.write.take().then_some(())).await;
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        let Sources { epoll, by_fd } = &self.executor.sources;
        let mut by_fd = by_fd.borrow_mut();
        // If the descriptor was closed first, its number may be another task's by now.
        if by_fd.get(&self.fd).is_some_and(|edges| Rc::ptr_eq(edges, &self.edges)) {
            by_fd.remove(&self.fd);
            // SAFETY: the number is only looked up in our epoll set, where it is ours or absent.
            epoll.remove(unsafe { BorrowedFd::borrow_raw(self.fd) });
        }
    }
}
