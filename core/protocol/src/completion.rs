//! How operations end.

use crate::{Buffer, Endpoint, RequestId};
use plait_base::{Error, Result};

/// What submitting an operation gives. Failures, too, come as completions, with their buffer.
#[derive(Debug)]
#[must_use = "an operation may have failed, or still be pending"]
#[repr(u64)]
pub enum Op {
    /// It has finished, and no event will follow.
    Done(Completion),
    /// It will complete exactly once, later.
    Pending(RequestId),
}

impl Op {
    /// The request, if the operation is pending.
    #[inline]
    pub fn pending(&self) -> Option<RequestId> {
        match self {
            Self::Done(_) => None,
            Self::Pending(id) => Some(*id),
        }
    }

    /// An operation that had nothing to do.
    #[inline(always)]
    #[doc(hidden)]
    pub fn done(endpoint: Option<Endpoint>, buffer: Buffer) -> Self {
        Self::Done(Completion::new(0, 0, endpoint, buffer))
    }

    /// An operation that could not start.
    #[inline(always)]
    #[doc(hidden)]
    pub fn failed(error: Error, endpoint: Option<Endpoint>, buffer: Buffer) -> Self {
        Self::Done(Completion::failed(error, endpoint, buffer))
    }
}

impl From<RequestId> for Op {
    fn from(id: RequestId) -> Self {
        Self::Pending(id)
    }
}

/// The outcome of an operation. Nothing touches its buffer any more.
#[derive(Debug)]
pub struct Completion {
    pub(crate) error: Option<Error>,
    pub(crate) len: usize,
    pub(crate) tag: u64,
    pub(crate) endpoint: Option<Endpoint>,
    pub(crate) user_data: u64,
    pub(crate) buffer: Buffer,
}

impl Completion {
    #[inline]
    pub(crate) fn new(len: usize, tag: u64, endpoint: Option<Endpoint>, buffer: Buffer) -> Self {
        Self { error: None, len, tag, endpoint, user_data: 0, buffer }
    }

    /// The completion of an operation that could not start.
    #[inline(always)]
    #[doc(hidden)]
    pub fn failed(error: Error, endpoint: Option<Endpoint>, buffer: Buffer) -> Self {
        Self { error: Some(error), ..Self::new(0, 0, endpoint, buffer) }
    }

    /// Why the operation failed, if it did.
    #[inline]
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// The completion if the operation succeeded. Otherwise the error; the buffer is dropped.
    #[inline(always)]
    pub fn ok(self) -> Result<Self> {
        let Self { error, len, tag, endpoint, user_data, buffer } = self;
        match error {
            None => Ok(Self { error: None, len, tag, endpoint, user_data, buffer }),
            Some(error) => Err(error),
        }
    }

    /// How many bytes were sent, or are valid in the buffer. After a failure this is zero, except
    /// for a truncated message and for the part of a put or a stream operation that was done.
    #[inline]
    pub fn transferred(&self) -> usize {
        self.len.min(self.buffer.len())
    }

    /// The whole length of a received message, which is more than
    /// [`transferred`](Self::transferred) if it was truncated.
    #[inline]
    pub fn message_len(&self) -> usize {
        self.len
    }

    /// The sender's tag, for a tagged message that was sent or matched.
    #[inline]
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// The word's earlier value, for a fetching atomic.
    #[inline]
    pub fn value(&self) -> u64 {
        self.tag
    }

    /// The endpoint used. Only a worker's flush, and a receive from any peer that never matched, have none.
    #[inline]
    pub fn endpoint(&self) -> Option<Endpoint> {
        self.endpoint
    }

    /// The word that was attached to the pending request, or zero.
    #[inline]
    pub fn user_data(&self) -> u64 {
        self.user_data
    }

    /// The transferred bytes, if the buffer [has a slice](Buffer::as_slice).
    #[inline]
    pub fn data(&self) -> Option<&[u8]> {
        self.buffer.as_slice().map(|all| &all[..self.transferred()])
    }

    /// The error, if any, and the buffer.
    #[inline(always)]
    #[doc(hidden)]
    pub fn into_parts(self) -> (Option<Error>, Buffer) {
        (self.error, self.buffer)
    }

    /// The operation's buffer, at its full length, for reuse.
    #[inline]
    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }
}
