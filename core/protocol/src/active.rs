//! Active messages as the program sees them.

use crate::matching::{Content, Holder, Messages};
use crate::spare::Spare;
use crate::{Endpoint, Envelope, Message};
use plait_transport::Bytes;
use std::fmt;
use std::marker::PhantomData;

/// How an active message's payload travels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// By its size: a small payload comes with the message, and a large one is fetched.
    #[default]
    Auto,
    /// With the message. The send waits for credit, and the payload may be up to 64 MiB.
    Eager,
    /// It waits at the sender until the receiver fetches or declines it.
    Rendezvous,
}

/// An active message that has arrived.
pub(crate) struct Arrival {
    pub sender: Endpoint,
    pub id: u32,
    pub header_len: u32,
    /// The credit that it holds until the program sees it.
    pub cost: usize,
    /// The header and an eager payload: the end of `stash`, or else in the lane.
    pub bytes: Bytes,
    pub stash: Option<Vec<u8>>,
    pub announced: Option<Message>,
}

impl Arrival {
    /// Copies the bytes out of the lane, if they lie there. Returns whether they did.
    pub fn unlend(&mut self, spare: &mut Spare) -> bool {
        let lent = self.stash.is_none();
        if lent {
            let stash = self.stash.insert(spare.take(self.bytes.len));
            // SAFETY: the lane has not been released since it lent the bytes.
            unsafe { self.bytes.append_to(stash) };
            self.bytes = Bytes::of(stash);
        }
        lent
    }
}

/// An active message, lent in place.
///
/// Unless it is [kept](Self::keep), it is gone when the worker next makes progress or is asked for
/// an event; a payload that waits at the sender is then declined.
pub struct ActiveMessage<'a> {
    pub(crate) arrival: &'a mut Arrival,
    pub(crate) messages: &'a mut Messages,
    pub(crate) spare: &'a mut Spare,
}

impl ActiveMessage<'_> {
    /// The id that the sender gave it.
    #[inline]
    pub fn id(&self) -> u32 {
        self.arrival.id
    }

    /// The endpoint that it came by, on which to reply.
    #[inline]
    pub fn sender(&self) -> Endpoint {
        self.arrival.sender
    }

    /// The header.
    #[inline]
    pub fn header(&self) -> Lent<'_> {
        Lent::new(self.arrival.bytes.take(self.arrival.header_len as usize))
    }

    /// The payload, unless it waits at the sender: then [keep](Self::keep) it and fetch it.
    #[inline]
    pub fn payload(&self) -> Option<Lent<'_>> {
        let bytes = self.arrival.bytes.skip(self.arrival.header_len as usize);
        self.arrival.announced.is_none().then(|| Lent::new(bytes))
    }

    /// The payload's length, wherever it is.
    #[inline]
    pub fn payload_len(&self) -> usize {
        match self.arrival.announced {
            Some(message) => self.messages.table[message.0.index()].envelope.len,
            None => self.arrival.bytes.len - self.arrival.header_len as usize,
        }
    }

    /// Sets the payload aside, to be fetched or declined at any later time. It holds no room in
    /// the connection meanwhile.
    pub fn keep(self) -> Message {
        let len = self.payload_len();
        self.arrival.announced.take().unwrap_or_else(|| {
            self.arrival.unlend(self.spare);
            let bytes = self.arrival.stash.take().unwrap_or_default();
            let envelope = Envelope { tag: 0, len, sender: self.arrival.sender };
            let content = Content::Here { skip: bytes.len() - len, bytes };
            let slot = self.messages.insert(envelope, content, Holder::Program, 0);
            Message(self.messages.table.key(slot))
        })
    }
}

impl fmt::Debug for ActiveMessage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActiveMessage")
            .field("id", &self.id())
            .field("sender", &self.sender())
            .field("header_len", &self.header().len())
            .field("payload_len", &self.payload_len())
            .finish()
    }
}

/// Bytes that lie where they arrived. A faulty peer could change them, so they are no slice.
#[derive(Clone, Copy, Debug)]
pub struct Lent<'a> {
    bytes: Bytes,
    lender: PhantomData<&'a [u8]>,
}

impl Lent<'_> {
    #[inline]
    pub(crate) fn new(bytes: Bytes) -> Self {
        Self { bytes, lender: PhantomData }
    }

    /// How many bytes there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.len == 0
    }

    /// The first byte. It stays readable until the worker is next asked for progress or an event,
    /// starts a get, a fetching atomic or a flush, is armed, waits or is dropped.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.bytes.addr
    }

    /// Copies as many bytes as fit to the start of `out`, and returns how many.
    #[inline]
    pub fn copy_to(&self, out: &mut [u8]) -> usize {
        let bytes = self.bytes.take(out.len());
        // SAFETY: the bytes are readable while they are lent, and they fit.
        unsafe { bytes.copy_to(out.as_mut_ptr()) };
        bytes.len
    }

    /// A copy of the bytes.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut copy = Vec::with_capacity(self.len());
        // SAFETY: the bytes are readable while they are lent.
        unsafe { self.bytes.append_to(&mut copy) };
        copy
    }
}
