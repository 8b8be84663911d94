//! Watching leaves the program, its other caches and its own userfaultfd as they were.

use super::kit::*;
use crate::pinning::maps::{Area, Maps};
use crate::pinning::userfault::Userfault;
use std::time::{Duration, Instant};

fn count(directory: &str) -> usize {
    std::fs::read_dir(directory).unwrap().count()
}

alone! {
    fn one_thread_runs_from_the_first_miss_until_the_last_cache_is_dropped(watching) {
        let held = || (count("/proc/self/task"), count("/proc/self/fd"));
        let (before, memory) = (held(), map(1));
        for _ in 0..2 {
            let ((first, _), (second, _)) = (cache(PLENTY), cache(PLENTY));
            assert_eq!(held(), before);
            let _pins = [&first, &second].map(|it| it.get(0, memory.clone(), false).unwrap());
            drop(first);
            assert_eq!(held().0, before.0 + usize::from(watching));
            drop(second);
            // A thread is listed for a moment after it has been joined.
            let began = Instant::now();
            while held() != before {
                assert!(began.elapsed() < Duration::from_secs(10));
            }
        }
    }

    fn faults_of_the_program_and_of_the_kernel_are_served(watching) {
        let (cache, _) = cache(PLENTY);
        let memory = map(8);
        advise(&memory, libc::MADV_DONTNEED);
        hits(&cache, &pages(&memory, 0..1));
        assert_eq!(is_watched(&pages(&memory, 7..8)), watching);
        stamp(&pages(&memory, 0..4));
        let rest = pages(&memory, 4..8);
        // SAFETY: the memory is the test's own.
        let filled = unsafe { libc::getrandom(rest.start as _, rest.len(), 0) };
        assert_eq!(filled as usize, rest.len());
    }

    fn a_mapping_is_not_split_and_can_still_grow(watching) {
        let (cache, _) = cache(page());
        let memory = map(4);
        hits(&cache, &pages(&memory, 1..2));
        remap(&memory, &pages(&memory, 0..6), 0);
        assert_eq!(hits(&cache, &pages(&memory, 1..2)), watching);
        hits(&cache, &map(1));
        assert!(!is_watched(&memory) && !is_watched(&pages(&memory, 5..6)));
        remap(&pages(&memory, 0..6), &pages(&memory, 0..8), 0);
    }

    fn memory_that_has_moved_is_no_longer_watched(_) {
        let (cache, _) = cache(PLENTY);
        let (from, to) = (map(2), map(4));
        hits(&cache, &from);
        remap(&from, &to, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        cache.counts();
        assert!(!is_watched(&to) && !is_watched(&pages(&to, 3..4)));
    }

    fn memory_is_watched_until_no_cache_needs_it(watching) {
        let [first, second, third] = [(); 3].map(|()| cache(PLENTY).0);
        let memory = map(2);
        for cache in [&first, &second, &third] {
            assert_eq!([hits(cache, &memory), hits(cache, &memory)], [false, watching]);
        }
        drop(first);
        map_over(&memory);
        // The third cache has yet to drop its stale entry, which must not end the new watch.
        assert!(!hits(&second, &memory));
        assert_eq!(third.counts().entries, 0);
        assert_eq!([is_watched(&memory), hits(&second, &memory)], [watching; 2]);
        drop(second);
        assert!(!is_watched(&memory));
    }

    fn another_userfaultfd_keeps_its_memory(watching) {
        let (cache, _) = cache(PLENTY);
        let memory = map(1);
        hits(&cache, &memory);
        map_over(&memory);
        let other = Userfault::open().ok();
        assert_eq!(other.as_ref().is_some_and(|other| other.register(&memory)), watching);
        assert_eq!([hits(&cache, &memory), hits(&cache, &memory)], [false; 2]);
        assert_eq!(is_watched(&memory), watching);
    }

    fn both_ways_of_listing_mappings_agree(_) {
        let memory = map(400);
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        let area = |at| Area { range: pages(&memory, at..at + 1), anonymous: at % 2 == 0 };
        (1..400).step_by(2).for_each(|at| _ = try_map(&area(at).range, flags, -1).unwrap());
        let mut maps = Maps::open().unwrap();
        for which in [0..400, 0..1, 397..399, 399..500, 450..500] {
            let range = pages(&memory, which.clone());
            let expected: Vec<_> = which.filter(|&at| at < 400).map(area).collect();
            assert_eq!(maps.scan(&range).unwrap(), expected);
            assert_eq!(maps.areas(&range), expected);
        }
    }
}
