//! Every way in which the pages at an address can change.

use super::kit::*;
use super::process::forked;
use crate::pinning::journal::CAPACITY;
use crate::pinning::monitor::QUARANTINE;
use plait_base::{ErrorKind, lock};
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

const MOVE: i32 = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;

/// Checks that `change` ends an entry for four pages, and no other.
fn ends_entry(watching: bool, change: impl FnOnce(&Range<usize>)) {
    let (cache, ledger) = cache(PLENTY);
    let (memory, bystander) = (map(4), map(1));
    for range in [&memory, &bystander] {
        assert_eq!([hits(&cache, range), hits(&cache, range)], [false, watching]);
    }
    change(&memory);
    assert_eq!(cache.counts().invalidations, watching.into());
    assert_eq!(ledger.pinned.load(SeqCst), if watching { page() } else { 0 });
    assert_eq!([hits(&cache, &memory), hits(&cache, &bystander)], [false, watching]);
}

alone! {
    fn munmap_ends_an_entry(watching) {
        for which in [0..4, 0..1, 2..3, 3..4] {
            ends_entry(watching, |memory| {
                unmap(&pages(memory, which.clone()));
                map_free(&pages(memory, which));
            });
        }
    }

    fn mapping_over_it_ends_an_entry(watching) {
        ends_entry(watching, map_over);
        ends_entry(watching, |memory| map_over(&pages(memory, 1..2)));
    }

    fn mremap_ends_an_entry(watching) {
        ends_entry(watching, |memory| remap(&map(4), memory, MOVE));
        ends_entry(watching, |memory| {
            remap(memory, &map(8), MOVE);
            map_free(memory);
        });
        ends_entry(watching, |memory| {
            remap(memory, &pages(memory, 0..3), 0);
            map_free(&pages(memory, 3..4));
        });
        // Kernels that cannot watch may be too old for this flag.
        if watching {
            ends_entry(watching, |memory| remap(memory, &map(4), MOVE | libc::MREMAP_DONTUNMAP));
        }
    }

    fn madvise_ends_an_entry(watching) {
        ends_entry(watching, |memory| advise(memory, libc::MADV_DONTNEED));
        ends_entry(watching, |memory| advise(&pages(memory, 3..4), libc::MADV_FREE));
    }

    fn discarded_memory_is_kept_again_only_when_its_pages_must_be_gone(watching) {
        let ((first, _), (second, _)) = (cache(PLENTY), cache(PLENTY));
        let memory = map(1);
        hits(&first, &memory);
        let began = std::time::Instant::now();
        advise(&memory, libc::MADV_DONTNEED);
        let kept = [&first, &second].map(|cache| hits(cache, &memory) | hits(cache, &memory));
        let quarantine = Duration::from_nanos(QUARANTINE);
        assert!(kept == [false; 2] || began.elapsed() > quarantine);
        std::thread::sleep(quarantine);
        hits(&first, &memory);
        assert_eq!(hits(&first, &memory), watching);
    }

    fn a_shrinking_heap_ends_an_entry(watching) {
        // Through the system call, since not every C library has `sbrk`.
        // SAFETY: only what the test adds is taken away, and this thread's allocator is elsewhere.
        let set_break = |to: usize| unsafe { libc::syscall(libc::SYS_brk, to) as usize };
        let (cache, _) = cache(PLENTY);
        hits(&cache, &map(1));
        let start = set_break(0).next_multiple_of(page());
        let memory = start..start + 2 * page();
        for _ in 0..3 {
            assert_eq!(set_break(memory.end), memory.end);
            stamp(&memory);
            assert_eq!([hits(&cache, &memory), hits(&cache, &memory)], [false, watching]);
            assert_eq!(set_break(start), start);
        }
    }

    fn a_change_during_the_pin_is_not_missed(_) {
        let (cache, ledger) = cache(PLENTY);
        let (cache, memory) = (std::sync::Arc::new(cache), map(2));
        let (same, changed) = (cache.clone(), pages(&memory, 1..2));
        *lock(&ledger.meanwhile) = Some(Box::new(move || {
            map_over(&changed);
            same.counts();
        }));
        drop(cache.get(0, memory.clone(), false));
        assert!(!hits(&cache, &memory));
    }

    fn too_many_changes_end_every_entry(watching) {
        let (cache, _) = cache(PLENTY);
        let (memory, busy) = (map(1), map(1));
        for range in [&memory, &busy] {
            hits(&cache, range);
        }
        map_over(&memory);
        (0..CAPACITY).for_each(|_| advise(&busy, libc::MADV_DONTNEED));
        assert!(!hits(&cache, &memory));
        assert_eq!(cache.counts().invalidations, if watching { 2 } else { 0 });
    }

    fn files_and_shared_memory_are_pinned_for_one_use(_) {
        let (cache, ledger) = cache(PLENTY);
        let file = memfd_create("test", MemfdFlags::CLOEXEC).unwrap();
        ftruncate(&file, page() as u64).unwrap();
        let (fd, anonymous) = (file.as_raw_fd(), libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        for (flags, fd) in [(libc::MAP_SHARED, fd), (libc::MAP_PRIVATE, fd), (anonymous, -1)] {
            let memory = map(3);
            let middle = try_map(&pages(&memory, 1..2), flags | libc::MAP_FIXED, fd).unwrap();
            for range in [&middle, &middle, &memory, &memory] {
                assert!(!hits(&cache, range));
            }
            if flags & libc::MAP_SHARED != 0 {
                advise(&middle, libc::MADV_REMOVE);
            }
            assert!(!hits(&cache, &middle) && !is_watched(&memory));
        }
        assert_eq!(ledger.pinned.load(SeqCst), 0);
    }

    fn a_fork_ends_the_parents_entries_unless_they_are_known(watching) {
        let (cache, _) = cache(PLENTY);
        let (memory, known) = (map(1), map(1));
        let _known = cache.know(known.clone());
        assert_eq!([hits(&cache, &memory), hits(&cache, &known)], [false; 2]);
        forked((), drop);
        assert_eq!([hits(&cache, &memory), hits(&cache, &known)], [false, true]);
        assert_eq!(hits(&cache, &memory), watching);
    }

    fn a_child_leaves_what_it_inherits_alone_and_makes_its_own(watching) {
        let (parents, ledger) = cache(3 * page());
        let (memory, too_big) = (map(2), map(4));
        let known = parents.know(pages(&memory, 0..1));
        let pins = [pages(&memory, 0..1), pages(&memory, 1..2), too_big]
            .map(|range| parents.get(0, range, false).unwrap());
        let (parents, ..) = forked((parents, known, pins), |inherited| {
            let error = inherited.0.get(0, memory.clone(), false).err().unwrap();
            assert_eq!(error.kind(), ErrorKind::Forked);
            drop(inherited.0.know(memory.clone()));
            assert_eq!(inherited.0.counts(), Default::default());
            drop(inherited);
            assert_eq!(ledger.pinned.load(SeqCst), 6 * page());
            ends_entry(watching, map_over);
        });
        assert_eq!([hits(&parents, &memory), hits(&parents, &memory)], [false, watching]);
    }
}
