//! The common cases of small operations, for a front end that has no use for an [`Op`](crate::Op).
//!
//! Each does what the general call would, or nothing at all. Having no failure to report and no
//! other way to go, it needs few registers, which takes a quarter off the call's instructions.

use super::Engine;
use crate::steps::submit::{self, Send};
use crate::steps::{access, eager, ending, notify, post};
use crate::wire::Flow;
use crate::{Action, ActiveMessage, Buffer, Delivery, Endpoint, Filter, RemoteKey, RequestId};
use plait_transport::Span;

impl Engine {
    #[inline(always)]
    unsafe fn try_send(&mut self, to: Endpoint, send: Send<'_>, data: Span) -> bool {
        // One that the program gave up takes no new send.
        let Some(peer) = self.peers.get_mut(to.0) else { return false };
        // SAFETY: the caller vouches for the data.
        unsafe { submit::at_once(&mut self.shared, peer, send, data) }
    }

    /// Sends a tagged message, if it is short and nothing is in its way.
    ///
    /// # Safety
    /// The `len` bytes at `addr` must be readable.
    #[inline(always)]
    pub unsafe fn try_tag_send(
        &mut self,
        to: Endpoint,
        tag: u64,
        addr: *mut u8,
        len: usize,
    ) -> bool {
        let send = Send { flow: Flow::Tag, tag, header: &[], delivery: Delivery::Auto };
        // SAFETY: the caller vouches for the bytes.
        unsafe { self.try_send(to, send, Span::host(addr, len)) }
    }

    /// Sends an active message with its payload, if it is short and nothing is in its way.
    ///
    /// # Safety
    /// The `len` bytes at `addr` must be readable.
    #[inline(always)]
    pub unsafe fn try_am_send(
        &mut self,
        to: Endpoint,
        id: u32,
        header: &[u8],
        addr: *mut u8,
        len: usize,
    ) -> bool {
        let send = Send { flow: Flow::Active, tag: id.into(), header, delivery: Delivery::Auto };
        // SAFETY: the caller vouches for the bytes.
        unsafe { self.try_send(to, send, Span::host(addr, len)) }
    }

    /// Does an atomic, if its word is mapped and nothing is in its way. Gives the earlier value.
    #[inline(always)]
    pub fn try_atomic(
        &mut self,
        to: Endpoint,
        key: &RemoteKey,
        offset: usize,
        action: Action,
    ) -> Option<u64> {
        // One that the program gave up reaches no mapping.
        access::mapped_atomic(&self.shared, self.peers.get_mut(to.0)?, key, offset, action)
    }

    /// Posts a receive from any peer, if no message waits. Returns its request and
    /// [tail](Self::tail).
    ///
    /// # Safety
    /// As for [`Buffer::from_raw_mut`].
    #[inline(always)]
    pub unsafe fn try_post(
        &mut self,
        (tag, mask): (u64, u64),
        addr: *mut u8,
        len: usize,
    ) -> Option<(RequestId, *mut u8)> {
        let shared = &mut self.shared;
        if !(shared.messages.none_queued() && shared.requests.has_vacant()) {
            return None;
        }
        // SAFETY: the caller vouches for the memory.
        let room = unsafe { Buffer::from_raw_mut(addr, len) };
        let slot = post::start(shared, Filter::masked(tag, mask), room);
        shared.posted.push(&mut shared.requests, slot);
        Some((shared.requests.id(slot), shared.requests.tail(slot)))
    }

    /// Receives an endpoint's next message, if it has this tag and just `len` bytes, is short and has
    /// arrived, and nothing is in its way. For a caller that is `waiting`, it may poll for a microsecond.
    ///
    /// # Safety
    /// The `len` bytes at `addr` must be writable.
    #[inline(always)]
    pub unsafe fn try_tag_recv(
        &mut self,
        from: Endpoint,
        tag: u64,
        (addr, len): (*mut u8, usize),
        waiting: bool,
    ) -> bool {
        let Ok(peer) = ending::speaking(&mut self.peers, from) else { return false };
        // SAFETY: the caller vouches for the bytes.
        unsafe { eager::take_at_once(&mut self.shared, peer, tag, Span::host(addr, len), waiting) }
    }

    /// As [`report_next`](Self::report_next), if that request succeeded with a raw buffer and
    /// `accept` makes something of its tail and its user data. Gives that, its tag and its length.
    #[inline(always)]
    pub fn try_report<T>(
        &mut self,
        accept: impl FnOnce(*mut u8, u64) -> Option<T>,
    ) -> Option<(T, u64, usize)> {
        let requests = &mut self.shared.requests;
        let slot = requests.first_done()?;
        let request = &requests[slot];
        if request.error.is_some() || !request.buffer.is_raw() {
            return None;
        }
        let report = (accept(requests.tail(slot), request.user_data)?, request.tag, request.len);
        requests.report_in_place();
        Some(report)
    }

    /// As [`discard`](Self::discard), with no lookup.
    ///
    /// # Safety
    /// `tail` must be the [tail](Self::tail) of a request of this engine.
    #[inline(always)]
    pub unsafe fn discard_at(&mut self, tail: *mut u8) {
        let requests = &mut self.shared.requests;
        // SAFETY: the caller vouches for the tail.
        requests.discard(unsafe { requests.of_tail(tail) });
    }

    /// As [`set_user_data`](Self::set_user_data), with no lookup.
    ///
    /// # Safety
    /// As for [`discard_at`](Self::discard_at).
    #[inline(always)]
    pub unsafe fn set_user_data_at(&mut self, tail: *mut u8, data: u64) {
        let requests = &mut self.shared.requests;
        // SAFETY: the caller vouches for the tail.
        let slot = unsafe { requests.of_tail(tail) };
        requests[slot].user_data = data;
    }

    /// Whether a notice may be waiting.
    #[inline(always)]
    pub fn may_have_notices(&self) -> bool {
        notify::maybe_any(&self.shared)
    }

    /// The [next notice](Self::next_notice), if it is an active message.
    #[inline(always)]
    pub fn next_active(&mut self) -> Option<ActiveMessage<'_>> {
        notify::next_active(&mut self.shared, &mut self.peers)
    }
}
