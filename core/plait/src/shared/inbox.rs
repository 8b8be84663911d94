//! Active messages, lists of frames and requests that wait for the program.
//!
//! Each keeps its sender's credit until it is taken, so the queues are as bounded as the engine's.
//! A large payload stays with its sender until an operation is due the message.

use super::claims::{self, Claim, Content};
use super::framing::{self, Cause, Head};
use super::lines::Queue;
use super::slots::{Job, Outcome};
use super::state::State;
use super::{calls, peers, roaming, tags};
use crate::{Buffer, Completion, Endpoint, Error, ErrorKind, Message, Op, RequestId, Result};
use plait_base::slab::Key;
use plait_protocol::keeper::{allocate, past_limit};
use plait_protocol::{Letter, Notice};
use std::mem;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Active,
    Frames,
    Request,
    /// No message is of this kind, so its line waits for the end of the peer's messages.
    End,
}

pub enum Payload {
    Announced(Message),
    Arriving(RequestId),
    Here(Buffer),
    /// It was dropped, and the operation that is due it gets this error.
    Refused(Error),
}

/// An active message.
pub struct Parcel {
    pub sender: Endpoint,
    pub id: u32,
    pub header: Vec<u8>,
    pub len: usize,
    pub payload: Payload,
    credit: usize,
}

impl Parcel {
    pub fn head(&self) -> Result<Head<'_>> {
        Head::parse(&self.header, self.len)
    }

    pub fn take_payload(&mut self) -> Result<Buffer> {
        match mem::replace(&mut self.payload, Payload::Here(Buffer::EMPTY)) {
            Payload::Here(buffer) => Ok(buffer),
            Payload::Refused(why) => Err(why),
            Payload::Announced(_) | Payload::Arriving(_) => unreachable!("it was found ready"),
        }
    }

    pub fn frames(&mut self) -> Result<Vec<Vec<u8>>> {
        let payload = self.take_payload()?;
        self.head()?.frames(payload)
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.payload, Payload::Here(_) | Payload::Refused(_))
    }

    fn is_framed(&self) -> bool {
        self.id >= framing::RESERVED_IDS
    }
}

/// Deals with the engine's next notice. False if there is none.
pub fn take_notice(state: &mut State) -> bool {
    let Some((notice, credit)) = state.engine().next_notice_owing() else { return false };
    match notice {
        Notice::Active(message) => {
            let (sender, id, len) = (message.sender(), message.id(), message.payload_len());
            let header = message.header().to_vec();
            let payload = match message.payload().map(|bytes| bytes.to_vec()) {
                Some(bytes) => Payload::Here(bytes.into()),
                None => Payload::Announced(message.keep()),
            };
            let parcel = Parcel { sender, id, header, len, payload, credit };
            if let Err((violation, parcel)) = arrive(state, parcel) {
                discard(state, *parcel);
                state.engine().fail(sender, violation);
            }
        }
        Notice::Closed(endpoint) => end(state, endpoint, None),
        Notice::Failed(endpoint, why) => end(state, endpoint, Some(why)),
    }
    true
}

fn end(state: &mut State, endpoint: Endpoint, why: Option<Error>) {
    if let Some(why) = why.or_else(|| state.engine().check_speaking(endpoint).err()) {
        calls::end_all(state, endpoint, &why);
    }
    for queue in state.peers.get(endpoint).into_iter().flat_map(|peer| &peer.inbox) {
        queue.waiters.iter().for_each(|&key| state.slots.wake(key));
    }
    // An endpoint can end while its worker is parked, which counts as no progress.
    tags::wake_probes(state);
}

fn arrive(state: &mut State, mut parcel: Parcel) -> Result<(), (Error, Box<Parcel>)> {
    let (from, limit) = (parcel.sender, state.limit);
    let checked = match parcel.id {
        // A payload that waits at its sender may yet be fetched into the program's own memory.
        ..framing::RESERVED_IDS if parcel.is_ready() && parcel.len > limit => {
            Ok(Err(past_limit(parcel.len, limit)))
        }
        framing::FRAMES..=framing::REPLY => parcel.head().map(|head| head.check_size(limit)),
        framing::REFUSAL => framing::parse_refusal(&parcel.header, parcel.len)
            .map(|(call, why)| calls::refused(state, from, call, why))
            .map(Ok),
        _ => Ok(Ok(())),
    };
    match checked {
        Err(violation) => return Err((violation, Box::new(parcel))),
        Ok(Err(too_large)) => refuse(state, &mut parcel, too_large),
        Ok(Ok(())) => {}
    }
    let kind = match parcel.id {
        ..framing::RESERVED_IDS => Some(Kind::Active),
        framing::FRAMES => Some(Kind::Frames),
        framing::REQUEST => Some(Kind::Request),
        framing::REPLY => {
            state.engine().free_active(from, mem::take(&mut parcel.credit));
            calls::answered(state, parcel);
            return Ok(());
        }
        _ => None,
    };
    match kind.zip(peers::record(state, from).ok()) {
        Some((kind, peer)) => {
            peer.inbox[kind as usize].items.push_back(parcel);
            serve(state, from, kind);
        }
        None => discard(state, parcel),
    }
    Ok(())
}

/// Drops a payload that there is no room for, and lets its sender go on.
fn refuse(state: &mut State, parcel: &mut Parcel, why: Error) {
    if let (framing::REQUEST, Ok(head)) = (parcel.id, parcel.head()) {
        calls::refuse(state, parcel.sender, head.call, Cause::TooLarge, &why.to_string());
    }
    if let Payload::Announced(message) = mem::replace(&mut parcel.payload, Payload::Refused(why)) {
        _ = state.engine().decline(message);
    }
}

pub fn discard(state: &mut State, parcel: Parcel) {
    state.engine().free_active(parcel.sender, parcel.credit);
    if let Payload::Announced(message) = parcel.payload {
        _ = state.engine().decline(message);
    }
}

/// Starts to fetch a payload that waits at its sender. It fails if that will never come.
pub fn fetch(state: &mut State, parcel: &mut Parcel) -> Result<Option<RequestId>> {
    let Payload::Announced(message) = parcel.payload else { return Ok(None) };
    let room = match parcel.is_framed() {
        true => parcel.head().and_then(|head| head.room()),
        false => allocate(parcel.len, state.limit).map(Buffer::from),
    };
    match room.map(|room| state.engine().fetch(message, room)) {
        Ok(Op::Pending(request)) => {
            parcel.payload = Payload::Arriving(request);
            return Ok(Some(request));
        }
        Ok(Op::Done(completion)) => parcel.payload = Payload::Here(completion.ok()?.into_buffer()),
        Err(why) => refuse(state, parcel, why),
    }
    Ok(None)
}

/// Lends out a queue, so that the rest of the state can be used beside it.
fn with_queue(
    state: &mut State,
    from: Endpoint,
    kind: Kind,
    work: impl FnOnce(&mut State, &mut Queue<Parcel>),
) {
    let Some(peer) = state.peers.get(from) else { return };
    let mut queue = mem::take(&mut peer.inbox[kind as usize]);
    work(state, &mut queue);
    if let Some(peer) = state.peers.get(from) {
        peer.inbox[kind as usize] = queue;
    }
}

/// Forgets a message that its sender cancelled, or did not live to finish.
fn lose(state: &mut State, queue: &mut Queue<Parcel>, rank: usize) {
    let Some(parcel) = queue.remove_item(rank) else { return };
    state.engine().free_active(parcel.sender, parcel.credit);
    leave_empty_handed(state, queue);
}

/// The waiter that has just been left without an item may be due the endpoint's end, or another
/// peer's message.
fn leave_empty_handed(state: &mut State, queue: &mut Queue<Parcel>) {
    let Some(&key) = queue.waiters.get(queue.items.len()) else { return };
    if roaming::come_back(state, key) { queue.remove_waiter(key) } else { state.slots.wake(key) }
}

pub fn serve(state: &mut State, from: Endpoint, kind: Kind) {
    pair(state, from, kind);
    roaming::serve(state);
}

/// Introduces the messages of one inbox to the operations that are due them.
pub fn pair(state: &mut State, from: Endpoint, kind: Kind) {
    with_queue(state, from, kind, |state, queue| {
        loop {
            if kind == Kind::Active && roaming::enter(state, from, queue) {
                leave_empty_handed(state, queue);
            }
            let Some(rank) = queue.next_pair() else { break };
            let claims = roaming::wish(state, queue.waiters[rank]).is_some_and(|it| it.claims);
            if claims && matches!(queue.items[rank].payload, Payload::Announced(_)) {
                state.slots.wake(queue.waiters[rank]);
                continue;
            }
            match fetch(state, &mut queue.items[rank]) {
                Ok(Some(request)) => {
                    let key = state.slots.add(Job::Fetch(from, kind));
                    state.slots.route(request, key);
                }
                Ok(None) if queue.items[rank].is_ready() => state.slots.wake(queue.waiters[rank]),
                Ok(None) => {}
                Err(_) => lose(state, queue, rank),
            }
        }
        if kind == Kind::Active && queue.items.len() > queue.waiters.len() {
            roaming::stock(state, from);
        }
    });
}

pub fn complete(state: &mut State, key: Key, request: RequestId, completion: Completion) {
    let Some(Job::Fetch(from, kind)) = state.slots.remove(key) else { return };
    with_queue(state, from, kind, |state, queue| {
        let is_it = |it: &Parcel| matches!(it.payload, Payload::Arriving(it) if it == request);
        let Some(rank) = queue.items.iter().position(is_it) else { return };
        match completion.ok() {
            Ok(completion) => {
                queue.items[rank].payload = Payload::Here(completion.into_buffer());
                queue.waiters.get(rank).into_iter().for_each(|&key| state.slots.wake(key));
            }
            Err(_) => lose(state, queue, rank),
        }
    });
    serve(state, from, kind);
}

pub fn take(
    state: &mut State,
    key: Key,
    from: Endpoint,
    kind: Kind,
    claims: bool,
) -> Option<Outcome> {
    let queue = &mut state.peers.get(from)?.inbox[kind as usize];
    let engine = &mut state.worker.driver.engine;
    match queue.rank(key) {
        // Only a claim leaves the payload that it is due at the sender.
        Some(rank) if !matches!(queue.items[rank].payload, Payload::Arriving(_)) => {
            let parcel = queue.take(rank)?;
            engine.free_active(from, parcel.credit);
            Some(if claims { claim(state, parcel) } else { Outcome::Parcel(parcel) })
        }
        Some(_) => None,
        None => {
            let why = engine.check_speaking(from).err()?;
            queue.remove_waiter(key);
            let is_wanted = kind == Kind::End && why.kind() == ErrorKind::Closed;
            Some(if is_wanted { Outcome::Ended } else { Outcome::Failed(why) })
        }
    }
}

fn claim(state: &mut State, mut parcel: Parcel) -> Outcome {
    let mut envelope = claims::envelope(state, parcel.len, parcel.sender);
    let content = match parcel.payload {
        Payload::Announced(message) => Content::Engine(message),
        _ => match parcel.take_payload() {
            Ok(it) => Content::Here(Letter { place: 0, envelope, bytes: it.into_vec().ok() }),
            Err(why) => return Outcome::Failed(why),
        },
    };
    envelope.tag = parcel.id.into();
    Outcome::Claimed(Claim { envelope, header: parcel.header, content })
}
