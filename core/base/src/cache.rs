//! Hints to the processor's caches. Any address will do, and other processors than x86-64 get none.

/// Starts to load a value into the cache.
#[inline(always)]
pub fn prefetch<T>(value: *const T) {
    for line in 0..size_of::<T>().div_ceil(64) {
        load_line::<false>(value.cast::<u8>().wrapping_add(64 * line));
    }
}

/// Starts to load a line into the second level, which has room for more misses at once than the first.
#[inline(always)]
pub fn prefetch_far(addr: *const u8) {
    load_line::<true>(addr);
}

/// Starts to take a line from other cores' caches, so that a later write need not wait.
#[inline(always)]
pub fn prefetch_for_write(_addr: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no memory and cannot fault.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _addr, options(nostack, readonly, preserves_flags));
    }
}

#[inline(always)]
fn load_line<const IS_FAR: bool>(_addr: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match IS_FAR {
            false => _mm_prefetch::<_MM_HINT_T0>(_addr.cast()),
            true => _mm_prefetch::<_MM_HINT_T1>(_addr.cast()),
        }
    }
}
