//! The record of what the programs asked for and what came of it. It knows nothing of the protocol.

use crate::buffers::Memory;
use plait_base::ErrorKind;
use plait_protocol::wire::Flow;
use plait_protocol::{Delivery, Parting, RequestId};

/// A tag is the message's number, counted from one, above a few bits that filters choose by.
pub const CLASS_BITS: u32 = 4;

pub fn number_of(tag: u64) -> Option<usize> {
    ((tag >> CLASS_BITS) as usize).checked_sub(1)
}

/// Ends are numbered so that those of one link differ in the last bit.
pub fn other(end: usize) -> usize {
    end ^ 1
}

/// A tagged or active message, or a piece of a stream.
#[derive(Debug)]
pub struct Letter {
    pub from: usize,
    pub flow: Flow,
    pub tag: u64,
    pub header_len: usize,
    pub len: usize,
    pub delivery: Delivery,
    /// What the send reported.
    pub outcome: Option<Outcome>,
    /// The operation that matched it.
    pub matched_by: Option<usize>,
    pub fate: Fate,
    /// The bytes that it takes up at the receiver, while nobody has consumed it.
    pub held: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Sent,
    /// It will never be delivered, apart from this many bytes of a stream.
    Refused(usize),
    /// Its endpoint failed, so it may or may not arrive.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Unseen,
    /// The program has claimed or kept it.
    SetAside,
    Delivered,
    /// The program declined it, or failed to unpack it.
    Dropped,
    /// A receive matched it, and failed.
    Lost(ErrorKind),
}

/// A plain model of a filter. `end` is the receiver's.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub tag: u64,
    pub mask: u64,
    pub end: Option<usize>,
}

impl Wish {
    pub const ANY: Self = Self { tag: 0, mask: 0, end: None };
}

#[derive(Clone, Copy, Debug)]
pub enum Task {
    Send(usize),
    Receive(Wish),
    Claim(Wish),
    Fetch(usize),
    Read { end: usize, all: bool },
    Flush(usize),
    Part(usize, Parting),
}

impl Task {
    pub fn reads(self, from: usize) -> bool {
        matches!(self, Self::Read { end, .. } if end == from)
    }
}

/// An operation. They are numbered in the order of submission.
pub struct Operation {
    pub node: usize,
    pub task: Task,
    pub memory: Memory,
    /// Its request, while it is pending.
    pub request: Option<RequestId>,
    pub canceled: bool,
    pub has_deadline: bool,
    /// A later operation matched a message that this receive takes, so it must have matched too.
    pub passed_over: bool,
    /// An endpoint of its node failed while it waited.
    pub saw_death: bool,
    /// How many letters there were when it was submitted.
    pub letters_before: usize,
    /// The bytes that a stream receive got.
    pub read: Vec<u8>,
}

/// What is known of one end of a link.
#[derive(Debug, Default)]
pub struct History {
    /// The program has given up the handle, and whether by force.
    pub released: bool,
    pub forced: bool,
    /// It has been told to send no more.
    pub stopped: bool,
    /// Its close or shutdown succeeded while the link was sound.
    pub sealed: bool,
    /// Something was done to either end that may fail the link.
    pub broken: bool,
    pub saw_closed: bool,
    pub saw_failed: bool,
    /// A stream receive has met the end while the handle was held.
    pub stream_drained: bool,
    pub stream_arrived: usize,
    pub stream_read: usize,
    pub last_active: Option<usize>,
}
