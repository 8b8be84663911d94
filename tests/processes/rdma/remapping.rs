//! Buffers whose pages change while their address stays, so that a kept pin would be stale.

use crate::guest;
use crate::kit::*;
use crate::pair::*;
use plait::{Buffer, RemoteKey};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use std::ffi::c_void;
use std::{ptr, slice, thread};

const LEN: usize = 600 << 10;

/// Memory that is never given back.
#[derive(Clone, Copy)]
struct Mapping(*mut c_void);

impl Mapping {
    fn at(addr: *mut c_void, flags: MapFlags) -> Self {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: it replaces nothing but an earlier mapping of the test's.
        Self(unsafe { mm::mmap_anonymous(addr, LEN, rights, MapFlags::PRIVATE | flags) }.unwrap())
    }

    fn unmap_and_map(self) {
        // SAFETY: no operation has the memory.
        unsafe { mm::munmap(self.0, LEN) }.unwrap();
        Self::at(self.0, MapFlags::FIXED_NOREPLACE);
    }

    fn map_over(self) {
        Self::at(self.0, MapFlags::FIXED);
    }

    fn discard(self) {
        // SAFETY: no operation has the memory.
        unsafe { mm::madvise(self.0, LEN, Advice::LinuxDontNeed) }.unwrap();
    }

    /// Writes each page while a child shares it.
    fn fork(self) {
        let (reader, writer) = std::io::pipe().unwrap();
        let child = os::fork(|| _ = rustix::io::read(&reader, &mut [0]));
        self.fill(0);
        rustix::io::write(&writer, &[0]).unwrap();
        os::join(child);
    }

    fn fill(self, index: u64) {
        // SAFETY: no operation has the memory.
        unsafe { ptr::copy_nonoverlapping(sample(index, LEN).as_ptr(), self.0.cast(), LEN) };
    }

    #[track_caller]
    fn assert_holds(self, index: u64, len: usize) {
        // SAFETY: no operation has the memory.
        let bytes = unsafe { slice::from_raw_parts(self.0.cast::<u8>(), len) };
        assert!(bytes == sample(index, len), "the bytes went to the old pages");
    }

    fn buffer(self, len: usize) -> Buffer {
        // SAFETY: each operation is waited for before the memory is touched.
        unsafe { Buffer::from_raw_mut(self.0.cast(), len) }
    }
}

/// Uses the memory in each of the six ways that pin it, with new content each time.
fn use_all_ways(party: &mut Party, peer: &mut Peer, key: &RemoteKey, memory: Mapping) {
    let to = peer.endpoint;
    for len in [256 << 10, LEN] {
        let index = peer.fresh(2).start;
        memory.fill(index);
        peer.process.say(format!("receive Tagged {index} 1 {len}"));
        party.succeed(|it| it.tag_send(to, index, memory.buffer(len)));
        peer.expect(party, "ok");

        peer.process.say(format!("send Tagged {} 1 {len}", index + 1));
        party.succeed(|it| it.tag_recv(index + 1, memory.buffer(len)));
        peer.expect(party, "ok");
        memory.assert_holds(index + 1, len);
    }
    let (index, len) = (peer.fresh(1).start, key.len());
    memory.fill(index);
    party.succeed(|it| it.put(to, key, 0, memory.buffer(len)));
    party.succeed(|it| it.flush(to));
    peer.order(party, format!("holds {index} {len}"));
    memory.fill(0);
    party.succeed(|it| it.get(to, key, 0, memory.buffer(len)));
    memory.assert_holds(index, len);
}

#[test]
fn new_pages_at_an_old_address_are_the_ones_that_are_used() {
    guest::run(&near(EXTENDED, || {
        let (mut party, mut peer) = pair();
        let key = peer.region(&mut party, 100_000);
        let memory = Mapping::at(ptr::null_mut(), MapFlags::empty());
        use_all_ways(&mut party, &mut peer, &key, memory);
        for change in [Mapping::unmap_and_map, Mapping::map_over, Mapping::discard, Mapping::fork] {
            change(memory);
            use_all_ways(&mut party, &mut peer, &key, memory);
        }
        peer.part(&mut party);
    }));
}

fn fork_a_peer() {
    let (mut party, mut peer) = pair();
    let key = peer.region(&mut party, WRITTEN);
    peer.put_and_get(&mut party, &key, WRITTEN);
    peer.chat(&mut party);
    let mut party = Some(party);
    os::join(os::fork(|| {
        let inherited = party.take();
        let (mut own, mut other) = pair();
        other.send(&mut own, Kind::Tagged, 1, READ);
        drop(inherited);
        other.receive(&mut own, Kind::Tagged, 1, READ);
        other.part(&mut own);
    }));
    let mut party = party.unwrap();
    peer.put_and_get(&mut party, &key, WRITTEN);
    peer.chat(&mut party);
    peer.part(&mut party);
}

#[test]
fn a_forked_child_makes_its_own_context_and_leaves_its_parents_alone() {
    for mode in [CLASSIC, UD] {
        guest::run(&near(mode, fork_a_peer));
    }
}

fn outlive_a_parent() {
    let parent = on_far_side(|| {
        let (mut party, near) = Party::join();
        say(os::fork(|| thread::sleep(2 * PATIENCE)).as_raw_pid());
        obey(&mut party, near);
    });
    let mut party = Party::new();
    let peer = Peer::welcome(&mut party, parent.start());
    let child = peer.process.hear();
    let receive = peer.receive_part(&mut party);
    peer.process.kill();
    until(|| peer.process.has_ended());
    assert_fails(party.finish(receive), plait::ErrorKind::PeerLost);
    party.expect_lost(peer.endpoint);
    assert!(!os::status(&format!("/proc/{child}"), "State").starts_with('Z'));
}

#[test]
fn a_living_child_does_not_hide_the_death_of_its_parent() {
    for mode in [EXTENDED, UD] {
        guest::run(&near(mode, outlive_a_parent));
    }
}
