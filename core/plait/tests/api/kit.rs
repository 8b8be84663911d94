//! Workers that one thread steps in turn.

pub use crate::ways::*;
use plait::{Buffer, Completion, Context, Endpoint, ErrorKind, Event, Filter, Incoming};
use plait::{Op, RequestId, Result, Settings, Worker};
use std::collections::HashMap;
use std::fmt::Debug;
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// A size that every transport sends by rendezvous.
pub const LARGE: usize = MIB + 13;
/// A wait that takes this long has hung.
pub const LIMIT: Duration = Duration::from_secs(20);
/// A deadline that is meant to pass.
pub const SOON: Duration = Duration::from_millis(10);

/// The index of the worker that connects, and mostly sends.
pub const A: usize = 0;
/// The index of its peer. Over `self` both name the one worker.
pub const B: usize = 1;

/// Bytes with no period, which differ for each `seed`.
pub fn noise(len: usize, seed: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let (mut bytes, mut state) = (vec![0; 65 * MIB], 1u64);
        for word in bytes.chunks_exact_mut(8) {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            word.copy_from_slice(&state.to_le_bytes());
        }
        bytes
    });
    &NOISE[seed % MIB..][..len]
}

/// Compares without printing megabytes.
#[track_caller]
pub fn assert_same(got: &[u8], wanted: &[u8]) {
    assert_eq!(got.len(), wanted.len(), "the lengths differ");
    if got != wanted {
        let at = got.iter().zip(wanted).position(|(x, y)| x != y);
        panic!("{} bytes differ first at {at:?}", got.len());
    }
}

#[track_caller]
pub fn kind<T: Debug>(result: Result<T>) -> ErrorKind {
    result.expect_err("it should have failed").kind()
}

#[track_caller]
pub fn pending(op: Op) -> RequestId {
    op.pending().unwrap_or_else(|| panic!("it should be pending: {op:?}"))
}

/// Runs `test` on a thread of this name, and returns whether it passed in time.
pub fn passes(name: String, test: impl FnOnce() + Send + 'static) -> bool {
    let (done, outcome) = mpsc::channel();
    let body = move || {
        test();
        _ = done.send(());
    };
    thread::Builder::new().name(name.clone()).spawn(body).unwrap();
    let outcome = outcome.recv_timeout(3 * LIMIT);
    assert_ne!(outcome, Err(RecvTimeoutError::Timeout), "{name} hangs");
    outcome.is_ok()
}

/// Runs a test whose calls may block, so that a hang fails it.
pub fn limited(test: impl FnOnce() + Send + 'static) {
    assert!(passes("limited".into(), test));
}

pub type Overrides = &'static [(&'static str, &'static str)];

pub fn settings(overrides: &[(&str, &str)]) -> Settings {
    let loopback = Settings::default().with("net_devices", "lo").unwrap();
    let level = std::env::var("PLAIT_TEST_LOG").unwrap_or("off".into());
    let loopback = loopback.with("log_level", &level).unwrap();
    overrides.iter().fold(loopback, |all, (name, value)| all.with(name, value).unwrap())
}

pub fn worker(overrides: &[(&str, &str)]) -> Worker {
    Context::with_settings(settings(overrides)).unwrap().worker().unwrap()
}

/// Workers, and the completions that were taken as events on the way to some other event.
pub struct Net {
    pub workers: Vec<Worker>,
    /// Those of [`A`] and of the others, if a [`Way`] made them. They differ only on RDMA.
    pub contexts: Vec<Context>,
    completed: HashMap<RequestId, Completion>,
}

impl Net {
    pub fn of(workers: impl IntoIterator<Item = Worker>) -> Self {
        Self {
            workers: workers.into_iter().collect(),
            contexts: Vec::new(),
            completed: HashMap::new(),
        }
    }

    /// The context of [`B`], whose regions [`A`] reaches.
    pub fn context(&self) -> &Context {
        self.context_at(B)
    }

    pub fn context_at(&self, index: usize) -> &Context {
        &self.contexts[index]
    }

    /// Makes two workers change places.
    pub fn reverse(&mut self) {
        self.workers.reverse();
        self.contexts.reverse();
    }

    pub fn at(&mut self, index: usize) -> &mut Worker {
        let last = self.workers.len() - 1;
        &mut self.workers[index.min(last)]
    }

    pub fn a(&mut self) -> &mut Worker {
        self.at(A)
    }

    pub fn b(&mut self) -> &mut Worker {
        self.at(B)
    }

    /// Gives each worker one turn, and returns whether anything moved.
    pub fn step(&mut self) -> bool {
        self.workers.iter_mut().fold(false, |moved, worker| worker.progress() | moved)
    }

    #[track_caller]
    pub fn until<T>(&mut self, mut ready: impl FnMut(&mut Self) -> Option<T>) -> T {
        let (start, mut idle) = (Instant::now(), 0);
        loop {
            if let Some(outcome) = ready(self) {
                return outcome;
            }
            assert!(start.elapsed() < LIMIT, "the wait hangs");
            idle = if self.step() { 0 } else { idle + 1 };
            if idle > 500 {
                thread::sleep(Duration::from_micros(100));
            }
        }
    }

    /// Steps until nothing has moved for a while.
    pub fn settle(&mut self) {
        let (start, mut quiet) = (Instant::now(), 0);
        while quiet < 8 {
            assert!(start.elapsed() < LIMIT, "the workers never come to rest");
            quiet = if self.step() { 0 } else { quiet + 1 };
            if quiet > 2 {
                thread::sleep(Duration::from_millis(1));
            }
        }
    }

    /// The completion of any worker's request, if it has one.
    pub fn take(&mut self, request: RequestId) -> Option<Completion> {
        self.completed.remove(&request).or_else(|| {
            let mut owners = self.workers.iter_mut().filter_map(|it| it.test(request).ok());
            owners.next().expect("the request is stale")
        })
    }

    #[track_caller]
    pub fn wait(&mut self, op: impl Into<Op>) -> Completion {
        match op.into() {
            Op::Done(completion) => completion,
            Op::Pending(request) => self.until(|net| net.take(request)),
        }
    }

    /// Waits for success, and returns the number of bytes transferred.
    #[track_caller]
    pub fn succeeds(&mut self, op: impl Into<Op>) -> usize {
        self.wait(op).ok().unwrap().transferred()
    }

    #[track_caller]
    pub fn fails(&mut self, op: impl Into<Op>, wanted: ErrorKind) -> Buffer {
        let completion = self.wait(op);
        assert_eq!(completion.error().map(|it| it.kind()), Some(wanted), "{completion:?}");
        completion.into_buffer()
    }

    #[track_caller]
    pub fn gives(&mut self, op: impl Into<Op>, wanted: &[u8]) {
        assert_same(self.wait(op).ok().unwrap().data().unwrap(), wanted);
    }

    #[track_caller]
    pub fn stays_pending(&mut self, request: RequestId) {
        self.settle();
        let completion = self.take(request);
        assert!(completion.is_none(), "it should still be pending: {completion:?}");
    }

    /// Passes a worker's next event to `look`, unless there is none but completions.
    pub fn try_event<T>(&mut self, index: usize, look: impl FnOnce(Event) -> T) -> Option<T> {
        let index = index.min(self.workers.len() - 1);
        loop {
            match self.workers[index].next_event()? {
                Event::Completed(request, completion) => {
                    assert!(self.completed.insert(request, completion).is_none());
                }
                event => return Some(look(event)),
            }
        }
    }

    #[track_caller]
    pub fn event<T>(&mut self, index: usize, mut look: impl FnMut(Event) -> T) -> T {
        self.until(|net| net.try_event(index, &mut look))
    }

    #[track_caller]
    pub fn no_event(&mut self, index: usize) {
        self.settle();
        assert_eq!(self.try_event(index, |event| format!("{event:?}")), None);
    }

    #[track_caller]
    pub fn incoming(&mut self, index: usize) -> Incoming {
        self.event(index, |event| match event {
            Event::Incoming(request) => request,
            other => panic!("expected a client, got {other:?}"),
        })
    }

    #[track_caller]
    pub fn joined(&mut self, index: usize) -> Endpoint {
        self.event(index, |event| match event {
            Event::Joined(endpoint) => endpoint,
            other => panic!("expected a worker to join, got {other:?}"),
        })
    }

    #[track_caller]
    pub fn closed(&mut self, index: usize) -> Endpoint {
        self.event(index, |event| match event {
            Event::Closed(endpoint) => endpoint,
            other => panic!("expected an end, got {other:?}"),
        })
    }

    #[track_caller]
    pub fn failed(&mut self, index: usize) -> (Endpoint, ErrorKind) {
        self.event(index, |event| match event {
            Event::Failed(endpoint, error) => (endpoint, error.kind()),
            other => panic!("expected a failure, got {other:?}"),
        })
    }

    /// Checks that a message sent by one endpoint arrives by the other.
    #[track_caller]
    pub fn carries(&mut self, (from, near): (usize, Endpoint), (to, far): (usize, Endpoint)) {
        const TAG: u64 = 0xC0FFEE;
        let receive = self.at(to).tag_recv(Filter::tag(TAG).sent_by(far), vec![0; 8]);
        let send = self.at(from).tag_send(near, TAG, "check");
        self.succeeds(send);
        self.gives(receive, b"check");
    }
}

/// Two connected workers, or one that is connected to itself.
pub struct Pair {
    pub net: Net,
    pub way: Way,
    pub ab: Endpoint,
}

impl Pair {
    /// Sends from [`A`].
    pub fn send(&mut self, tag: u64, data: impl Into<Buffer>) -> Op {
        self.net.a().tag_send(self.ab, tag, data)
    }

    /// Receives at [`B`].
    pub fn recv(&mut self, filter: impl Into<Filter>, len: usize) -> Op {
        self.b().tag_recv(filter, vec![0; len])
    }

    /// Waits until a message is at [`B`], unmatched.
    #[track_caller]
    pub fn arrived(&mut self, tag: u64) -> plait::Envelope {
        self.until(|net| net.b().try_probe(tag).unwrap())
    }

    /// Checks that small and large messages still get through.
    #[track_caller]
    pub fn works(&mut self) {
        for data in [noise(9, 1), noise(LARGE, 2)] {
            let (send, receive) = (self.send(0xBEEF, data), self.recv(0xBEEF, data.len()));
            self.gives(receive, data);
            self.succeeds(send);
        }
    }

    /// Each size up to a few cache lines, and those around each power of two up to `most`.
    pub fn sizes(&self, most: usize) -> Vec<usize> {
        if is_on_rdma() {
            // Inline, a datagram, a buffer, and where writing and then reading begin.
            let edges = [152, 204, 4044, 8 * KIB, 256 * KIB, 512 * KIB].into_iter();
            let near = edges.filter(|&it| it < most).flat_map(|it| [it - 1, it, it + 1]);
            return (0..50).chain(near).collect();
        }
        let transports = plait::info::transports(&self.way.settings(&[]));
        let thresholds = transports.iter().flat_map(|it| &it.protocols).map(|it| it.from);
        let edges = (8..=most.ilog2()).map(|log| 1 << log).chain(thresholds);
        let near = |edge: usize| [edge - 64, edge - 24, edge - 8, edge - 1, edge, edge + 1];
        let mut sizes: Vec<_> =
            (0..200).chain(edges.filter(|it| (256..=most).contains(it)).flat_map(near)).collect();
        sizes.sort_unstable();
        sizes.dedup();
        sizes
    }
}

impl Deref for Pair {
    type Target = Net;

    fn deref(&self) -> &Net {
        &self.net
    }
}

impl DerefMut for Pair {
    fn deref_mut(&mut self) -> &mut Net {
        &mut self.net
    }
}
