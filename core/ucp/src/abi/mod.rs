//! The numbers and layouts of UCX's headers. A test checks each against those headers.

/// Defines constants, and lists them for the test.
macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr),+ $(,)? })+) => {
        $($(pub const $name: $type = $value;)+)+

        #[cfg(test)]
        pub(super) const FACTS: &[(&str, i128)] = &[$($((stringify!($name), $name as i128),)+)+];
    };
}

/// Defines structs, and lists their sizes and the places of their fields for the test.
macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty),+ $(,)? })+) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type),+ }
        )+

        #[cfg(test)]
        pub(super) const FACTS: &[(&str, i128)] = &[$(
            (concat!("sizeof(", stringify!($name), ")"), size_of::<$name>() as i128),
            $(
                (
                    concat!("offsetof(", stringify!($name), ", ", stringify!($field), ")"),
                    std::mem::offset_of!($name, $field) as i128,
                ),
                (
                    concat!("sizeof(((", stringify!($name), " *)0)->", stringify!($field), ")"),
                    size_of::<$type>() as i128,
                ),
            )+
        )+];
    };
}

mod constants;
mod structs;
#[cfg(test)]
mod tests;

pub use constants::*;
pub use structs::*;

/// `ucs_status_t`, which is a packed enum.
pub type Status = i8;

/// A field of a caller's struct, if its mask names it. The struct may be an older, shorter one, and
/// other fields may be uninitialised, so no reference to it is made.
macro_rules! given {
    ($params:ident . $field:ident if $bit:expr) => {
        if (*$params).field_mask & $bit != 0 { Some((*$params).$field) } else { None }
    };
}

/// Sets a field of a caller's struct, if its mask asks for it.
macro_rules! answer {
    ($attr:ident . $field:ident if $bit:expr => $value:expr) => {
        if (*$attr).field_mask & $bit != 0 {
            (*$attr).$field = $value;
        }
    };
}

pub(crate) use {answer, given};
