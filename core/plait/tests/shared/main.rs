//! The shared worker, on every transport.

mod kit;

mod any_peer;
mod calls;
mod claims;
mod connections;
mod dropping;
mod flow;
mod messages;
#[cfg(feature = "tokio")]
mod runtimes;
#[cfg(feature = "tokio")]
mod stress;
mod threads;
