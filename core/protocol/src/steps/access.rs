//! The start of a put, a get or an atomic: on mapped memory at once, or else through a queue.

use super::issue;
use crate::memory::{Action, Refusal, Rights};
use crate::origin::{Queued, Step, Verb};
use crate::peer::Peer;
use crate::request::{Request, Slot, State};
use crate::shared::Shared;
use crate::{Buffer, Completion, Op, RemoteKey};
use plait_base::counters::{Meter, Stat};
use plait_base::{Error, Result, error};
use plait_transport::{Bytes, View};
use std::ptr::NonNull;
use std::sync::atomic::{Ordering, compiler_fence, fence};

const MAPPED: [Stat; 3] = [Stat::MappedPuts, Stat::MappedGets, Stat::MappedAtomics];

impl Verb {
    #[inline(always)]
    fn needs(self) -> Rights {
        match self {
            Self::Put => Rights::WRITE,
            Self::Get => Rights::READ,
            Self::Atomic(_) => Rights::ATOMIC,
        }
    }

    /// Counts an operation on `len` bytes that needed no frame, in the stat for its verb among `way`.
    #[inline(always)]
    pub fn count(self, meter: &mut Meter, way: [Stat; 3], len: usize) {
        match self {
            Self::Put => {
                meter.add(way[0], 1);
                meter.add(Stat::PutBytes, len);
            }
            Self::Get => {
                meter.add(way[1], 1);
                meter.add(Stat::GetBytes, len);
            }
            Self::Atomic(_) => meter.add(way[2], 1),
        }
    }

    #[cold]
    pub fn refused(self, why: Refusal, offset: usize) -> Error {
        let name = match self {
            Self::Put => "a put",
            Self::Get => "a get",
            Self::Atomic(_) => "an atomic",
        };
        why.error(name, offset)
    }
}

/// Where the bytes are mapped, if the operation is allowed and nothing is in its way.
#[inline(always)]
fn reach(
    shared: &Shared,
    peer: &Peer,
    key: &RemoteKey,
    offset: usize,
    len: usize,
    need: Rights,
) -> Option<*mut u8> {
    let view = key.mapped()?;
    let clear = peer.origin.direct == key.owner()
        && peer.origin.fences == shared.fences
        && key.extent().check(offset, len, need).is_ok()
        && view.is_live();
    clear.then(|| view.base().as_ptr().wrapping_add(offset))
}

#[inline(always)]
pub fn put(shared: &mut Shared, peer: &mut Peer, key: &RemoteKey, at: usize, data: Buffer) -> Op {
    if let Some(span) = data.span()
        && let Some(to) = reach(shared, peer, key, at, span.len, Rights::WRITE)
    {
        // SAFETY: the buffer is readable, and the key keeps as many bytes mapped for writing.
        unsafe { span.bytes().copy_once(to) };
        compiler_fence(Ordering::SeqCst);
        peer.origin.touched = true;
        Verb::Put.count(&mut peer.outlet.meter, MAPPED, span.len);
        return Op::Done(Completion::new(span.len, 0, Some(peer.endpoint), data));
    }
    submit(shared, peer, key, at, Verb::Put, data)
}

#[inline(always)]
pub fn get(shared: &mut Shared, peer: &mut Peer, key: &RemoteKey, at: usize, room: Buffer) -> Op {
    if let Some(span) = room.span().filter(|_| room.is_plain_room())
        && let Some(addr) = reach(shared, peer, key, at, span.len, Rights::READ)
    {
        // SAFETY: the buffer is writable, and the key keeps as many bytes mapped.
        unsafe { Bytes { addr, len: span.len }.copy_once(span.addr) };
        fence(Ordering::Acquire);
        Verb::Get.count(&mut peer.outlet.meter, MAPPED, span.len);
        return Op::Done(Completion::new(span.len, 0, Some(peer.endpoint), room));
    }
    submit(shared, peer, key, at, Verb::Get, room)
}

/// Does an atomic if the word is mapped and nothing is in its way, and gives its earlier value.
#[inline(always)]
pub fn mapped_atomic(
    shared: &Shared,
    peer: &mut Peer,
    key: &RemoteKey,
    at: usize,
    action: Action,
) -> Option<u64> {
    let word = reach(shared, peer, key, at, action.size(), Rights::ATOMIC)?;
    peer.origin.touched |= !action.fetches;
    Verb::Atomic(action).count(&mut peer.outlet.meter, MAPPED, 0);
    // SAFETY: the word is aligned, and the key keeps it mapped for writing.
    Some(unsafe { action.apply(word) })
}

#[inline(always)]
pub fn atomic(
    shared: &mut Shared,
    peer: &mut Peer,
    key: &RemoteKey,
    at: usize,
    action: Action,
) -> Op {
    if let Some(old) = mapped_atomic(shared, peer, key, at, action) {
        let value = if action.fetches { old } else { 0 };
        return Op::Done(Completion::new(0, value, Some(peer.endpoint), Buffer::EMPTY));
    }
    submit(shared, peer, key, at, Verb::Atomic(action), Buffer::EMPTY)
}

#[inline(always)]
fn submit(
    shared: &mut Shared,
    peer: &mut Peer,
    key: &RemoteKey,
    offset: usize,
    verb: Verb,
    buffer: Buffer,
) -> Op {
    let slot = shared.requests.start(State::Accessing, Some(peer.endpoint), buffer);
    enqueue(shared, peer, slot, key, offset, verb);
    shared.requests.submitted(slot)
}

#[inline(never)]
fn enqueue(
    shared: &mut Shared,
    peer: &mut Peer,
    slot: Slot,
    key: &RemoteKey,
    offset: usize,
    verb: Verb,
) {
    if let Err(error) = check(peer, &mut shared.requests[slot], key, offset, verb) {
        return shared.requests.fail(slot, error);
    }
    let origin = &mut peer.origin;
    let is_next = origin.queue.is_empty();
    let fenced = std::mem::replace(&mut origin.fences, shared.fences) != shared.fences;
    if fenced && !(is_next && origin.done == origin.sent && origin.offloaded.is_empty()) {
        origin.queue.push_back(Queued { order: shared.next_order(), step: Step::Fence });
        (origin.queued_fences, origin.direct) = (origin.queued_fences + 1, 0);
    }
    if origin.direct == key.owner()
        && key.may_map()
        && shared.requests[slot].buffer.is_released()
        && let Some(view) = origin.neighbour.and_then(|it| key.map(it).ok())
    {
        // No fence is in its way, so it does not wait for what the owner has yet to serve.
        return on_view(shared, peer, slot, verb, view, offset);
    }
    let may_map = (origin.neighbour.is_some() || !peer.outlet.open) && key.may_map();
    let is_needed = may_map || !key.device_keys().is_empty() || key.is_on_gpu();
    let (token, key) = (key.token(), is_needed.then(|| key.clone()));
    let order = shared.next_order();
    shared.requests[slot].order = order;
    origin.queue.push_back(Queued { order, step: Step::Access { slot, verb, token, offset, key } });
    shared.engage(peer);
    if is_next && peer.outlet.open {
        issue::pump(shared, peer);
    }
}

fn check(
    peer: &Peer,
    request: &mut Request,
    key: &RemoteKey,
    offset: usize,
    verb: Verb,
) -> Result<()> {
    if let Some(why) = &peer.ending.stopped {
        return Err(why.clone());
    }
    let len = match verb {
        Verb::Put => request.buffer.begin_send().map(|()| request.buffer.len())?,
        Verb::Get => request.buffer.begin_receive().map(|()| request.buffer.len())?,
        Verb::Atomic(_) if key.is_on_gpu() => {
            return Err(error!(Unsupported, "atomics are not done on a region in GPU memory"));
        }
        Verb::Atomic(action) => action.size(),
    };
    key.extent().check(offset, len, verb.needs()).map_err(|why| verb.refused(why, offset))
}

/// The address here of a local peer's allocation.
pub fn pointer(peer: &Peer, key: &RemoteKey) -> Result<NonNull<u8>> {
    let neighbour = match (peer.origin.neighbour, &peer.ending.stopped) {
        (_, Some(why)) => return Err(why.clone()),
        (Some(neighbour), None) => neighbour,
        _ if !peer.outlet.open => {
            return Err(error!(InvalidInput, "the endpoint is not connected yet: flush it first"));
        }
        _ => {
            let name = peer.outlet.lane.attributes().name;
            return Err(error!(
                Unsupported,
                "a pointer needs a running peer on shm whose process can be seen; this is on {name}"
            ));
        }
    };
    if key.rights() == Rights::NONE {
        return Err(error!(AccessDenied, "the region's rights allow nothing"));
    }
    let view = Some(key.map(neighbour)?).filter(|view| view.is_live());
    view.map(|view| view.base()).ok_or_else(|| error!(AccessDenied, "the region was released"))
}

/// Decides whether operations on mapped regions may skip the queue.
pub fn refresh(peer: &mut Peer) {
    let origin = &mut peer.origin;
    let clear = peer.outlet.open
        && peer.ending.stopped.is_none()
        && origin.queued_fences == 0
        && origin.done >= origin.before_direct;
    origin.direct = origin.neighbour.filter(|_| clear).map_or(0, |it| it.context);
}

/// Stops using the memory of a local peer that has gone. Operations then wait for the lane's error.
pub fn check_neighbour(peer: &mut Peer) {
    let origin = &mut peer.origin;
    if origin.neighbour.is_some() && peer.outlet.lane.neighbour().is_none() {
        (origin.neighbour, origin.direct) = (None, 0);
        origin.unsynced |= origin.touched;
    }
}

/// Does and completes an operation that was checked against the key of this view.
pub fn on_view(
    shared: &mut Shared,
    peer: &mut Peer,
    slot: Slot,
    verb: Verb,
    view: &View,
    offset: usize,
) {
    let request = &mut shared.requests[slot];
    let outcome = match view.is_live() {
        // SAFETY: the region is mapped with the key's rights.
        true => unsafe { apply(request, verb, view.base().as_ptr().add(offset)) },
        false => Err(verb.refused(Refusal::Key, offset)),
    };
    fence(Ordering::Acquire);
    peer.origin.touched |= matches!(verb, Verb::Put | Verb::Atomic(Action { fetches: false, .. }));
    peer.outlet.moves += 1;
    request.error = outcome.map(|()| verb.count(&mut peer.outlet.meter, MAPPED, request.len)).err();
    shared.requests.complete(slot);
}

/// Does an operation on mapped memory, with a buffer of any shape. It waits for a GPU's copies as it
/// does for its own.
///
/// # Safety
/// `addr` must be good for it.
unsafe fn apply(request: &mut Request, verb: Verb, addr: *mut u8) -> Result<()> {
    let len = request.buffer.len();
    // SAFETY: the caller vouches for the region, and `check` readied the buffer.
    unsafe {
        match (verb, request.buffer.span()) {
            (Verb::Put, _) => {
                while request.len < len {
                    for run in request.buffer.read(request.len, len)?.runs(len) {
                        run.copy_once(addr.add(request.len));
                        request.len += run.len;
                    }
                }
            }
            (Verb::Get, Some(span)) => Bytes { addr, len }.copy_once(span.addr),
            (Verb::Get, None) => request.buffer.write(0, Bytes { addr, len })?,
            (Verb::Atomic(action), _) => {
                request.tag = Some(action.apply(addr)).filter(|_| action.fetches).unwrap_or(0);
            }
        }
    }
    request.buffer.finish()?;
    request.len = len;
    Ok(())
}
