//! One-sided operations that the lane's device does, with no help from the target's worker.

use super::violation;
use crate::RemoteKey;
use crate::memory::{Action, Operator, Refusal};
use crate::origin::{Queued, Step, Verb};
use crate::peer::Peer;
use crate::request::{Request, State};
use crate::shared::Shared;
use plait_base::Result;
use plait_base::counters::Stat;
use plait_transport::{Access, DeviceKey, Outcome, Span, Started, Task};

const OFFLOADED: [Stat; 3] = [Stat::OffloadedPuts, Stat::OffloadedGets, Stat::OffloadedAtomics];

/// The operation as a device would do it, if one might.
pub fn describe<'a>(
    peer: &Peer,
    request: &mut Request,
    verb: Verb,
    key: &'a RemoteKey,
    offset: usize,
) -> Option<Access<'a>> {
    let keys = key.device_keys();
    if keys.is_empty() || !peer.outlet.lane.attributes().domain.needs_registration {
        return None;
    }
    let bytes = request.buffer.exposable().filter(|it| it.len > 0 && peer.outlet.reaches(it));
    let (task, local) = match verb {
        Verb::Put => (Task::Put, bytes?),
        Verb::Get => (Task::Get, bytes?),
        Verb::Atomic(_) if !keys.iter().any(|key| key.atomics) => return None,
        Verb::Atomic(Action { wide: true, operator: Operator::Add, operand, .. }) => {
            (Task::Add(operand), Span::EMPTY)
        }
        Verb::Atomic(Action {
            wide: true,
            operator: Operator::CompareSwap,
            operand,
            expected,
            ..
        }) => (Task::CompareSwap { expected, new: operand }, Span::EMPTY),
        Verb::Atomic(_) => return None,
    };
    // A put that has begun as frames goes on so.
    let addr = DeviceKey::base(key.token(), key.addr()).wrapping_add(offset as u64);
    (request.len == 0).then_some(Access { task, local, owner: key.owner(), addr, keys })
}

/// Offers the lane an operation that is next in the queue.
pub fn start(shared: &mut Shared, peer: &mut Peer, queued: &Queued, access: &Access) -> Started {
    let origin = &mut peer.origin;
    // A device keeps puts in order, and nothing else.
    if origin.behind_offloaded && (access.task != Task::Put || origin.offloaded_questions > 0) {
        return Started::Later;
    }
    // SAFETY: the request keeps its buffer until its outcome comes or the lane is shut.
    let started = unsafe { peer.outlet.lane.offload(access) };
    if let (Started::Now, Step::Access { slot, .. }) = (started, &queued.step) {
        shared.requests[*slot].state = State::Asking;
        origin.offloaded_questions += usize::from(access.task != Task::Put);
        origin.offloaded.push_back(queued.clone());
        peer.outlet.moves += 1;
    }
    started
}

pub fn on_outcome(shared: &mut Shared, peer: &mut Peer, outcome: Outcome) -> Result<()> {
    let origin = &mut peer.origin;
    match outcome {
        Outcome::Room => {}
        Outcome::Undone => {
            // The fences between them are gone, and they may take other ways this time.
            while let Some(queued) = origin.offloaded.pop_back() {
                queued
                    .step
                    .slot()
                    .into_iter()
                    .for_each(|slot| shared.requests[slot].state = State::Accessing);
                origin.queue.push_front(Queued { order: queued.order, step: Step::Fence });
                origin.queue.push_front(queued);
                origin.queued_fences += 1;
            }
            origin.offloaded_questions = 0;
        }
        Outcome::Done(_) | Outcome::Refused => {
            let Some(Queued { step: Step::Access { slot, verb, offset, .. }, .. }) =
                origin.offloaded.pop_front()
            else {
                return Err(violation("its device answered what was not asked"));
            };
            origin.offloaded_questions -= usize::from(!matches!(verb, Verb::Put));
            let request = &mut shared.requests[slot];
            if outcome != Outcome::Refused {
                verb.count(&mut peer.outlet.meter, OFFLOADED, request.buffer.len());
            }
            match (outcome, verb) {
                (Outcome::Done(old), Verb::Atomic(Action { fetches: true, .. })) => {
                    request.tag = old
                }
                (Outcome::Done(_), _) => request.len = request.buffer.len(),
                (_, Verb::Get | Verb::Atomic(Action { fetches: true, .. })) => {
                    request.error = Some(verb.refused(Refusal::Key, offset));
                }
                // As on any other transport, the next flush tells.
                _ => {
                    origin.refusal.get_or_insert_with(|| verb.refused(Refusal::Key, offset));
                    request.len = request.buffer.len();
                }
            }
            shared.requests.complete(slot);
        }
    }
    origin.behind_offloaded &= !origin.offloaded.is_empty();
    peer.again |= !origin.queue.is_empty() || peer.ending.stopped.is_some();
    if outcome == Outcome::Undone && peer.ending.gives_up() {
        super::issue::give_up(shared, peer);
    }
    Ok(())
}
