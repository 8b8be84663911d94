//! What each operation does to a region, and what a region refuses.

use super::seeds::for_each_seed;
use super::*;
use plait::{Buffer, ErrorKind, Word};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

fn check_operators<T: Word>(p: &mut Pair, ab: Endpoint, narrow: fn(u64) -> T) {
    let (size, cut) = (size_of::<T>(), |word| narrow(word).into());
    for memory in MEMORIES {
        for_each_seed(2, |mut rng| {
            let mut model = noise(32, 3).to_vec();
            let (region, key) = memory.holding(p, &model);
            for round in 0..120 {
                let at = size * rng.below(32 / size);
                let old = model[at..][..size].iter().rfold(0, |all, &it| all << 8 | u64::from(it));
                let operands = [0, 1, u64::MAX, old.wrapping_neg(), rng.word(), rng.word()];
                let x = rng.pick(&operands);
                let expected = rng.pick(&[old, old, old ^ 1, old ^ 1 << (8 * size - 1)]);
                let (atomic, new) = match round % 6 {
                    0 => (Atomic::Add(narrow(x)), old.wrapping_add(x)),
                    1 => (Atomic::And(narrow(x)), old & x),
                    2 => (Atomic::Or(narrow(x)), old | x),
                    3 => (Atomic::Xor(narrow(x)), old ^ x),
                    4 => (Atomic::Swap(narrow(x)), x),
                    _ => (
                        Atomic::CompareSwap { expected: narrow(expected), new: narrow(x) },
                        if expected == old { x } else { old },
                    ),
                };
                if round % 12 < 6 {
                    assert_eq!(p.does(|it| it.fetch_atomic(ab, &key, at, atomic)).value(), old);
                } else {
                    p.does(|it| it.atomic(ab, &key, at, atomic));
                    p.flushes(ab);
                }
                model[at..][..size].copy_from_slice(&u64::to_le_bytes(cut(new))[..size]);
                assert_eq!(bytes(&region), model, "round {round}");
            }
        });
    }
}

#[test]
fn every_operator_changes_its_word_and_no_other() {
    on_each_way(|p, ab, _| {
        check_operators(p, ab, |word| word);
        check_operators(p, ab, |word| word as u32);
    });
}

#[test]
fn puts_and_gets_of_every_size_leave_their_neighbours_alone() {
    on_each_way(|p, ab, _| {
        for (memory, len) in p.sizes(MIB).into_iter().flat_map(|len| MEMORIES.map(|it| (it, len))) {
            let (mut model, data) = (noise(len + 6, 1).to_vec(), noise(len, 2));
            let (region, key) = memory.holding(p, &model);
            assert_eq!(p.does(|it| it.put(ab, &key, 3, data)).transferred(), len);
            p.flushes(ab);
            model[3..][..len].copy_from_slice(data);
            assert_same(&bytes(&region), &model);
            assert_same(p.does(|it| it.get(ab, &key, 3, vec![0; len])).data().unwrap(), data);
        }
    });
}

#[test]
fn each_operation_needs_its_own_right() {
    on_each_way(|p, ab, _| {
        let each = [Rights::WRITE, Rights::READ, Rights::ATOMIC, Rights::ATOMIC];
        for (memory, set) in (0..8).flat_map(|set| MEMORIES.map(|it| (it, set))) {
            let granted = (0..3).filter(|bit| set >> bit & 1 == 1);
            let rights = granted.fold(Rights::NONE, |all, bit| all | each[bit]);
            let (region, key) = memory.with_rights(p.context(), noise(8, 0), rights);
            assert_eq!(key.rights(), rights);
            // The second time round, the region is mapped if it ever will be.
            for (verb, need) in VERBS.into_iter().zip(each).cycle().take(8) {
                let before = bytes(&region);
                let allowed = rights.contains(need);
                if allowed {
                    p.does(|it| verb.start(it, ab, &key, 0));
                    p.flushes(ab);
                } else {
                    p.refuses(ab, |it| verb.start(it, ab, &key, 0));
                }
                assert_eq!(bytes(&region) != before, allowed && need != Rights::READ, "{verb:?}");
                region.write(0, noise(8, 0)).unwrap();
            }
        }
    });
}

#[test]
fn address_zero_and_all_past_the_end_are_refused() {
    on_each_way(|p, ab, _| {
        for memory in MEMORIES {
            let (region, key) = memory.holding(p, noise(LARGE, 1));
            p.reads(ab, &key, noise(8, 1));
            let zero = key.addr().wrapping_neg();
            for at in [zero, LARGE & !7, LARGE, LARGE + 3, 1 << 32, 1 << 63, usize::MAX - 7] {
                for verb in VERBS.into_iter().chain([Verb::Put(LARGE), Verb::Get(LARGE)]) {
                    p.refuses(ab, |it| verb.start(it, ab, &key, at));
                }
            }
            for verb in [Verb::Put, Verb::Get] {
                p.refuses(ab, |it| verb(LARGE).start(it, ab, &key, 1));
                p.refuses(ab, |it| verb(0).start(it, ab, &key, LARGE + 1));
                p.does(|it| verb(0).start(it, ab, &key, LARGE));
            }
            assert_same(&bytes(&region), noise(LARGE, 1));
        }
        p.works();
    });
}

#[test]
fn an_atomic_is_aligned_by_its_address_not_its_offset() {
    on_each_way(|p, ab, _| {
        let (whole, whole_key) = Allocated.holding(p, &[0; 32]);
        let odd = p.context().register(whole.buffer(3..).unwrap(), Rights::ALL).unwrap();
        for (region, key, shift) in [(&whole, &whole_key, 0), (&odd, odd.key(), 3)] {
            for (at, size) in (0..16).flat_map(|at| [(at, 4), (at, 8)]) {
                let add = |it: &mut Worker| match size {
                    4 => it.atomic(ab, key, at, Atomic::Add(1u32)),
                    _ => it.fetch_atomic(ab, key, at, Atomic::Add(1u64)),
                };
                let own = match size {
                    4 => region.atomic_u32(at).map(drop),
                    _ => region.atomic_u64(at).map(drop),
                };
                let mut model = bytes(&whole);
                if (at + shift) % size == 0 {
                    own.unwrap();
                    p.does(add);
                    p.flushes(ab);
                    model[at + shift] += 1;
                } else {
                    assert_eq!(kind(own), ErrorKind::InvalidInput);
                    p.refuses(ab, add);
                }
                assert_eq!(bytes(&whole), model);
            }
        }
    });
}

#[test]
fn a_buffer_of_the_wrong_sort_comes_back_untouched() {
    on_each_way(|p, ab, _| {
        for memory in MEMORIES {
            let (region, key) = memory.holding(p, b"12345678");
            p.reads(ab, &key, b"12345678");
            let fixed = p.context().register("constant", Rights::READ).unwrap();
            for room in ["constant".into(), fixed.buffer(..).unwrap(), Buffer::from_parts(["a"])] {
                let get = p.a().get(ab, &key, 0, room);
                p.fails(get, ErrorKind::InvalidInput);
            }
            let put = p.a().put(ab, &key, 0, crate::buffers::ROOMS[2](8));
            assert_eq!(p.fails(put, ErrorKind::InvalidInput).len(), 8);
            p.flushes(ab);
            assert_eq!([bytes(&region), bytes(&fixed)], [b"12345678", b"constant"]);
        }
    });
}

/// Every byte of the words that are written is the same.
fn assert_whole(word: u64) {
    assert_eq!(word, (word & 0xff) * (u64::MAX / 0xff), "{word:x} is torn");
}

/// Runs `body` while another thread keeps doing `beside`.
fn racing(beside: impl Fn(u8) + Sync, body: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| (0..=255).cycle().take_while(|_| !stopped.load(Relaxed)).for_each(&beside));
        let _stop = Stop(&stopped);
        body();
    });
}

#[test]
fn an_aligned_word_is_never_torn() {
    // How a device copies a word is its own affair, and Soft-RoCE does tear them.
    for_pairs(
        |way| is_plain(way) && !way.offloads(),
        &[],
        |p, ab, _| {
            for memory in MEMORIES {
                let (region, key) = memory.holding(p, &[0; 16]);
                let [watched, changing]: [&AtomicU64; 2] =
                    [0, 8].map(|at| region.atomic_u64(at).unwrap());
                let beside = |byte| {
                    assert_whole(watched.load(Relaxed));
                    changing.store(u64::from_ne_bytes([byte; 8]), Relaxed);
                };
                racing(beside, || {
                    for _ in 0..fewer(30) {
                        let both = |byte| {
                            [
                                p.a().put(ab, &key, 0, vec![byte; 8]),
                                p.a().get(ab, &key, 8, vec![0; 8]),
                            ]
                        };
                        for op in (0..=255).flat_map(both).collect::<Vec<_>>() {
                            let done = p.wait(op).ok().unwrap();
                            assert_whole(u64::from_ne_bytes(
                                done.data().unwrap().try_into().unwrap(),
                            ));
                        }
                    }
                });
                p.flushes(ab);
            }
        },
    );
}
