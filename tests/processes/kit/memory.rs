//! Keys that pass between roles, and a round of every one-sided operation.

use super::{Party, sample};
use plait::{Atomic, Endpoint, ErrorKind, Filter, Region, RemoteKey, Rights};

const KEY_TAG: u64 = u64::MAX - 1;
const DONE_TAG: u64 = u64::MAX - 2;

impl Party {
    /// An allocated region and a registered one.
    pub fn regions(&self, len: usize) -> [Region; 2] {
        [self.context.allocate(len, Rights::ALL), self.context.register(vec![0; len], Rights::ALL)]
            .map(Result::unwrap)
    }

    /// Sends a key to a peer that calls [`take_key`](Self::take_key).
    #[track_caller]
    pub fn offer(&mut self, to: Endpoint, region: &Region) {
        self.succeed(|it| it.tag_send(to, KEY_TAG, region.key().as_bytes().to_vec()));
    }

    #[track_caller]
    pub fn take_key(&mut self, from: Endpoint) -> RemoteKey {
        let got =
            self.complete(|it| it.tag_recv(Filter::tag(KEY_TAG).sent_by(from), vec![0; 1024]));
        RemoteKey::from_bytes(got.ok().unwrap().data().unwrap()).unwrap()
    }

    #[track_caller]
    pub fn read_back(&mut self, from: Endpoint, key: &RemoteKey, at: usize, wanted: &[u8]) {
        let got = self.complete(|it| it.get(from, key, at, vec![0; wanted.len()]));
        assert!(got.ok().unwrap().data() == Some(wanted), "the bytes at {at} are wrong");
    }

    /// Does every operation on a region that has a word and some more. Leaves sample 1 behind that.
    #[track_caller]
    pub fn exercise(&mut self, to: Endpoint, key: &RemoteKey) {
        for (index, len) in [(0, 1), (1, key.len() - 8)] {
            self.succeed(|it| it.put(to, key, 8, sample(index, len)));
            self.fence();
            self.read_back(to, key, 8, sample(index, len));
        }
        self.succeed(|it| it.atomic(to, key, 0, Atomic::Swap(5u64)));
        let exchange = Atomic::CompareSwap { expected: 9, new: 1u32 };
        let steps = [Atomic::Add(1), Atomic::Or(8), Atomic::And(12), Atomic::Xor(5), exchange];
        for (atomic, old) in steps.into_iter().zip([5, 6, 14, 12, 9]) {
            self.fence();
            let done = self.complete(|it| it.fetch_atomic(to, key, 0, atomic));
            assert_eq!(done.ok().unwrap().value(), old);
        }
        self.succeed(|it| it.flush(to));
    }

    /// Exercises large regions of a peer that does the same to ours. Returns why its allocation
    /// gives no pointer, if so.
    #[track_caller]
    pub fn trade(&mut self, with: Endpoint) -> Option<ErrorKind> {
        const LEN: usize = (9 << 20) + 11;
        let regions = self.regions(8 + LEN);
        regions.iter().for_each(|it| self.offer(with, it));
        let keys = [(); 2].map(|()| self.take_key(with));
        keys.iter().for_each(|key| self.exercise(with, key));
        let unmapped = self.pointer(with, &keys[0]).err().map(|it| it.kind());
        self.succeed(|it| it.tag_send(with, DONE_TAG, ""));
        self.succeed(|it| it.tag_recv(DONE_TAG, vec![]));
        for region in regions {
            let mut bytes = vec![0; LEN];
            region.read(8, &mut bytes).unwrap();
            assert!(bytes == sample(1, LEN), "the peer's put is damaged");
        }
        unmapped
    }
}
