//! Fast messages between processes, over shared memory, RDMA and TCP.
//!
//! A [`Context`] makes [`Worker`]s. A worker connects [`Endpoint`]s, by a listener's socket address
//! or by another worker's [`Address`], and carries tagged messages, active messages and byte
//! streams over them. It picks the transport and the protocol by itself.
//!
//! An operation takes a [`Buffer`] and gives an [`Op`]: done at once, or pending. Its
//! [`Completion`] tells how it went and hands the buffer back.
//!
//! ```
//! use plait::{Context, Event};
//! use std::thread;
//!
//! # fn main() -> plait::Result<()> {
//! let context = Context::new()?;
//! let mut server = context.worker()?;
//! let addr = server.listen("127.0.0.1:0")?.local_addr();
//!
//! let client = thread::spawn(move || {
//!     let mut worker = context.worker()?;
//!     let endpoint = worker.connect(addr)?;
//!     let send = worker.tag_send(endpoint, 7, "hello");
//!     worker.wait(send).ok()?;
//!     let close = worker.close(endpoint);
//!     worker.wait(close).ok().map(drop)
//! });
//!
//! if let Some(Event::Incoming(request)) = server.wait_event(None)? {
//!     server.accept(request)?;
//! }
//! let receive = server.tag_recv(7, vec![0; 64]);
//! assert_eq!(server.wait(receive).ok()?.data(), Some(&b"hello"[..]));
//! # while !matches!(server.wait_event(None)?, Some(Event::Closed(_))) {}
//! # client.join().unwrap()
//! # }
//! ```
//!
//! Threads and tasks share a [`SharedWorker`], and a [`Group`] runs collectives.
//!
//! # Features
//!
//! `tokio`, which is on by default, lets a tokio runtime drive the futures of a [`SharedWorker`],
//! and gives its [streams](shared::Stream) `AsyncRead` and `AsyncWrite`.
//!
//! # Compatibility
//!
//! Later releases keep all that this reference shows. These are **not covered**, and may change
//! or go in any release:
//!
//! - Items that are hidden from this reference, such as `plait::internal`. They serve plait's own
//!   command, libraries and bindings.
//! - The `plait-*` crates. Name their types only by the paths that this crate gives them.
//! - The wording of errors and of `Debug` output, and the size and layout of types, but for
//!   [`F16`](group::F16) and [`Bf16`](group::Bf16).

mod context;
pub mod counters;
mod driver;
mod event;
pub mod group;
pub mod info;
mod inspect;
#[doc(hidden)]
pub mod internal;
mod listener;
pub mod shared;
mod spin;
mod wireup;
mod worker;

pub use context::Context;
pub use driver::Waker;
pub use event::Event;
#[doc(no_inline)]
pub use group::Group;
pub use listener::{ConnectOptions, Incoming, Listener};
pub use plait_base::settings::{Setting, Settings, Source};
pub use plait_base::{Error, ErrorKind, Result};
pub use plait_protocol::{ActiveMessage, Delivery, Lent};
pub use plait_protocol::{Atomic, Region, RemoteKey, Rights, Word};
pub use plait_protocol::{Buffer, Completion, Op, Pack, Unpack};
pub use plait_protocol::{Endpoint, Envelope, Filter, Message, RequestId};
pub use plait_transport::{Address, MemoryType, Path};
#[doc(no_inline)]
pub use shared::SharedWorker;
pub use worker::Worker;

/// The longest header of an active message, in bytes.
pub const MAX_HEADER: usize = plait_protocol::wire::MAX_HEADER;
