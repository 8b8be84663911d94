//! Bounds, eviction, and the locked-memory limit.

use super::kit::*;
use crate::pinning::table::MAX_ENTRIES;
use plait_base::ErrorKind;
use std::sync::atomic::Ordering::SeqCst;

alone! {
    fn an_entry_serves_its_own_bytes_and_class_only(watching) {
        let (cache, _) = cache(PLENTY);
        let start = map(1).start;
        hits(&cache, &(start + 10..start + 20));
        assert_eq!(hits(&cache, &(start + 12..start + 20)), watching);
        assert!(!hits(&cache, &(start + 9..start + 20)));
        assert!(!hits(&cache, &(start + 10..start + 21)));
        assert_eq!(cache.get(7, start + 10..start + 20, false).unwrap().class, 7);
        let error = cache.get(0, start..start, false).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }

    fn the_entry_used_longest_ago_goes_first(_) {
        let (cache, ledger) = cache(3 * page());
        let memory = map(4);
        let _known = cache.know(memory.clone());
        let hit = |number| hits(&cache, &pages(&memory, number..number + 1));
        assert_eq!([0, 1, 2, 0, 3].map(hit), [false, false, false, true, false]);
        assert_eq!([0, 2, 3, 1].map(hit), [true, true, true, false]);
        // What can never fit evicts nothing.
        assert!(!hits(&cache, &memory));
        let counts = cache.counts();
        assert_eq!((counts.hits, counts.misses, counts.evictions), (4, 6, 2));
        assert_eq!((counts.entries, counts.bytes), (3, 3 * page()));
        assert_eq!(ledger.pinned.load(SeqCst), 3 * page());
    }

    fn the_number_of_entries_is_bounded(_) {
        let (cache, ledger) = cache(PLENTY);
        let memory = map(2);
        let _known = cache.know(memory.clone());
        let hit = |offset| hits(&cache, &(memory.start + offset..memory.start + offset + 1));
        assert!(!(0..MAX_ENTRIES).any(hit) && hit(0));
        assert!(!hit(MAX_ENTRIES) && hit(0) && !hit(1));
        assert_eq!([cache.counts().entries, ledger.pinned.load(SeqCst)], [MAX_ENTRIES; 2]);
    }

    fn a_bound_of_zero_keeps_nothing(_) {
        let (cache, ledger) = cache(0);
        let (memory, known) = (map(1), map(1));
        let _known = cache.know(known.clone());
        assert!(![&memory, &memory, &known, &known].iter().any(|range| hits(&cache, range)));
        assert!(ledger.pinned.load(SeqCst) == 0 && !is_watched(&memory));
    }

    fn entries_in_use_stay_and_block_nothing(_) {
        let (cache, ledger) = cache(2 * page());
        let memory = map(5);
        let _known = cache.know(memory.clone());
        let pins = [0, 1, 2, 3, 4].map(|at| cache.get(0, pages(&memory, at..at + 1), false).unwrap());
        assert_eq!((ledger.pinned.load(SeqCst), cache.counts().evictions), (5 * page(), 0));
        drop(pins);
        assert_eq!(ledger.pinned.load(SeqCst), 2 * page());
    }

    fn idle_entries_give_way_to_the_limit(_) {
        let (cache, ledger) = cache(PLENTY);
        ledger.limit.store(4 * page(), SeqCst);
        let memory = map(8);
        let _known = cache.know(memory.clone());
        let held = cache.get(0, pages(&memory, 0..1), false).unwrap();
        for which in [1..2, 2..3, 3..4, 4..6] {
            assert!(!hits(&cache, &pages(&memory, which)));
        }
        assert!(cache.counts().evictions == 2 && hits(&cache, &pages(&memory, 3..4)));
        let error = cache.get(0, pages(&memory, 4..8), false).err().unwrap();
        assert_eq!((error.kind(), cache.counts().entries), (ErrorKind::Limit, 1));
        drop(held);
        assert!(!hits(&cache, &pages(&memory, 4..8)));
    }
}
