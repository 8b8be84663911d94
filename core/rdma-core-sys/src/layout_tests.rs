//! The Rust types against the C compiler's layouts for x86-64, checked when this compiles.

use crate::*;

macro_rules! size {
    ($type:ty, $bytes:literal) => {
        const _: () = assert!(size_of::<$type>() == $bytes);
    };
}

macro_rules! align {
    ($type:ty, $bytes:literal) => {
        const _: () = assert!(align_of::<$type>() == $bytes);
    };
}

macro_rules! offset {
    ($type:ty, $field:ident, $bytes:literal) => {
        const _: () = assert!(std::mem::offset_of!($type, $field) == $bytes);
    };
}

include!("generated/layouts.rs");
