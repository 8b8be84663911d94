//! The engine's face for starting operations: sends, receives, flushes and closes.

use super::Engine;
use crate::matching::Holder;
use crate::peer::Phase;
use crate::request::{Parting, State};
use crate::steps::ending::{self, held};
use crate::steps::submit::{Send, submit};
use crate::steps::{flush, gpu, post, stream};
use crate::wire::Flow;
use crate::{Buffer, Delivery, Endpoint, Envelope, Filter, Message, Op};
use plait_base::Result;

impl Engine {
    #[inline(always)]
    fn send(&mut self, to: Endpoint, send: Send<'_>, buffer: Buffer) -> Op {
        match held(&mut self.peers, to) {
            Ok(peer) => submit(&mut self.shared, peer, send, buffer),
            Err(error) => Op::failed(error, Some(to), buffer),
        }
    }

    /// Sends a tagged message. A `sync` one completes only once it is matched.
    #[inline(always)]
    pub fn tag_send(&mut self, to: Endpoint, tag: u64, buffer: Buffer, sync: bool) -> Op {
        let delivery = if sync { Delivery::Rendezvous } else { Delivery::Auto };
        self.send(to, Send { flow: Flow::Tag, tag, header: &[], delivery }, buffer)
    }

    /// Sends an active message.
    #[inline(always)]
    pub fn am_send(
        &mut self,
        to: Endpoint,
        id: u32,
        header: &[u8],
        payload: Buffer,
        delivery: Delivery,
    ) -> Op {
        self.send(to, Send { flow: Flow::Active, tag: id.into(), header, delivery }, payload)
    }

    /// Sends bytes of the stream.
    #[inline(always)]
    pub fn stream_send(&mut self, to: Endpoint, buffer: Buffer) -> Op {
        self.send(
            to,
            Send { flow: Flow::Stream, tag: 0, header: &[], delivery: Delivery::Auto },
            buffer,
        )
    }

    /// Receives a tagged message.
    #[inline(always)]
    pub fn tag_recv(&mut self, filter: Filter, buffer: Buffer) -> Op {
        post::receive(&mut self.shared, &mut self.peers, filter, buffer)
    }

    /// Receives bytes of the stream: `all` that the buffer holds, or at least one.
    #[inline]
    pub fn stream_recv(&mut self, from: Endpoint, buffer: Buffer, all: bool) -> Op {
        self.heed_gaps();
        match held(&mut self.peers, from) {
            Ok(peer) => stream::receive(&mut self.shared, peer, buffer, all),
            Err(error) => Op::failed(error, Some(from), buffer),
        }
    }

    #[inline(always)]
    pub(super) fn heed_gaps(&mut self) {
        if !self.shared.requests.agenda.broken.is_empty() {
            gpu::break_streams(&mut self.shared, &mut self.peers);
        }
    }

    fn find(&mut self, filter: Filter) -> Result<Option<u32>> {
        let found = self.shared.messages.find(filter);
        if let (None, Some(sender)) = (found, filter.sender) {
            let peer = ending::speaking(&mut self.peers, sender)?;
            // A connected lane stays parked, so that a program can probe and then sleep.
            if peer.phase == Phase::Idle {
                self.shared.engage(peer);
            }
        }
        Ok(found)
    }

    /// The message that a receive would get.
    pub fn probe(&mut self, filter: Filter) -> Result<Option<Envelope>> {
        Ok(self.find(filter)?.map(|message| self.shared.messages.table[message].envelope))
    }

    /// Matches that message, and sets it aside.
    pub fn claim(&mut self, filter: Filter) -> Result<Option<(Message, Envelope)>> {
        Ok(self.find(filter)?.map(|message| {
            let envelope = self.shared.messages.table[message].envelope;
            self.shared.history.note(envelope.tag, envelope.sender);
            (self.shared.messages.hand_to(message, Holder::Probe), envelope)
        }))
    }

    /// Receives a message that was set aside.
    pub fn fetch(&mut self, message: Message, mut buffer: Buffer) -> Op {
        let shared = &mut self.shared;
        match buffer.begin_receive().and_then(|()| shared.messages.held(message)) {
            Ok(message) => {
                let slot = shared.requests.start(State::Filling, None, buffer);
                shared.requests[slot].order = 0;
                post::deliver(shared, &mut self.peers, message, slot);
                shared.requests.submitted(slot)
            }
            Err(error) => Op::failed(error, None, buffer),
        }
    }

    /// Drops a message that was set aside.
    pub fn decline(&mut self, message: Message) -> Result<()> {
        let message = self.shared.messages.held(message)?;
        post::decline(&mut self.shared, &mut self.peers, message);
        Ok(())
    }

    /// Waits until the endpoint is connected, its earlier one-sided operations are complete at the
    /// target, and its earlier sends are handed over or announced.
    pub fn flush(&mut self, endpoint: Endpoint) -> Op {
        match held(&mut self.peers, endpoint) {
            Ok(peer) => flush::endpoint(&mut self.shared, peer),
            Err(error) => Op::failed(error, Some(endpoint), Buffer::EMPTY),
        }
    }

    /// Ends an endpoint, or its sending direction.
    pub fn part(&mut self, endpoint: Endpoint, parting: Parting) -> Op {
        match held(&mut self.peers, endpoint) {
            Ok(peer) => ending::part(&mut self.shared, peer, parting),
            Err(error) => Op::failed(error, Some(endpoint), Buffer::EMPTY),
        }
    }
}
