//! Pending operations, and their table.

mod completing;
mod copying;
mod deadlines;
mod peek;

pub use peek::{Pages, Pending};

use crate::gpu::Agenda;
use crate::list::{Links, List, Stack, Table};
use crate::wire::Flow;
use crate::{Board, Buffer, Delivery, Endpoint, Filter, RequestId};
use plait_base::cache::prefetch;
use plait_base::clock::Nanos;
use plait_base::counters::WorkerStat;
use plait_base::slab::Key;
use plait_base::{Error, Result, error};
use plait_transport::Bytes;
use std::alloc::{self, Layout};
use std::collections::BTreeSet;
use std::mem;
use std::ops::{Index, IndexMut};
use std::ptr::NonNull;
use std::sync::Arc;

/// Where a request stands, and so which list it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)] // so that other threads can read it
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
    /// A one-sided operation in its endpoint's queue.
    Accessing,
    /// A get or a fetching atomic that waits for its answer.
    Asking,
    /// A flush that waits for earlier one-sided operations.
    Confirming,
    /// A flush that waits for earlier sends.
    Flushing,
    /// A worker's flush, whose `mark` counts the endpoints that it waits for.
    Gathering,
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
    /// Over but for a GPU's copies, and on the agenda. A `stream` receive also waits for earlier ones.
    Copying {
        stream: bool,
    },
    /// Complete, and in the queue of finished requests.
    Done,
    /// Its completion has been given out, and a front end keeps it for its tail.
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

/// A request's place. It is good for as long as the table that gave it, so using it needs no check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(NonNull<Request>);

/// A list of requests. A request is in at most one.
pub type Queue = List<Slot, 0>;
/// A list of posted receives, which are in the matcher's list too.
pub type PeerQueue = List<Slot, 1>;

pub struct Request {
    links: [Links<Slot>; 2],
    key: Key,
    pub state: State,
    /// A posted receive is in the matcher's index.
    pub indexed: bool,
    /// How a send is to travel.
    pub delivery: Delivery,
    pub buffer: Buffer,
    pub endpoint: Option<Endpoint>,
    /// A message's tag or active id, or an atomic's result.
    pub tag: u64,
    /// The message's length, or how much of a put or a stream operation is done.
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

impl Request {
    /// Its number in the table.
    #[inline(always)]
    pub fn number(&self) -> u32 {
        self.key.index()
    }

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

const _: () = assert!(size_of::<Request>() <= 192, "a request is three cache lines");

const PAGE_REQUESTS: usize = 64;

/// The table of requests. They never move, and each is followed by a tail for the front end.
pub struct Requests {
    /// The first slot of each page.
    pages: Vec<Slot>,
    vacant: Stack<Slot>,
    done: Queue,
    deadlines: BTreeSet<(Nanos, u32)>,
    pub agenda: Agenda,
    stride: usize,
    salt: u32,
    board: Arc<Board>,
}

impl Requests {
    pub fn new(tail_bytes: u16, salt: u32, board: Arc<Board>) -> Self {
        Self {
            pages: Vec::new(),
            vacant: Stack::default(),
            done: Queue::default(),
            deadlines: BTreeSet::new(),
            agenda: Agenda::default(),
            stride: (Self::TAIL_OFFSET + usize::from(tail_bytes)).next_multiple_of(64),
            salt,
            board,
        }
    }

    const TAIL_OFFSET: usize = size_of::<Request>().next_multiple_of(16);

    fn page_layout(&self) -> Layout {
        Layout::from_size_align(self.stride * PAGE_REQUESTS, 64).expect("a page is small")
    }

    #[cold]
    fn grow(&mut self) -> Slot {
        // SAFETY: the layout is not empty.
        let page = NonNull::new(unsafe { alloc::alloc_zeroed(self.page_layout()) })
            .unwrap_or_else(|| alloc::handle_alloc_error(self.page_layout()));
        let first = self.pages.len() * PAGE_REQUESTS;
        // SAFETY: it is called only for slots within the page.
        let slot = |number: usize| Slot(unsafe { page.add(number * self.stride) }.cast());
        for number in 0..PAGE_REQUESTS {
            let request = Request {
                links: [Links::NONE; 2],
                key: Key::first((first + number) as u32, self.salt),
                state: State::Free,
                indexed: false,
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
            unsafe { slot(number).0.write(request) };
        }
        self.pages.push(slot(0));
        self.board.pages.add(slot(0).0.as_ptr(), self.stride);
        self.board.stats[WorkerStat::RequestBytes].add(self.page_layout().size() as u64);
        (1..PAGE_REQUESTS).rev().for_each(|number| self.vacant.push(&mut Threads, slot(number)));
        slot(0)
    }

    /// Whether a request can start with no allocation.
    #[inline(always)]
    pub fn has_vacant(&self) -> bool {
        !self.vacant.is_empty()
    }

    /// Starts a request, with a length and a tag of zero.
    #[inline(always)]
    pub fn start(&mut self, state: State, endpoint: Option<Endpoint>, buffer: Buffer) -> Slot {
        let slot = self.vacant.pop(&mut Threads).unwrap_or_else(|| self.grow());
        let request = &mut self[slot];
        // A free request's buffer owns nothing, and needs no dropping.
        mem::forget(mem::replace(&mut request.buffer, buffer));
        (request.state, request.endpoint) = (state, endpoint);
        (request.tag, request.len, request.user_data) = (0, 0, 0);
        slot
    }

    #[inline]
    pub fn id(&self, slot: Slot) -> RequestId {
        RequestId(self[slot].key)
    }

    /// The slot with this [number](Request::number).
    #[inline(always)]
    pub fn numbered(&self, number: u32) -> Slot {
        let (page, number) = (number as usize / PAGE_REQUESTS, number as usize % PAGE_REQUESTS);
        // SAFETY: a page has that many slots.
        Slot(unsafe { self.pages[page].0.byte_add(number * self.stride) })
    }

    /// Looks through the whole table.
    pub fn slots_where(&self, wanted: impl Fn(&Request) -> bool) -> Vec<Slot> {
        let slots = (0..self.pages.len() * PAGE_REQUESTS).map(|it| self.numbered(it as u32));
        slots.filter(|&slot| wanted(&self[slot])).collect()
    }

    /// Starts to load the request with this number.
    #[inline(always)]
    pub fn prefetch(&self, number: u32) {
        prefetch(self.numbered(number).0.as_ptr());
    }

    /// The slot of a request whose completion has not been taken.
    #[inline]
    pub fn slot(&self, id: RequestId) -> Result<Slot> {
        #[cold]
        fn stale() -> Error {
            error!(InvalidInput, "the request's completion was taken, or it is another worker's")
        }
        let live = |&slot: &Slot| self[slot].key == id.0 && self[slot].state != State::Free;
        let exists = (id.0.index() as usize) < self.pages.len() * PAGE_REQUESTS;
        exists.then(|| self.numbered(id.0.index())).filter(live).ok_or_else(stale)
    }

    /// The front end's bytes: zero at first, and never touched by the engine.
    pub fn tail(&self, slot: Slot) -> *mut u8 {
        slot.0.as_ptr().cast::<u8>().wrapping_add(Self::TAIL_OFFSET)
    }

    /// # Safety
    /// `tail` must be that of a request in this table.
    #[inline(always)]
    pub unsafe fn of_tail(&self, tail: *mut u8) -> Slot {
        // SAFETY: the caller vouches that a request lies there.
        Slot(unsafe { NonNull::new_unchecked(tail.sub(Self::TAIL_OFFSET).cast()) })
    }
}

impl Index<Slot> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &Request {
        // SAFETY: an engine has one table and lets no slot out, so this is one of our requests.
        unsafe { slot.0.as_ref() }
    }
}

impl IndexMut<Slot> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut Request {
        // SAFETY: as for `index`.
        unsafe { &mut *slot.0.as_ptr() }
    }
}

impl<const THREAD: usize> Table<Slot, THREAD> for Requests {
    #[inline(always)]
    fn links(&mut self, slot: Slot) -> &mut Links<Slot> {
        &mut self[slot].links[THREAD]
    }
}

/// The table, as its own lists see it while the table is borrowed.
struct Threads;

impl Table<Slot, 0> for Threads {
    #[inline(always)]
    fn links(&mut self, slot: Slot) -> &mut Links<Slot> {
        // SAFETY: it is used only by methods that borrow the table mutably, and hold no request.
        unsafe { &mut (*slot.0.as_ptr()).links[0] }
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        self.board.pages.clear();
        for number in 0..self.pages.len() * PAGE_REQUESTS {
            // SAFETY: each slot holds a request, which is not used again.
            unsafe { self.numbered(number as u32).0.drop_in_place() };
        }
        for page in &self.pages {
            // SAFETY: a page's first slot is its allocation.
            unsafe { alloc::dealloc(page.0.as_ptr().cast(), self.page_layout()) };
        }
    }
}
