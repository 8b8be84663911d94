//! Messages whose lengths overflow 31 and 32 bits.

use crate::kit::*;
use plait::{Buffer, Event};
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};
use std::ops::Range;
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

    fn buffer(&self) -> Buffer {
        // SAFETY: it stays mapped, and the roles take no piece until the operation has completed.
        unsafe { Buffer::from_raw_mut(self.base, self.len) }
    }
}

fn sender() {
    let ((mut party, to), mut memory) = (Party::join(), Tiled::new(param("len")));
    for (index, range) in memory.pieces() {
        memory.piece(range.clone()).copy_from_slice(sample(index, range.len()));
    }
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
    for (index, range) in memory.pieces() {
        assert!(memory.piece(range.clone()) == sample(index, range.len()), "{range:x?} is wrong");
    }
    party.see_off(from, sender);
}

fn transfer(kind: Kind, len: usize, way: Way) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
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
