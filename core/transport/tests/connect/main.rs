//! Making connections between ports of one process, on loopback.

mod listener;
mod strangers;
mod support;
mod workers;
