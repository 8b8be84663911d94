//! The elements and buffers of collectives.

use super::{Bf16, F16};
use crate::internal::require_host;
use crate::{ErrorKind, Result};
use plait_base::error;
use std::fmt;

/// The type of the elements in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)] // the names are those of the types
pub enum Datatype {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
    /// So many bytes, which only a [custom](super::Reduction::custom) reduction can combine.
    Opaque(usize),
}

impl Datatype {
    /// By the number that each has on the wire.
    pub(super) const NAMES: [&str; 13] = [
        "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64", "opaque",
    ];

    /// The bytes of one element.
    #[inline]
    pub fn width(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::Opaque(width) => width,
        }
    }

    pub(super) fn code(self) -> usize {
        use Datatype::*;
        let numbers = [I8, I16, I32, I64, U8, U16, U32, U64, F16, Bf16, F32, F64];
        numbers.iter().position(|&it| it == self).unwrap_or(numbers.len())
    }
}

impl fmt::Display for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Opaque(width) => write!(f, "opaque {width}-byte"),
            _ => f.write_str(Self::NAMES[self.code()]),
        }
    }
}

/// A type that collectives can carry: a number, an array of elements, or a struct of your own.
///
/// # Safety
/// The type has no padding, any bytes are a valid value of it, and `DATATYPE` has its size.
pub unsafe trait Element: Copy + Send + Sync + 'static {
    /// What the built-in reductions take it for.
    const DATATYPE: Datatype = Datatype::Opaque(size_of::<Self>());
}

macro_rules! elements {
    ($($type:ty => $name:ident),+) => {$(
        // SAFETY: it is a plain number of that size.
        unsafe impl Element for $type {
            const DATATYPE: Datatype = Datatype::$name;
        }
    )+};
}
elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, isize => I64);
elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64, usize => U64);
elements!(F16 => F16, Bf16 => Bf16, f32 => F32, f64 => F64);

// SAFETY: an array adds no padding.
unsafe impl<T: Element, const N: usize> Element for [T; N] {}

/// The memory of one rank in a collective: `()`, one buffer in place, or `(input, output)`.
///
/// A buffer is a `Vec`, or a reference to a `Vec`, a slice or an array, of [`Element`]s.
///
/// # Safety
/// Until the value is next used, moved or dropped, the input that `buffers` gave must stay readable
/// and the output writable, from any thread, and nothing else may write the one or use the other.
pub unsafe trait Data {
    /// Where the elements lie.
    fn buffers(&mut self) -> Buffers;
}

/// The addresses and lengths that [`Data`] gives. They need no alignment, except for a
/// [custom](super::Reduction::custom) reduction. GPU memory is refused.
#[derive(Clone, Copy, Debug)]
pub struct Buffers {
    pub(super) datatype: Datatype,
    /// `None` in place.
    pub(super) input: Option<(*const u8, usize)>,
    pub(super) output: (*mut u8, usize),
}

impl Buffers {
    /// One buffer of `count` elements.
    #[inline]
    pub fn in_place(datatype: Datatype, buffer: *mut u8, count: usize) -> Self {
        Self { datatype, input: None, output: (buffer, count) }
    }

    /// An input and an output, each with its count of elements. They must be apart, or else the
    /// very same, which means in place.
    #[inline]
    pub fn new(datatype: Datatype, input: (*const u8, usize), output: (*mut u8, usize)) -> Self {
        let is_same = input == (output.0.cast_const(), output.1) && input.1 > 0;
        Self { datatype, input: (!is_same).then_some(input), output }
    }

    /// The lengths must be known to fit in memory.
    #[inline]
    pub(super) fn check_apart(&self) -> Result<()> {
        let Some((input, inputs)) = self.input else { return Ok(()) };
        let ((output, outputs), width) = (self.output, self.datatype.width());
        let end = |start: usize, count: usize| start.saturating_add(count * width);
        let (input, output) = (input.addr(), output.addr());
        if input.max(output) < end(input, inputs).min(end(output, outputs)) {
            return Err(error!(
                InvalidInput,
                "the input overlaps the output: pass one buffer in place"
            ));
        }
        Ok(())
    }

    /// The processor copies and reduces them.
    #[inline(never)]
    pub(super) fn check_on_host(&self) -> Result<()> {
        let output = (self.output.0.cast_const(), self.output.1);
        for (addr, _) in self.input.into_iter().chain([output]).filter(|it| it.1 > 0) {
            let remedy = "copy it to host or pinned memory";
            require_host(addr, ErrorKind::Unsupported, "a collective's buffer", remedy)?;
        }
        Ok(())
    }
}

/// These are not exported, so they list all that is a buffer.
pub trait Input {
    type Item: Element;

    fn items(&self) -> &[Self::Item];
}

pub trait Output: Input {
    fn items_mut(&mut self) -> &mut [Self::Item];
}

macro_rules! buffers {
    ($($type:ty $(where $len:ident)? $(=> $mutable:ident)?),+) => {$(
        impl<T: Element $(, const $len: usize)?> Input for $type {
            type Item = T;

            #[inline]
            fn items(&self) -> &[T] {
                &self[..]
            }
        }
        buffers!(@ $($mutable)? [$($len)?] $type);
    )+};
    (@ [$($len:ident)?] $type:ty) => {};
    (@ output [$($len:ident)?] $type:ty) => {
        impl<T: Element $(, const $len: usize)?> Output for $type {
            #[inline]
            fn items_mut(&mut self) -> &mut [T] {
                &mut self[..]
            }
        }
    };
}
buffers!(&[T], &Vec<T>, &[T; N] where N);
buffers!(Vec<T> => output, &mut [T] => output, &mut Vec<T> => output, &mut [T; N] where N => output);

// SAFETY: it has no memory.
unsafe impl Data for () {
    #[inline]
    fn buffers(&mut self) -> Buffers {
        Buffers::in_place(Datatype::U8, std::ptr::dangling_mut(), 0)
    }
}

// SAFETY: the value owns its elements, or borrows them exclusively.
unsafe impl<B: Output> Data for B {
    #[inline]
    fn buffers(&mut self) -> Buffers {
        let items = self.items_mut();
        Buffers::in_place(B::Item::DATATYPE, items.as_mut_ptr().cast(), items.len())
    }
}

// SAFETY: likewise, and nothing can write the input while it is owned or borrowed.
unsafe impl<I: Input, O: Output<Item = I::Item>> Data for (I, O) {
    #[inline]
    fn buffers(&mut self) -> Buffers {
        let (input, output) = (self.0.items(), self.1.items_mut());
        let input = (input.as_ptr().cast(), input.len());
        Buffers::new(I::Item::DATATYPE, input, (output.as_mut_ptr().cast(), output.len()))
    }
}
