//! The thread that copies a userfaultfd's events into journals.
//!
//! Whoever unmaps watched memory sleeps until this thread has read of it, and may hold any lock
//! meanwhile, the allocator's included. So this thread takes no lock and never allocates or frees
//! while anything can be watched.

use super::journal::{Change, Journal};
use super::userfault::{Event, Userfault};
use plait_base::os::{Bell, Pages, with_signals_blocked};
use plait_base::{Error, Result, clock, error};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// What the thread shares with the rest of the process.
pub struct Feed {
    pub userfault: Userfault,
    /// Every change.
    pub changes: Journal,
    /// Those changes again that were written down before they happened.
    pub discards: Journal,
    /// Odd while the thread may have read events that are not in the journals.
    phase: AtomicU64,
    /// Whether the kernel owned up to a change while its event waited.
    proven: AtomicBool,
    /// Rung at the next change, if that is wanted.
    pub changed: Bell,
    pub wants_ring: AtomicBool,
    stop: Bell,
}

impl Feed {
    /// Waits until the journals have every event that has been read. Reading lets the thread that
    /// made the change go on, so that one can get here first.
    pub fn await_journals(&self) {
        let phase = self.phase.load(SeqCst);
        if phase % 2 == 1 {
            wait_until(|| self.phase.load(SeqCst) != phase);
        }
    }

    fn run(&self) {
        self.phase.fetch_add(1, SeqCst);
        loop {
            let mut fds = [
                PollFd::new(&self.userfault, PollFlags::IN),
                PollFd::new(&self.stop, PollFlags::IN),
            ];
            if poll(&mut fds, None).is_err() {
                // Nothing that makes it fail lasts, and giving up would hang the program.
                thread::sleep(Duration::from_millis(1));
                continue;
            }
            let [events, stop] = fds.map(|fd| fd.revents());
            if stop == PollFlags::IN {
                // A thread frees memory and discards its stack as it ends, and those may be watched.
                return self.userfault.shut(self.stop.as_fd());
            } else if events != PollFlags::IN || !self.copy_events() {
                // The program has closed the descriptor, and `is_changing` now always says yes.
                return;
            }
        }
    }

    fn copy_events(&self) -> bool {
        if self.changes.end() == 0 {
            self.proven.store(self.userfault.is_changing(), SeqCst);
        }
        self.phase.fetch_add(1, SeqCst);
        let read = self.userfault.read(|event| {
            let change = |range, arrival| Change { range, time: clock::now(), arrival };
            match event {
                Event::Unmapped(range) => self.changes.push(&change(range, false)),
                Event::Discarding(range) => {
                    // In this order, so that whoever starts behind the change finds the discard.
                    let change = change(range, false);
                    self.discards.push(&change);
                    self.changes.push(&change);
                }
                Event::Moved { from, to } => {
                    self.changes.push(&change(from, false));
                    self.changes.push(&change(to, true));
                }
            }
        });
        self.phase.fetch_add(1, SeqCst);
        if self.wants_ring.swap(false, SeqCst) {
            self.changed.ring();
        }
        matches!(read, Ok(()) | Err(Errno::AGAIN | Errno::INTR))
    }
}

/// Waits for a few instructions of another thread. Yielding is not enough if that has less priority.
fn wait_until(done: impl Fn() -> bool) {
    let mut yields = 0..64;
    while !done() {
        match yields.next() {
            Some(_) => thread::yield_now(),
            None => thread::sleep(Duration::from_micros(50)),
        }
    }
}

/// The thread. Dropping this joins it, which must not be done in a forked child.
pub struct Reader {
    feed: Arc<Feed>,
    thread: Option<JoinHandle<()>>,
}

impl Reader {
    pub fn start() -> Result<Self> {
        let feed = Arc::new(Feed {
            userfault: Userfault::open()?,
            changes: Journal::new(),
            discards: Journal::new(),
            phase: AtomicU64::new(1),
            proven: AtomicBool::new(false),
            changed: Bell::new()?,
            wants_ring: AtomicBool::new(false),
            stop: Bell::new()?,
        });
        let theirs = feed.clone();
        let builder = thread::Builder::new().name("plait-memory".into());
        let thread = with_signals_blocked(|| builder.spawn(move || theirs.run()))
            .map_err(|cause| Error::os("start the thread that watches memory", cause))?;
        let reader = Self { feed, thread: Some(thread) };
        // A thread allocates as it starts, so nothing may be watched until it runs our code.
        reader.await_journals();
        reader.rehearse().map(|()| reader)
    }

    /// Unmaps a watched page, to see that this kernel does what freshness rests on.
    fn rehearse(&self) -> Result<()> {
        let page = Pages::map(None, Pages::size(), None, true)?;
        let start = page.base().as_ptr() as usize;
        let quiet = self.userfault.register(&(start..start + Pages::size()))
            && !self.userfault.is_changing();
        drop(page);
        self.await_journals();
        if quiet && self.proven.load(SeqCst) && self.changes.end() == 1 {
            Ok(())
        } else {
            Err(error!(Unsupported, "this kernel's userfaultfd does not report unmapping in time"))
        }
    }
}

impl Deref for Reader {
    type Target = Feed;

    fn deref(&self) -> &Feed {
        &self.feed
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.stop.ring();
        _ = self.thread.take().map(JoinHandle::join);
    }
}
