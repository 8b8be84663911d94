//! How elements are combined.

use super::{Datatype, Element};
use crate::{Error, Result};
use plait_base::error;
use plait_base::os::this_thread;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fmt, slice};

pub(super) type CallbackError = Box<dyn std::error::Error + Send + Sync>;

/// How a collective combines the ranks' elements.
///
/// Integers wrap. A 16-bit float is rounded after each step. A NaN wins `Min` and `Max`, in which -0 is
/// less than +0.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Reduction {
    /// `+`
    Sum,
    /// `*`
    Product,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// `&`, of integers.
    And,
    /// `|`, of integers.
    Or,
    /// `^`, of integers.
    Xor,
    /// What [`custom`](Self::custom) makes.
    Custom(Custom),
}

/// A reduction of the program's own.
#[derive(Clone)]
pub struct Custom(Arc<Function<Combine>>);

type Combine = dyn Fn(&[u8], &mut [u8]) -> Result<(), CallbackError> + Send + Sync;

struct Function<F: ?Sized> {
    commutes: bool,
    datatype: Option<Datatype>,
    combine: F,
}

impl Reduction {
    /// By the number that each has on the wire. Zero is no reduction.
    pub(super) const NAMES: [&str; 10] = [
        "none",
        "sum",
        "product",
        "min",
        "max",
        "and",
        "or",
        "xor",
        "a custom one that commutes",
        "a custom one that does not commute",
    ];

    /// An associative operation of your own. `combine(left, right)` replaces each element of `right`
    /// with *left ∘ right*. Unless it `commutes`, `left` stands for lower ranks than `right`.
    ///
    /// It gets any part of the data at a time, and may run on the group's thread. It cannot use its
    /// group, and a panic fails that as [`Callback`](crate::ErrorKind::Callback).
    pub fn custom<T: Element>(
        commutes: bool,
        combine: impl Fn(&[T], &mut [T]) + Send + Sync + 'static,
    ) -> Self {
        let combine = move |left: &[u8], right: &mut [u8]| {
            let count = right.len() / size_of::<T>();
            let (left, right) = (left.as_ptr().cast::<T>(), right.as_mut_ptr().cast::<T>());
            if !left.is_aligned() || !right.is_aligned() {
                return Err("the elements are not aligned".into());
            }
            // SAFETY: the slices are equally long and aligned, and any bytes make an element.
            unsafe {
                combine(slice::from_raw_parts(left, count), slice::from_raw_parts_mut(right, count))
            };
            Ok(())
        };
        Self::Custom(Custom(Arc::new(Function { commutes, datatype: Some(T::DATATYPE), combine })))
    }

    /// As [`custom`](Self::custom), on the bytes of whole elements of any type. It may fail.
    pub fn custom_bytes(
        commutes: bool,
        combine: impl Fn(&[u8], &mut [u8]) -> Result<(), CallbackError> + Send + Sync + 'static,
    ) -> Self {
        Self::Custom(Custom(Arc::new(Function { commutes, datatype: None, combine })))
    }

    #[inline]
    pub(super) fn code(&self) -> u8 {
        match self {
            Self::Sum => 1,
            Self::Product => 2,
            Self::Min => 3,
            Self::Max => 4,
            Self::And => 5,
            Self::Or => 6,
            Self::Xor => 7,
            Self::Custom(custom) => 9 - u8::from(custom.commutes()),
        }
    }
}

/// Names the thread that is in a group's custom reduction, and so holds that group's lock.
#[derive(Clone, Default)]
pub(super) struct Reducer(Arc<AtomicUsize>);

thread_local! {
    static IS_REDUCING: Cell<bool> = const { Cell::new(false) };
}

/// For a front end that found a request in another call's hands: a reduction must not wait for it.
pub fn check_may_wait() -> Result<()> {
    if IS_REDUCING.get() { Err(reentered()) } else { Ok(()) }
}

pub(super) fn reentered() -> Error {
    error!(InvalidInput, "a reduction cannot use its own group")
}

impl Reducer {
    pub fn is_this_thread(&self) -> bool {
        self.0.load(Relaxed) == this_thread()
    }
}

impl Custom {
    pub(super) fn commutes(&self) -> bool {
        self.0.commutes
    }

    pub(super) fn check(&self, datatype: Datatype) -> Result<()> {
        match self.0.datatype.filter(|&own| own != datatype) {
            Some(own) => {
                Err(error!(InvalidInput, "the reduction takes {own} elements, not {datatype}"))
            }
            None => Ok(()),
        }
    }

    pub(super) fn call(&self, reducer: &Reducer, left: &[u8], right: &mut [u8]) -> Result<()> {
        reducer.0.store(this_thread(), Relaxed);
        let was_reducing = IS_REDUCING.replace(true);
        let failed = |cause| error!(Callback, "the reduction failed: {cause}");
        let outcome =
            catch_unwind(AssertUnwindSafe(|| (self.0.combine)(left, right).map_err(failed)));
        IS_REDUCING.set(was_reducing);
        reducer.0.store(0, Relaxed);
        outcome.unwrap_or_else(|panic| {
            // Its drop is the program's code too.
            catch_unwind(AssertUnwindSafe(|| drop(panic))).unwrap_or_else(std::mem::forget);
            Err(error!(Callback, "the reduction panicked"))
        })
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Custom").field("commutes", &self.commutes()).finish_non_exhaustive()
    }
}
