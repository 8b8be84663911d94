//! The steps of the protocol: functions over one peer and the parts that all peers share.

pub mod access;
pub mod answers;
pub mod cancel;
pub mod demand;
pub mod eager;
pub mod ending;
pub mod failure;
pub mod flush;
pub mod gpu;
pub mod issue;
pub mod notify;
pub mod offload;
pub mod poll;
pub mod post;
pub mod pump;
pub mod receive;
pub mod serve;
pub mod stream;
pub mod submit;
pub mod supply;

use plait_base::{Error, error};

/// The error for a frame that makes no sense where it comes.
#[cold]
fn violation(what: &str) -> Error {
    error!(Protocol, "the peer broke the protocol: {what}")
}
