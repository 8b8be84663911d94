//! Pairs of shared workers, and the checks that tests have in common.

use plait::shared::{Connection, Operation};
use plait::{Context, Error, ErrorKind, Settings, SharedWorker};
use std::fmt::Debug;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

pub const MIB: usize = 1 << 20;
/// A size that every transport sends by rendezvous.
pub const LARGE: usize = MIB + 13;
/// A deadline that is meant to pass.
pub const SOON: Duration = Duration::from_millis(20);
/// A test that takes this long has hung.
pub const LIMIT: Duration = Duration::from_secs(120);

pub const REMOTE: &[&str] = &["shm", "tcp"];
pub const ALL: &[&str] = &["self", "shm", "tcp"];

pub type Overrides = &'static [(&'static str, &'static str)];

/// Whether the tests run in the Soft-RoCE guest.
fn is_on_rdma() -> bool {
    std::env::var_os("PLAIT_TEST_RDMA").is_some()
}

/// A number of rounds, or fewer where the device is emulated.
pub fn fewer(rounds: u64) -> u64 {
    if is_on_rdma() { rounds.div_ceil(10) } else { rounds }
}

/// A seeded source of choices.
pub struct Dice(pub u64);

impl Dice {
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed ^ mixed >> 27
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.word() % end as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.below(from.len())]
    }
}

/// Bytes with no period, which differ for each `seed`.
pub fn noise(len: usize, seed: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut dice = Dice(1);
        (0..33 * MIB / 8).flat_map(|_| dice.word().to_le_bytes()).collect()
    });
    &NOISE[seed % MIB..][..len]
}

#[track_caller]
pub fn kind<T, E: Into<Error>>(result: Result<T, E>) -> ErrorKind {
    result.err().expect("it should have failed").into().kind()
}

/// Checks that an operation is still pending after a while.
#[track_caller]
pub fn assert_pending<T, E: Debug>(operation: &mut Operation<T, E>) {
    assert!(operation.try_wait(SOON).map(|it| it.map(drop).unwrap()).is_none(), "it is over");
}

#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    let give_up = Instant::now() + LIMIT;
    while !holds() {
        assert!(Instant::now() < give_up, "the condition never held");
        thread::yield_now();
    }
}

pub fn context(transport: &str, overrides: &[(&str, &str)]) -> Context {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    let (devices, transports) = match transport {
        // The two ends of a cable in `tests/tools/rdma-vm`.
        "rc" | "ud" => (["rxe0", "rxe1"][MADE.fetch_add(1, Relaxed) % 2], transport),
        "tcp" => ("lo", transport),
        _ => ("lo", "all"),
    };
    let fixed = [("net_devices", devices), ("transports", transports)];
    let set = |all: Settings, (name, value): &(&str, &str)| all.with(name, value).unwrap();
    Context::with_settings(fixed.iter().chain(overrides).fold(Settings::default(), set)).unwrap()
}

pub fn worker(transport: &str, overrides: &[(&str, &str)]) -> SharedWorker {
    context(transport, overrides).shared_worker().unwrap()
}

/// The client's end and the server's. Neither worker has a background driver.
pub fn link(client: &SharedWorker, server: &SharedWorker) -> (Connection, Connection) {
    let listener = server.listen("127.0.0.1:0").unwrap();
    let connecting = client.connect(listener.local_addr());
    let accepted = listener.accept().wait().unwrap();
    (connecting.wait().unwrap(), accepted)
}

/// Two ends on two new workers; over `self`, one connection twice.
pub fn pair(transport: &str, overrides: Overrides) -> (Connection, Connection) {
    let first = worker(transport, overrides);
    let (a, b) = if transport == "self" {
        let own = first.connect_worker(&first.address().unwrap()).unwrap();
        (own.clone(), own)
    } else {
        link(&first, &worker(transport, overrides))
    };
    assert_eq!(a.path().unwrap().transport, transport);
    (a, b)
}

/// Runs a test for each transport on a thread of that name, so that a hang fails it. In the
/// Soft-RoCE guest, what would run over TCP runs over RDMA instead.
pub fn over(transports: &[&'static str], test: impl Fn(&'static str) + Copy + Send + 'static) {
    let is_on_rdma = is_on_rdma() && transports.contains(&"tcp");
    for &transport in if is_on_rdma { &["rc", "ud"] } else { transports } {
        let (done, outcome) = mpsc::channel();
        let body = move || {
            test(transport);
            _ = done.send(());
        };
        thread::Builder::new().name(transport.into()).spawn(body).unwrap();
        let outcome = outcome.recv_timeout(LIMIT);
        assert_ne!(outcome, Err(RecvTimeoutError::Timeout), "it hangs over {transport}");
        assert!(outcome.is_ok(), "it failed over {transport}");
    }
}

/// Runs a test on pairs whose workers have background threads.
pub fn for_pairs(
    transports: &[&'static str],
    overrides: Overrides,
    test: fn(Connection, Connection),
) {
    over(transports, move |transport| {
        let (a, b) = pair(transport, overrides);
        a.worker().start_progress_thread().unwrap();
        b.worker().start_progress_thread().unwrap();
        test(a, b);
    });
}

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// An executor that knows nothing of plait.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let (waker, mut future) = (Waker::from(Arc::new(Unparker(thread::current()))), pin!(future));
    loop {
        match future.as_mut().poll(&mut std::task::Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
