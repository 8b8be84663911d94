//! Atomic operations on a word. Every path ends in the processor's own, so all are atomic together.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// An atomic operation on a word of type `T`: `u32` or `u64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Atomic<T> {
    /// Adds, wrapping around.
    Add(T),
    /// Bitwise and.
    And(T),
    /// Bitwise or.
    Or(T),
    /// Bitwise exclusive or.
    Xor(T),
    /// Stores the value.
    Swap(T),
    /// Stores a value only if the word is as expected.
    CompareSwap {
        /// What the word must be.
        expected: T,
        /// What it then becomes.
        new: T,
    },
}

/// The types that atomics work on: `u32` and `u64`.
pub trait Word: Copy + Into<u64> + sealed::Sealed {}

impl Word for u32 {}
impl Word for u64 {}

mod sealed {
    pub trait Sealed {
        /// The word that a completion holds widened.
        #[doc(hidden)]
        fn from_widened(value: u64) -> Self;
    }

    impl Sealed for u32 {
        #[inline]
        fn from_widened(value: u64) -> Self {
            value as Self
        }
    }

    impl Sealed for u64 {
        #[inline]
        fn from_widened(value: u64) -> Self {
            value
        }
    }
}

/// The kinds of [`Atomic`]. The numbers are those of the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)] // see `Atomic`
pub enum Operator {
    Add,
    And,
    Or,
    Xor,
    Swap,
    CompareSwap,
}

impl Operator {
    /// Every operator, in the order of their numbers.
    pub const ALL: [Self; 6] =
        [Self::Add, Self::And, Self::Or, Self::Xor, Self::Swap, Self::CompareSwap];
}

/// An [`Atomic`] of either width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Action {
    /// What is done.
    pub operator: Operator,
    /// The word has 64 bits, not 32.
    pub wide: bool,
    /// The word's earlier value is wanted.
    pub fetches: bool,
    /// The value to add, combine or store.
    pub operand: u64,
    /// The value to compare with.
    pub expected: u64,
}

impl Action {
    /// Describes `atomic`.
    #[inline(always)]
    pub fn new<T: Word>(atomic: Atomic<T>, fetches: bool) -> Self {
        let (operator, operand, expected) = match atomic {
            Atomic::Add(operand) => (Operator::Add, operand, 0),
            Atomic::And(operand) => (Operator::And, operand, 0),
            Atomic::Or(operand) => (Operator::Or, operand, 0),
            Atomic::Xor(operand) => (Operator::Xor, operand, 0),
            Atomic::Swap(operand) => (Operator::Swap, operand, 0),
            Atomic::CompareSwap { expected, new } => (Operator::CompareSwap, new, expected.into()),
        };
        Self { operator, wide: size_of::<T>() == 8, fetches, operand: operand.into(), expected }
    }

    /// The size of the word in bytes.
    #[inline(always)]
    pub(crate) fn size(self) -> usize {
        if self.wide { 8 } else { 4 }
    }

    /// Returns the word's earlier value.
    ///
    /// # Safety
    /// The word at `addr` must be writable and aligned.
    #[inline(always)]
    pub(crate) unsafe fn apply(self, addr: *mut u8) -> u64 {
        macro_rules! on {
            ($atomic:ty, $word:ty) => {{
                // SAFETY: the caller vouches for the word.
                let word = unsafe { <$atomic>::from_ptr(addr.cast()) };
                let (operand, expected) = (self.operand as $word, self.expected as $word);
                match self.operator {
                    Operator::Add => word.fetch_add(operand, SeqCst),
                    Operator::And => word.fetch_and(operand, SeqCst),
                    Operator::Or => word.fetch_or(operand, SeqCst),
                    Operator::Xor => word.fetch_xor(operand, SeqCst),
                    Operator::Swap => word.swap(operand, SeqCst),
                    Operator::CompareSwap => {
                        let (Ok(old) | Err(old)) =
                            word.compare_exchange(expected, operand, SeqCst, SeqCst);
                        old
                    }
                }
            }};
        }
        if self.wide { on!(AtomicU64, u64) } else { on!(AtomicU32, u32).into() }
    }
}
