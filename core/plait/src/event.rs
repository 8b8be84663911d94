//! What a worker reports.

use crate::{ActiveMessage, Completion, Endpoint, Error, Incoming, RequestId};
use plait_protocol::Notice;

/// Something that progress brought about.
#[derive(Debug)]
#[non_exhaustive]
#[repr(u64)] // a narrower tag makes moves of an event stall on their own stores
pub enum Event<'a> {
    /// A pending operation completed.
    Completed(RequestId, Completion),
    /// An active message arrived.
    Active(ActiveMessage<'a>),
    /// A client waits at a listener to be accepted or rejected.
    Incoming(Incoming),
    /// Another worker connected to this one's address. The endpoint is the one that a later
    /// [`connect_worker`](crate::Worker::connect_worker) to that peer returns, unless it has
    /// failed or replaces one that did. It is closed like any other.
    Joined(Endpoint),
    /// The peer has sent its last message. All that it sent can still be received.
    Closed(Endpoint),
    /// The endpoint failed, and so have its operations. What had arrived whole can still be
    /// received.
    Failed(Endpoint, Error),
}

impl<'a> Event<'a> {
    #[inline(always)]
    pub(crate) fn of(notice: Notice<'a>) -> Self {
        match notice {
            Notice::Active(message) => Self::Active(message),
            Notice::Closed(endpoint) => Self::Closed(endpoint),
            Notice::Failed(endpoint, error) => Self::Failed(endpoint, error),
        }
    }
}
