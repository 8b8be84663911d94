//! Pending operations: their table, their deadlines and the queue of finished ones.

use crate::list::{Linked, Links, List};
use crate::wire::Flow;
use crate::{Buffer, Completion, Delivery, Endpoint, Filter, Op, RequestId};
use plait_base::clock::Nanos;
use plait_base::slab::{Key, next_generation};
use plait_base::{Error, Result, error};
use plait_transport::Bytes;
use std::alloc::{self, Layout};
use std::collections::BTreeSet;
use std::mem;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};
use std::ptr::NonNull;

/// Where a request stands, and so which list it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Free,
    /// A send in its flow's queue.
    Queued(Flow),
    /// The send whose first frames are out.
    Partial,
    /// A send that is a transfer in the outbox.
    Announced,
    /// Handed to the lane, which has yet to finish its ticket.
    Ticketed,
    /// A flush that waits for earlier sends.
    Flushing,
    /// It waits for the end of an endpoint.
    Ending(Parting),
    /// A tagged receive in the matcher.
    Posted,
    /// A receive that is bound to a message whose bytes are still coming.
    Filling,
    /// A stream receive, which waits for all its bytes or for any.
    Reading {
        all: bool,
    },
    /// Complete, and in the queue of finished requests.
    Done,
    /// Complete, and out of that queue.
    Reported,
}

/// The ways in which a program ends an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parting {
    /// It sends no more, and keeps the endpoint.
    Shutdown,
    /// It gives the endpoint up, gracefully.
    Close,
    /// It gives the endpoint up, by force.
    Abort,
}

pub struct Request {
    links: Links,
    generation: NonZeroU32,
    pub state: State,
    /// How a send is to travel.
    pub delivery: Delivery,
    pub buffer: Buffer,
    pub endpoint: Option<Endpoint>,
    /// A message's tag or active id.
    pub tag: u64,
    /// The message's length, or how much of a stream operation is done.
    pub len: usize,
    /// Its place among the worker's operations. Zero for the fetch of a message.
    pub order: u64,
    /// The ticket of `Ticketed` and `Flushing`, the transfer's id of `Announced`, the bytes sent of `Partial`, and
    /// the number of its match of `Filling`.
    pub mark: u64,
    pub user_data: u64,
    /// Zero for none.
    deadline: Nanos,
    pub error: Option<Error>,
    /// Why it is being cancelled, while it is not yet known whether that wins.
    pub canceling: Option<Error>,
    /// What a tagged receive takes.
    pub filter: Filter,
    /// The bytes that go before an active message's payload.
    pub header: Vec<u8>,
}

impl Linked for Request {
    #[inline]
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

impl Request {
    /// Stores bytes of a receive. After its unpacking has failed, the rest are dropped.
    ///
    /// # Safety
    /// The bytes must be readable.
    #[inline(always)]
    pub unsafe fn fill(&mut self, offset: usize, bytes: Bytes) {
        if self.error.is_none()
            // SAFETY: the caller vouches for the bytes; every receive's buffer was readied.
            && let Err(error) = unsafe { self.buffer.write(offset, bytes) }
        {
            self.error = Some(error);
        }
    }
}

const PAGE_REQUESTS: usize = 64;

/// The table of requests. They never move, and each is followed by a tail for the front end.
pub struct Requests {
    slots: Vec<NonNull<Request>>,
    vacant: Vec<u32>,
    done: List,
    deadlines: BTreeSet<(Nanos, u32)>,
    stride: usize,
    first_generation: NonZeroU32,
}

impl Requests {
    pub fn new(tail_bytes: u16, salt: u32) -> Self {
        Self {
            slots: Vec::new(),
            vacant: Vec::new(),
            done: List::default(),
            deadlines: BTreeSet::new(),
            stride: (Self::TAIL_OFFSET + usize::from(tail_bytes)).next_multiple_of(64),
            first_generation: NonZeroU32::new(salt).unwrap_or(NonZeroU32::MIN),
        }
    }

    const TAIL_OFFSET: usize = size_of::<Request>().next_multiple_of(16);

    fn page_layout(&self) -> Layout {
        Layout::from_size_align(self.stride * PAGE_REQUESTS, 64).expect("a page is small")
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        // SAFETY: the layout is not empty.
        let page = NonNull::new(unsafe { alloc::alloc_zeroed(self.page_layout()) })
            .unwrap_or_else(|| alloc::handle_alloc_error(self.page_layout()));
        let first = self.slots.len() as u32;
        for number in 0..PAGE_REQUESTS {
            let request = Request {
                links: Links::default(),
                generation: self.first_generation,
                state: State::Free,
                delivery: Delivery::Auto,
                buffer: Buffer::EMPTY,
                endpoint: None,
                tag: 0,
                len: 0,
                order: 0,
                mark: 0,
                user_data: 0,
                deadline: 0,
                error: None,
                canceling: None,
                filter: Filter::ANY,
                header: Vec::new(),
            };
            // SAFETY: the slot lies within the page and is aligned.
            unsafe {
                let slot = page.add(number * self.stride).cast();
                slot.write(request);
                self.slots.push(slot);
            }
        }
        self.vacant.extend((first + 1..self.slots.len() as u32).rev());
        first
    }

    /// Starts a request, with a length and a tag of zero.
    #[inline(always)]
    pub fn start(&mut self, state: State, endpoint: Option<Endpoint>, buffer: Buffer) -> u32 {
        let slot = self.vacant.pop().unwrap_or_else(|| self.grow());
        let request = &mut self[slot];
        // A free request's buffer is empty, and needs no dropping.
        mem::forget(mem::replace(&mut request.buffer, buffer));
        (request.state, request.endpoint) = (state, endpoint);
        (request.tag, request.len, request.user_data) = (0, 0, 0);
        slot
    }

    #[inline]
    pub fn id(&self, slot: u32) -> RequestId {
        RequestId(Key { index: slot, generation: self[slot].generation })
    }

    /// The slot of a request whose completion has not been taken.
    #[inline]
    pub fn slot(&self, id: RequestId) -> Result<u32> {
        #[cold]
        fn stale() -> Error {
            error!(InvalidInput, "the request's completion was taken, or it is another worker's")
        }
        let Key { index, generation } = id.0;
        let live =
            |request: &Request| request.generation == generation && request.state != State::Free;
        if (index as usize) < self.slots.len() && live(&self[index]) {
            Ok(index)
        } else {
            Err(stale())
        }
    }

    /// The front end's bytes: zero at first, and never touched by the engine.
    pub fn tail(&self, slot: u32) -> *mut u8 {
        self.slots[slot as usize].as_ptr().cast::<u8>().wrapping_add(Self::TAIL_OFFSET)
    }

    /// Completes a request that is in no list, with the error and length that it holds.
    #[inline(always)]
    pub fn complete(&mut self, slot: u32) {
        let request = &mut self[slot];
        debug_assert!(!matches!(request.state, State::Free | State::Done | State::Reported));
        request.state = State::Done;
        if request.deadline != 0 || request.canceling.is_some() {
            self.forget_timing(slot);
        }
        let mut done = self.done;
        done.push(self, slot);
        self.done = done;
    }

    #[cold]
    fn forget_timing(&mut self, slot: u32) {
        self.set_deadline(slot, None);
        self[slot].canceling = None;
    }

    /// Completes a request that is in no list as failed, with nothing transferred.
    pub fn fail(&mut self, slot: u32, error: Error) {
        self[slot].len = 0;
        self.cut_short(slot, error);
    }

    /// Completes a request that is in no list as failed, with the length that it holds.
    pub fn cut_short(&mut self, slot: u32, error: Error) {
        self[slot].error = Some(error);
        self.complete(slot);
    }

    /// Completes a receive that has had all of its message's bytes.
    #[inline(always)]
    pub fn complete_receive(&mut self, slot: u32) {
        let request = &mut self[slot];
        if request.error.is_some() {
            request.len = 0;
        } else if request.len > request.buffer.len() {
            request.error = Some(truncated(request.len, request.buffer.len()));
        }
        self.complete(slot);
    }

    #[inline]
    pub fn any_done(&self) -> bool {
        !self.done.is_empty()
    }

    /// The request that completed first of those not yet reported.
    #[inline(always)]
    pub fn next_done(&mut self) -> Option<u32> {
        let slot = self.done.first()?;
        self.report(slot);
        Some(slot)
    }

    #[inline(always)]
    fn report(&mut self, slot: u32) {
        let mut done = self.done;
        done.remove(self, slot);
        self.done = done;
        self[slot].state = State::Reported;
    }

    /// Frees a request and gives its completion, if it is complete.
    #[inline(always)]
    pub fn take(&mut self, slot: u32) -> Option<Completion> {
        match self[slot].state {
            State::Done => self.report(slot),
            State::Reported => {}
            _ => return None,
        }
        self.vacant.push(slot);
        let request = &mut self[slot];
        request.state = State::Free;
        request.generation = next_generation(request.generation);
        Some(Completion {
            error: request.error.take(),
            len: request.len,
            tag: request.tag,
            endpoint: request.endpoint,
            user_data: request.user_data,
            buffer: mem::take(&mut request.buffer),
        })
    }

    /// What to tell the submitter of a request that has just been started.
    pub fn submitted(&mut self, slot: u32) -> Op {
        self.take(slot).map_or_else(|| Op::Pending(self.id(slot)), Op::Done)
    }

    pub fn set_deadline(&mut self, slot: u32, deadline: Option<Nanos>) {
        let new = deadline.map_or(0, |deadline| deadline.max(1));
        let old = mem::replace(&mut self[slot].deadline, new);
        if old != 0 {
            self.deadlines.remove(&(old, slot));
        }
        if new != 0 {
            self.deadlines.insert((new, slot));
        }
    }

    #[inline]
    pub fn has_deadlines(&self) -> bool {
        !self.deadlines.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Nanos> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// A request whose deadline has passed, which no longer has one.
    pub fn next_expired(&mut self, now: Nanos) -> Option<u32> {
        let &(_, slot) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now)?;
        self.set_deadline(slot, None);
        Some(slot)
    }
}

#[cold]
pub fn truncated(len: usize, room: usize) -> Error {
    error!(Truncated, "a message of {len} bytes does not fit the buffer of {room}")
}

impl Index<u32> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, slot: u32) -> &Request {
        // SAFETY: every slot holds a request, which this table alone refers to.
        unsafe { self.slots[slot as usize].as_ref() }
    }
}

impl IndexMut<u32> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, slot: u32) -> &mut Request {
        // SAFETY: as for `index`.
        unsafe { self.slots[slot as usize].as_mut() }
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        for page in self.slots.chunks(PAGE_REQUESTS) {
            // SAFETY: each slot holds a request, and a page's first slot is its allocation.
            unsafe {
                page.iter().for_each(|slot| slot.drop_in_place());
                alloc::dealloc(page[0].as_ptr().cast(), self.page_layout());
            }
        }
    }
}
