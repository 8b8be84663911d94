//! Long copies by vector instructions, where they beat the C library's.

use crate::Bytes;
use std::ops::{Range, RangeInclusive};

/// From this length the C library uses `rep movsb`.
pub const LONG_BYTES: usize = 2048;
/// The lengths at which that can be the better choice everywhere.
const MOVSB_BYTES: RangeInclusive<usize> = 24 << 10..=64 << 10;
/// AMD processors run it at least five times slower when the target lies just this far past the
/// source within a page, as it does for neighbours on the heap.
pub const SLOW_DISTANCES: Range<usize> = 1..32;

/// Whether the processor is an x86-64 that is not of AMD's design.
#[inline]
pub fn is_intel() -> bool {
    cfg!(target_arch = "x86_64") && !arch::is_amd()
}

/// Copies with stores that bypass the cache, and fences them. False if we have no such stores.
///
/// # Safety
/// As for [`Bytes::copy_to`].
#[inline]
pub unsafe fn stream(bytes: Bytes, to: *mut u8) -> bool {
    // SAFETY: the caller vouches for both sides.
    unsafe { arch::copy::<true>(bytes, to) }
}

/// Copies on processors whose `rep movsb` is up to five times slower at some alignments. False on
/// the others, and where it is a tenth faster: it does not read what it overwrites, which counts
/// once a copy has left the nearest cache.
///
/// # Safety
/// As for [`Bytes::copy_to`].
#[inline]
pub unsafe fn copy(bytes: Bytes, to: *mut u8) -> bool {
    let distance = distance(bytes, to);
    let suits_movsb =
        MOVSB_BYTES.contains(&bytes.len) && distance > 0 && distance.is_multiple_of(64);
    // SAFETY: the caller vouches for both sides.
    arch::is_amd() && !suits_movsb && unsafe { arch::copy::<false>(bytes, to) }
}

/// Copies only where `rep movsb` is at its worst, twenty times slower on an EPYC 7003.
///
/// # Safety
/// As for [`Bytes::copy_to`].
#[inline]
pub unsafe fn dodge(bytes: Bytes, to: *mut u8) -> bool {
    // SAFETY: the caller vouches for both sides.
    bytes.len >= LONG_BYTES
        && SLOW_DISTANCES.contains(&distance(bytes, to))
        && unsafe { copy(bytes, to) }
}

/// How far the place is past the source, within a page.
#[inline]
fn distance(bytes: Bytes, to: *mut u8) -> usize {
    to.addr().wrapping_sub(bytes.addr.addr()) % 4096
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use crate::Bytes;
    use plait_base::cache::prefetch;
    use std::arch::x86_64::{__m256i, _mm_sfence, _mm256_loadu_si256};
    use std::arch::x86_64::{_mm256_storeu_si256, _mm256_stream_si256};

    const LINE_BYTES: usize = 64;
    const BLOCK_BYTES: usize = size_of::<[__m256i; 4]>();
    /// How far ahead the source is loaded. It took a tenth off the latency of 8 KiB; 12 did not.
    const AHEAD_BLOCKS: usize = 4;

    #[inline]
    pub fn is_amd() -> bool {
        is_x86_feature_detected!("sse4a")
    }

    #[inline]
    pub unsafe fn copy<const STREAMED: bool>(bytes: Bytes, to: *mut u8) -> bool {
        if !is_x86_feature_detected!("avx") {
            return false;
        }
        let head = bytes.take(to.addr().wrapping_neg() % LINE_BYTES);
        let middle = bytes.skip(head.len);
        let tail = middle.skip(middle.len / BLOCK_BYTES * BLOCK_BYTES);
        // SAFETY: the three pieces make up the bytes, and the middle one starts at a line of `to`.
        unsafe {
            head.copy_to(to);
            blocks::<STREAMED>(
                middle.addr.cast(),
                to.add(head.len).cast(),
                middle.len / BLOCK_BYTES,
            );
            tail.copy_to(to.add(bytes.len - tail.len));
        }
        true
    }

    #[target_feature(enable = "avx")]
    unsafe fn blocks<const STREAMED: bool>(from: *const __m256i, to: *mut __m256i, count: usize) {
        // SAFETY: both sides have `count` blocks, `to` is aligned, and a fence ends the streaming.
        unsafe {
            for block in 0..count {
                if !STREAMED && block + AHEAD_BLOCKS < count {
                    let later = from.add(4 * (block + AHEAD_BLOCKS)).cast::<u8>();
                    [later, later.add(LINE_BYTES)].into_iter().for_each(prefetch);
                }
                let (from, to) = (from.add(4 * block), to.add(4 * block));
                let vectors = [0, 1, 2, 3].map(|at| _mm256_loadu_si256(from.add(at)));
                for (at, vector) in vectors.into_iter().enumerate() {
                    match STREAMED {
                        true => _mm256_stream_si256(to.add(at), vector),
                        false => _mm256_storeu_si256(to.add(at), vector),
                    }
                }
                // Keeps the compiler from turning the loop back into the C library's copy.
                std::arch::asm!("", options(nostack, preserves_flags));
            }
            if STREAMED {
                _mm_sfence();
            }
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod arch {
    pub fn is_amd() -> bool {
        false
    }

    pub unsafe fn copy<const STREAMED: bool>(_bytes: crate::Bytes, _to: *mut u8) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_copy_is_exact_at_every_alignment() {
        let source: Vec<u8> = (0..LONG_BYTES + 300).map(|at| (at % 251) as u8 + 1).collect();
        for skew in 0..130 {
            let bytes = &source[skew % 7..][..LONG_BYTES + 2 * skew];
            let mut room = vec![0; source.len() + 130];
            // SAFETY: the room is longer than the skew and the bytes.
            unsafe { Bytes::of(bytes).copy_to(room.as_mut_ptr().add(skew)) };
            assert_eq!(&room[skew..][..bytes.len()], bytes);
            assert!(room[..skew].iter().chain(&room[skew + bytes.len()..]).all(|&byte| byte == 0));
        }
    }
}
