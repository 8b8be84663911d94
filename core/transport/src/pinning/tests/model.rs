//! Seeded runs against plain lists. `PLAIT_TEST_SEED` replays one.

use super::kit::*;
use crate::pinning::intervals::Intervals;
use crate::pinning::overlap;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

fn seeds(count: u64) -> impl Iterator<Item = Random> {
    let chosen = std::env::var("PLAIT_TEST_SEED").ok().map(|seed| seed.parse().unwrap());
    let seeds = chosen.map_or(0..count, |seed| seed..seed + 1);
    seeds.inspect(|seed| println!("PLAIT_TEST_SEED={seed}")).map(Random::new)
}

fn covers(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

#[test]
fn intervals_find_what_a_list_would() {
    for mut random in seeds(20) {
        let (mut set, mut list) = (Intervals::default(), Vec::<(u32, Range<usize>)>::new());
        let space = [0..300, usize::MAX - 300..usize::MAX][random.below(2)].clone();
        for id in 0..300 {
            let longest = 1 << random.below(9);
            let range = if id % 50 == 0 { 0..usize::MAX } else { random.within(&space, longest) };
            let sorted = |mut ids: Vec<u32>| {
                ids.sort();
                ids
            };
            let listed = |test: fn(&Range<usize>, &Range<usize>) -> bool| -> Vec<u32> {
                list.iter().filter(|(_, it)| test(it, &range)).map(|(id, _)| *id).collect()
            };
            assert_eq!(sorted(set.covering(&range).collect()), listed(covers));
            assert_eq!(sorted(set.overlapping(&range).collect()), listed(overlap));
            set.insert(&range, id);
            list.push((id, range));
            if random.below(3) == 0 {
                let (id, range) = list.remove(random.below(list.len()));
                set.remove(&range, id);
            }
        }
    }
}

alone! {
    fn no_run_of_requests_and_changes_gives_a_stale_pin_or_breaks_the_bound(watching) {
        const PAGES: usize = 32;
        for mut random in seeds(8) {
            let bound = [6, 20, 1000][random.below(3)] * page();
            let caches = [cache(bound), cache(bound)];
            let (memory, mut known, mut held) = (map(PAGES), Vec::new(), Vec::new());
            let favourites = [(); 12].map(|()| random.within(&memory, 4 * page()));
            for _ in 0..400 {
                let (cache, _) = &caches[random.below(2)];
                let target = pages(&memory, random.within(&(0..PAGES), 3));
                match random.below(40) {
                    way @ 0..4 => {
                        known.retain(|(range, _)| !overlap(range, &target));
                        match way {
                            0 => map_over(&target),
                            1 => {
                                unmap(&target);
                                map_free(&target);
                            }
                            2 => {
                                let other = map(target.len() / page());
                                remap(&other, &target, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
                            }
                            _ => advise(&pages(&target, 0..1), libc::MADV_DONTNEED),
                        }
                    }
                    4..6 => {
                        let range = random.within(&memory, 10 * page());
                        known.push((range.clone(), cache.know(range)));
                    }
                    6..8 => held.clear(),
                    _ => {
                        let (range, class) = (&favourites[random.below(12)], random.below(2) as u32);
                        let pin = cache.get(class, range.clone(), random.below(2) == 0).unwrap();
                        check(&pin, range);
                        assert_eq!(pin.class, class);
                        held.extend((random.below(8) == 0).then_some(pin));
                    }
                }
                for (cache, ledger) in &caches {
                    let counts = cache.counts();
                    assert!(counts.bytes <= bound);
                    assert!(!held.is_empty() || ledger.pinned.load(SeqCst) <= counts.bytes);
                    assert_eq!(counts.misses, ledger.pins.load(SeqCst) as u64);
                }
            }
            drop((known, held));
            unmap(&memory);
            for (cache, ledger) in &caches {
                assert_eq!((cache.counts().bytes, ledger.pinned.load(SeqCst)), (0, 0));
                assert!(cache.counts().hits > 0 || !watching);
            }
        }
    }
}
