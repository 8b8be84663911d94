//! Keys as bytes, where they work, and the pointers that they give.

use super::*;
use plait::ErrorKind::{InvalidInput, Unsupported};
use std::collections::HashSet;

fn context() -> Context {
    Context::with_settings(settings(&[])).unwrap()
}

#[test]
fn keys_are_equal_if_they_name_the_same_region() {
    let (context, mut all) = (context(), HashSet::new());
    for memory in MEMORIES.repeat(3) {
        let (region, key) = memory.with_rights(&context, &[0; 24], Rights::READ);
        assert_eq!((key.len(), key.addr()), (24, region.as_ptr().addr()));
        let padded = RemoteKey::from_bytes(&[key.as_bytes(), noise(2000, 0)].concat()).unwrap();
        assert_eq!((&padded, padded.as_bytes()), (region.key(), region.key().as_bytes()));
        // Each takes the place of the last, and is another region all the same.
        #[allow(clippy::mutable_key_type)] // the mapping is no part of the hash
        let all: &mut HashSet<_> = &mut all;
        assert!(all.insert(key) && !all.insert(padded));
    }
}

#[test]
fn a_key_that_is_cut_short_or_damaged_is_refused() {
    for memory in MEMORIES {
        let (_region, key) = memory.with_rights(&context(), &[0; 8], Rights::ALL);
        for at in 0..key.as_bytes().len() {
            assert_eq!(kind(RemoteKey::from_bytes(&key.as_bytes()[..at])), InvalidInput);
            for (flips, padding) in (1..=255).flat_map(|it| [(it, 0), (it, 2000)]) {
                let mut damaged = [key.as_bytes(), noise(padding, 0)].concat();
                damaged[at] ^= flips;
                assert_eq!(kind(RemoteKey::from_bytes(&damaged)), InvalidInput);
            }
        }
    }
    let address = worker(&[]).address().unwrap();
    assert_eq!(kind(RemoteKey::from_bytes(address.as_bytes())), InvalidInput);
}

/// The key with one byte changed, and a checksum that fits.
fn altered(key: &RemoteKey, at: usize, flips: u8) -> RemoteKey {
    let mut fields = key.as_bytes().split_last_chunk::<4>().unwrap().0.to_vec();
    fields[at] ^= flips;
    let step = |sum: u32, &byte| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    fields.extend(fields.iter().fold(0x811c_9dc5, step).to_le_bytes());
    RemoteKey::from_bytes(&fields).unwrap()
}

#[test]
fn the_target_does_not_take_a_keys_word_for_it() {
    const RIGHTS: usize = 6;
    const TOKEN: usize = 16;
    const ADDR: usize = 24;
    const LEN: usize = 32;
    on_each_way(|p, ab, _| {
        for memory in MEMORIES {
            let (closed, no_rights) = memory.with_rights(p.context(), noise(64, 1), Rights::NONE);
            let (open, key) = memory.holding(p, noise(64, 1));
            for verb in VERBS {
                p.refuses(ab, |it| verb.start(it, ab, &altered(&no_rights, RIGHTS, 7), 0));
                p.refuses(ab, |it| verb.start(it, ab, &altered(&key, TOKEN, 1), 0));
                p.refuses(ab, |it| verb.start(it, ab, &altered(&key, LEN, 128), 64));
            }
            for verb in [Verb::Add, Verb::FetchAdd] {
                // To a device the false address and the offset name a sound word.
                if !p.way.offloads() {
                    p.refuses(ab, |it| verb.start(it, ab, &altered(&key, ADDR, 4), 4));
                }
            }
            assert_eq!([bytes(&closed), bytes(&open)], [noise(64, 1); 2]);
        }
    });
}

#[test]
fn a_key_works_through_any_worker_of_its_context_and_no_other() {
    const STRANGER: usize = 3;
    for_ways(
        |way| is_plain(way) && way.is_remote(),
        |way| {
            let mut net = way.net(3, &[]);
            let other = Context::with_settings(way.settings(&[])).unwrap();
            net.workers.push(other.worker().unwrap());
            let [first, second, wrong] = [1, 2, STRANGER].map(|to| way.join(&mut net, A, to));
            for memory in MEMORIES {
                // The stranger passes the key on.
                let (region, key) = memory.holding(&net, &[0; 8]);
                let send = net.at(STRANGER).tag_send(wrong.1, 1, key.as_bytes().to_vec());
                let packed = net.does(|it| it.tag_recv(1, vec![0; 1024]));
                let key = RemoteKey::from_bytes(packed.data().unwrap()).unwrap();
                net.succeeds(send);
                for (count, (to, _)) in (0..).zip([first, second, first]) {
                    for verb in VERBS {
                        net.refuses(wrong.0, |it| verb.start(it, wrong.0, &key, 0));
                    }
                    net.a().pointer(wrong.0, &key).unwrap_err();
                    assert_eq!(net.does(|it| Verb::FetchAdd.start(it, to, &key, 0)).value(), count);
                }
                assert_eq!(bytes(&region), 3u64.to_ne_bytes());
            }
        },
    );
}

#[test]
fn a_mapped_region_needs_no_progress_at_its_owner() {
    on_local_ways(|p, ab, _| {
        let (region, key) = Allocated.holding(p, noise(LARGE, 1));
        for verb in VERBS.into_iter().chain([Verb::Get(LARGE), Verb::Put(LARGE)]) {
            p.a().fence();
            for op in [verb.start(p.a(), ab, &key, 0), p.a().flush(ab), p.a().flush_all()] {
                p.alone(op).ok().unwrap();
            }
        }
        assert_same(&bytes(&region), noise(LARGE, 99));
    });
}

/// An address that nothing else in the process takes.
const PLACE: usize = 0x21_0000_0000;

#[test]
fn a_pointer_shares_the_region_and_is_harmless_after_its_release() {
    on_local_ways(|p, ab, _| {
        let region = p.context().allocate_at(PLACE, 8, Rights::ALL).unwrap();
        let key = unpacked(region.key());
        let word = p.a().pointer(ab, &key).unwrap().cast::<[u8; 8]>();
        // SAFETY: the key keeps the word mapped for writing.
        let swap = |new: &[u8; 8]| unsafe { word.replace(*new) };
        region.write(0, b"from him").unwrap();
        assert_eq!((&swap(b"from her"), &bytes(&region)[..]), (b"from him", &b"from her"[..]));

        drop(region);
        let heir = p.context().allocate_at(PLACE, 8, Rights::ALL).unwrap();
        assert_eq!(&swap(b"too late"), b"from her");
        assert_eq!(kind(p.a().pointer(ab, &key)), AccessDenied);
        for key in [unpacked(&key), key] {
            p.refuses(ab, |it| it.put(ab, &key, 0, "too late"));
            p.a().pointer(ab, &key).unwrap_err();
        }
        assert_eq!(bytes(&heir), [0; 8]);
    });
}

#[test]
fn a_pointer_that_cannot_be_had_says_why() {
    on_each_way(|p, ab, _| {
        let is_local = p.way.is_local();
        for (memory, rights, locally) in [
            (Registered, Rights::ALL, Some(Unsupported)),
            (Allocated, Rights::NONE, Some(AccessDenied)),
            (Allocated, Rights::READ, None),
        ] {
            let (_region, key) = memory.with_rights(p.context(), &[7], rights);
            let why = p.a().pointer(ab, &key).err().map(|it| it.kind());
            assert_eq!(why, if is_local { locally } else { Some(Unsupported) });
        }
        let (_region, key) = Allocated.holding(p, &[7]);
        let addr = p.b().listen("127.0.0.1:0").unwrap().local_addr();
        let unconnected = p.a().connect(addr).unwrap();
        p.does(|it| it.abort(ab));
        for endpoint in [unconnected, ab] {
            assert_eq!(kind(p.a().pointer(endpoint, &key)), InvalidInput);
        }
    });
}
