//! Messages, puts and gets whose lengths or offsets overflow 31 and 32 bits.

use crate::kit::*;
use plait::{Atomic, Buffer, ErrorKind, Event, Rights};
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::{ptr, slice};

const OVER_2_GIB: usize = (1 << 31) + 12_345;
const OVER_4_GIB: usize = (1 << 32) + 12_345;
const TILE: usize = 16 << 20;
/// The part at each end of a tile that has memory of its own. It is whole pages on any machine.
const EDGE: usize = 64 << 10;

/// Gigabytes of addresses on some 50 MiB of memory. The middles of all tiles are the same pages,
/// and their edges, which include every large power of two, are distinct.
struct Tiled {
    base: *mut u8,
    len: usize,
}

impl Tiled {
    fn new(len: usize) -> Self {
        let middle = memfd_create("middle", MemfdFlags::CLOEXEC).unwrap();
        ftruncate(&middle, TILE as u64).unwrap();
        let (access, private) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
        let shared = MapFlags::SHARED | MapFlags::FIXED | MapFlags::POPULATE;
        // SAFETY: the fixed mappings lie within the first, which is new and is never unmapped.
        unsafe {
            let base = mmap_anonymous(ptr::null_mut(), len, access, private | MapFlags::NORESERVE);
            let base = base.unwrap();
            for tile in 0..len / TILE {
                let at = base.byte_add(tile * TILE + EDGE);
                mmap(at, TILE - 2 * EDGE, access, shared, &middle, 0).unwrap();
            }
            Self { base: base.cast(), len }
        }
    }

    /// Each distinct piece of memory, with the number of the sample that belongs there.
    fn pieces(&self) -> impl Iterator<Item = (u64, Range<usize>)> + use<> {
        let len = self.len;
        let edges =
            (0..len).step_by(TILE).map(move |at| at.saturating_sub(EDGE)..len.min(at + EDGE));
        (0..).zip(edges.chain(Some(EDGE..TILE - EDGE)))
    }

    fn piece(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: the piece is mapped, no page is twice in it, and no operation has it now.
        unsafe { slice::from_raw_parts_mut(self.base.add(range.start), range.len()) }
    }

    fn fill(&mut self) {
        for (index, range) in self.pieces() {
            self.piece(range.clone()).copy_from_slice(sample(index, range.len()));
        }
    }

    fn check(&mut self) {
        for (index, range) in self.pieces() {
            assert!(self.piece(range.clone()) == sample(index, range.len()), "{range:x?} is wrong");
        }
    }

    fn buffer(&self) -> Buffer {
        // SAFETY: it stays mapped, and the roles take no piece until the operation has completed.
        unsafe { Buffer::from_raw_mut(self.base, self.len) }
    }
}

fn sender() {
    let ((mut party, to), mut memory) = (Party::join(), Tiled::new(param("len")));
    memory.fill();
    let send = party.send(param("kind"), to, 0, memory.buffer());
    assert_eq!(party.finish(send).ok().unwrap().transferred(), memory.len);
    party.succeed(|it| it.close(to));
}

fn receiver() {
    let (mut party, from, sender) = Party::meet(&role("sender", sender));
    let mut memory = Tiled::new(param("len"));
    let receive = match param("kind") {
        Kind::Tagged => party.tag_recv(0, memory.buffer()),
        Kind::Stream => party.stream_recv_all(from, memory.buffer()),
        Kind::Active => {
            let Event::Active(message) = party.event() else { panic!("no active message") };
            assert_eq!(message.payload_len(), memory.len);
            let message = message.keep();
            party.fetch(message, memory.buffer())
        }
    };
    let done = party.finish(receive).ok().unwrap();
    assert_eq!([done.transferred(), done.message_len()], [memory.len; 2]);
    memory.check();
    party.see_off(from, sender);
}

static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

fn transfer(kind: Kind, len: usize, way: Way) {
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    role("receiver", receiver).with("kind", kind).with("len", len).over(way).run();
}

#[test]
fn tagged_messages_of_over_2_and_4_gib_arrive_whole() {
    for &way in WAYS {
        transfer(Kind::Tagged, OVER_2_GIB, way);
        transfer(Kind::Tagged, OVER_4_GIB, way);
    }
}

#[test]
fn active_messages_of_over_2_and_4_gib_arrive_whole() {
    transfer(Kind::Active, OVER_2_GIB, TCP);
    transfer(Kind::Active, OVER_4_GIB, SHM_DIRECT);
}

#[test]
fn stream_sends_of_over_2_and_4_gib_arrive_whole() {
    transfer(Kind::Stream, OVER_2_GIB, TCP);
    transfer(Kind::Stream, OVER_4_GIB, SHM);
}

#[test]
fn a_put_and_a_get_of_over_4_gib_arrive_whole() {
    let target = role("target", || {
        let origin = role("origin", || {
            let (mut party, to) = Party::join();
            let (key, [mut data, mut room]) = (party.take_key(to), [OVER_4_GIB; 2].map(Tiled::new));
            data.fill();
            let put = party.put(to, &key, 0, data.buffer());
            party.fence();
            for op in [put, party.get(to, &key, 0, room.buffer())] {
                assert_eq!(party.finish(op).ok().unwrap().transferred(), OVER_4_GIB);
            }
            room.check();
            party.succeed(|it| it.close(to));
        });
        let ((mut party, from, origin), mut memory) =
            (Party::meet(&origin), Tiled::new(OVER_4_GIB));
        let region = party.context.register(memory.buffer(), Rights::ALL).unwrap();
        party.offer(from, &region);
        party.see_off(from, origin);
        drop(region);
        memory.check();
    });
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    [SHM, TCP].into_iter().for_each(|way| target.clone().over(way).run());
}

#[test]
fn offsets_beyond_4_gib_reach_their_bytes() {
    const FAR: usize = (1 << 32) + 8;
    let target = role("target", || {
        let origin = role("origin", || {
            let (mut party, to) = Party::join();
            for at in [FAR, FAR + 8] {
                let key = party.take_key(to);
                party.succeed(|it| it.put(to, &key, at, 40u64.to_ne_bytes().to_vec()));
                party.fence();
                party.succeed(|it| it.atomic(to, &key, at, Atomic::Add(2u64)));
                party.fence();
                party.read_back(to, &key, at, &42u64.to_ne_bytes());
            }
            party.succeed(|it| it.close(to));
        });
        let (mut party, from, origin) = Party::meet(&origin);
        // Few of its pages are touched, but a machine with less memory refuses to allocate them.
        let region = party.context.allocate(OVER_4_GIB, Rights::ALL).unwrap_or_else(|why| {
            assert_eq!(why.kind(), ErrorKind::Limit);
            party.context.register(Tiled::new(OVER_4_GIB).buffer(), Rights::ALL).unwrap()
        });
        let served = party.context.register(region.buffer(..).unwrap(), Rights::ALL).unwrap();
        [&region, &served].into_iter().for_each(|it| party.offer(from, it));
        party.see_off(from, origin);
        let word = |at| region.atomic_u64(at).unwrap().load(Relaxed);
        assert_eq!([FAR, FAR + 8, 8, 16].map(word), [42, 42, 0, 0]);
    });
    target.run_over(TRANSPORTS);
}
