//! Making regions, and using them on their owner's side.

use super::*;
use plait::ErrorKind::{AddressInUse, InvalidInput, Limit};
use plait::{Buffer, Event};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use std::fs::{self, File};
use std::io::Write;
use std::ops::Bound;

fn context() -> Context {
    Context::with_settings(settings(&[])).unwrap()
}

#[test]
fn a_fixed_address_must_be_a_free_page() {
    const PLACE: usize = 0x20_0000_0000;
    let context = context();
    for len in [1, MIB, 8 * MIB, 8 * MIB + 1] {
        let region = context.allocate_at(PLACE, len, Rights::ALL).unwrap();
        assert_eq!([region.as_ptr().addr(), region.key().addr()], [PLACE; 2]);
        assert_same(&bytes(&region), &vec![0; len]);
        region.write(0, b"x").unwrap();
        let at = |addr, len| kind(context.allocate_at(addr, len, Rights::ALL));
        assert_eq!([at(PLACE, len), at(PLACE - 2 * MIB, 8 * MIB)], [AddressInUse; 2]);
        assert_eq!([at(0, len), at(PLACE + 16 * MIB + 8, len)], [InvalidInput; 2]);
        context.allocate_at(usize::MAX << 21, len, Rights::ALL).unwrap_err();
        assert_eq!(bytes(&region)[0], b'x');
    }
}

#[test]
fn absurd_lengths_and_unfit_buffers_are_refused() {
    let context = context();
    for len in [1 << 50, isize::MAX as usize, usize::MAX - 4096, usize::MAX] {
        assert_eq!(kind(context.allocate(len, Rights::ALL)), Limit);
        assert_eq!(kind(context.allocate_at(1 << 30, len, Rights::ALL)), Limit);
    }
    // SAFETY: the length is refused before anything could read the bytes.
    let endless = unsafe { Buffer::from_raw(&0, usize::MAX) };
    assert_eq!(kind(context.register(endless, Rights::READ)), Limit);
    assert_eq!(kind(context.register(Buffer::from_parts([vec![0]]), Rights::READ)), InvalidInput);
    for rights in [Rights::WRITE, Rights::ATOMIC, Rights::ALL] {
        assert_eq!(kind(context.register("constant", rights)), InvalidInput);
    }
}

#[test]
fn an_empty_region_takes_only_empty_operations() {
    on_each_way(|p, ab, _| {
        for memory in MEMORIES {
            let (region, key) = memory.holding(p, &[]);
            assert!(region.is_empty() && key.is_empty());
            p.does(|it| it.put(ab, &key, 0, ""));
            p.reads(ab, &key, &[]);
            VERBS.into_iter().for_each(|verb| p.refuses(ab, |it| verb.start(it, ab, &key, 0)));
        }
    });
}

#[test]
fn the_owner_stays_within_its_region() {
    for memory in MEMORIES {
        let (region, _) = memory.with_rights(&context(), noise(16, 0), Rights::NONE);
        for at in [16, 24, usize::MAX - 7, usize::MAX] {
            let outcomes = [
                region.read(at, &mut [0; 8]),
                region.write(at, &[0; 8]),
                region.atomic_u64(at).map(drop),
                region.atomic_u32(at).map(drop),
                region.buffer(..=at).map(drop),
                region.buffer((Bound::Excluded(at), Bound::Unbounded)).map(drop),
                region.buffer(at..3).map(drop),
            ];
            assert_eq!(outcomes.map(kind), [InvalidInput; 7]);
        }
        let cuts = [region.buffer(16..), region.buffer(..=15), region.buffer(3..5)];
        assert_eq!(cuts.map(|it| it.unwrap().len()), [0, 16, 2]);
        assert_eq!(region.buffer(..).unwrap().as_slice(), None);
        assert_eq!(bytes(&region), noise(16, 0));
    }
}

#[test]
fn a_large_allocation_asks_for_huge_pages() {
    let region = context().allocate(4 * MIB, Rights::ALL).unwrap();
    let maps = fs::read_to_string("/proc/self/smaps").unwrap();
    let (_, ours) = maps.split_once(&format!("\n{:x}-", region.as_ptr().addr())).unwrap();
    let flags = ours.lines().find(|line| line.starts_with("VmFlags:")).unwrap();
    let is_offered = fs::exists("/sys/kernel/mm/transparent_hugepage").unwrap();
    assert_eq!(flags.split(' ').any(|flag| flag == "hg"), is_offered, "{flags}");
}

#[test]
fn a_read_only_file_mapping_serves_gets() {
    on_each_way(|p, ab, _| {
        let mut file = File::from(memfd_create("file", MemfdFlags::CLOEXEC).unwrap());
        file.write_all(noise(LARGE, 1)).unwrap();
        let anywhere = std::ptr::null_mut();
        // SAFETY: the kernel picks a free address.
        let addr = unsafe { mmap(anywhere, LARGE, ProtFlags::READ, MapFlags::SHARED, &file, 0) };
        let addr = addr.unwrap();
        // SAFETY: it is unmapped only after its region has gone.
        let mapping = || unsafe { Buffer::from_raw(addr.cast(), LARGE) };
        assert_eq!(kind(p.context().register(mapping(), Rights::ALL)), InvalidInput);
        let region = p.context().register(mapping(), Rights::READ).unwrap();
        let key = unpacked(region.key());
        for verb in [Verb::Put(8), Verb::Add, Verb::FetchAdd] {
            p.refuses(ab, |it| verb.start(it, ab, &key, 0));
        }
        assert_eq!([kind(region.write(0, b"x")), kind(region.atomic_u64(0))], [InvalidInput; 2]);
        p.reads(ab, &key, noise(LARGE, 1));
        drop(region);
        // SAFETY: nothing refers to the mapping any more.
        unsafe { munmap(addr, LARGE).unwrap() };
        p.refuses(ab, |it| Verb::Get(LARGE).start(it, ab, &key, 0));
    });
}

/// Moves the bytes of one buffer into another.
type Carrier = fn(&mut Pair, Endpoint, Endpoint, Buffer, Buffer) -> [Op; 2];

const CARRIERS: [Carrier; 4] = [
    |p, ab, _, data, room| [p.b().tag_recv(1, room), p.a().tag_send(ab, 1, data)],
    |p, ab, ba, data, room| [p.b().stream_recv_all(ba, room), p.a().stream_send(ab, data)],
    |p, ab, _, data, room| {
        let send = p.a().am_send(ab, 1, b"", data);
        let message = p.event(B, |event| match event {
            Event::Active(message) => message.keep(),
            other => panic!("{other:?}"),
        });
        [p.b().fetch(message, room), send]
    },
    |p, ab, _, data, room| {
        let (_between, key) = Registered.holding(p, noise(data.len(), 0));
        let put = p.a().put(ab, &key, 0, data);
        p.a().fence();
        let get = p.a().get(ab, &key, 0, room);
        p.flushes(ab);
        [put, get]
    },
];

#[test]
fn any_operation_takes_part_of_a_region_even_after_its_release() {
    everywhere(|p, ab, ba| {
        for (carry, len) in CARRIERS.into_iter().flat_map(|it| [(it, 9), (it, LARGE)]) {
            for (from, to) in [(Allocated, Registered), (Registered, Allocated)] {
                let data = from.holding(p, noise(len + 2, 1)).0.buffer(1..=len).unwrap();
                let (region, _) = to.holding(p, &vec![0; len + 6]);
                let (room, all) = (region.buffer(3..3 + len).unwrap(), region.buffer(..).unwrap());
                assert!(region.deregister().is_none());
                for op in carry(p, ab, ba, data, room) {
                    assert_eq!(p.succeeds(op), len);
                }
                let got = bytes(&p.context().register(all, Rights::NONE).unwrap());
                assert_same(&got, &[&[0; 3], noise(len, 2), &[0; 3]].concat());
            }
        }
    });
}

/// Safe code can ask for this. Which bytes result is not defined, but no others may change.
#[test]
fn source_and_destination_may_overlap() {
    everywhere(|p, ab, ba| {
        for (memory, len) in [9, 5000, LARGE].into_iter().flat_map(|n| MEMORIES.map(|it| (it, n))) {
            let (region, key) = memory.holding(p, noise(len + 2, 0));
            let cut = |at| region.buffer(at..at + len).unwrap();
            let mut ops = Vec::new();
            for carry in CARRIERS {
                ops.extend(carry(p, ab, ba, cut(0), cut(1)));
                ops.extend([p.a().put(ab, &key, 1, cut(0)), p.a().get(ab, &key, 0, cut(1))]);
                ops.drain(..).for_each(|op| assert_eq!(p.succeeds(op), len));
            }
            p.flushes(ab);
            let ends = |all: &[u8]| [all[0], all[len + 1]];
            assert_eq!(ends(&bytes(&region)), ends(noise(len + 2, 0)));
        }
    });
}
