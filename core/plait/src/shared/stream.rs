//! A connection's byte stream behind the usual traits.

use super::{Connection, Failure, Operation, Transfer, reads};
use crate::{Completion, ErrorKind};
use std::io::{self, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

/// The most that a read which has to wait takes, and so the memory of an idle stream.
const READ_BYTES: usize = 16 << 10;
/// The most that one write copies.
const WRITE_BYTES: usize = 256 << 10;

/// A connection's byte stream as [`Read`] and [`Write`], and as tokio's `AsyncRead` and
/// `AsyncWrite`. It keeps the connection open.
///
/// A read gives 0 bytes when the peer has closed or shut down, and an error if the connection has
/// failed or was closed on this side. tokio's `shutdown` is [`Connection::shutdown`]. Dropping a
/// stream loses no bytes in either direction.
pub struct Stream {
    connection: Connection,
    reading: Option<Transfer>,
    /// A read that brought more than its caller had room for, and how much of it is used.
    leftover: Option<(Completion, usize)>,
    is_at_end: bool,
    writing: Option<Transfer>,
    #[cfg(feature = "tokio")]
    shutting: Option<Operation<()>>,
    /// The buffers of the last read and the last write.
    spare: [Vec<u8>; 2],
}

/// Waits by blocking, or by polling for a task.
type Waiter<'a, 'b> = Option<&'a mut Context<'b>>;

/// The outcome of the operation in `slot`, if there is one there.
fn settle<T, E>(
    slot: &mut Option<Operation<T, E>>,
    waiter: &mut Waiter<'_, '_>,
) -> Poll<Option<Result<T, E>>> {
    Poll::Ready(match (slot.as_mut(), waiter) {
        (Some(operation), Some(cx)) => {
            let outcome = ready!(Pin::new(operation).poll(cx));
            *slot = None;
            Some(outcome)
        }
        _ => slot.take().map(Operation::wait),
    })
}

fn blocked<T>(polled: Poll<T>) -> T {
    match polled {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => unreachable!("only a task's wait is ever pending"),
    }
}

impl Stream {
    pub(super) fn new(connection: Connection) -> Self {
        Self {
            connection,
            reading: None,
            leftover: None,
            is_at_end: false,
            writing: None,
            #[cfg(feature = "tokio")]
            shutting: None,
            spare: Default::default(),
        }
    }

    /// The connection that it belongs to.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    fn read_into(&mut self, out: &mut [u8], mut waiter: Waiter<'_, '_>) -> Poll<io::Result<usize>> {
        if out.is_empty() || self.is_at_end {
            return Poll::Ready(Ok(0));
        }
        if self.reading.is_none() && self.leftover.is_none() {
            let mut state = self.connection.worker().hub().lock()?;
            if let len @ 1.. = state.engine().stream_read(self.connection.endpoint(), out) {
                return Poll::Ready(Ok(len));
            }
            drop(state);
            let mut room = mem::take(&mut self.spare[0]);
            room.resize(out.len().min(READ_BYTES), 0);
            self.reading = Some(self.connection.stream_recv(room));
        }
        match ready!(settle(&mut self.reading, &mut waiter)) {
            Some(Ok(read)) => self.leftover = Some((read, 0)),
            Some(Err(failure)) if self.is_peers_end(&failure) => self.is_at_end = true,
            Some(Err(failure)) => Err(failure)?,
            None => {}
        }
        let Some((read, used)) = self.leftover.take() else { return Poll::Ready(Ok(0)) };
        let len = (&read.data().unwrap_or_default()[used..]).read(out)?;
        if used + len < read.transferred() {
            self.leftover = Some((read, used + len));
        } else {
            self.spare[0] = read.into_buffer().into_vec().unwrap_or_default();
        }
        Poll::Ready(Ok(len))
    }

    /// A close on this side drops unread bytes, so it must not look like the stream's end.
    fn is_peers_end(&self, failure: &Failure) -> bool {
        let hub = self.connection.worker().hub();
        failure.kind() == ErrorKind::Closed
            && hub.lock().is_ok_and(|mut it| it.peers.get(self.connection.endpoint()).is_some())
    }

    fn finish_write(&mut self, waiter: &mut Waiter<'_, '_>) -> Poll<Result<(), Failure>> {
        if let Some(sent) = ready!(settle(&mut self.writing, waiter)).transpose()? {
            self.spare[1] = sent.into_buffer().into_vec().unwrap_or_default();
        }
        Poll::Ready(Ok(()))
    }

    /// A task's write is over once the bytes are copied; the next one waits for them to leave.
    fn write_from(&mut self, bytes: &[u8], mut waiter: Waiter<'_, '_>) -> Poll<io::Result<usize>> {
        ready!(self.finish_write(&mut waiter))?;
        let (mut copy, len) = (mem::take(&mut self.spare[1]), bytes.len().min(WRITE_BYTES));
        copy.clear();
        copy.extend_from_slice(&bytes[..len]);
        self.writing = Some(self.connection.stream_send(copy));
        _ = self.finish_write(&mut waiter)?;
        Poll::Ready(Ok(len))
    }

    /// A send that is over needs no further call to arrive.
    fn flush_out(&mut self, mut waiter: Waiter<'_, '_>) -> Poll<io::Result<()>> {
        self.finish_write(&mut waiter).map_err(Into::into)
    }
}

impl Read for Stream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        blocked(self.read_into(out, None))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        blocked(self.write_from(bytes, None))
    }

    fn flush(&mut self) -> io::Result<()> {
        blocked(self.flush_out(None))
    }
}

#[cfg(feature = "tokio")]
impl tokio::io::AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut tokio::io::ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        super::runtime::cooperate(cx, |cx| {
            // A caller with much spare capacity must not have all of it zeroed for each read.
            let zeroed = out.initialized().len() - out.filled().len();
            let room = out.initialize_unfilled_to(out.remaining().min(zeroed.max(4 * READ_BYTES)));
            self.get_mut().read_into(room, Some(cx)).map_ok(|len| out.advance(len))
        })
    }
}

#[cfg(feature = "tokio")]
impl tokio::io::AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().write_from(bytes, Some(cx))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().flush_out(Some(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        ready!(this.flush_out(Some(cx)))?;
        this.shutting.get_or_insert_with(|| this.connection.shutdown());
        Poll::Ready(Ok(ready!(settle(&mut this.shutting, &mut Some(cx))).unwrap_or(Ok(()))?))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.writing.take().into_iter().for_each(Operation::detach);
        if let Some((read, used)) = &mut self.leftover
            && let Ok(mut state) = self.connection.worker().hub().lock()
        {
            reads::rewind(&mut state, self.connection.endpoint(), 0, read, *used);
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.connection.endpoint()).finish()
    }
}
