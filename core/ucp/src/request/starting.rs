//! What a call returns for the operation that it has started: a status, or a new request.

use super::completing::{Outcome, publish, settle};
use super::{Header, Kind, Param, handle, header, param};
use crate::abi::*;
use crate::status::StatusPtr;
use crate::worker::{Held, UcpWorker};
use plait::{Op, RequestId};
use std::mem;
use std::sync::atomic::Ordering::Release;

/// Makes a request of an engine request.
#[inline(always)]
unsafe fn adopt(
    held: &mut Held<'_>,
    id: RequestId,
    param: Param,
    kind: Kind,
    extra: u64,
) -> *mut Header {
    let tail = held.state().worker.engine().tail(id).expect("the request has just begun");
    header(adopt_at(held, (id, tail), param, kind, extra).0)
}

/// As [`adopt`], given the request's tail. Returns the handle.
#[inline(always)]
pub unsafe fn adopt_at(
    held: &mut Held<'_>,
    (id, tail): (RequestId, *mut u8),
    param: Param,
    kind: Kind,
    extra: u64,
) -> StatusPtr {
    let external = param!(param.request if UCP_OP_ATTR_FIELD_REQUEST).map(header);
    if let Some(header) = external {
        held.state().worker.engine().set_user_data_at(tail, header.expose_provenance() as u64);
    }
    let header = external.unwrap_or(tail.cast());
    fill(header, held.0, Some(id), param, kind, extra);
    (*header).released = external.is_some();
    if external.is_none() && !(*header).initialised {
        initialise(held, header);
    }
    StatusPtr(handle(header))
}

#[inline(always)]
unsafe fn fill(
    header: *mut Header,
    worker: *const UcpWorker,
    id: Option<RequestId>,
    param: Param,
    kind: Kind,
    extra: u64,
) {
    ((*header).worker, (*header).id, (*header).extra, (*header).kind) = (worker, id, extra, kind);
    (*header).callback = param!(param.cb if UCP_OP_ATTR_FIELD_CALLBACK).unwrap_or_default();
    (*header).user_data =
        param!(param.user_data if UCP_OP_ATTR_FIELD_USER_DATA).unwrap_or_default();
    (&raw mut (*header).status).write(UCS_INPROGRESS.into());
}

#[cold]
unsafe fn initialise(held: &mut Held<'_>, header: *mut Header) {
    (*header).initialised = true;
    held.state().initialised.push(handle(header));
    held.0.requests.init.into_iter().for_each(|init| init(handle(header)));
}

/// What to return for an operation that is not a receive. Its callback never runs before that.
#[inline(always)]
pub unsafe fn of_send(
    held: &mut Held<'_>,
    op: Op,
    param: Param,
    kind: Kind,
    extra: u64,
) -> StatusPtr {
    let mask = (*param).op_attr_mask;
    let id = match op {
        Op::Done(done) if mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL == 0 || done.error().is_some() => {
            return StatusPtr::of(settle(held, done, kind, extra).status);
        }
        Op::Done(done) => held.state().worker.engine().requeue(done),
        Op::Pending(id) if mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL != 0 => {
            match now_or_never(held, id, kind, extra) {
                Some(outcome) => return StatusPtr::of(outcome.status),
                None => id,
            }
        }
        Op::Pending(id) => id,
    };
    StatusPtr(handle(adopt(held, id, param, kind, extra)))
}

/// Takes back an operation that was to complete at once. `None` if it is too late for that, and
/// the rest depends on the peer.
#[cold]
unsafe fn now_or_never(
    held: &mut Held<'_>,
    id: RequestId,
    kind: Kind,
    extra: u64,
) -> Option<Outcome> {
    let worker = &mut held.state().worker;
    let done = worker.engine().take_back(id).or_else(|| {
        // TCP may be holding it for a burst. As in UCX, a GPU's copy is waited for.
        worker.progress_aside();
        worker.engine().take_copied(id)
    })?;
    let Outcome { status, info } = settle(held, done, kind, extra);
    Some(Outcome {
        status: if status == UCS_ERR_CANCELED { UCS_ERR_NO_RESOURCE } else { status },
        info,
    })
}

/// Whether a message of `len` bytes is to be refused, since it is to complete at once.
#[inline(always)]
pub unsafe fn is_too_long_to_hurry(param: Param, len: usize) -> bool {
    /// It fits one frame of any transport.
    const MOST: usize = 8 << 10;
    (*param).op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL != 0 && len > MOST
}

/// As [`of_send`], for an operation that must not be seen to complete before earlier ones.
pub unsafe fn of_flush(
    held: &mut Held<'_>,
    op: Op,
    param: Param,
    kind: Kind,
    extra: u64,
) -> StatusPtr {
    let (moves, engine) = (!held.0.lineage.is_inherited(), held.state().worker.engine());
    let op = match op {
        Op::Done(done) if moves && engine.has_completions() => Op::Pending(engine.requeue(done)),
        op => op,
    };
    of_send(held, op, param, kind, extra)
}

/// What to return for a receive. If that is null, `tell` has been given its tag and length.
#[inline(always)]
pub unsafe fn of_receive(
    held: &mut Held<'_>,
    op: Op,
    param: Param,
    kind: Kind,
    generic: bool,
    tell: impl FnOnce(ucp_tag_recv_info_t),
) -> StatusPtr {
    let outcome = match op {
        Op::Pending(id) => {
            let hurried = (*param).op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL != 0;
            match hurried.then(|| now_or_never(held, id, kind, generic.into())).flatten() {
                Some(outcome) => outcome,
                None => return StatusPtr(handle(adopt(held, id, param, kind, generic.into()))),
            }
        }
        Op::Done(done) => settle(held, done, kind, generic.into()),
    };
    if (*param).op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL == 0 {
        tell(outcome.info);
        return at_once(held.0, param, outcome.status, outcome.info);
    }
    let id = held.state().worker.engine().reserve();
    let header = adopt(held, id, param, kind, 0);
    let released = (*header).released;
    publish(header, outcome);
    if released {
        held.state().worker.engine().discard(id);
    }
    StatusPtr(handle(header))
}

/// Ends a receive with no callback. Open MPI looks only at the request that it gave.
#[inline(always)]
unsafe fn at_once(
    worker: &UcpWorker,
    param: Param,
    status: Status,
    info: ucp_tag_recv_info_t,
) -> StatusPtr {
    if let Some(header) = param!(param.request if UCP_OP_ATTR_FIELD_REQUEST).map(header) {
        fill(header, worker, None, param, Kind::TagRecv, 0);
        ((*header).info, (*header).released) = (info, true);
        (*header).status.store(status, Release);
    }
    StatusPtr::of(status)
}

/// What to return for a receive that cannot begin.
#[cold]
pub unsafe fn refuse_receive(worker: *const UcpWorker, param: Param, status: Status) -> StatusPtr {
    at_once(&*worker, param, status, ucp_tag_recv_info_t { sender_tag: 0, length: 0 })
}

/// Lets an operation go on with no handle. Returns its status so far.
pub unsafe fn detach(held: &mut Held<'_>, op: Op, kind: Kind, extra: u64) -> Status {
    match op {
        Op::Done(done) => {
            let kind = if kind == Kind::Detached { Kind::Send } else { kind };
            settle(held, done, kind, extra).status
        }
        Op::Pending(id) => {
            let tail = held.state().worker.engine().tail(id).expect("the request has just begun");
            let header = tail.cast::<Header>();
            fill(header, held.0, Some(id), &mem::zeroed(), kind, extra);
            (*header).released = true;
            UCS_INPROGRESS
        }
    }
}
