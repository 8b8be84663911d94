//! Active messages and requests as the program gets them.

use super::framing::{self, Cause};
use super::operation::{Owner, succeeded};
use super::plain::Purpose;
use super::slots::Outcome;
use super::{Connection, Operation, Transfer, calls};
use crate::{Buffer, Endpoint, Result};
use std::fmt;

/// An active message that has been received.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ActiveMessage {
    /// The id that the sender gave it.
    pub id: u32,
    /// Its endpoint, of which [`connection`](super::SharedWorker::connection) gives a handle.
    pub sender: Endpoint,
    /// The header.
    pub header: Vec<u8>,
    /// The payload.
    pub payload: Vec<u8>,
}

/// A peer's [call](Connection::call). Dropping it unanswered fails that call.
pub struct Request {
    method: u32,
    frames: Vec<Vec<u8>>,
    call: u64,
    connection: Connection,
    answered: bool,
}

impl Request {
    /// The number that the caller gave.
    pub fn method(&self) -> u32 {
        self.method
    }

    /// The caller's frames.
    pub fn frames(&self) -> &[Vec<u8>] {
        &self.frames
    }

    /// Takes the frames out of the request.
    pub fn take_frames(&mut self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.frames)
    }

    /// Ends the call with these frames. If they cannot be sent, the call fails.
    ///
    /// A large reply fails as [`Rejected`](crate::ErrorKind::Rejected) if the caller has given up.
    pub fn reply(mut self, frames: impl IntoIterator<Item: Into<Buffer>>) -> Transfer {
        let frames = frames.into_iter().map(Into::into).collect();
        self.answered = true;
        self.connection.send_framed(framing::REPLY, self.call, frames)
    }

    /// Ends the call with a [`Rejected`](crate::ErrorKind::Rejected) error, whose message is the
    /// first 4 KiB of `reason`.
    pub fn fail(mut self, reason: impl fmt::Display) -> Operation<()> {
        self.refuse(Cause::Failed, &reason.to_string())
    }

    fn refuse(&mut self, cause: Cause, reason: &str) -> Operation<()> {
        self.answered = true;
        let purpose = Purpose::Reply(self.connection.endpoint(), self.call);
        self.connection.submit(Buffer::EMPTY, purpose, succeeded, |state, to, _| {
            calls::send_refusal(state, to, self.call, cause, reason)
        })
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if !self.answered {
            self.refuse(Cause::Unanswered, "the peer dropped the request unanswered").detach();
        }
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", &self.method)
            .field("frames", &self.frames.len())
            .finish()
    }
}

pub(super) fn active(outcome: Outcome, _: Option<Owner>) -> Result<ActiveMessage> {
    let Outcome::Parcel(mut parcel) = outcome else { return Err(outcome.into_error()) };
    let payload = parcel.take_payload()?.into_vec().unwrap_or_default();
    Ok(ActiveMessage { id: parcel.id, sender: parcel.sender, header: parcel.header, payload })
}

pub(super) fn frames(outcome: Outcome, _: Option<Owner>) -> Result<Vec<Vec<u8>>> {
    let Outcome::Parcel(mut parcel) = outcome else { return Err(outcome.into_error()) };
    parcel.frames()
}

pub(super) fn request(outcome: Outcome, owner: Option<Owner>) -> Result<Request> {
    let (mut parcel, connection) = match (outcome, owner) {
        (Outcome::Parcel(parcel), Some(Owner::Connection(connection))) => (parcel, connection),
        (other, _) => return Err(other.into_error()),
    };
    // The caller of a request that was refused for its size has been told.
    let payload = parcel.take_payload()?;
    let head = parcel.head()?;
    let (method, call) = (head.method, head.call);
    let mut request = Request { method, frames: Vec::new(), call, connection, answered: false };
    request.frames = head.frames(payload)?;
    Ok(request)
}
