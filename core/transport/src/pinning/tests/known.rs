//! Ranges whose lifetime the caller vouches for.

use super::kit::*;
use super::process::deny;
use std::sync::atomic::Ordering::SeqCst;

alone! {
    fn known_memory_of_any_kind_is_kept_until_its_guard_is_dropped(_) {
        let (cache, ledger) = cache(PLENTY);
        for flags in [PRIVATE, libc::MAP_SHARED | libc::MAP_ANONYMOUS] {
            let memory = try_map(&map(2), flags | libc::MAP_FIXED, -1).unwrap();
            let known = cache.know(memory.clone());
            assert_eq!([hits(&cache, &memory), hits(&cache, &memory)], [false, true]);
            assert!(!is_watched(&memory));
            drop(known);
            assert_eq!(ledger.pinned.load(SeqCst), 0);
            map_over(&memory);
            let _known = cache.know(memory.clone());
            assert!(!hits(&cache, &memory));
        }
    }

    fn a_known_hit_does_not_ask_the_kernel(_) {
        let (cache, _) = cache(PLENTY);
        let memory = map(1);
        hits(&cache, &memory);
        let _known = cache.know(memory.clone());
        hits(&cache, &memory);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                deny(libc::SYS_ioctl);
                assert!(hits(&cache, &memory));
            });
        });
    }

    fn ranges_that_share_a_page_or_repeat_are_independent(_) {
        let (cache, _) = cache(PLENTY);
        let memory = try_map(&map(3), libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_FIXED, -1);
        let (start, end) = memory.map(|it| (it.start, it.end)).unwrap();
        let middle = start + page() + 100;
        let (left, right, across) = (start..middle, middle..end, middle - 1..middle + 1);
        let [first, again, _right] = [&left, &left, &right].map(|it| cache.know(it.clone()));
        for (range, kept) in [(&left, true), (&right, true), (&across, false)] {
            assert_eq!([hits(&cache, range), hits(&cache, range)], [false, kept]);
        }
        drop(again);
        hits(&cache, &left);
        assert!(hits(&cache, &left));
        drop(first);
        assert_eq!([&left, &left, &right].map(|it| hits(&cache, it)), [false, false, true]);
    }

    fn widening_pins_the_known_range_if_the_bound_and_the_limit_allow(_) {
        for (bound, limit, widened) in [(4, 0, true), (3, 0, false), (4, 3, false)] {
            let (cache, ledger) = cache(bound * page());
            ledger.limit.store(limit * page(), SeqCst);
            let memory = map(8);
            let (whole, part) = (memory.start + 8..memory.start + 4 * page(), pages(&memory, 1..2));
            let _known = [cache.know(memory), cache.know(whole.clone())];
            let pin = cache.get(0, part.clone(), true).unwrap();
            assert_eq!(&pin.range, if widened { &whole } else { &part });
            assert!(hits(&cache, &part));
        }
    }

    fn a_pin_is_not_kept_if_its_range_is_forgotten_meanwhile(_) {
        let (cache, ledger) = cache(PLENTY);
        let memory = map(1);
        let known = cache.know(memory.clone());
        *ledger.meanwhile.lock().unwrap() = Some(Box::new(|| drop(known)));
        hits(&cache, &memory);
        assert_eq!(ledger.pinned.load(SeqCst), 0);
    }

    fn pins_and_guards_may_outlive_the_cache(_) {
        let (cache, ledger) = cache(PLENTY);
        let memory = map(3);
        let known = cache.know(pages(&memory, 0..2));
        hits(&cache, &pages(&memory, 0..1));
        let pins = [1..2, 2..3].map(|which| cache.get(0, pages(&memory, which), false).unwrap());
        drop(cache);
        drop(known);
        assert_eq!(ledger.pinned.load(SeqCst), 2 * page());
        std::thread::spawn(|| drop(pins)).join().unwrap();
        assert_eq!(ledger.pinned.load(SeqCst), 0);
    }
}
