//! Regions that are released before or while peers use them.

use super::*;
use std::sync::mpsc;
use std::thread;

#[test]
fn a_released_region_refuses_everything() {
    on_each_way(|p, ab, _| {
        for (memory, was_used) in MEMORIES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let (region, key) = memory.holding(p, noise(LARGE, 1));
            let kept = p.context().register(region.buffer(..).unwrap(), Rights::NONE).unwrap();
            if was_used {
                p.reads(ab, &key, noise(8, 1));
            }
            drop(region);
            for verb in VERBS.into_iter().chain([Verb::Put(LARGE), Verb::Get(LARGE)]) {
                p.refuses(ab, |it| verb.start(it, ab, &key, 0));
            }
            assert_same(&bytes(&kept), noise(LARGE, 1));
        }
        p.works();
    });
}

#[test]
fn a_refusal_is_reported_by_whatever_flushes_next_and_spares_other_operations() {
    let endings: [fn(&mut Worker, Endpoint) -> Op; 4] =
        [Worker::flush, |it, _| it.flush_all(), Worker::shutdown, Worker::close];
    for_ways(
        |way| is_plain(way) && way.is_remote(),
        move |way| {
            for (end, verb) in
                endings.into_iter().flat_map(|it| [(it, Verb::Put(8)), (it, Verb::Add)])
            {
                let mut net = way.net(2, &[]);
                let (ab, _) = way.join(&mut net, A, B);
                let (_, gone) = Registered.holding(&net, &[0; 8]);
                let (region, key) = Registered.holding(&net, &[0; 8]);
                for (verb, key) in [(Verb::Add, &key), (verb, &gone), (Verb::Add, &key)] {
                    net.does(|it| verb.start(it, ab, key, 0));
                }
                net.a().fence();
                net.reads(ab, &key, &2u64.to_ne_bytes());
                let end = end(net.a(), ab);
                net.fails(end, AccessDenied);
                net.does(Worker::flush_all);
                assert_eq!(bytes(&region), 2u64.to_ne_bytes());
            }
        },
    );
}

#[test]
fn deregistering_gives_the_vector_back() {
    on_each_way(|p, ab, _| {
        let vector = vec![0; 5];
        let addr = vector.as_ptr();
        let region = p.context().register(vector, Rights::WRITE).unwrap();
        p.does(|it| it.put(ab, region.key(), 0, "hello"));
        p.flushes(ab);
        drop(region.buffer(..));
        let vector = region.deregister().unwrap().into_vec().unwrap();
        assert_eq!((vector.as_ptr(), &vector[..]), (addr, &b"hello"[..]));
        assert!(Allocated.holding(p, b"hello").0.deregister().is_none());
    });
}

/// Deregisters a region, and wipes the vector that comes back.
fn reclaim(region: Region) -> Vec<u8> {
    let mut vector = region.deregister().unwrap().into_vec().unwrap();
    vector.fill(0);
    vector
}

#[test]
fn a_release_in_the_middle_of_a_put_stops_it() {
    for_pairs(
        |way| is_plain(way) && !way.offloads(),
        &[],
        |p, ab, _| {
            let (region, key) = Registered.holding(p, &vec![0; huge()]);
            let put = p.a().put(ab, &key, 0, noise(huge(), 1));
            p.until(|_| has_begun(&region).then_some(()));
            let vector = reclaim(region);
            p.refuses(ab, |_| put);
            assert_same(&vector, &vec![0; huge()]);
            p.works();
        },
    );
}

#[test]
fn a_release_in_the_middle_of_a_get_fails_it_and_shows_no_later_bytes() {
    for_pairs(
        |way| is_plain(way) && !way.offloads(),
        &[],
        |p, ab, _| {
            let (region, key) = Registered.holding(p, &vec![1; huge()]);
            let (room, room_key) = Registered.holding(p, &vec![0; huge()]);
            let get = p.a().get(ab, &key, 0, room.buffer(..).unwrap());
            let behind = Verb::Get(8).start(p.a(), ab, &room_key, 0);
            p.until(|_| has_begun(&room).then_some(()));
            let mut vector = region.deregister().unwrap().into_vec().unwrap();
            vector.fill(2);
            p.refuses(ab, |_| get);
            p.succeeds(behind);
            assert!(!bytes(&room).contains(&2));
            p.reads(ab, &room_key, &[1; 8]);
        },
    );
}

#[test]
fn no_put_lands_after_another_thread_has_deregistered() {
    on_each_way(|p, ab, _| {
        for round in 0..fewer(10).max(2) {
            let len = [capped(4 * MIB), 100 * KIB][round % 2];
            let (region, key) = Registered.holding(p, &vec![0; len]);
            let (give, reclaimed) = mpsc::channel();
            thread::spawn(move || {
                let start = std::time::Instant::now();
                while !has_begun(&region) && start.elapsed() < LIMIT {
                    thread::yield_now();
                }
                give.send(reclaim(region))
            });
            let refusal = p.until(|net| {
                let puts = [1, 2, 3].map(|seed| net.a().put(ab, &key, 0, noise(len, seed)));
                puts.into_iter().for_each(|put| _ = net.succeeds(put));
                let flush = net.a().flush(ab);
                net.wait(flush).ok().err()
            });
            assert_eq!(refusal.kind(), AccessDenied);
            assert_same(&reclaimed.recv().unwrap(), &vec![0; len]);
        }
    });
}
