//! The network between two lanes. It moves only when the world [steps](Link::step) it.

use crate::seeds::Rng;
use crate::{coverage, gpu};
use plait_base::clock::Nanos;
use plait_protocol::wire::Flow;
use plait_transport::{Attributes, Direction, Head, MemoryType, Remote, Span, Ticket, transports};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

/// How a link behaves.
#[derive(Debug)]
pub struct Model {
    pub attributes: Attributes,
    /// It is full once this many bytes are unreleased.
    pub capacity: usize,
    /// It cuts frames anywhere, not only at the MTU.
    pub splits: bool,
    /// It holds frames back, under tickets.
    pub buffers: bool,
    pub offers: bool,
    /// It places a body only while it is read, and can stop.
    pub unplaces: bool,
    /// Side `n` is in this process, and its context is `n + 1`.
    pub neighbours: bool,
    /// They say that they are in another process, so none can map the other's host memory.
    pub apart: bool,
    pub late_copies: bool,
    /// Exposing and copying fail, or come back short.
    pub flaky_copies: bool,
}

impl Model {
    pub fn new(rng: &mut Rng) -> Self {
        let mut attributes = rng.pick(&transports()).clone();
        // A seed must mean the same on every processor.
        attributes.bandwidth = rng.pick(&[1e9, 4e9, 12e9]);
        attributes.max_frame = rng.pick(&[1 << 10, 4 << 10, 32 << 10, 1 << 20]);
        attributes.direct_copy = !rng.one_in(6);
        attributes.reads_from = rng.pick(&[None, None, Some(0), Some(20 << 10)]);
        attributes.domain.needs_registration = true;
        attributes.domain.memory_types =
            if rng.one_in(3) { &[MemoryType::Host, MemoryType::Cuda] } else { &[MemoryType::Host] };
        attributes.durable = rng.one_in(2);
        attributes.borrows = rng.one_in(3);
        // Costly polls get idle lanes parked while others are busy.
        attributes.poll_ns = rng.pick(&[2, 200, 50_000]);
        Self {
            capacity: rng.pick(&[1, 2 << 10, 16 << 10, 256 << 10, 4 << 20]),
            splits: rng.one_in(2),
            buffers: attributes.borrows || rng.one_in(2),
            offers: rng.one_in(2),
            unplaces: false,
            neighbours: rng.one_in(2),
            apart: !rng.one_in(3),
            late_copies: rng.one_in(2),
            flaky_copies: rng.one_in(2),
            attributes,
        }
    }
}

/// What a lane has taken on, and not finished.
pub enum Work {
    /// A frame: the bytes copied so far, then those that are borrowed.
    Frame(Head, Vec<u8>, Span),
    Copy(Direction, Span, Remote),
}

/// How far the first arrived frame has come in being offered and placed.
#[derive(Clone, Copy, Default)]
pub enum Landing {
    #[default]
    Unseen,
    Offered,
    Placing(Span),
    Placed,
}

/// Eager bytes that an engine has read: of a whole message with this tag or id, or of the stream.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub flow: Flow,
    pub label: u64,
    pub len: usize,
}

/// One side of a link, with the frames that travel towards it.
#[derive(Default)]
pub struct End {
    pub work: VecDeque<Work>,
    /// The last ticket finished, and the last that the engine was told of.
    pub finished: Ticket,
    pub reported: Ticket,
    /// The bytes that it has sent and the peer has not released.
    pub used: usize,
    pub new_room: bool,

    pub in_flight: VecDeque<(Head, Vec<u8>)>,
    pub arrived: VecDeque<(Head, Vec<u8>)>,
    pub landing: Landing,
    pub lent: Vec<Vec<u8>>,
    /// The last bodies released, overwritten so that a late reader gets nonsense.
    pub spoiled: Vec<Vec<u8>>,
    /// The message whose frames are still coming, and how many of its bytes are missing.
    pub partial: Option<(Arrival, usize)>,
    pub arrivals: Vec<Arrival>,

    pub exposed: BTreeMap<u64, Span>,
    /// How many of its pledges were recalled or claimed.
    pub redeemed: u64,
    /// Whether it is parked as blocked, if it is parked.
    pub parked: Option<bool>,
    pub wake_up: bool,
    /// The failure has been signalled, and the lane has learnt of it.
    pub hung_up: bool,
    pub failed: bool,
    pub shut: bool,
    /// Its process is gone.
    pub exited: bool,
    /// Nothing travels towards it before this time.
    pub stalled_until: Nanos,
}

impl End {
    pub fn wake_if(&mut self, wanted: impl FnOnce(&mut bool) -> bool) {
        self.wake_up |= self.parked.take_if(wanted).is_some();
    }

    pub fn redeem(&mut self, pledge: u64) -> bool {
        let is_latest = pledge == self.redeemed;
        self.redeemed += u64::from(is_latest);
        is_latest
    }

    pub fn is_writing(&self) -> bool {
        self.work.iter().any(|work| matches!(work, Work::Copy(Direction::Write, ..)))
    }

    /// The address of `len` bytes that must lie in exposed memory.
    pub fn reach(&self, remote: Remote, len: usize) -> *mut u8 {
        let span = u64::try_from(remote.key).ok().and_then(|key| self.exposed.get(&key));
        let span = span.expect("a copy names memory that is not exposed");
        let offset = remote.addr as usize - span.addr.addr();
        assert!(offset + len <= span.len, "a copy goes past exposed memory");
        span.addr.wrapping_add(offset)
    }
}

pub struct Link {
    pub number: usize,
    pub model: Model,
    pub ends: [End; 2],
    pub rng: Rng,
    pub severed: bool,
}

impl Link {
    pub fn new(number: usize, rng: &mut Rng) -> Self {
        let model = Model::new(rng);
        trace!("link {number}: {model:?}");
        Self { number, model, ends: Default::default(), rng: Rng(rng.word()), severed: false }
    }

    /// One end, and then the other.
    pub fn sides(&mut self, side: usize) -> (&mut End, &mut End) {
        let [first, second] = &mut self.ends;
        if side == 0 { (first, second) } else { (second, first) }
    }

    pub fn is_sound(&self) -> bool {
        !self.severed && self.ends.iter().all(|end| !end.shut)
    }

    /// Breaks the link. Frames that were handed over survive only if it is durable.
    pub fn sever(&mut self) {
        self.severed = true;
        for end in self.ends.iter_mut().filter(|_| !self.model.attributes.durable) {
            end.in_flight.truncate(self.rng.below(end.in_flight.len() + 1));
        }
    }

    /// Ends one side's use of memory, apart from what it has exposed.
    pub fn shut(&mut self, side: usize) {
        let (end, other) = self.sides(side);
        other.wake_up |= other.shut && end.is_writing();
        (end.shut, end.landing) = (true, Landing::Unseen);
        end.work.clear();
    }

    pub fn exit(&mut self, side: usize) {
        self.shut(side);
        self.sever();
        self.ends[side].exited = true;
    }

    /// Whether the link may still touch any of these addresses for `side`.
    pub fn touches(&self, side: usize, memory: &Range<usize>) -> bool {
        let end = &self.ends[side];
        let working = end.work.iter().map(|(Work::Frame(.., span) | Work::Copy(_, span, _))| span);
        let placing = if let Landing::Placing(span) = &end.landing { Some(span) } else { None };
        working.chain(placing).chain(end.exposed.values()).any(|span| {
            span.addr.addr().max(memory.start) < (span.addr.addr() + span.len).min(memory.end)
        })
    }

    /// Moves something on the way from `side` to the other. False if nothing can move now.
    pub fn step(&mut self, side: usize, now: Nanos) -> bool {
        if now < self.ends[1 - side].stalled_until {
            return false;
        }
        let moves = [Self::hand_over, Self::carry, Self::land, Self::hang_up];
        let first = self.rng.below(moves.len());
        (first..first + moves.len()).any(|turn| moves[turn % moves.len()](self, side))
    }

    /// Finishes the oldest work of `side`.
    pub fn hand_over(&mut self, side: usize) -> bool {
        let severed = self.severed;
        let (end, other) = self.sides(side);
        let Some(work) = end.work.pop_front() else { return false };
        if severed || other.shut {
            // A write that has begun goes on, and holds up its target.
            if let (Work::Copy(way @ Direction::Write, local, remote), false) = (work, other.exited)
            {
                copy(way, local, other.reach(remote, local.len));
                other.wake_up |= other.shut;
            }
            return true;
        }
        match work {
            Work::Frame(head, mut bytes, borrowed) => {
                // SAFETY: no operation completes while the link `touches` its memory.
                unsafe { borrowed.bytes().append_to(&mut bytes) };
                other.in_flight.push_back((head, bytes));
            }
            Work::Copy(way, local, remote) => copy(way, local, other.reach(remote, local.len)),
        }
        end.finished += 1;
        end.wake_if(|blocked| *blocked);
        true
    }

    fn carry(&mut self, side: usize) -> bool {
        let most = self.rng.pick(&[1, 1, 4, 200]);
        let other = &mut self.ends[1 - side];
        let count = other.in_flight.len().min(most);
        other.arrived.extend(other.in_flight.drain(..count));
        other.wake_if(|_| count > 0);
        count > 0
    }

    fn land(&mut self, side: usize) -> bool {
        !self.model.unplaces && self.fill_placing(side)
    }

    /// Writes the body that is being placed, on the way from `side` to the other.
    pub fn fill_placing(&mut self, side: usize) -> bool {
        let other = &mut self.ends[1 - side];
        let Landing::Placing(span) = other.landing else { return false };
        // SAFETY: the span has the body's length, and stays valid while the link `touches` it.
        unsafe { span.addr.copy_from(other.arrived[0].1.as_ptr(), span.len) };
        other.landing = Landing::Placed;
        other.wake_if(|_| true);
        coverage::hit("frame placed");
        true
    }

    fn hang_up(&mut self, side: usize) -> bool {
        let severed = self.severed;
        let (end, other) = self.sides(side);
        let due = (severed || end.shut) && other.in_flight.is_empty() && !other.hung_up;
        other.hung_up |= due;
        other.wake_up |= due;
        due
    }
}

pub fn copy(way: Direction, local: Span, remote: *mut u8) {
    let (local, remote) = (Span { addr: gpu::real(local.addr), ..local }, gpu::real(remote));
    // SAFETY: both sides are exposed, and no operation completes while its memory is.
    unsafe {
        match way {
            Direction::Read => local.addr.copy_from(remote, local.len),
            Direction::Write => remote.copy_from(local.addr, local.len),
        }
    }
}
