//! The handle of an endpoint of a shared worker.

use super::claims::{Claimed, claimed};
use super::framing::{Encoded, FRAMES, RESERVED_IDS};
use super::inbox::Kind;
use super::message::{self, ActiveMessage, Request};
use super::operation::{Finish, Owner, ended, succeeded, transferred};
use super::plain::{self, Purpose, Started};
use super::slots::{Job, Line, Outcome};
use super::state::State;
use super::worker::{probed, received};
use super::{Operation, SharedWorker, Stream, Transfer, calls, lines, peers, reads};
use crate::counters::{Counter, Scope};
use crate::{Buffer, Completion, Delivery, Endpoint, Envelope, Error, Filter, Op};
use crate::{Path, Result};
use plait_base::error;
use plait_protocol::{Parting, keeper};
use std::fmt;
use std::sync::Arc;

/// A [`SharedWorker`]'s connection to a peer. Clones refer to the same one.
///
/// When the last clone and the last pending operation are gone, it [closes](Self::close) in the
/// background. Wait for a close before the process exits, so that all that was sent arrives.
/// Closing drops the active messages, frames, requests and stream bytes that have not been taken.
///
/// Each kind of message has its own order. Receives fail as [`Closed`](crate::ErrorKind::Closed)
/// once the peer has closed and all that it sent has been taken.
#[derive(Clone)]
pub struct Connection(Arc<Handle>);

struct Handle {
    worker: SharedWorker,
    endpoint: Endpoint,
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Ok(mut state) = self.worker.hub().lock() {
            peers::let_go(&mut state, self.endpoint);
        }
    }
}

impl Connection {
    /// For a handle that [`peers::count_handle`] has counted.
    pub(super) fn counted(worker: SharedWorker, endpoint: Endpoint) -> Self {
        Self(Arc::new(Handle { worker, endpoint }))
    }

    #[inline]
    fn own<T, E>(&self, started: Started, finish: Finish<T, E>) -> Operation<T, E> {
        Operation::new(started, || Owner::Connection(self.clone()), finish)
    }

    /// Starts an operation, unless the connection has been closed through some handle.
    #[inline]
    fn start(&self, buffer: Buffer, start: impl FnOnce(&mut State, Buffer) -> Started) -> Started {
        self.worker().start_with(buffer, |state, buffer| match state.peers.get(self.endpoint()) {
            Some(_) => start(state, buffer),
            None => Ok(self.refused(peers::closed(), buffer)),
        })
    }

    fn refused(&self, why: Error, buffer: Buffer) -> Outcome {
        Outcome::Completed(Completion::failed(why, Some(self.endpoint()), buffer))
    }

    /// Starts one request of the engine.
    #[inline]
    pub(super) fn submit<T, E>(
        &self,
        buffer: Buffer,
        purpose: Purpose,
        finish: Finish<T, E>,
        submit: impl FnOnce(&mut State, Endpoint, Buffer) -> Op,
    ) -> Operation<T, E> {
        let started = self.start(buffer, |state, buffer| {
            let op = submit(state, self.endpoint(), buffer);
            plain::start(state, op, purpose)
        });
        self.own(started, finish)
    }

    #[inline]
    pub(super) fn transfer(
        &self,
        buffer: Buffer,
        submit: impl FnOnce(&mut crate::Worker, Endpoint, Buffer) -> Op,
    ) -> Transfer {
        self.submit(buffer, Purpose::Other, transferred, |it, to, data| {
            submit(&mut it.worker, to, data)
        })
    }

    /// The worker that it belongs to.
    #[inline]
    pub fn worker(&self) -> &SharedWorker {
        &self.0.worker
    }

    /// The name by which completions, envelopes and filters know it.
    #[inline]
    pub fn endpoint(&self) -> Endpoint {
        self.0.endpoint
    }

    /// The transport that it took, and why others were passed over. `None` before it is connected
    /// and after it is closed.
    pub fn path(&self) -> Option<Path> {
        self.worker().hub().lock().ok()?.worker.path(self.endpoint()).cloned()
    }

    /// Reads this connection's share of a counter, until it is closed.
    pub fn counter(&self, counter: Counter) -> Result<u64> {
        self.worker().counter(counter, Scope::Endpoint(self.endpoint()))
    }
}

/// # Tagged messages
impl Connection {
    /// Sends a tagged message. A small one mostly is over at once; a large one, when it has been
    /// received.
    #[inline]
    pub fn tag_send(&self, tag: u64, data: impl Into<Buffer>) -> Transfer {
        self.transfer(data.into(), |worker, to, data| worker.tag_send(to, tag, data))
    }

    /// Sends a tagged message, and ends only after a receive has matched it.
    pub fn tag_send_sync(&self, tag: u64, data: impl Into<Buffer>) -> Transfer {
        self.transfer(data.into(), |worker, to, data| worker.tag_send_sync(to, tag, data))
    }

    /// Receives this peer's oldest tagged message that `filter` takes.
    ///
    /// A message that is longer than the buffer fills it, and the receive fails as
    /// [`Truncated`](crate::ErrorKind::Truncated). Until then the worker keeps the whole message,
    /// up to the setting `max_allocation`, in case the receive is dropped.
    #[inline]
    pub fn tag_recv(&self, filter: impl Into<Filter>, buffer: impl Into<Buffer>) -> Transfer {
        self.own(self.start_receive(filter.into(), buffer.into()), transferred)
    }

    /// Receives a tagged message of any length. One past the setting `max_allocation` is dropped,
    /// and the receive fails as [`Limit`](crate::ErrorKind::Limit).
    pub fn tag_recv_vec(&self, filter: impl Into<Filter>) -> Operation<(Vec<u8>, Envelope)> {
        self.own(self.start_receive(filter.into(), Buffer::EMPTY), received)
    }

    /// Waits for a message that `filter` takes, and describes it without receiving it.
    pub fn probe(&self, filter: impl Into<Filter>) -> Operation<Envelope> {
        self.own(self.worker().start_probe(Some(self.endpoint()), filter.into(), false), probed)
    }

    /// Describes the message that a receive would get now. It makes no progress.
    pub fn try_probe(&self, filter: impl Into<Filter>) -> Result<Option<Envelope>> {
        self.worker().probe_now(Some(self.endpoint()), filter.into())
    }

    /// Waits for a message that `filter` takes, and sets it aside for a later fetch. Any receive
    /// that waits goes first.
    pub fn claim(&self, filter: impl Into<Filter>) -> Operation<Claimed> {
        self.own(self.worker().start_probe(Some(self.endpoint()), filter.into(), true), claimed)
    }

    #[inline]
    fn start_receive(&self, filter: Filter, buffer: Buffer) -> Started {
        self.worker().start_receive(Some(self.endpoint()), filter, buffer)
    }
}

/// # Active messages, lists of frames, and calls
///
/// The receiver needs to know no sizes. A message that needs more memory than the setting
/// `max_allocation` is dropped, and the receive or call fails as [`Limit`](crate::ErrorKind::Limit).
///
/// All of these, and replies, share a connection's credit: once enough of one kind lie untaken,
/// the peer's sends of the others wait too.
impl Connection {
    /// Sends an active message, whose `id` is below [`RESERVED_IDS`]. The header, of up to
    /// [`MAX_HEADER`](crate::MAX_HEADER) bytes, is copied before this returns.
    #[inline]
    pub fn am_send(&self, id: u32, header: &[u8], payload: impl Into<Buffer>) -> Transfer {
        self.am_send_with(id, header, payload, Delivery::Auto)
    }

    /// As [`am_send`](Self::am_send), with a choice of how the payload travels.
    #[inline]
    pub fn am_send_with(
        &self,
        id: u32,
        header: &[u8],
        payload: impl Into<Buffer>,
        delivery: Delivery,
    ) -> Transfer {
        self.transfer(payload.into(), |worker, to, payload| match id {
            ..RESERVED_IDS => worker.am_send_with(to, id, header, payload, delivery),
            _ => {
                let why = error!(InvalidInput, "ids from {RESERVED_IDS:#x} on are plait's own");
                Op::failed(why, Some(to), payload)
            }
        })
    }

    /// Receives the next active message, whatever its id.
    pub fn am_recv(&self) -> Operation<ActiveMessage> {
        self.take(Kind::Active, message::active)
    }

    /// As [`am_recv`](Self::am_recv), but leaves the payload to be fetched into a buffer of the
    /// program's. A payload that waits at its sender may then be past `max_allocation`.
    pub fn am_claim(&self) -> Operation<Claimed> {
        let line = Line::Inbox(self.endpoint(), Kind::Active);
        self.own(self.worker().start(|state| Err(lines::join(state, line, true))), claimed)
    }

    /// Sends contiguous buffers as one message. The completion's buffer has them as its
    /// [parts](Buffer::into_parts).
    pub fn send_frames(&self, frames: impl IntoIterator<Item: Into<Buffer>>) -> Transfer {
        self.send_framed(FRAMES, 0, frames.into_iter().map(Into::into).collect())
    }

    pub(super) fn send_framed(&self, id: u32, call: u64, frames: Vec<Buffer>) -> Transfer {
        let purpose =
            if id == FRAMES { Purpose::Other } else { Purpose::Reply(self.endpoint(), call) };
        let mut encoded = match Encoded::new(0, frames) {
            Ok(encoded) => encoded,
            Err((why, frames)) => {
                return self.submit(frames, purpose, transferred, |_, to, it| {
                    Op::failed(why, Some(to), it)
                });
            }
        };
        encoded.set_call(call);
        let finish: Finish<_, _> = match encoded.has_table() {
            false => transferred,
            true => |mut outcome, owner| {
                if let Outcome::Completed(completion) = &mut outcome {
                    keeper::drop_first_part(completion);
                }
                transferred(outcome, owner)
            },
        };
        let Encoded { header, payload } = encoded;
        self.submit(payload, purpose, finish, |state, to, payload| {
            state.worker.am_send(to, id, &header, payload)
        })
    }

    /// Receives the frames of the next [`send_frames`](Self::send_frames).
    pub fn recv_frames(&self) -> Operation<Vec<Vec<u8>>> {
        self.take(Kind::Frames, message::frames)
    }

    /// Sends a request, and gives the frames of its reply. `method` is for the peer to interpret.
    /// Any number of calls may be pending, and be answered in any order.
    ///
    /// It fails as [`Rejected`](crate::ErrorKind::Rejected) if the peer [fails](Request::fail) or
    /// drops the request, and with the connection's error if that ends first.
    pub fn call(
        &self,
        method: u32,
        frames: impl IntoIterator<Item: Into<Buffer>>,
    ) -> Operation<Vec<Vec<u8>>> {
        let started = match Encoded::new(method, frames.into_iter().map(Into::into).collect()) {
            Ok(Encoded { header, payload }) => self.start(payload, |state, payload| {
                calls::start(state, self.endpoint(), Encoded { header, payload })
            }),
            Err((why, _)) => Ok(Outcome::Failed(why)),
        };
        self.own(started, message::frames)
    }

    /// Receives the request of the peer's next [`call`](Self::call).
    pub fn recv_request(&self) -> Operation<Request> {
        self.take(Kind::Request, message::request)
    }

    fn take<T>(&self, kind: Kind, finish: Finish<T, Error>) -> Operation<T> {
        let line = Line::Inbox(self.endpoint(), kind);
        self.own(self.worker().start(|state| Err(lines::join(state, line, false))), finish)
    }
}

/// # The byte stream
impl Connection {
    /// Appends bytes to the stream.
    #[inline]
    pub fn stream_send(&self, data: impl Into<Buffer>) -> Transfer {
        self.transfer(data.into(), |worker, to, data| worker.stream_send(to, data))
    }

    /// Receives at least one byte of the stream, into any buffer but an unpacking one.
    pub fn stream_recv(&self, buffer: impl Into<Buffer>) -> Transfer {
        self.read(buffer.into(), false)
    }

    /// Fills the buffer from the stream. If it fails or is cancelled, its
    /// [completion](super::Failure::into_completion) has the bytes that it took.
    pub fn stream_recv_all(&self, buffer: impl Into<Buffer>) -> Transfer {
        self.read(buffer.into(), true)
    }

    fn read(&self, buffer: Buffer, all: bool) -> Transfer {
        let started = self.start(buffer, |state, it| reads::start(state, self.endpoint(), it, all));
        self.own(started, transferred)
    }

    /// The stream as a reader and writer of `std::io` and of tokio.
    pub fn stream(&self) -> Stream {
        Stream::new(self.clone())
    }
}

/// # Ending
impl Connection {
    /// Waits for the connection, and for its earlier sends and one-sided operations, as
    /// [`Worker::flush`](crate::Worker::flush).
    pub fn flush(&self) -> Operation<()> {
        self.submit(Buffer::EMPTY, Purpose::Other, succeeded, |it, to, _| {
            it.kept_up(true).flush(to)
        })
    }

    /// Waits until no more can come from the peer. It succeeds if the peer has closed or shut down,
    /// and fails if the connection has failed or was closed on this side.
    ///
    /// What the peer had sent may still wait to be received.
    pub fn ended(&self) -> Operation<()> {
        self.take(Kind::End, ended)
    }

    /// Sends no more messages of any kind, after the earlier ones. The peer may go on sending.
    pub fn shutdown(&self) -> Operation<()> {
        self.submit(Buffer::EMPTY, Purpose::Other, succeeded, |it, to, _| it.worker.shutdown(to))
    }

    /// Closes the connection for all clones, as [`Worker::close`](crate::Worker::close). Once this
    /// has succeeded the peer gets every message, even if the process exits. Cancelling it, or
    /// a [timeout](Operation::wait_timeout), closes by force.
    pub fn close(&self) -> Operation<()> {
        self.submit(
            Buffer::EMPTY,
            Purpose::Close(self.endpoint()),
            succeeded,
            |state, endpoint, _| peers::release(state, endpoint, Parting::Close),
        )
    }

    /// As [`close`](Self::close), but if one has been begun it ends as that does, or at once.
    #[doc(hidden)]
    pub fn close_once(&self) -> Operation<()> {
        let started = self.worker().start(|state| {
            let endpoint = self.endpoint();
            if state.peers.get(endpoint).is_some() {
                let op = peers::release(state, endpoint, Parting::Close);
                return plain::start(state, op, Purpose::Close(endpoint));
            }
            let Some(closing) = state.peers.closing.get_mut(&endpoint) else {
                return Ok(Outcome::Ended);
            };
            let key = state.slots.add(Job::Closes);
            closing.followers.push(key);
            Err(key)
        });
        self.own(started, |outcome, owner| match outcome {
            Outcome::Ended => Ok(()),
            other => succeeded(other, owner),
        })
    }

    /// Closes the connection by force, even if a graceful close is under way. Its operations fail as
    /// [`Canceled`](crate::ErrorKind::Canceled), and the peer's as
    /// [`PeerLost`](crate::ErrorKind::PeerLost).
    pub fn abort(&self) {
        if let Ok(mut state) = self.worker().hub().lock() {
            peers::abort(&mut state, self.endpoint());
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.endpoint()).finish()
    }
}
