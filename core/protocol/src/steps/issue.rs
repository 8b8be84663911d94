//! An endpoint's queue of one-sided operations: each goes in its turn to mapped memory, a device or
//! frames, unless it is cancelled first.

use super::access::{on_view, refresh};
use super::gpu::{self, loans};
use super::{answers, ending, flush, offload, pump};
use crate::RemoteKey;
use crate::origin::{Await, Awaited, Queued, Step, Verb};
use crate::outlet::SLICE_BYTES;
use crate::peer::Peer;
use crate::request::{Slot, State};
use crate::shared::Shared;
use crate::wire::{Control, MAX_QUESTIONS, Packet};
use plait_base::Error;
use plait_base::counters::Stat;
use plait_transport::Started;

/// Takes the steps that are queued, as far as they need not wait, on an open outlet.
pub fn pump(shared: &mut Shared, peer: &mut Peer) {
    let mut moved = 0;
    while !loans::is_lending(peer)
        && let Some(queued) = peer.origin.queue.pop_front()
    {
        if !take_step(shared, peer, &queued, &mut moved) {
            peer.origin.queue.push_front(queued);
            break;
        }
    }
    refresh(peer);
}

/// False if the step has to wait.
fn take_step(shared: &mut Shared, peer: &mut Peer, queued: &Queued, moved: &mut usize) -> bool {
    let (origin, order) = (&mut peer.origin, queued.order);
    let (slot, verb, token, offset, key) = match &queued.step {
        Step::Access { slot, verb, token, offset, key } => (*slot, *verb, *token, *offset, key),
        Step::Fence => {
            (origin.before_direct, origin.before_frames) = (origin.sent, origin.last_get);
            origin.behind_offloaded = !origin.offloaded.is_empty();
            origin.queued_fences -= 1;
            return true;
        }
        Step::Flush(_) if !origin.offloaded.is_empty() => return false,
        &Step::Flush(slot) => {
            let synced = !origin.unsynced || sync(peer, order);
            if synced {
                await_answer(peer, order, Some(slot), 0, Await::Flush);
                answers::pass_flushes(shared, peer);
            }
            return synced;
        }
    };
    let view = origin.neighbour.zip(key.as_ref()).and_then(|(it, key)| key.map(it).ok());
    let request = &mut shared.requests[slot];
    if !request.buffer.is_released() {
        gpu::stall(shared, peer);
        return false;
    }
    // A GPU's copies end in any order, so there too a fence must be waited out.
    let is_on_gpu = key.as_ref().is_some_and(RemoteKey::is_on_gpu);
    let access = key.as_ref().and_then(|key| offload::describe(peer, request, verb, key, offset));
    if (view.is_some() || access.is_some() || is_on_gpu)
        && peer.origin.done < peer.origin.before_direct
    {
        if peer.origin.asked < peer.origin.before_direct {
            sync(peer, order);
        }
        return false;
    }
    if let Some(view) = view {
        on_view(shared, peer, slot, verb, view, offset);
        return true;
    }
    match access.map_or(Started::Never, |access| offload::start(shared, peer, queued, &access)) {
        Started::Now => true,
        Started::Later => false,
        Started::Never => {
            let origin = &peer.origin;
            origin.done >= origin.before_frames
                && !origin.behind_offloaded
                && !(is_on_gpu && loans::lend(shared, peer, slot, verb, (token, offset)))
                && send(shared, peer, slot, verb, (token, offset), moved)
        }
    }
}

/// Sends an operation as frames. False if some of it has to wait.
fn send(
    shared: &mut Shared,
    peer: &mut Peer,
    slot: Slot,
    verb: Verb,
    (token, offset): (u64, usize),
    moved: &mut usize,
) -> bool {
    let request = &mut shared.requests[slot];
    let len = request.buffer.len();
    let (control, kind) = match verb {
        Verb::Put => return send_put(shared, peer, slot, (token, offset), moved),
        Verb::Get if len == 0 => {
            peer.outlet.meter.add(Stat::FramedGets, 1);
            shared.requests.complete(slot);
            return true;
        }
        Verb::Get => (Control::Get { token, offset, len }, Some(Await::Bytes { len, got: 0 })),
        Verb::Atomic(action) => {
            (Control::Atomic { token, offset, action }, action.fetches.then_some(Await::Value))
        }
    };
    let Some(kind) = kind else {
        let sent = !peer.outlet.blocked && peer.outlet.try_control(control);
        if sent {
            (peer.origin.unsynced, _) = (true, peer.origin.count());
            pump::handed_over(shared, peer, slot);
        }
        return sent;
    };
    let sent = ask(peer, control);
    if sent {
        request.state = State::Asking;
        await_answer(peer, request.order, Some(slot), offset, kind);
        if kind != Await::Value {
            peer.origin.last_get = peer.origin.sent;
        }
    }
    sent
}

fn send_put(
    shared: &mut Shared,
    peer: &mut Peer,
    slot: Slot,
    (token, start): (u64, usize),
    moved: &mut usize,
) -> bool {
    let request = &mut shared.requests[slot];
    let end = request.buffer.len();
    while request.len < end && request.error.is_none() {
        if peer.outlet.blocked || *moved >= SLICE_BYTES {
            peer.again |= !peer.outlet.blocked;
            return false;
        }
        if !request.buffer.can_read(request.len, end) {
            gpu::stall(shared, peer);
            return false;
        }
        let packet = Packet::Put { token, offset: start + request.len };
        let body = request.buffer.read(request.len, end);
        // SAFETY: the request keeps its buffer until the lane is done with it.
        match body.map(|body| unsafe { peer.outlet.send(packet, &body) }) {
            Ok(None) => return false,
            Ok(Some(sent)) => {
                (request.len, *moved) = (request.len + sent.len, *moved + sent.len);
                (peer.origin.unsynced, _) = (true, peer.origin.count());
            }
            Err(error) => request.error = Some(error),
        }
    }
    peer.outlet.meter.add(Stat::FramedPuts, 1);
    pump::handed_over(shared, peer, slot);
    true
}

/// Sends a question now or not at all.
fn ask(peer: &mut Peer, question: Control) -> bool {
    let sent = peer.origin.awaited.len() < MAX_QUESTIONS
        && !peer.outlet.blocked
        && peer.outlet.try_control(question);
    if sent {
        peer.origin.asked = peer.origin.count();
    }
    sent
}

pub fn await_answer(peer: &mut Peer, order: u64, slot: Option<Slot>, offset: usize, kind: Await) {
    let number = peer.origin.sent;
    peer.origin.awaited.push_back(Awaited { order, number, slot, offset, kind });
}

/// Asks the target to confirm all that was sent. False if the question has to wait.
pub fn sync(peer: &mut Peer, order: u64) -> bool {
    let sent = ask(peer, Control::Sync);
    if sent {
        peer.origin.unsynced = false;
        await_answer(peer, order, None, 0, Await::Sync);
    }
    sent
}

/// Ends a one-sided operation or its flush early, unless it is an atomic that has been sent, or a
/// device or the target is at its buffer.
pub fn cancel(shared: &mut Shared, peer: &mut Peer, slot: Slot, why: Error) {
    if !loans::recall(peer, slot) {
        return;
    }
    let request = &mut shared.requests[slot];
    let origin = &mut peer.origin;
    if origin.dequeue(slot, request.order) {
        if request.len > 0 {
            request.error.get_or_insert(why);
            return pump::handed_over(shared, peer, slot);
        }
    } else {
        let Some(at) = origin.find_awaited(slot, request.order) else { return };
        match origin.awaited[at].kind {
            Await::Value => return,
            Await::Flush => _ = origin.awaited.remove(at),
            _ => origin.awaited[at].slot = None,
        }
        if at == 0 {
            answers::stop_placing(peer);
        }
    }
    flush::fail(&mut shared.requests, slot, why);
}

/// Fails what waits for a peer that has closed, and so may never look at its lane again.
pub fn give_up(shared: &mut Shared, peer: &mut Peer) {
    answers::stop_placing(peer);
    peer.gpu.iter_mut().for_each(|it| it.loan = None);
    for slot in peer.origin.take_requests() {
        let request = &mut shared.requests[slot];
        if request.len > 0 {
            request.error.get_or_insert_with(ending::peer_closed);
            pump::handed_over(shared, peer, slot);
        } else {
            flush::fail(&mut shared.requests, slot, ending::peer_closed());
        }
    }
}
