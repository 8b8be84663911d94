//! A lane of any transport, with shared memory's small frames inlined into the caller.

use crate::shm::ShmLane;
use crate::{Body, Frame, Head, Lane, Sent};
use plait_base::Result;
use std::ops::{Deref, DerefMut};

/// An owned lane. An indirect call, with its arguments in memory, would show in the cost
/// of a small message through shared memory; on other transports it does not show.
pub struct AnyLane(Kind);

enum Kind {
    Shm(Box<ShmLane>),
    Other(Box<dyn Lane>),
}

impl AnyLane {
    pub(crate) fn shm(lane: Box<ShmLane>) -> Self {
        Self(Kind::Shm(lane))
    }

    /// [`Lane::send`].
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn send(&mut self, head: Head, body: Body) -> Option<Sent> {
        // SAFETY: the caller vouches for the body.
        unsafe {
            if let Kind::Shm(lane) = &mut self.0
                && let Some(sent) = lane.send_short(head, body)
            {
                return Some(sent);
            }
            // A copy, so that only this path needs the body in memory.
            let Sent { len, ticket } =
                (**self).send(head, &Body { prefix: body.prefix, data: body.data })?;
            Some(Sent { len, ticket })
        }
    }

    /// [`Lane::recv`].
    #[inline(always)]
    pub fn recv(&mut self) -> Result<Option<Frame>> {
        match &mut self.0 {
            Kind::Shm(lane) => lane.recv(),
            Kind::Other(lane) => lane.recv(),
        }
    }

    /// Waits for a frame for up to a microsecond, where that is faster than calling
    /// [`recv`](Self::recv) over and over. Returns the estimated nanoseconds.
    #[inline(always)]
    pub fn linger(&mut self) -> u64 {
        let Kind::Shm(lane) = &mut self.0 else { return 0 };
        lane.linger()
    }

    /// [`Lane::release`].
    #[inline(always)]
    pub fn release(&mut self) {
        match &mut self.0 {
            Kind::Shm(lane) => lane.release(),
            Kind::Other(lane) => lane.release(),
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
            Kind::Other(lane) => &**lane,
        }
    }
}

impl DerefMut for AnyLane {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        match &mut self.0 {
            Kind::Shm(lane) => &mut **lane,
            Kind::Other(lane) => &mut **lane,
        }
    }
}
