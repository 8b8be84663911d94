use super::direct::{BUSY, REVOKED};
use super::pool::{CHUNK_BYTES, CHUNKS, LANE_CHUNKS, PLACE_BYTES, SCARCE_LANE_CHUNKS};
use super::record::{INLINE_BYTES, PLACES, descriptor};
use super::ring::Writer;
use super::*;
use crate::conformance_kit::{End, PATIENCE, config, copy_of, pattern, shm_parts};
use crate::{Direction, Head, Remote, Sent, Span};
use plait_base::{ErrorKind, Result};
use proptest::prelude::*;
use std::iter::repeat_n;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// How many chunks each of a series of stalled lanes gets.
fn shares() -> impl Iterator<Item = usize> {
    [LANE_CHUNKS, SCARCE_LANE_CHUNKS].into_iter().flat_map(|it| repeat_n(it, CHUNKS / 2 / it))
}

/// One pool and its lanes.
struct Worker(Arc<PoolMemory>, Rc<RefCell<Pool>>);

impl Worker {
    fn new() -> Self {
        let memory = Arc::new(PoolMemory::create().unwrap());
        Self(memory.clone(), Rc::new(RefCell::new(Pool::new(memory))))
    }

    /// Our lane to `peer`, and the parts of the other end, which a test may play by hand.
    fn reach(&self, peer: &Self) -> (End, Parts) {
        let [ours, theirs] = shm_parts([&self.0, &peer.0]);
        (End::shm(ours, &self.1), theirs)
    }

    fn connect(&self, peer: &Self) -> (End, End) {
        let (ours, theirs) = self.reach(peer);
        (ours, End::shm(theirs, &peer.1))
    }

    /// Lanes to peers that read nothing, which between them hold every chunk.
    fn stall(&self, peer: &Self) -> Vec<(End, End)> {
        let mut lanes: Vec<_> = shares().map(|_| self.connect(peer)).collect();
        for ((tx, _), share) in lanes.iter_mut().zip(shares()) {
            assert_eq!(tx.fill(CHUNK_BYTES).len(), share);
        }
        lanes
    }

    /// How much of a long body a new lane takes.
    fn longest_frame(&self, peer: &Self) -> usize {
        let ((mut tx, mut rx), bytes) = (self.connect(peer), pattern(4, 2 * CHUNK_BYTES));
        let Sent { len, .. } = tx.send(Head(0, 0), &bytes);
        assert!(rx.recv().unwrap().1 == bytes[..len]);
        len
    }
}

#[test]
fn stalled_peers_slow_the_others_but_do_not_stop_them() {
    let (worker, peer) = (Worker::new(), Worker::new());
    let mut stalled = worker.stall(&peer);
    assert_eq!(worker.longest_frame(&peer), INLINE_BYTES);
    stalled[5].1.recv().unwrap();
    assert_eq!(worker.longest_frame(&peer), CHUNK_BYTES);
}

#[test]
fn orphaned_chunks_stay_until_their_reader_is_gone() {
    let (worker, peer) = (Worker::new(), Worker::new());
    let mut readers: Vec<_> = worker.stall(&peer).into_iter().map(|(_, rx)| rx).collect();
    let lent = readers[0].lane.recv().unwrap().unwrap();
    assert!(readers[0].lane.shut());
    assert_eq!(worker.longest_frame(&peer), INLINE_BYTES);
    assert!(copy_of(&lent) == pattern(1, CHUNK_BYTES));
    drop(readers.remove(0));
    assert_eq!(worker.longest_frame(&peer), CHUNK_BYTES);
    for (mut reader, share) in readers.into_iter().zip(shares().skip(1)) {
        let (frames, why) = reader.recv_all();
        assert!(frames.iter().all(|(_, body)| *body == pattern(1, CHUNK_BYTES)));
        assert_eq!((frames.len(), why.kind()), (share, ErrorKind::PeerLost));
    }
    worker.stall(&peer);
}

#[test]
fn medium_bodies_share_chunks() {
    let (mut tx, mut rx) = Worker::new().connect(&Worker::new());
    let len = CHUNK_BYTES / 3 - PLACE_BYTES;
    assert_eq!(tx.fill(len).len(), 3 * LANE_CHUNKS);
    (0..3 * LANE_CHUNKS).for_each(|_| assert!(rx.recv().unwrap().1 == pattern(1, len)));
}

#[test]
fn two_orphans_do_not_wait_for_each_other() {
    let (worker, peer) = (Worker::new(), Worker::new());
    for (_, mut rx) in worker.stall(&peer) {
        // The earlier pairs have given back all that they held.
        assert_eq!(rx.fill(CHUNK_BYTES).len(), LANE_CHUNKS);
    }
    assert_eq!(worker.longest_frame(&peer), CHUNK_BYTES);
    assert_eq!(peer.longest_frame(&worker), CHUNK_BYTES);
}

#[test]
fn a_peer_that_dies_is_reported_after_its_records() {
    let (mut rx, dead) = Worker::new().reach(&Worker::new());
    Writer::new(dead.segment.outbound.clone()).publish(1, descriptor(3, None));
    drop(dead);
    let (frames, why) = rx.recv_all();
    assert_eq!((frames.len(), why.kind()), (1, ErrorKind::PeerLost));
}

#[test]
fn descriptors_are_checked_at_their_limits() {
    let last = (PLACES - CHUNK_BYTES / PLACE_BYTES) as u16;
    for (skipped, descriptor, valid) in [
        (0, descriptor(INLINE_BYTES, None), true),
        (0, descriptor(INLINE_BYTES + 1, None), false),
        (0, descriptor(CHUNK_BYTES, Some(last)), true),
        (0, descriptor(CHUNK_BYTES + 1, Some(0)), false),
        (0, descriptor(CHUNK_BYTES, Some(last + 1)), false),
        (0, descriptor(1, Some(PLACES as u16)), false),
        (255, descriptor(40, None), true),
        (255, descriptor(41, None), false),
    ] {
        let (mut rx, peer) = Worker::new().reach(&Worker::new());
        let mut writer = Writer::new(peer.segment.outbound.clone());
        (0..skipped).for_each(|_| writer.publish(1, 0));
        writer.publish(1, descriptor);
        (0..skipped).for_each(|_| _ = rx.recv().unwrap());
        assert_eq!(rx.recv().err().map(|why| why.kind()), (!valid).then_some(ErrorKind::Protocol));
        assert_eq!(rx.try_send(Head(0, 0), &[]).is_some(), valid);
    }
}

proptest! {
    #![proptest_config(config(500))]

    #[test]
    fn garbage_in_a_ring_stays_in_bounds(
        descriptors in prop::collection::vec(
            prop_oneof![
                300 => (0..=INLINE_BYTES).prop_map(|len| descriptor(len, None)),
                300 => (0..CHUNK_BYTES + 99, 0..PLACES as u16 + 2).prop_map(|(len, at)| descriptor(len, Some(at))),
                5 => any::<u32>(),
                5 => Just(u32::MAX),
            ],
            0..300,
        ),
        noise in prop::collection::vec(any::<u8>(), 0..100),
    ) {
        let words = descriptors.iter().flat_map(|&it| (u64::from(it) << 32 | 1).to_le_bytes());
        prop_assert!(fuzz_shm_records(&words.collect::<Vec<_>>()) <= descriptors.len());
        prop_assert!(fuzz_shm_records(&noise) <= noise.len() / 8);
    }
}

fn expose(end: &mut End, bytes: &mut [u8]) -> Remote {
    let mut span = Span::host(bytes.as_mut_ptr(), bytes.len());
    // SAFETY: the tests copy only while their buffers live.
    unsafe { end.lane.direct().unwrap().expose(&mut span, crate::Exposure::Target).unwrap() }
}

fn copy(end: &mut End, way: Direction, local: &mut [u8], remote: Remote) -> Result<usize> {
    let local = Span::host(local.as_mut_ptr(), local.len());
    // SAFETY: `local` is ours, and `remote` is an exposed buffer or is not mapped.
    unsafe { end.lane.direct().unwrap().copy(way, local, remote) }.map(|sent| sent.len)
}

#[test]
fn a_shut_lane_lets_no_copy_through() {
    let (mut owner, mut peer) = Worker::new().connect(&Worker::new());
    let mut memory = [1; 64];
    let remote = expose(&mut owner, &mut memory);
    assert!(owner.lane.shut());
    for way in [Direction::Read, Direction::Write] {
        assert_eq!(
            copy(&mut peer, way, &mut [2; 64], remote).unwrap_err().kind(),
            ErrorKind::PeerLost
        );
    }
    assert_eq!(std::hint::black_box(memory), [1; 64]);
    assert!(owner.wakes_within(PATIENCE), "a writer that leaves a revoked gate must ring");
}

#[test]
fn shut_waits_for_a_writer_to_leave_or_die() {
    for dies in [false, true] {
        let (mut owner, writer) = Worker::new().reach(&Worker::new());
        expose(&mut owner, &mut [0; 8]);
        let gate = writer.segment.outbound.gate();
        gate.fetch_or(BUSY, SeqCst);
        assert!(!owner.lane.shut() && owner.lane.park(false) && !owner.lane.shut());
        if dies {
            drop(writer);
            assert!(owner.wakes_within(PATIENCE));
        } else {
            assert_eq!(gate.fetch_and(!BUSY, SeqCst), BUSY | REVOKED);
        }
        assert!(owner.lane.shut());
    }
}

#[test]
fn a_busy_gate_holds_up_nothing_that_is_not_exposed() {
    let (mut owner, writer) = Worker::new().reach(&Worker::new());
    writer.segment.outbound.gate().fetch_or(BUSY, SeqCst);
    assert!(owner.lane.shut());
}

#[test]
fn no_write_lands_after_shut() {
    for round in 0..50 {
        let (mut owner, theirs) = Worker::new().reach(&Worker::new());
        let mut memory = vec![0; 1 << 20];
        let remote = expose(&mut owner, &mut memory);
        let writing = std::thread::spawn(move || {
            let (mut writer, mut ones) = (End::shm(theirs, &Worker::new().1), vec![1; 1 << 20]);
            writer.send(Head(0, 0), &[]);
            while copy(&mut writer, Direction::Write, &mut ones, remote).is_ok() {}
        });
        owner.recv().unwrap();
        std::thread::sleep(Duration::from_micros(round * 10));
        while !owner.lane.shut() {
            owner.sleep(false);
        }
        memory.fill(2);
        writing.join().unwrap();
        assert!(std::hint::black_box(memory).iter().all(|&byte| byte == 2));
    }
}

#[test]
fn a_copy_may_be_short_or_fail_without_harm_to_the_lane() {
    use rustix::mm::{MprotectFlags, mprotect};
    const HALF: usize = 64 << 10;
    let (mut ours, mut theirs) = Worker::new().connect(&Worker::new());
    let (mapping, _) = Mapping::create("test", 2 * HALF, false).unwrap();
    let base = mapping.base().as_ptr();
    // SAFETY: the second half of the mapping is ours, and only the kernel touches it.
    unsafe { mprotect(base.add(HALF).cast(), HALF, MprotectFlags::empty()).unwrap() };
    let at = |offset| Remote { addr: (base.expose_provenance() + offset) as u64, key: 0 };
    for way in [Direction::Read, Direction::Write] {
        assert_eq!(copy(&mut ours, way, &mut vec![0; 2 * HALF], at(0)), Ok(HALF));
        assert!(copy(&mut ours, way, &mut [0; 8], at(HALF)).is_err());
    }
    ours.send(Head(1, 2), b"alive");
    assert_eq!(theirs.recv(), Ok((Head(1, 2), b"alive".into())));
}

#[test]
fn the_probe_knows_a_stranger() {
    let (pid, secret) = (std::process::id() as i32, [9; 16]);
    let addr = secret.as_ptr().expose_provenance() as u64;
    assert_eq!(probe(pid, addr, secret), Ok(()));
    for (pid, expected) in [(pid, [8; 16]), (i32::MAX, secret)] {
        assert!(probe(pid, addr, expected).unwrap_err().to_string().contains("PID namespace"));
    }
}

#[test]
fn a_pool_foretells_where_the_next_bodies_lie() {
    let mut pool = Pool::new(Arc::new(PoolMemory::create().unwrap()));
    let account = pool.open_account(segment::Segment::create().unwrap().0.outbound);
    for len in [2048, 20_000, 20_000, PLACE_BYTES, 2 * CHUNK_BYTES, 3000] {
        let pieces = (0..len).step_by(CHUNK_BYTES);
        let foretold: Vec<_> = pieces.clone().map(|at| pool.upcoming(account, len, at)).collect();
        for (at, foretold) in pieces.zip(foretold) {
            let lease = pool.lease(account, (len - at).min(CHUNK_BYTES), 1, || 0);
            assert!(
                matches!(lease, pool::Lease::Place(_, addr) if foretold == Some(addr)),
                "{len}"
            );
        }
    }
    assert_eq!(pool.upcoming(account, CHUNK_BYTES, CHUNKS * CHUNK_BYTES), None);
}
