//! A mock pinner, and memory whose every page says which generation it is of.

use crate::pinning::{Cache, Pinner};
use plait_base::os::Pages;
use plait_base::{Result, error, lock};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

pub const PLENTY: usize = 1 << 30;
pub const PRIVATE: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

pub fn page() -> usize {
    Pages::size()
}

#[derive(Default)]
pub struct Ledger {
    pub pins: AtomicUsize,
    /// Bytes that are pinned now.
    pub pinned: AtomicUsize,
    /// The most that may be, unless zero.
    pub limit: AtomicUsize,
    /// Runs once, when the next pin has taken its pages.
    pub meanwhile: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

pub struct Mock(Arc<Ledger>);

pub struct Pin {
    pub class: u32,
    pub range: Range<usize>,
    /// The generation of each page when it was pinned.
    generations: Vec<u64>,
    ledger: Arc<Ledger>,
}

impl Pinner for Mock {
    type Handle = Pin;

    fn pin(&self, class: u32, range: Range<usize>) -> Result<Pin> {
        let limit = self.0.limit.load(SeqCst);
        if limit != 0 && self.0.pinned.load(SeqCst) + range.len() > limit {
            return Err(error!(Limit, "too much is pinned"));
        }
        self.0.pins.fetch_add(1, SeqCst);
        self.0.pinned.fetch_add(range.len(), SeqCst);
        let generations = generations(&range);
        let meanwhile = lock(&self.0.meanwhile).take();
        meanwhile.into_iter().for_each(|work| work());
        Ok(Pin { class, range, generations, ledger: self.0.clone() })
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.ledger.pinned.fetch_sub(self.range.len(), SeqCst);
    }
}

pub fn cache(max_bytes: usize) -> (Cache<Mock>, Arc<Ledger>) {
    let ledger = Arc::<Ledger>::default();
    (Cache::new(Mock(ledger.clone()), max_bytes), ledger)
}

/// Asks for `range`, checks that the pin is fresh, and says whether it was a hit.
#[track_caller]
pub fn hits(cache: &Cache<Mock>, range: &Range<usize>) -> bool {
    let before = cache.counts().hits;
    check(&cache.get(0, range.clone(), false).unwrap(), range);
    cache.counts().hits > before
}

/// Checks that a pin has the pages that are now at `range`.
#[track_caller]
pub fn check(pin: &Pin, range: &Range<usize>) {
    assert!(pin.range.start <= range.start && range.end <= pin.range.end);
    let (skipped, now) = (range.start / page() - pin.range.start / page(), generations(range));
    assert_eq!(pin.generations[skipped..][..now.len()], now, "a stale pin");
}

fn first_words(range: &Range<usize>) -> impl Iterator<Item = &'static AtomicU64> {
    // SAFETY: tests pass only ranges whose pages are mapped, and hold no other reference to them.
    let word = |number| unsafe { AtomicU64::from_ptr((number * page()) as *mut u64) };
    (range.start / page()..range.end.div_ceil(page())).map(word)
}

fn generations(range: &Range<usize>) -> Vec<u64> {
    first_words(range).map(|word| word.load(SeqCst)).collect()
}

/// Marks the pages as being of a new generation.
pub fn stamp(range: &Range<usize>) {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let generation = NEXT.fetch_add(1, SeqCst);
    first_words(range).for_each(|word| word.store(generation, SeqCst));
}

/// Maps and stamps memory, unless the kernel refuses.
pub fn try_map(range: &Range<usize>, flags: i32, fd: i32) -> Option<Range<usize>> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: tests name only addresses that are free or their own.
    let start = unsafe { libc::mmap(range.start as _, range.len(), access, flags, fd, 0) };
    (start != libc::MAP_FAILED).then(|| start as usize..start as usize + range.len()).inspect(stamp)
}

/// New pages that are a mapping of their own, with room to grow to three times the size.
pub fn map(count: usize) -> Range<usize> {
    // Far from where the kernel puts things, so that addresses stay free after they are unmapped.
    static NEXT: AtomicUsize = AtomicUsize::new(1 << 36);
    let start = NEXT.fetch_add(4 * count * page(), SeqCst);
    map_free(&(start..start + count * page()))
}

pub fn map_free(range: &Range<usize>) -> Range<usize> {
    try_map(range, PRIVATE | libc::MAP_FIXED_NOREPLACE, -1).unwrap()
}

pub fn map_over(range: &Range<usize>) {
    try_map(range, PRIVATE | libc::MAP_FIXED, -1).unwrap();
}

pub fn unmap(range: &Range<usize>) {
    // SAFETY: the memory is the test's own.
    assert_eq!(unsafe { libc::munmap(range.start as _, range.len()) }, 0);
}

pub fn advise(range: &Range<usize>, advice: i32) {
    // SAFETY: the memory is the test's own.
    assert_eq!(unsafe { libc::madvise(range.start as _, range.len(), advice) }, 0);
    stamp(range);
}

pub fn remap(from: &Range<usize>, to: &Range<usize>, flags: i32) {
    let (old, new) = (from.start as *mut libc::c_void, to.start as *mut libc::c_void);
    // SAFETY: both ranges are the test's own, or free.
    assert_eq!(unsafe { libc::mremap(old, from.len(), to.len(), flags, new) }, new);
}

/// Some of the pages of `memory`, by number.
pub fn pages(memory: &Range<usize>, which: Range<usize>) -> Range<usize> {
    memory.start + which.start * page()..memory.start + which.end * page()
}

/// Whether the kernel says that a userfaultfd has the first page of `range`.
pub fn is_watched(range: &Range<usize>) -> bool {
    let smaps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let holds = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|digits| usize::from_str_radix(digits, 16).ok());
        (start?..end?).contains(&range.start).then_some(())
    };
    let mut lines = smaps.lines().skip_while(|line| holds(line).is_none());
    lines.find(|line| line.starts_with("VmFlags")).unwrap().contains(" uw")
}

/// A xorshift generator.
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 16) as usize % bound
    }

    /// A range within `outer` that is not empty.
    pub fn within(&mut self, outer: &Range<usize>, longest: usize) -> Range<usize> {
        let start = outer.start + self.below(outer.len());
        start..start + 1 + self.below(longest.min(outer.end - start))
    }
}
