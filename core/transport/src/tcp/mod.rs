//! The `tcp` transport: frames on a byte stream, gathered in bursts and placed when large.

mod buffers;
mod frame;
mod fuzz;
mod incoming;
mod keepalive;
mod lane;
mod outgoing;
mod socket;
mod tender;
#[cfg(test)]
mod tests;
mod watch;

pub use buffers::Buffers;
pub use fuzz::fuzz_tcp_frames;
pub use socket::tune;
pub use watch::Watch;

use crate::service::Spawner;
use crate::{Attributes, DomainAttributes, Lane};
use plait_base::os::Fd;
use std::rc::Rc;
use std::time::Duration;

pub const ATTRIBUTES: Attributes = Attributes {
    name: "tcp",
    domain: DomainAttributes::host("socket", false),
    crosses_hosts: true,
    direct_copy: false,
    reads_from: None,
    durable: false,
    borrows: false,
    max_frame: frame::MAX_BODY,
    latency_ns: 5500,
    overhead_ns: 4000,
    poll_ns: 200,
    bandwidth: 4e9,
    direct_overhead_ns: 0,
};

/// Makes a lane of a connected socket that was [tuned](tune) with the same `keepalive`.
pub fn lane(
    socket: Fd,
    watch: Watch,
    buffers: Rc<Buffers>,
    spawner: &Spawner,
    keepalive: Option<Duration>,
) -> Box<dyn Lane> {
    Box::new(lane::TcpLane::new(socket, watch, buffers, spawner, keepalive))
}
