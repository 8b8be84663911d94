//! Puts, gets, atomics, fences and a worker's flush.

use crate::abi::*;
use crate::datatype::{self, shortcut, with_buffer};
use crate::endpoint::Ep;
use crate::memory::Rkey;
use crate::memory_type::{Hint, is_host, need_host};
use crate::request::{self, Kind, Param, param};
use crate::status::{self, StatusPtr};
use crate::worker::{Held, UcpWorker};
use plait::{Atomic, Buffer, Op, Result, Word, internal};
use plait_base::error;

pub const REPLY: &str = "an atomic's reply buffer";

/// Starts a put or a get. One of no bytes needs no key.
#[inline(always)]
pub unsafe fn transfer(
    held: &mut Held<'_>,
    ep: *const Ep,
    buffer: Buffer,
    (remote_addr, rkey): (u64, *const Rkey),
    writes: bool,
) -> Op {
    let (state, peer) = (held.state(), (*ep).endpoint);
    state.tally.access(buffer.len());
    match rkey.as_ref() {
        _ if buffer.is_empty() => Op::done(Some(peer), buffer),
        Some(rkey) if writes => state.worker.put(peer, &rkey.key, rkey.offset(remote_addr), buffer),
        Some(rkey) => state.worker.get(peer, &rkey.key, rkey.offset(remote_addr), buffer),
        None => Op::failed(error!(InvalidInput, "the remote key is NULL"), Some(peer), buffer),
    }
}

/// Puts each element of a scatter-gather list, and returns a flush if some are not done at once.
#[cold]
unsafe fn put_list(
    held: &mut Held<'_>,
    ep: *const Ep,
    local: *const ucp_dt_local_sgl_t,
    count: usize,
    param: Param,
) -> Result<Op> {
    let bad =
        || error!(InvalidInput, "a scatter-gather put needs two whole lists with the same lengths");
    let remote = param!(param.remote if UCP_OP_ATTR_FIELD_REMOTE).filter(|remote| {
        !remote.is_null()
            && !local.is_null()
            && param!(param.remote_datatype if UCP_OP_ATTR_FIELD_REMOTE_DATATYPE)
                == Some(UCP_DATATYPE_SGL)
            && param!(param.remote_count if UCP_OP_ATTR_FIELD_REMOTE_COUNT)
                .is_none_or(|it| it == count)
    });
    let remote = remote.ok_or_else(bad)?;
    let buffers = given!(local.buffers if UCP_DT_LOCAL_SGL_FIELD_BUFFERS).ok_or_else(bad)?;
    let lengths = given!(local.lengths if UCP_DT_LOCAL_SGL_FIELD_LENGTHS).ok_or_else(bad)?;
    let addrs =
        given!(remote.remote_addrs if UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS).ok_or_else(bad)?;
    let rkeys = given!(remote.rkeys if UCP_DT_REMOTE_SGL_FIELD_RKEYS).ok_or_else(bad)?;
    if (*local).field_mask & (UCP_DT_LOCAL_SGL_FIELD_COUNTS | UCP_DT_LOCAL_SGL_FIELD_STRIDES) != 0 {
        return Err(error!(Unsupported, "a scatter-gather list cannot have counts or strides"));
    }
    let mut hint = Hint::of(param)?;
    let regions = given!(local.memhs if UCP_DT_LOCAL_SGL_FIELD_MEMHS).filter(|it| !it.is_null());
    let theirs = given!(remote.lengths if UCP_DT_REMOTE_SGL_FIELD_LENGTHS).unwrap_or(lengths);
    let lacks_array = buffers.is_null() || addrs.is_null() || rkeys.is_null();
    if count > 0 && (lacks_array || lengths.is_null() || theirs.is_null()) {
        return Err(bad());
    }
    // A list that is refused must have put nothing.
    let mut sources = Vec::new();
    for at in 0..count {
        let len = *lengths.add(at);
        let has_null = (*buffers.add(at)).is_null() || (*rkeys.add(at)).is_null();
        if len != *theirs.add(at) {
            return Err(bad());
        } else if len > 0 && has_null || len > isize::MAX as usize {
            let why = "has a NULL buffer or key, or is longer than memory";
            return Err(error!(InvalidInput, "element {at} of a scatter-gather put {why}"));
        }
        hint.region = regions.map_or(hint.region, |regions| (*regions.add(at)).as_ref());
        sources.push(hint.buffer((*buffers.add(at)).cast_mut(), len)?);
    }
    let mut pending = false;
    for (at, buffer) in sources.into_iter().enumerate() {
        match transfer(held, ep, buffer, (*addrs.add(at), *rkeys.add(at)), true) {
            // Earlier elements may still have their buffers, so the flush reports it.
            Op::Done(done) if pending => {
                held.state().refused.extend(done.error().and(done.endpoint()))
            }
            Op::Done(done) => _ = done.ok()?,
            op => pending = request::detach(held, op, Kind::Detached, 0) == UCS_INPROGRESS,
        }
    }
    let peer = (*ep).endpoint;
    Ok(if pending { held.state().worker.flush(peer) } else { Op::done(Some(peer), Buffer::EMPTY) })
}

#[inline(always)]
unsafe fn atomic<T: Word>(
    ep: *const Ep,
    opcode: u32,
    operand: *const T,
    (remote_addr, rkey): (u64, &Rkey),
    param: Param,
) -> StatusPtr {
    let reply =
        param!(param.reply_buffer if UCP_OP_ATTR_FIELD_REPLY_BUFFER).filter(|it| !it.is_null());
    let operand = operand.read_unaligned();
    let atomic = match (opcode, reply) {
        (UCP_ATOMIC_OP_ADD, _) => Atomic::Add(operand),
        (UCP_ATOMIC_OP_AND, _) => Atomic::And(operand),
        (UCP_ATOMIC_OP_OR, _) => Atomic::Or(operand),
        (UCP_ATOMIC_OP_XOR, _) => Atomic::Xor(operand),
        (UCP_ATOMIC_OP_SWAP, _) => Atomic::Swap(operand),
        (UCP_ATOMIC_OP_CSWAP, Some(reply)) => {
            Atomic::CompareSwap { expected: operand, new: reply.cast::<T>().read_unaligned() }
        }
        _ => return bad_atomic(),
    };
    let (mut held, peer, offset) =
        ((*(*ep).worker).hold(), (*ep).endpoint, rkey.offset(remote_addr));
    let state = held.state();
    state.tally.access(size_of::<T>());
    let Some(reply) = reply else {
        let op = state.worker.atomic(peer, &rkey.key, offset, atomic);
        return request::of_send(&mut held, op, param, Kind::Send, 0);
    };
    let op = state.worker.fetch_atomic(peer, &rkey.key, offset, atomic);
    let kind = if size_of::<T>() == 4 { Kind::Fetch32 } else { Kind::Fetch64 };
    request::of_send(&mut held, op, param, kind, reply.expose_provenance() as u64)
}

/// Does the atomic of counters and locks, a 64-bit fetch-and-add, if nothing is unusual.
#[inline(always)]
unsafe fn add_at_once(
    ep: *const Ep,
    opcode: u32,
    operand: *const u8,
    count: usize,
    (remote_addr, rkey): (u64, *const Rkey),
    param: Param,
) -> Option<()> {
    let len = datatype::usual_len(param, operand, count, UCP_OP_ATTR_FLAG_NO_IMM_CMPL)?;
    let reply = param!(param.reply_buffer if UCP_OP_ATTR_FIELD_REPLY_BUFFER)?.cast::<u64>();
    let rkey = rkey
        .as_ref()
        .filter(|_| (opcode, count, len) == (UCP_ATOMIC_OP_ADD, 1, 8) && !reply.is_null())?;
    let mut held = (*(*ep).worker).hold_if_awake()?;
    let (state, add) = (held.state(), Atomic::Add(operand.cast::<u64>().read_unaligned()));
    let old =
        state.worker.try_fetch_atomic((*ep).endpoint, &rkey.key, rkey.offset(remote_addr), add)?;
    reply.write_unaligned(old);
    state.tally.access(len);
    Some(())
}

#[inline(never)]
unsafe fn any_atomic(
    ep: *const Ep,
    opcode: u32,
    operand: *const u8,
    count: usize,
    (remote_addr, rkey): (u64, *const Rkey),
    param: Param,
) -> StatusPtr {
    if let Err(error) = check_words(operand, param) {
        return StatusPtr::of(status::of(&error));
    }
    match (datatype::element(param), datatype::run_len(param, operand, count), rkey.as_ref()) {
        (Some(8), Some(8), Some(rkey)) => {
            atomic::<u64>(ep, opcode, operand.cast(), (remote_addr, rkey), param)
        }
        (Some(4), Some(4), Some(rkey)) => {
            atomic::<u32>(ep, opcode, operand.cast(), (remote_addr, rkey), param)
        }
        _ => bad_atomic(),
    }
}

/// The processor reads an atomic's operand, and writes its reply.
#[inline(always)]
unsafe fn check_words(operand: *const u8, param: Param) -> Result<()> {
    if !is_host(param) {
        Hint::of(param)?;
        need_host("an atomic's operand", operand)?;
    }
    let reply = param!(param.reply_buffer if UCP_OP_ATTR_FIELD_REPLY_BUFFER);
    reply.filter(|it| !it.is_null()).map_or(Ok(()), |it| need_host(REPLY, it))
}

#[cold]
fn bad_atomic() -> StatusPtr {
    let needs =
        "a known operation, a key, one element of 4 or 8 bytes and, to compare, a reply buffer";
    StatusPtr::of(status::of(&error!(InvalidInput, "an atomic needs {needs}")))
}

export!(
    fn ucp_put_nbx(
        ep: *const Ep,
        addr: *mut u8,
        count: usize,
        remote_addr: u64,
        rkey: *const Rkey,
        param: Param,
    ) -> StatusPtr {
        if datatype::of(param) == UCP_DATATYPE_SGL {
            let mut held = (*(*ep).worker).hold();
            return match put_list(&mut held, ep, addr.cast(), count, param) {
                Ok(op) => {
                    let kind = if op.pending().is_some() { Kind::Flush } else { Kind::Send };
                    request::of_send(
                        &mut held,
                        op,
                        &request::without(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL),
                        kind,
                        0,
                    )
                }
                Err(error) => StatusPtr::of(status::of(&error)),
            };
        }
        with_buffer!((*ep).worker, param, addr, count, false, StatusPtr::of, |buffer| {
            let mut held = (*(*ep).worker).hold();
            let op = transfer(&mut held, ep, buffer, (remote_addr, rkey), true);
            request::of_send(&mut held, op, param, Kind::Send, 0)
        })
    }

    fn ucp_get_nbx(
        ep: *const Ep,
        addr: *mut u8,
        count: usize,
        remote_addr: u64,
        rkey: *const Rkey,
        param: Param,
    ) -> StatusPtr {
        with_buffer!((*ep).worker, param, addr, count, true, StatusPtr::of, |buffer| {
            let mut held = (*(*ep).worker).hold();
            let op = transfer(&mut held, ep, buffer, (remote_addr, rkey), false);
            request::of_send(&mut held, op, param, Kind::Get, datatype::is_generic(param).into())
        })
    }

    fn ucp_atomic_op_nbx(
        ep: *const Ep,
        opcode: u32,
        operand: *const u8,
        count: usize,
        remote_addr: u64,
        rkey: *const Rkey,
        param: Param,
    ) -> StatusPtr {
        shortcut!(
            // A hint is about the operand, and not the reply buffer.
            !internal::may_have_gpu_memory(),
            add_at_once(ep, opcode, operand, count, (remote_addr, rkey), param)
                .map(|()| StatusPtr::of(UCS_OK)),
            any_atomic(ep, opcode, operand, count, (remote_addr, rkey), param)
        )
    }

    fn ucp_worker_fence(worker: *const UcpWorker) -> Status {
        (*worker).hold_quietly().state().worker.fence();
        UCS_OK
    }

    fn ucp_worker_flush_nbx(worker: *const UcpWorker, param: Param) -> StatusPtr {
        let mut held = (*worker).hold();
        let op = held.state().worker.flush_all();
        request::of_flush(&mut held, op, param, Kind::Flush, 0)
    }
);
