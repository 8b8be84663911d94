//! The part of rdma-core's C interface that plait uses, under its C names.
//!
//! Nothing is linked, and building needs no headers: [`verbs`] and [`cm`] open libibverbs and
//! librdmacm when first called. Each call is described by the manual page of its name.
//!
//! This crate is internal. Its API may change in any release; use the `plait` crate.

mod cm;
mod inline;
#[cfg(all(test, target_arch = "x86_64"))]
mod layout_tests;
mod library;
#[allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#[allow(unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]
#[path = "generated/types.rs"]
mod types;
mod verbs;

pub use cm::{Cm, cm};
pub use inline::*;
pub use types::*;
pub use verbs::{Verbs, verbs};
