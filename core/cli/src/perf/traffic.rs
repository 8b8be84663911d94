//! The calls to the worker for each kind of message, and the count of what is under way.
//!
//! Everything here is inlined into the timed loops.

use super::case::Case;
use super::link::{self, COMPLAINT_ID, Link};
use super::memory::Memory;
use crate::pattern::Pattern;
use crate::{Error, Result};
use plait::{Buffer, Completion, Endpoint, Event, Filter, Message, Op, Worker};

pub const DATA_TAG: u64 = 0x1337;
const DATA_ID: u32 = COMPLAINT_ID + 1;
const HEADER_PATTERN: Pattern = Pattern(u64::MAX - 1);
/// The user data of a pending send. Receives have none, which saves a call on the busier side.
const SEND: u64 = 1;

/// A way to carry a message.
pub trait Kind: Send + 'static {
    fn send(worker: &mut Worker, to: Endpoint, header: &[u8], data: Buffer) -> Op;

    /// Whether a message needs a receive to be posted. If not, it comes as an event.
    const POSTS: bool = true;

    #[inline(always)]
    fn receive(worker: &mut Worker, _from: Endpoint, filter: Filter, room: Buffer) -> Op {
        worker.tag_recv(filter, room)
    }
}

pub struct Tag;
pub struct SyncTag;
pub struct Stream;
pub struct Active;

impl Kind for Tag {
    #[inline(always)]
    fn send(worker: &mut Worker, to: Endpoint, _: &[u8], data: Buffer) -> Op {
        worker.tag_send(to, DATA_TAG, data)
    }
}

impl Kind for SyncTag {
    #[inline(always)]
    fn send(worker: &mut Worker, to: Endpoint, _: &[u8], data: Buffer) -> Op {
        worker.tag_send_sync(to, DATA_TAG, data)
    }
}

impl Kind for Stream {
    #[inline(always)]
    fn send(worker: &mut Worker, to: Endpoint, _: &[u8], data: Buffer) -> Op {
        worker.stream_send(to, data)
    }

    #[inline(always)]
    fn receive(worker: &mut Worker, from: Endpoint, _: Filter, room: Buffer) -> Op {
        worker.stream_recv_all(from, room)
    }
}

impl Kind for Active {
    const POSTS: bool = false;

    #[inline(always)]
    fn send(worker: &mut Worker, to: Endpoint, header: &[u8], data: Buffer) -> Op {
        worker.am_send(to, DATA_ID, header, data)
    }
}

/// One side's messages in one round.
pub struct Traffic<'a, M: Memory + ?Sized> {
    worker: &'a mut Worker,
    peer: Endpoint,
    filter: Filter,
    probes: bool,
    tally: Tally<'a, M>,
}

/// The part of [`Traffic`] that handles an event, which borrows the worker.
struct Tally<'a, M: ?Sized> {
    memory: &'a mut M,
    size: usize,
    header: Vec<u8>,
    /// Active messages are read in full from this one on.
    read_from: u64,
    sending: usize,
    fetching: usize,
    arrived: u64,
}

impl<'a, M: Memory + ?Sized> Traffic<'a, M> {
    pub fn new(link: &'a mut Link<'_>, case: &Case, memory: &'a mut M, count: u64) -> Result<Self> {
        let (size, header) = (case.size(), HEADER_PATTERN.bytes(case.header)?);
        // The last is always read, so that the receive buffer can be checked.
        let read_from = if case.copy { 0 } else { count.saturating_sub(1) };
        Ok(Self {
            worker: link.worker,
            peer: link.peer,
            filter: if case.wildcard { Filter::ANY } else { Filter::tag(DATA_TAG) },
            probes: case.unexpected,
            tally: Tally { memory, size, header, read_from, sending: 0, fetching: 0, arrived: 0 },
        })
    }

    /// Waits until no operation is pending.
    pub fn settle<K: Kind>(&mut self) -> Result<()> {
        // Only a peer that sends too many active messages leaves fetches behind.
        while self.tally.sending > 0 || self.tally.fetching > 0 {
            self.step::<K>()?;
        }
        Ok(())
    }

    /// Waits until fewer than `limit` sends are pending.
    #[inline(always)]
    pub fn await_sends<K: Kind>(&mut self, limit: usize) -> Result<()> {
        while self.tally.sending >= limit {
            self.step::<K>()?;
        }
        Ok(())
    }

    /// Waits until `count` messages have arrived.
    #[inline(always)]
    pub fn await_arrivals<K: Kind>(&mut self, count: u64) -> Result<()> {
        while self.tally.arrived < count {
            self.step::<K>()?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn send<K: Kind>(&mut self) -> Result<()> {
        let data = self.tally.memory.outgoing()?;
        match K::send(self.worker, self.peer, &self.tally.header, data) {
            Op::Done(completion) => self.tally.sent(completion),
            Op::Pending(request) => {
                self.tally.sending += 1;
                Ok(self.worker.set_user_data(request, SEND)?)
            }
        }
    }

    /// Gets ready for one more message.
    #[inline(always)]
    pub fn post<K: Kind>(&mut self) -> Result<()> {
        if !K::POSTS {
            return Ok(());
        }
        if self.probes {
            self.worker.wait_probe(self.filter.sent_by(self.peer), None)?;
        }
        let room = self.tally.memory.incoming()?;
        match K::receive(self.worker, self.peer, self.filter, room) {
            Op::Done(completion) => self.tally.received(completion),
            Op::Pending(_) => Ok(()),
        }
    }

    /// Handles one event, waiting for it if need be.
    #[inline(always)]
    fn step<K: Kind>(&mut self) -> Result<()> {
        if let Some((_, completion)) = self.worker.next_completion() {
            return self.tally.completed::<K>(completion);
        }
        let Some(event) = self.worker.wait_event(None)? else { return Ok(()) };
        match self.tally.handle::<K>(event)? {
            Some(message) => self.fetch(message),
            None => Ok(()),
        }
    }

    #[inline(never)]
    fn fetch(&mut self, message: Message) -> Result<()> {
        match self.worker.fetch(message, self.tally.memory.incoming()?) {
            Op::Done(completion) => self.tally.received(completion),
            Op::Pending(_) => {
                self.tally.fetching += 1;
                Ok(())
            }
        }
    }
}

impl<M: Memory + ?Sized> Tally<'_, M> {
    /// Returns an active message whose payload must be fetched.
    #[inline(always)]
    fn handle<K: Kind>(&mut self, event: Event<'_>) -> Result<Option<Message>> {
        match event {
            Event::Completed(_, completion) => self.completed::<K>(completion)?,
            Event::Active(message) if !K::POSTS && message.id() == DATA_ID => {
                let reads = self.arrived >= self.read_from;
                if reads && !self.header.is_empty() && message.header().to_vec() != self.header {
                    return Err("the data is corrupt: a header is wrong".into());
                }
                let payload = message.payload().filter(|_| self.memory.reads_in_place());
                let Some(payload) = payload else { return Ok(Some(message.keep())) };
                self.count(payload.len())?;
                if reads {
                    self.memory.read(payload)?;
                }
            }
            other => unusual(other)?,
        }
        Ok(None)
    }

    #[inline(always)]
    fn completed<K: Kind>(&mut self, completion: Completion) -> Result<()> {
        if completion.user_data() == SEND {
            self.sending -= 1;
            return self.sent(completion);
        }
        self.fetching -= usize::from(!K::POSTS);
        self.received(completion)
    }

    #[inline(always)]
    fn sent(&mut self, completion: Completion) -> Result<()> {
        self.memory.sent(completion.ok()?);
        Ok(())
    }

    #[inline(always)]
    fn received(&mut self, completion: Completion) -> Result<()> {
        let completion = completion.ok()?;
        self.count(completion.message_len())?;
        self.memory.received(completion)
    }

    #[inline(always)]
    fn count(&mut self, len: usize) -> Result<()> {
        self.arrived += 1;
        if len == self.size { Ok(()) } else { Err(wrong_length(len, self.size)) }
    }
}

#[cold]
pub fn wrong_length(len: usize, size: usize) -> Error {
    format!("a message has {len} bytes instead of {size}").into()
}

#[cold]
pub fn unusual(event: Event<'_>) -> Result<()> {
    match event {
        Event::Active(message) if message.id() == COMPLAINT_ID => Err(link::complaint(&message)),
        Event::Closed(_) => Err(link::Departure(None).into()),
        Event::Failed(_, error) => Err(error.into()),
        // Dropping another client's request turns it away.
        _ => Ok(()),
    }
}
