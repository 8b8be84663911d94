//! The loops of the built-in reductions, compiled for each set of vector instructions.
//!
//! Every set gives the same bits, so ranks on different processors agree.

use super::{Bf16, Datatype, F16, Reduction};
use plait_base::cache::prefetch_far;

/// Combines `count` elements of `left` and `right` as `into`. Each is `into` or apart from it, and
/// none needs alignment.
pub type Kernel = unsafe fn(left: *const u8, right: *const u8, into: *mut u8, count: usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vectors {
    /// SSE2 or NEON, which every processor has.
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
}

impl Vectors {
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            return Self::Avx2;
        }
        Self::Baseline
    }
}

/// How far ahead a long vector is loaded. The processor's own prefetching stops at each page.
const AHEAD_BYTES: usize = 4096;

/// Reads each block whole before it writes, so the compiler need not prove that nothing overlaps.
#[inline(always)]
unsafe fn sweep<T: Copy>(
    left: *const T,
    right: *const T,
    into: *mut T,
    count: usize,
    combine: impl Fn(T, T) -> T,
) {
    const LANES: usize = 32;
    let whole = count - count % LANES;
    // SAFETY: every index is below `count`.
    unsafe {
        for at in (0..whole).step_by(LANES) {
            for line in (0..size_of::<[T; LANES]>()).step_by(64) {
                let ahead =
                    |start: *const T| start.add(at).cast::<u8>().wrapping_add(line + AHEAD_BYTES);
                [right, into.cast_const()].map(ahead).into_iter().for_each(prefetch_far);
            }
            let [mut a, b] =
                [left, right].map(|it| it.add(at).cast::<[T; LANES]>().read_unaligned());
            for lane in 0..LANES {
                a[lane] = combine(a[lane], b[lane]);
            }
            into.add(at).cast::<[T; LANES]>().write_unaligned(a);
        }
        for at in whole..count {
            let result = combine(left.add(at).read_unaligned(), right.add(at).read_unaligned());
            into.add(at).write_unaligned(result);
        }
    }
}

macro_rules! kernel {
    ($vectors:ident, $type:ty, $combine:expr) => {{
        unsafe fn baseline(left: *const u8, right: *const u8, into: *mut u8, count: usize) {
            // SAFETY: the caller vouches for the elements.
            unsafe { sweep::<$type>(left.cast(), right.cast(), into.cast(), count, $combine) }
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2")]
        unsafe fn avx2(left: *const u8, right: *const u8, into: *mut u8, count: usize) {
            // SAFETY: likewise.
            unsafe { sweep::<$type>(left.cast(), right.cast(), into.cast(), count, $combine) }
        }
        Some(match $vectors {
            Vectors::Baseline => baseline as Kernel,
            #[cfg(target_arch = "x86_64")]
            Vectors::Avx2 => avx2 as Kernel,
        })
    }};
}

/// Processors and compilers differ in which NaN they pass on, so every NaN becomes the same one.
trait Float: Copy + PartialOrd {
    fn settled(self) -> Self;

    /// As IEEE 754's `minimum`: a NaN wins, and -0 is less than +0.
    fn least(self, other: Self) -> Self;

    fn greatest(self, other: Self) -> Self;
}

macro_rules! floats {
    ($($type:ty: $nan:literal),+) => {$(
        impl Float for $type {
            #[inline(always)]
            fn settled(self) -> Self {
                Self::from_bits(if self.is_nan() { $nan } else { self.to_bits() })
            }

            #[inline(always)]
            fn least(self, other: Self) -> Self {
                // These differ only for a NaN, or zeros of two signs.
                let one = if self < other { self } else { other };
                let another = if other < self { other } else { self };
                Self::from_bits(one.to_bits() | another.to_bits()).settled()
            }

            #[inline(always)]
            fn greatest(self, other: Self) -> Self {
                (-(-self).least(-other)).settled()
            }
        }
    )+};
}
floats!(f32: 0x7fc0_0000, f64: 0x7ff8_0000_0000_0000);

/// The kernel, if the reduction is built in and suits the type.
pub fn find(reduction: &Reduction, datatype: Datatype, vectors: Vectors) -> Option<Kernel> {
    macro_rules! integers {
        ($unsigned:ty, $signed:ty, $is_signed:expr) => {
            match reduction {
                Reduction::Sum => kernel!(vectors, $unsigned, <$unsigned>::wrapping_add),
                Reduction::Product => kernel!(vectors, $unsigned, <$unsigned>::wrapping_mul),
                Reduction::Min if $is_signed => kernel!(vectors, $signed, Ord::min),
                Reduction::Max if $is_signed => kernel!(vectors, $signed, Ord::max),
                Reduction::Min => kernel!(vectors, $unsigned, Ord::min),
                Reduction::Max => kernel!(vectors, $unsigned, Ord::max),
                Reduction::And => kernel!(vectors, $unsigned, |a, b| a & b),
                Reduction::Or => kernel!(vectors, $unsigned, |a, b| a | b),
                Reduction::Xor => kernel!(vectors, $unsigned, |a, b| a ^ b),
                Reduction::Custom(_) => None,
            }
        };
    }
    macro_rules! floats {
        ($type:ty, $up:path, $down:path) => {
            match reduction {
                Reduction::Sum => {
                    kernel!(vectors, $type, |a, b| $down(($up(a) + $up(b)).settled()))
                }
                Reduction::Product => {
                    kernel!(vectors, $type, |a, b| $down(($up(a) * $up(b)).settled()))
                }
                Reduction::Min => kernel!(vectors, $type, |a, b| $down($up(a).least($up(b)))),
                Reduction::Max => kernel!(vectors, $type, |a, b| $down($up(a).greatest($up(b)))),
                _ => None,
            }
        };
    }
    use std::convert::identity;
    match datatype {
        Datatype::I8 | Datatype::U8 => integers!(u8, i8, datatype == Datatype::I8),
        Datatype::I16 | Datatype::U16 => integers!(u16, i16, datatype == Datatype::I16),
        Datatype::I32 | Datatype::U32 => integers!(u32, i32, datatype == Datatype::I32),
        Datatype::I64 | Datatype::U64 => integers!(u64, i64, datatype == Datatype::I64),
        Datatype::F16 => floats!(F16, F16::to_f32, F16::from_f32),
        Datatype::Bf16 => floats!(Bf16, Bf16::to_f32, Bf16::from_f32),
        Datatype::F32 => floats!(f32, identity, identity),
        Datatype::F64 => floats!(f64, identity, identity),
        Datatype::Opaque(_) => None,
    }
}

/// Calls a reduction with the default rounding and with subnormals, whatever the thread has set. One
/// rank may flush them to zero, for having loaded a library that was built with `-ffast-math`.
#[inline(always)]
pub fn in_default_mode<T>(reduce: impl FnOnce() -> T) -> T {
    let mode = float_mode::get();
    if float_mode::is_default(mode) {
        return reduce();
    }
    // SAFETY: Rust code assumes the default, and the caller gets its own mode back.
    unsafe {
        float_mode::set(float_mode::DEFAULT);
        let outcome = reduce();
        float_mode::set(mode);
        outcome
    }
}

#[cfg(target_arch = "x86_64")]
mod float_mode {
    use std::arch::asm;

    pub const DEFAULT: u32 = 0x1f80;
    #[cfg(test)]
    pub const FLUSHING: u32 = DEFAULT | 0x8040;
    /// The bits that only record past exceptions.
    const FLAGS: u32 = 0x3f;

    #[inline(always)]
    pub fn get() -> u32 {
        let mut mode = 0;
        // SAFETY: this stores one word.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack, preserves_flags)) };
        mode
    }

    #[inline(always)]
    pub fn is_default(mode: u32) -> bool {
        mode & !FLAGS == DEFAULT
    }

    pub unsafe fn set(mode: u32) {
        // SAFETY: the caller passes the default, or what the thread had.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod float_mode {
    pub const DEFAULT: u32 = 0;

    pub fn get() -> u32 {
        DEFAULT
    }

    pub fn is_default(mode: u32) -> bool {
        mode == DEFAULT
    }

    pub unsafe fn set(_mode: u32) {}
}

#[cfg(test)]
mod tests;
