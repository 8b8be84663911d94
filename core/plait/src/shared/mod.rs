//! A worker that threads and tasks share, with blocking and async calls.
//!
//! Every call gives an [`Operation`], which is a future and can also be blocked on. Threads:
//!
//! ```
//! # fn main() -> plait::Result<()> {
//! let worker = plait::Context::new()?.shared_worker()?;
//! let listener = worker.listen("127.0.0.1:0")?;
//! let addr = listener.local_addr();
//!
//! let server = std::thread::spawn(move || -> plait::Result<()> {
//!     let connection = listener.accept().wait()?;
//!     let (name, _) = connection.tag_recv_vec(7).wait()?;
//!     connection.send_frames([b"hello".to_vec(), name]).wait()?;
//!     connection.close().wait()
//! });
//!
//! let connection = worker.connect(addr).wait()?;
//! connection.tag_send(7, "world").wait()?;
//! assert_eq!(connection.recv_frames().wait()?, [b"hello", b"world"]);
//! server.join().unwrap()
//! # }
//! ```
//!
//! In tokio, `.await` takes the place of `.wait()`, and nothing needs setting up:
//!
//! ```
//! # #[cfg(not(feature = "tokio"))] fn main() {}
//! # #[cfg(feature = "tokio")]
//! #[tokio::main]
//! async fn main() -> plait::Result<()> {
//!     let worker = plait::Context::new()?.shared_worker()?;
//!     let listener = worker.listen("127.0.0.1:0")?;
//!     let addr = listener.local_addr();
//!
//!     tokio::spawn(async move {
//!         let connection = listener.accept().await?;
//!         while let Ok(request) = connection.recv_request().await {
//!             let answer = request.frames()[0].to_ascii_uppercase();
//!             request.reply([answer]).await?;
//!         }
//!         plait::Result::<()>::Ok(())
//!     });
//!
//!     let connection = worker.connect(addr).await?;
//!     assert_eq!(connection.call(0, ["quiet"]).await?, [b"QUIET"]);
//!     connection.close().await
//! }
//! ```
//!
//! A buffer's [`Pack`](crate::Pack) or [`Unpack`](crate::Unpack) may run under the worker's lock,
//! and must not use the worker.

// What the program holds.
pub(crate) mod batches;
mod claims;
mod connection;
mod driver;
mod listener;
mod message;
mod one_sided;
mod operation;
mod stream;
mod worker;

// The lock, and who drives.
mod backstop;
mod duty;
mod green;
mod hub;
mod polling;
#[cfg_attr(not(feature = "tokio"), path = "no_runtime.rs")]
mod runtime;
mod waiting;

// What lies behind the lock.
mod calls;
mod framing;
mod inbox;
mod lines;
mod peers;
mod plain;
mod reads;
mod roaming;
mod slots;
mod state;
mod tags;

pub use claims::Claimed;
pub use connection::Connection;
pub use driver::Driver;
pub use framing::RESERVED_IDS;
pub use listener::{Incoming, Listener};
pub use message::{ActiveMessage, Request};
pub use operation::{Failure, Operation, Transfer};
pub use stream::Stream;
pub use worker::SharedWorker;

#[cold]
fn undriven() -> crate::Error {
    plait_base::error!(
        Unsupported,
        "nothing drives the worker: await it in a tokio runtime (with plait's `tokio` feature), \
         call start_progress_thread, or block with wait"
    )
}
