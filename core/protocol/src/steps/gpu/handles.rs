//! Tells a local peer which GPU allocation the next frame is about, and maps those that it names.

use super::state;
use crate::Buffer;
use crate::gpu::{IPC_FROM, Staging, Wanted};
use crate::peer::Peer;
use crate::shared::Shared;
use crate::steps::violation;
use crate::wire::Control;
use plait_base::{Error, Result, error};
use plait_transport::gpu::{Gpu, Handle, Mapping};
use plait_transport::{MemoryType, log_fallback};
use std::sync::Arc;

/// How many words of a handle one frame carries.
const FRAME_WORDS: usize = 3;

/// The buffer's pipeline, if `len` bytes of it are worth copying straight from GPU to GPU.
#[inline(always)]
pub fn shareable<'a>(peer: &Peer, buffer: &'a mut Buffer, len: usize) -> Option<&'a mut Staging> {
    buffer.staging().filter(|staging| {
        let is_near = peer.plan.gpu_ipc && peer.origin.neighbour.is_some();
        is_near
            && len >= IPC_FROM
            && staging.place().memory == MemoryType::Cuda
            && staging.is_sound()
    })
}

/// Names the allocation that holds the first `len` bytes of a buffer, if the peer may map it. Gives
/// their offset there, and the lane's pledge.
pub fn share(peer: &mut Peer, buffer: &mut Buffer, len: usize) -> Option<(usize, u64)> {
    let staging = shareable(peer, buffer, len)?;
    let pledge = peer.outlet.lane.loans()?.pledge();
    let (handle, offset) = (staging.place().gpu.export(staging.span().addr.addr(), len))
        .inspect_err(|why| log_fallback("GPU memory is staged for a local peer", why))
        .ok()?;
    if std::mem::replace(&mut state(peer).handle_sent, handle) != handle {
        for (part, &words) in handle.0.as_chunks::<FRAME_WORDS>().0.iter().enumerate() {
            peer.outlet.control(Control::Handle { part, words });
        }
    }
    Some((offset, pledge))
}

pub fn too_far() -> Error {
    error!(Unsupported, "the peer is not on this host, or gpu_ipc is off")
}

pub fn on_handle(peer: &mut Peer, part: usize, words: [u64; FRAME_WORDS]) -> Result<()> {
    let parts = state(peer).handle_received.0.as_chunks_mut::<FRAME_WORDS>().0;
    *parts.get_mut(part).ok_or_else(|| violation("it sent too long a handle"))? = words;
    Ok(())
}

/// Maps an allocation of the peer's for `gpu`, if it has `len` bytes at `offset`.
pub fn map(
    shared: &mut Shared,
    peer: &mut Peer,
    (handle, gpu): (&Handle, &Arc<dyn Gpu>),
    offset: usize,
    len: usize,
) -> Result<Arc<dyn Mapping>> {
    let neighbour = peer.origin.neighbour.filter(|_| peer.plan.gpu_ipc).ok_or_else(too_far)?;
    let wanted = Wanted { endpoint: peer.endpoint, pid: neighbour.pid, handle, gpu };
    let mapping = shared.imports.get(wanted, (shared.clock)(), &mut peer.outlet.meter)?;
    if offset > mapping.size() || len > mapping.size() - offset {
        return Err(violation("it named bytes outside its GPU allocation"));
    }
    Ok(mapping)
}
