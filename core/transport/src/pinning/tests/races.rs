//! Threads that change memory while others ask for it.

use super::kit::*;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

/// Rounds for a while, and at least a few on the slowest machine.
fn rounds() -> impl Iterator<Item = usize> {
    let began = Instant::now();
    (1..).take_while(move |&round| round < 20 || began.elapsed() < Duration::from_millis(400))
}

alone! {
    fn addresses_that_are_reused_before_munmap_returns_are_not_served_stale(_) {
        let (cache, _) = cache(PLENTY);
        let memory = map(1);
        let (turn, done) = (AtomicUsize::new(0), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    if turn.swap(0, SeqCst) != 0 { unmap(&memory) } else { thread::yield_now() }
                }
            });
            let asker = scope.spawn(|| {
                for round in rounds() {
                    hits(&cache, &memory);
                    turn.store(round, SeqCst);
                    while try_map(&memory, PRIVATE | libc::MAP_FIXED_NOREPLACE, -1).is_none() {
                        thread::yield_now();
                    }
                    check(&cache.get(0, memory.clone(), false).unwrap(), &memory);
                }
            });
            let outcome = asker.join();
            done.store(true, SeqCst);
            outcome.unwrap();
        });
    }

    fn threads_that_map_and_unmap_get_no_stale_pin(watching) {
        let caches = [cache(64 * page()).0, cache(PLENTY).0];
        let churn = |seed| {
            let mut random = Random::new(seed);
            for _ in rounds() {
                let memory = try_map(&(0..(1 + random.below(8)) * page()), PRIVATE, -1).unwrap();
                for _ in 0..4 {
                    let pin = caches[random.below(2)].get(0, memory.clone(), false).unwrap();
                    check(&pin, &memory);
                }
                unmap(&memory);
            }
        };
        thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || churn(seed))));
        for cache in &caches {
            let counts = cache.counts();
            assert_eq!((counts.hits > 0, counts.entries), (watching, 0));
        }
    }

    fn the_allocator_forks_and_short_lived_caches_do_not_deadlock(_) {
        let (shared, _) = cache(PLENTY);
        let churn = |seed| {
            let mut random = Random::new(seed);
            for _ in rounds() {
                // From sizes that the heap trims to those that get a mapping of their own.
                let blocks: Vec<_> = (0..4).map(|_| vec![1_u8; 8192 << random.below(8)]).collect();
                let own = cache(PLENTY).0;
                for (block, cache) in blocks.iter().zip([&shared, &own, &shared, &own]) {
                    let start = (block.as_ptr() as usize).next_multiple_of(page());
                    drop(cache.get(0, start..start + 8, false).unwrap());
                }
                let on_stack = [0_u8; 64];
                let start = on_stack.as_ptr() as usize;
                drop(shared.get(0, start..start + 64, false).unwrap());
                drop(blocks);
            }
        };
        thread::scope(|scope| {
            (0..3).for_each(|seed| _ = scope.spawn(move || churn(seed)));
            rounds().for_each(|_| super::process::forked((), drop));
        });
    }

    fn a_slow_pin_holds_up_no_other_thread(_) {
        let (cache, ledger) = cache(PLENTY);
        let (cache, memory) = (std::sync::Arc::new(cache), map(2));
        let (same, other) = (cache.clone(), pages(&memory, 1..2));
        *ledger.meanwhile.lock().unwrap() = Some(Box::new(move || {
            thread::spawn(move || hits(&same, &other)).join().unwrap();
        }));
        hits(&cache, &memory);
    }
}
