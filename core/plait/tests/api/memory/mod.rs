//! Regions, keys and one-sided operations, and what their tests share.

mod access;
mod cancel;
mod ending;
mod flow;
mod keys;
mod liveness;
mod model;
mod regions;
mod release;
#[path = "../../../../protocol/tests/support/seeds.rs"]
mod seeds;

use crate::kit::*;
use plait::ErrorKind::AccessDenied;
use plait::{Atomic, Completion, Context, Endpoint, Op, Region, RemoteKey, Rights, Worker};

/// More than any lane holds, so that a transfer stalls when one side does.
fn huge() -> usize {
    capped(32 * MIB)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Memory {
    Allocated,
    Registered,
}

use Memory::{Allocated, Registered};

const MEMORIES: [Memory; 2] = [Allocated, Registered];

impl Memory {
    /// A region that holds `data`, and its key as a peer unpacks it.
    fn with_rights(self, context: &Context, data: &[u8], rights: Rights) -> (Region, RemoteKey) {
        let region = match self {
            Allocated => context.allocate(data.len(), rights).unwrap(),
            Registered => context.register(vec![0; data.len()], rights).unwrap(),
        };
        region.write(0, data).unwrap();
        let key = unpacked(region.key());
        (region, key)
    }

    fn holding(self, net: &Net, data: &[u8]) -> (Region, RemoteKey) {
        self.with_rights(net.context(), data, Rights::ALL)
    }
}

fn unpacked(key: &RemoteKey) -> RemoteKey {
    RemoteKey::from_bytes(key.as_bytes()).unwrap()
}

fn bytes(region: &Region) -> Vec<u8> {
    let mut all = vec![0; region.len()];
    region.read(0, &mut all).unwrap();
    all
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verb {
    Put(usize),
    Get(usize),
    Add,
    FetchAdd,
}

/// One of each, on a word.
const VERBS: [Verb; 4] = [Verb::Put(8), Verb::Get(8), Verb::Add, Verb::FetchAdd];

impl Verb {
    fn start(self, worker: &mut Worker, to: Endpoint, key: &RemoteKey, at: usize) -> Op {
        match self {
            Self::Put(len) => worker.put(to, key, at, noise(len, 99)),
            Self::Get(len) => worker.get(to, key, at, vec![0; len]),
            Self::Add => worker.atomic(to, key, at, Atomic::Add(1u64)),
            Self::FetchAdd => worker.fetch_atomic(to, key, at, Atomic::Add(1u64)),
        }
    }
}

/// One-sided operations make no direct copies, so that setting adds no case.
fn is_plain(way: &Way) -> bool {
    way.direct_copy == "auto"
}

fn on_each_way(test: PairTest) {
    for_pairs(is_plain, &[], test);
}

/// For tests in which the target stands still or goes away.
fn on_remote_ways(test: PairTest) {
    for_pairs(|way| is_plain(way) && way.is_remote(), &[], test);
}

/// For tests that hold an operation half way by not calling the target, which a device would not heed.
fn on_served_ways(test: PairTest) {
    for_pairs(|way| is_plain(way) && way.is_remote() && !way.offloads(), &[], test);
}

/// For tests of regions that are mapped.
fn on_local_ways(test: PairTest) {
    for_pairs(|way| is_plain(way) && way.is_local(), &[], test);
}

/// Shorthands for operations that [`A`] starts.
impl Net {
    /// Starts an operation, which must succeed.
    #[track_caller]
    fn does(&mut self, start: impl FnOnce(&mut Worker) -> Op) -> Completion {
        let op = start(self.a());
        self.wait(op).ok().unwrap()
    }

    #[track_caller]
    fn flushes(&mut self, endpoint: Endpoint) {
        self.does(|it| it.flush(endpoint));
    }

    #[track_caller]
    fn reads(&mut self, from: Endpoint, key: &RemoteKey, wanted: &[u8]) {
        let got = self.does(|it| it.get(from, key, 0, vec![0; wanted.len()]));
        assert_same(got.data().unwrap(), wanted);
    }

    /// Checks that either the operation or the next flush is refused, and the flush after is clean.
    #[track_caller]
    fn refuses(&mut self, to: Endpoint, start: impl FnOnce(&mut Worker) -> Op) {
        let ops = [start(self.a()), self.a().flush(to)];
        let errors = ops.into_iter().filter_map(|op| self.wait(op).error().map(|it| it.kind()));
        assert_eq!(errors.collect::<Vec<_>>(), [AccessDenied]);
        self.flushes(to);
    }

    /// Waits while the other workers stand still.
    #[track_caller]
    fn alone(&mut self, op: impl Into<Op>) -> Completion {
        let (others, op) = (self.workers.split_off(1), op.into());
        let completion = self.wait(op);
        self.workers.extend(others);
        completion
    }
}

/// Whether the first word of a region that was all zeros has been written.
fn has_begun(region: &Region) -> bool {
    region.atomic_u64(0).unwrap().load(std::sync::atomic::Ordering::Acquire) != 0
}
