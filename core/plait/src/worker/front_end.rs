//! What plait's own libucp and groups need of a worker beyond the public API. None of it is stable.

use super::{Worker, after};
use crate::{ActiveMessage, Atomic, Buffer, Endpoint, Op, RemoteKey, Word};
use plait_protocol::{Action, Engine};
use std::time::Duration;

#[doc(hidden)]
impl Worker {
    /// The engine. In a forked child, only what touches no lane may be asked of it.
    #[inline(always)]
    pub fn engine(&mut self) -> &mut Engine {
        &mut self.driver.engine
    }

    /// As [`progress`](Self::progress), for a caller that spins on it and is not a forked child.
    #[inline(always)]
    pub fn poll(&mut self) -> bool {
        self.driver.poll()
    }

    /// Makes progress within another call. The program's next progress tells if anything moved.
    pub fn progress_aside(&mut self) {
        self.driver().into_iter().for_each(|driver| driver.progress_aside());
    }

    /// Whether [`next_event`](Self::next_event) may have one that is no completion.
    #[inline(always)]
    pub fn may_have_news(&self) -> bool {
        self.driver.engine.may_have_notices() || self.driver.wireup.has_events()
    }

    /// Whether the [next event](Self::next_event) is a new connection.
    #[inline(always)]
    pub fn has_arrivals(&self) -> bool {
        self.driver.wireup.has_events()
    }

    /// The [next event](Self::next_event), if no completion waits and it is an active message.
    #[inline(always)]
    pub fn next_active(&mut self) -> Option<ActiveMessage<'_>> {
        if self.driver.wireup.has_events() { None } else { self.driver.engine.next_active() }
    }

    /// As [`fetch_atomic`](Self::fetch_atomic), if the word is mapped and nothing is in its way.
    /// The caller is not a forked child.
    #[inline(always)]
    pub fn try_fetch_atomic<T: Word>(
        &mut self,
        to: Endpoint,
        key: &RemoteKey,
        offset: usize,
        atomic: Atomic<T>,
    ) -> Option<u64> {
        self.keep_up(false);
        self.driver.engine.try_atomic(to, key, offset, Action::new(atomic, true))
    }

    /// As [`Engine::try_tag_recv`], but it refuses now and then, so that a caller that does nothing
    /// else still makes progress. The caller is not a forked child.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub(crate) unsafe fn try_tag_recv(
        &mut self,
        from: Endpoint,
        tag: u64,
        room: (*mut u8, usize),
    ) -> bool {
        let (waiting, driver) = (!self.driver.shares_core(), &mut self.driver);
        // SAFETY: the caller vouches for the room.
        !driver.is_due(false) && unsafe { driver.engine.try_tag_recv(from, tag, room, waiting) }
    }

    /// As [`flush`](Self::flush), but an endpoint with nothing to flush need not be connected.
    pub fn flush_if_used(&mut self, endpoint: Endpoint) -> Op {
        match self.driver() {
            Ok(driver) => driver.engine.flush_if_used(endpoint),
            Err(error) => Op::failed(error, Some(endpoint), Buffer::EMPTY),
        }
    }

    /// Makes progress until some operation has completed, or `timeout` has passed.
    pub fn wait_for_completion(&mut self, timeout: Duration) {
        if let Ok(driver) = self.driver() {
            driver.wait_for(after(timeout), |it| it.engine.has_completions().then_some(()));
        }
    }

    /// Makes progress until an endpoint has its lane or has failed. A handshake has a time limit.
    pub fn wait_for_connection(&mut self, endpoint: Endpoint) {
        if let Some(driver) = self.driver().ok().filter(|it| it.engine.wants_lane(endpoint)) {
            driver.engine.engage(endpoint);
            driver.wait_for(None, |it| (!it.engine.wants_lane(endpoint)).then_some(()));
            driver.unseen = true;
        }
    }
}
