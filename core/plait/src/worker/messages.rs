//! A worker's tagged messages, active messages and streams.

use super::{Worker, after};
use crate::driver::Driver;
use crate::{Buffer, Delivery, Endpoint, Envelope, Filter, Message, Op, Result};
use std::time::Duration;

/// # Messages
///
/// Messages of one kind on one endpoint are matched or delivered in the order sent. A send that
/// has completed needs no further call to arrive.
impl Worker {
    /// Sends a tagged message. A small one mostly completes at once; a large one, when it has
    /// been received.
    #[inline(always)]
    pub fn tag_send(&mut self, to: Endpoint, tag: u64, data: impl Into<Buffer>) -> Op {
        submit!(self, data => tag_send(to, tag, data, false))
    }

    /// Sends a tagged message, and completes only after a receive has matched it.
    pub fn tag_send_sync(&mut self, to: Endpoint, tag: u64, data: impl Into<Buffer>) -> Op {
        submit!(self, data => tag_send(to, tag, data, true))
    }

    /// Receives the oldest tagged message that `filter` takes. Receives match in the order posted.
    ///
    /// A message that is longer than the buffer fills it, and the receive fails as
    /// [`Truncated`](crate::ErrorKind::Truncated).
    #[inline(always)]
    pub fn tag_recv(&mut self, filter: impl Into<Filter>, buffer: impl Into<Buffer>) -> Op {
        submit!(self, buffer => tag_recv(filter.into(), buffer))
    }

    /// Describes the message that a receive would get now. It makes no progress. If there is none
    /// and `filter` names an endpoint that has ended, the error says why.
    pub fn try_probe(&mut self, filter: impl Into<Filter>) -> Result<Option<Envelope>> {
        let (driver, filter) = (self.driver()?, filter.into());
        let found = driver.engine.probe(filter);
        driver.probed(filter, found)
    }

    /// As [`try_probe`](Self::try_probe), but makes progress until there is such a message, sleeping if that
    /// takes long. `None` if `timeout` passed first. Events stay queued.
    pub fn wait_probe(
        &mut self,
        filter: impl Into<Filter>,
        timeout: Option<Duration>,
    ) -> Result<Option<Envelope>> {
        let filter = filter.into();
        let probe = |driver: &mut Driver| driver.engine.probe(filter).transpose();
        let driver = self.driver()?;
        let found = probe(driver).or_else(|| {
            _ = driver.probed::<()>(filter, Ok(None));
            driver.wait_for(timeout.and_then(after), probe)
        });
        driver.probed(filter, found.transpose())
    }

    /// As [`try_probe`](Self::try_probe), and matches the message: only [`fetch`](Self::fetch) gets it.
    pub fn try_claim(&mut self, filter: impl Into<Filter>) -> Result<Option<(Message, Envelope)>> {
        let (driver, filter) = (self.driver()?, filter.into());
        let found = driver.engine.claim(filter);
        driver.probed(filter, found)
    }

    /// Receives a message that was [claimed](Self::try_claim) or [kept](crate::ActiveMessage::keep).
    pub fn fetch(&mut self, message: Message, buffer: impl Into<Buffer>) -> Op {
        submit!(self, buffer => fetch(message, buffer))
    }

    /// Drops a message that was claimed or kept. If its sender still waits, that send fails as
    /// [`Rejected`](crate::ErrorKind::Rejected).
    pub fn decline(&mut self, message: Message) -> Result<()> {
        self.driver()?.engine.decline(message)
    }

    /// Sends an active message, which the peer gets as an [`Event::Active`](crate::Event::Active) with no receive. The
    /// header, of up to [`MAX_HEADER`](crate::MAX_HEADER) bytes, is copied before this returns.
    #[inline(always)]
    pub fn am_send(
        &mut self,
        to: Endpoint,
        id: u32,
        header: &[u8],
        payload: impl Into<Buffer>,
    ) -> Op {
        self.am_send_with(to, id, header, payload, Delivery::Auto)
    }

    /// As [`am_send`](Self::am_send), with a choice of how the payload travels.
    #[inline(always)]
    pub fn am_send_with(
        &mut self,
        to: Endpoint,
        id: u32,
        header: &[u8],
        payload: impl Into<Buffer>,
        delivery: Delivery,
    ) -> Op {
        submit!(self, payload => am_send(to, id, header, payload, delivery))
    }

    /// Appends bytes to the endpoint's stream. If it is cancelled, its completion tells how many
    /// were sent.
    #[inline(always)]
    pub fn stream_send(&mut self, to: Endpoint, data: impl Into<Buffer>) -> Op {
        submit!(self, data => stream_send(to, data))
    }

    /// Receives at least one byte of the endpoint's stream. At its end this fails as
    /// [`Closed`](crate::ErrorKind::Closed).
    #[inline]
    pub fn stream_recv(&mut self, from: Endpoint, buffer: impl Into<Buffer>) -> Op {
        submit!(self, buffer => stream_recv(from, buffer, false))
    }

    /// Fills the buffer from the endpoint's stream. If it fails or is cancelled, its completion
    /// tells how many bytes it took.
    #[inline]
    pub fn stream_recv_all(&mut self, from: Endpoint, buffer: impl Into<Buffer>) -> Op {
        submit!(self, buffer => stream_recv(from, buffer, true))
    }
}
