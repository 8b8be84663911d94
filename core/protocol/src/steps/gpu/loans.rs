//! Puts and gets between the GPU memory of local processes.
//!
//! The origin lends its buffer, and the target's worker copies. So the target alone touches a region,
//! and a release ends all access. A loan stays at the front of the origin's queue until it is
//! answered, since it goes on as frames if the target does not copy.

use super::{handles, state};
use crate::gpu::Loan;
use crate::memory::{Refusal, Rights};
use crate::origin::{Await, Verb};
use crate::peer::Peer;
use crate::request::Slot;
use crate::shared::Shared;
use crate::steps::issue;
use crate::steps::serve::{self, Owed, Part};
use crate::wire::{Control, MAX_QUESTIONS};
use plait_base::clock::Nanos;
use plait_base::counters::Stat;
use plait_base::{Result, error, log};
use plait_transport::MemoryType;
use plait_transport::gpu::{Handle, Mapping};
use std::ops::Range;
use std::sync::Arc;

/// The target copies a slice at a time, and waits for it. A GPU copies within itself a hundred times as
/// fast as over PCIe, so the slice is doubled or halved to take about this long. Starting one takes 10 us.
const SLICE_NS: Range<Nanos> = 500_000..2_000_000;
const SLICE_BOUNDS: (usize, usize) = (8 << 20, 1 << 30);
const FRAMED: [Stat; 3] = [Stat::FramedPuts, Stat::FramedGets, Stat::FramedAtomics];

/// Whether the operation at the front of the queue is lent.
#[inline]
pub fn is_lending(peer: &Peer) -> bool {
    peer.gpu.as_ref().is_some_and(|it| it.loan.is_some())
}

/// Lends the buffer of a put or a get on a region in GPU memory. False if it has to go as frames.
pub fn lend(
    shared: &mut Shared,
    peer: &mut Peer,
    slot: Slot,
    verb: Verb,
    at: (u64, usize),
) -> bool {
    let request = &mut shared.requests[slot];
    let (len, order) = (request.buffer.len(), request.order);
    if request.len > 0
        || state(peer).unlendable == order
        || peer.origin.awaited.len() >= MAX_QUESTIONS
    {
        return false;
    }
    let Some((lent_at, pledge)) = handles::share(peer, &mut request.buffer, len) else {
        state(peer).unlendable = order;
        return false;
    };
    let ((token, offset), puts) = (at, matches!(verb, Verb::Put));
    peer.outlet.control(Control::Copy { token, offset, len, lent_at, pledge, puts });
    let number = peer.origin.count();
    peer.origin.asked = number;
    issue::await_answer(peer, order, None, offset, Await::Loan);
    state(peer).loan = Some(Loan { slot, verb, offset, number, pledge });
    true
}

/// Takes a request's buffer back, if it is lent. False if the target has begun to copy.
pub fn recall(peer: &mut Peer, slot: Slot) -> bool {
    let loan = peer.gpu.as_ref().and_then(|it| it.loan).filter(|loan| loan.slot == slot);
    let Some((loan, loans)) = loan.zip(peer.outlet.lane.loans()) else { return true };
    let is_back = loans.recall(loan.pledge);
    state(peer).loan.take_if(|_| is_back);
    is_back
}

/// The target's answer to the loan with this `number`.
pub fn on_answer(
    shared: &mut Shared,
    peer: &mut Peer,
    number: u64,
    refusal: Option<Refusal>,
    copied: bool,
) {
    let Some(Loan { slot, verb, offset, .. }) =
        state(peer).loan.take_if(|loan| loan.number == number)
    else {
        return;
    };
    let request = &mut shared.requests[slot];
    if refusal.is_none() && !copied {
        state(peer).unlendable = request.order;
        return;
    }
    peer.origin.dequeue(slot, request.order);
    let len = request.buffer.len();
    match (refusal, verb) {
        (None, _) => verb.count(&mut peer.outlet.meter, FRAMED, len),
        // As on any other way, the next flush tells.
        (Some(why), Verb::Put) => {
            peer.origin.refusal.get_or_insert_with(|| verb.refused(why, offset));
        }
        (Some(why), _) => return shared.requests.fail(slot, verb.refused(why, offset)),
    }
    request.len = len;
    shared.requests.complete(slot);
}

/// A loan, as its target keeps it.
pub struct Borrowed {
    part: Part,
    puts: bool,
    handle: Handle,
    mapping: Option<Arc<dyn Mapping>>,
    lent_at: usize,
    /// Until it is claimed.
    pledge: Option<u64>,
    done: usize,
}

pub fn on_copy(peer: &mut Peer, part: Part, lent_at: usize, pledge: u64, puts: bool) -> Result<()> {
    let (handle, pledge) = (state(peer).handle_received, Some(pledge));
    let loan = Borrowed { part, puts, handle, mapping: None, lent_at, pledge, done: 0 };
    serve::owe(peer, Owed::Loan(Box::new(loan)))
}

/// Copies a slice of the loan that is owed first, and puts its answer in its place once it has one.
/// Returns whether it has.
pub fn serve(shared: &mut Shared, peer: &mut Peer) -> bool {
    let Some(Owed::Loan(mut loan)) = peer.target.owed.pop_front() else { return true };
    let owed = match copy_slice(shared, peer, &mut loan) {
        Ok(Ok(())) if loan.done < loan.part.len => Owed::Loan(loan),
        Ok(Ok(())) => {
            let meter = &mut peer.outlet.meter;
            meter.add(Stat::GpuIpcBytes, loan.done);
            meter.add(
                if loan.puts { Stat::ServedPutBytes } else { Stat::ServedGetBytes },
                loan.done,
            );
            meter.add(Stat::ServedGets, usize::from(!loan.puts));
            Owed::Answer(None, 1)
        }
        Ok(Err(why)) => {
            log!(DEBUG, "a put or a get between local GPUs is staged: {why}");
            Owed::Answer(None, 0)
        }
        Err(refusal) => Owed::Answer(Some(refusal), 0),
    };
    let is_answered = matches!(owed, Owed::Answer(..));
    peer.target.owed.push_front(owed);
    peer.outlet.moves += 1;
    is_answered
}

fn copy_slice(
    shared: &mut Shared,
    peer: &mut Peer,
    loan: &mut Borrowed,
) -> Result<Result<()>, Refusal> {
    let Part { token, offset, len } = loan.part;
    let need = if loan.puts { Rights::WRITE } else { Rights::READ };
    let visit = shared.visitor.enter(token, offset, len, need)?;
    let place = visit.gpu.map(|it| &it.place).filter(|it| it.memory == MemoryType::Cuda);
    let gpu = place.map(|it| it.gpu.clone());
    drop(visit);
    // A peer that hears of our close takes its buffer back with no further word.
    let Some(gpu) = gpu.filter(|_| len > 0 && !peer.ending.released) else {
        return Ok(Err(error!(
            Unsupported,
            "the region is not CUDA memory, or the endpoint is closed"
        )));
    };
    let mapping = match loan.mapping.take() {
        Some(mapping) => Ok(mapping),
        None => handles::map(shared, peer, (&loan.handle, &gpu), loan.lent_at, len),
    };
    let (most, started) = (state(peer).slice_bytes.max(SLICE_BOUNDS.0), (shared.clock)());
    let slice = (len - loan.done).min(most);
    let visit = shared.visitor.enter(token, offset, len, need)?;
    let copied = mapping.and_then(|mapping| {
        let loans = peer.outlet.lane.loans().ok_or_else(handles::too_far)?;
        if loan.pledge.take().is_some_and(|pledge| !loans.claim(pledge)) {
            return Err(error!(Canceled, "the peer took its buffer back"));
        }
        let ours = visit.addr.addr() + loan.done;
        let theirs = loan.mapping.insert(mapping).addr() + loan.lent_at + loan.done;
        let (to, from) = if loan.puts { (ours, theirs) } else { (theirs, ours) };
        loan.done += slice;
        // SAFETY: the visit and the mapping keep both sides until the copy has ended.
        loans.touch(&mut || unsafe { gpu.copy(to, from, slice) }?.wait())
    });
    state(peer).slice_bytes = match (shared.clock)() - started {
        time if time >= SLICE_NS.end => most / 2,
        time if time < SLICE_NS.start && slice == most => (2 * most).min(SLICE_BOUNDS.1),
        _ => most,
    };
    Ok(copied)
}
