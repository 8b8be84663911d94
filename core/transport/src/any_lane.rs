//! A lane of any transport, with shared memory's small frames and `rc`'s short sends inlined into
//! the caller.

use crate::shm::{ShmLane, ShortRoom};
use crate::verbs::{InlineRoom, RcLane};
use crate::{Body, Bytes, Frame, Head, Lane, Sent, Span, WHOLE_FRAME};
use plait_base::Result;
use std::ops::{Deref, DerefMut};

/// An owned lane. An indirect call, with its arguments in memory, would show in the cost
/// of a small message through those two; on other transports it does not show.
pub struct AnyLane(Kind);

enum Kind {
    Shm(Box<ShmLane>),
    Rc(Box<RcLane>),
    Other(Box<dyn Lane>),
}

impl AnyLane {
    pub(crate) fn shm(lane: Box<ShmLane>) -> Self {
        Self(Kind::Shm(lane))
    }

    pub(crate) fn rc(lane: Box<RcLane>) -> Self {
        Self(Kind::Rc(lane))
    }

    /// [`Lane::send`].
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn send(&mut self, head: Head, body: Body) -> Option<Sent> {
        // SAFETY: the caller vouches for the body.
        unsafe {
            if body.size() <= WHOLE_FRAME
                && let Some(room) = self.short_room()
            {
                return Some(room.send(head, body));
            }
            // A copy, so that only this path needs the body in memory.
            let Sent { len, ticket } =
                (**self).send(head, &Body { prefix: body.prefix, data: body.data })?;
            Some(Sent { len, ticket })
        }
    }

    /// Room for a short frame, if the lane can promise to take one and be done with it at once.
    #[inline(always)]
    pub fn short_room(&mut self) -> Option<ShortRoom<'_>> {
        let Kind::Shm(lane) = &mut self.0 else { return None };
        lane.short_room()
    }

    /// The same promise from a device, for a frame with no prefix.
    #[inline(always)]
    pub fn inline_room(&mut self) -> Option<InlineRoom<'_>> {
        let Kind::Rc(lane) = &mut self.0 else { return None };
        lane.inline_room()
    }

    /// [`Lane::recv`].
    #[inline(always)]
    pub fn recv(&mut self) -> Result<Option<Frame>> {
        match &mut self.0 {
            Kind::Shm(lane) => lane.recv(),
            _ => (**self).recv(),
        }
    }

    /// Waits for a frame, where that is faster than calling [`recv`](Self::recv) over and over: up
    /// to a microsecond if the caller is `waiting`. Returns the estimated nanoseconds.
    #[inline(always)]
    pub fn linger(&mut self, waiting: bool) -> u64 {
        let Kind::Shm(lane) = &mut self.0 else { return 0 };
        lane.linger(waiting)
    }

    /// Notes that a frame has come. If we sent one before it, we will likely answer this one too.
    /// A caller that `claims_later` calls [`claim_answer`](Self::claim_answer) when the program sees it.
    #[inline(always)]
    pub fn expect_answer(&mut self, claims_later: bool) {
        if let Kind::Shm(lane) = &mut self.0 {
            lane.expect_answer(claims_later);
        }
    }

    /// Readies the lane for an [expected answer](Self::expect_answer), which is about to be sent.
    #[inline(always)]
    pub fn claim_answer(&mut self) {
        if let Kind::Shm(lane) = &mut self.0 {
            lane.claim_answer();
        }
    }

    /// Takes the next frame if it has just this head and a short body that fills `room`, and the lane
    /// can tell that without taking it. Returns the body, which is then copied.
    ///
    /// # Safety
    /// The room must be writable.
    #[inline(always)]
    pub unsafe fn take_short(&mut self, head: Head, room: Span) -> Option<Bytes> {
        let Kind::Shm(lane) = &mut self.0 else { return None };
        // SAFETY: the caller vouches for the room.
        unsafe { lane.take_short(head, room) }
    }

    /// [`Lane::release`].
    #[inline(always)]
    pub fn release(&mut self) {
        match &mut self.0 {
            Kind::Shm(lane) => lane.release(),
            _ => (**self).release(),
        }
    }
}

impl From<Box<dyn Lane>> for AnyLane {
    fn from(lane: Box<dyn Lane>) -> Self {
        Self(Kind::Other(lane))
    }
}

impl<L: Lane + 'static> From<Box<L>> for AnyLane {
    fn from(lane: Box<L>) -> Self {
        Self(Kind::Other(lane))
    }
}

impl Deref for AnyLane {
    type Target = dyn Lane;

    #[inline]
    fn deref(&self) -> &Self::Target {
        match &self.0 {
            Kind::Shm(lane) => &**lane,
            Kind::Rc(lane) => &**lane,
            Kind::Other(lane) => &**lane,
        }
    }
}

impl DerefMut for AnyLane {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        match &mut self.0 {
            Kind::Shm(lane) => &mut **lane,
            Kind::Rc(lane) => &mut **lane,
            Kind::Other(lane) => &mut **lane,
        }
    }
}
