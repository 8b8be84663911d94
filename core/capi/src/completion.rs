//! Completions, and how each kind of outcome becomes one.

use crate::args::release;
use crate::connection::plait_connection;
use crate::listener::plait_client;
use crate::messages::{Duty, plait_message};
use crate::options::plait_part;
use crate::queue::Queue;
use crate::sized::{Growing, Place};
use crate::status::{export, plait_error, plait_status};
use plait::shared::{ActiveMessage, Claimed, Connection, Failure, Incoming, Request};
use plait::{Completion, Envelope, Error, Result};
use std::mem::offset_of;
use std::ptr;
use std::sync::Arc;

/// How an operation ended. Handles that do not apply to it are NULL; other such fields mean
/// nothing.
///
/// The caller owns the four handles. plait_completion_clear frees those that are left in it; an
/// operation that fills it again does not.
#[repr(C)]
pub struct plait_completion {
    /// The sizeof this struct.
    pub size: usize,
    /// PLAIT_OK, PLAIT_PENDING or the kind of failure.
    pub status: plait_status,
    /// Zero.
    pub flags: u32,
    /// The id of an operation that is or was pending. It is stale once that has completed.
    pub operation: u64,
    /// The token of the options.
    pub token: u64,
    /// Why it failed.
    pub error: *mut plait_error,
    /// What a claim got, or a receive that had no buffer.
    pub message: *mut plait_message,
    /// A new connection.
    pub connection: *mut plait_connection,
    /// A client that waits to be accepted or rejected.
    pub client: *mut plait_client,
    /// How many bytes were sent or received. A truncated receive, a put and a stream operation
    /// count them even when they fail.
    pub length: usize,
    /// The whole length of a message that was received, probed or claimed. An active message's
    /// header does not count.
    pub message_length: usize,
    /// The message's tag, an active message's id, a request's method, a client's id, or the earlier
    /// value of a fetching atomic's word.
    pub value: u64,
    /// The plait_connection_id of a tagged or active message's sender, or of a transfer's peer.
    pub sender: u64,
    /// The frames of `message`, which owns them.
    pub frames: *const plait_part,
    /// How many frames there are.
    pub frame_count: usize,
}

// SAFETY: its two narrow fields share a word.
unsafe impl Growing for plait_completion {
    /// No caller may miss a handle that it has to free.
    const LEAST: usize = offset_of!(Self, length);
}

impl plait_completion {
    #[cold]
    pub(crate) fn failed(why: &Error) -> Self {
        let (status, error) = export(why);
        Self { status, error, ..Self::zeroed() }
    }

    fn of_message(message: Result<plait_message>, value: u64) -> Self {
        let message = match message {
            Ok(message) => message,
            Err(why) => return Self::failed(&why),
        };
        let frame_count = message.parts().len();
        let frames = if frame_count == 0 { ptr::null() } else { message.parts().as_ptr() };
        let length = message.parts().iter().map(|it| it.length).sum();
        let message = Box::into_raw(Box::new(message));
        Self {
            message,
            length,
            message_length: length,
            value,
            frames,
            frame_count,
            ..Self::zeroed()
        }
    }

    /// Frees its handles, which nothing else may have.
    pub(crate) fn discard(self) {
        fn free<T>(handle: *mut T) {
            // SAFETY: a completion's handle is null or a box of its own.
            release((!handle.is_null()).then(|| unsafe { Box::from_raw(handle) }));
        }
        free(self.error);
        free(self.message);
        free(self.connection);
        free(self.client);
    }
}

/// Frees the handles in a completion, and sets them and `frames` to NULL. To keep one, copy it out
/// and set its field to NULL first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_completion_clear(completion: *mut plait_completion) {
    // SAFETY: the header's contract.
    let Ok(place) = (unsafe { Place::of(completion, "completion") }) else { return };
    let old = place.known();
    place.write(plait_completion {
        error: ptr::null_mut(),
        message: ptr::null_mut(),
        connection: ptr::null_mut(),
        client: ptr::null_mut(),
        frames: ptr::null(),
        frame_count: 0,
        ..old
    });
    old.discard();
}

/// What an operation of the shared worker gives.
pub(crate) trait Outcome: 'static {
    fn describe(self, queue: &Arc<Queue>) -> plait_completion;
}

impl<T: Outcome, E: Outcome> Outcome for Result<T, E> {
    #[inline(always)]
    fn describe(self, queue: &Arc<Queue>) -> plait_completion {
        match self {
            Ok(value) => value.describe(queue),
            Err(why) => why.describe(queue),
        }
    }
}

impl Outcome for Error {
    fn describe(self, _: &Arc<Queue>) -> plait_completion {
        plait_completion::failed(&self)
    }
}

impl Outcome for Failure {
    fn describe(self, queue: &Arc<Queue>) -> plait_completion {
        let (status, error) = export(self.error());
        plait_completion { status, error, ..self.into_completion().describe(queue) }
    }
}

impl Outcome for Completion {
    #[inline(always)]
    fn describe(self, _: &Arc<Queue>) -> plait_completion {
        plait_completion {
            length: self.transferred(),
            message_length: self.message_len(),
            value: self.tag(),
            sender: self.endpoint().map_or(0, |it| it.to_bits()),
            ..plait_completion::zeroed()
        }
    }
}

impl Outcome for () {
    fn describe(self, _: &Arc<Queue>) -> plait_completion {
        plait_completion::zeroed()
    }
}

impl Outcome for u64 {
    fn describe(self, _: &Arc<Queue>) -> plait_completion {
        plait_completion { value: self, ..plait_completion::zeroed() }
    }
}

impl Outcome for Envelope {
    fn describe(self, _: &Arc<Queue>) -> plait_completion {
        let (message_length, value, sender) = (self.len, self.tag, self.sender.to_bits());
        plait_completion { message_length, value, sender, ..plait_completion::zeroed() }
    }
}

impl Outcome for Connection {
    fn describe(self, queue: &Arc<Queue>) -> plait_completion {
        let connection = Box::into_raw(Box::new(plait_connection::new(self, queue)));
        plait_completion { connection, ..plait_completion::zeroed() }
    }
}

impl Outcome for Incoming {
    fn describe(self, queue: &Arc<Queue>) -> plait_completion {
        let value = self.client_id();
        let client = Box::into_raw(Box::new(plait_client::new(self, queue)));
        plait_completion { client, value, ..plait_completion::zeroed() }
    }
}

impl Outcome for (Vec<u8>, Envelope) {
    fn describe(self, _: &Arc<Queue>) -> plait_completion {
        let (message, envelope) = (plait_message::new(vec![self.0], None), self.1);
        let sender = envelope.sender.to_bits();
        plait_completion { sender, ..plait_completion::of_message(message, envelope.tag) }
    }
}

impl Outcome for ActiveMessage {
    fn describe(self, _: &Arc<Queue>) -> plait_completion {
        let (length, sender) = (self.payload.len(), self.sender.to_bits());
        let message = plait_message::new(vec![self.header, self.payload], None);
        let done = plait_completion::of_message(message, self.id.into());
        plait_completion { length, message_length: length, sender, ..done }
    }
}

impl Outcome for Claimed {
    fn describe(self, queue: &Arc<Queue>) -> plait_completion {
        let (envelope, header) = (self.envelope(), self.header().to_vec());
        let message = plait_message::new(vec![header], Some((Duty::Fetch(self), queue)));
        let (message_length, sender) = (envelope.len, envelope.sender.to_bits());
        let done = plait_completion::of_message(message, envelope.tag);
        plait_completion { length: 0, message_length, sender, ..done }
    }
}

impl Outcome for Vec<Vec<u8>> {
    fn describe(self, _: &Arc<Queue>) -> plait_completion {
        plait_completion::of_message(plait_message::new(self, None), 0)
    }
}

impl Outcome for Request {
    fn describe(mut self, queue: &Arc<Queue>) -> plait_completion {
        let (method, frames) = (self.method(), self.take_frames());
        let message = plait_message::new(frames, Some((Duty::Answer(self), queue)));
        plait_completion::of_message(message, method.into())
    }
}
