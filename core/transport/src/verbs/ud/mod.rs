//! The `ud` transport: frames as datagrams, made reliable in software.
//!
//! A worker has one queue pair on each port for all its peers. The service thread retransmits and
//! answers while the program is busy, so all state lies behind a lock.

mod flow;
#[cfg(test)]
mod flow_tests;
mod lane;
mod packet;
mod pulse;
mod station;
mod switchboard;

pub use lane::{Connection, Handle, UdLane};
pub use station::Station;

use super::HEAD_BYTES;

pub const MAX_BODY: usize = super::MAX_MTU - packet::HEADER_BYTES - HEAD_BYTES;
