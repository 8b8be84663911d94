//! Tagged messages.

use crate::abi::*;
use crate::datatype::{self, shortcut, with_buffer};
use crate::endpoint::Ep;
use crate::memory_type::is_host;
use crate::request::{self, Kind, Param, param};
use crate::status::StatusPtr;
use crate::worker::{Held, UcpWorker};
use libc::c_void;
use plait::{Filter, Message, Op, Worker};
use std::ptr;

/// Sends a short message, if nothing is unusual.
#[inline(always)]
unsafe fn send_at_once(
    ep: *const Ep,
    addr: *mut u8,
    count: usize,
    tag: u64,
    param: Param,
) -> Option<()> {
    let len = datatype::usual_len(param, addr, count, UCP_OP_ATTR_FLAG_NO_IMM_CMPL)?;
    let mut held = (*(*ep).worker).hold_if_awake()?;
    let state = held.state();
    state
        .worker
        .engine()
        .try_tag_send((*ep).endpoint, tag, addr, len)
        .then(|| state.tally.send(len))
}

#[inline(never)]
unsafe fn send(
    ep: *const Ep,
    addr: *mut u8,
    count: usize,
    tag: u64,
    param: Param,
    sync: bool,
) -> StatusPtr {
    with_buffer!((*ep).worker, param, addr, count, false, StatusPtr::of, |buffer| {
        if request::is_too_long_to_hurry(param, if sync { usize::MAX } else { buffer.len() }) {
            return StatusPtr::of(UCS_ERR_NO_RESOURCE);
        }
        let (mut held, to) = ((*(*ep).worker).hold(), (*ep).endpoint);
        let state = held.state();
        state.tally.send(buffer.len());
        let op = match sync {
            true => state.worker.tag_send_sync(to, tag, buffer),
            false => state.worker.tag_send(to, tag, buffer),
        };
        if (*ep).is_own && op.pending().is_some() {
            state.awaits_itself = true;
            settle_own(&mut state.worker);
        }
        request::of_send(&mut held, op, param, Kind::Send, 0)
    })
}

/// Takes a rendezvous of a worker with itself to its end. In UCX such a message moves within the
/// call that matches it, and programs have come to rely on that.
#[cold]
fn settle_own(worker: &mut Worker) {
    const STEPS: usize = 4;
    (0..STEPS).for_each(|_| worker.progress_aside());
}

#[inline(always)]
unsafe fn received(held: &mut Held<'_>, op: Op, param: Param) -> StatusPtr {
    let state = held.state();
    if state.awaits_itself && op.pending().is_some_and(|id| state.worker.engine().is_filling(id)) {
        settle_own(&mut state.worker);
    }
    request::of_receive(held, op, param, Kind::TagRecv, datatype::is_generic(param), |info| {
        if let Some(out) =
            param!(param.recv_info if UCP_OP_ATTR_FIELD_RECV_INFO).filter(|it| !it.is_null())
        {
            out.cast::<ucp_tag_recv_info_t>().write(info);
        }
    })
}

/// Posts a receive, if no message waits and nothing is unusual.
#[inline(always)]
unsafe fn post(
    worker: *const UcpWorker,
    addr: *mut u8,
    count: usize,
    wanted: (u64, u64),
    param: Param,
) -> Option<StatusPtr> {
    let len = datatype::usual_len(param, addr, count, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)?;
    let mut held = (*worker).hold_if_awake()?;
    let request = held.state().worker.engine().try_post(wanted, addr, len)?;
    Some(request::adopt_at(&mut held, request, param, Kind::TagRecv, 0))
}

#[inline(never)]
unsafe fn receive(
    worker: *const UcpWorker,
    addr: *mut u8,
    count: usize,
    tag: u64,
    mask: u64,
    param: Param,
) -> StatusPtr {
    let refuse = move |status| request::refuse_receive(worker, param, status);
    with_buffer!(worker, param, addr, count, true, refuse, |buffer| {
        let mut held = (*worker).hold();
        let op = held.state().worker.tag_recv(Filter::masked(tag, mask), buffer);
        received(&mut held, op, param)
    })
}

export!(
    fn ucp_tag_send_nbx(
        ep: *const Ep,
        addr: *mut u8,
        count: usize,
        tag: u64,
        param: Param,
    ) -> StatusPtr {
        shortcut!(
            is_host(param),
            send_at_once(ep, addr, count, tag, param).map(|()| StatusPtr::of(UCS_OK)),
            send(ep, addr, count, tag, param, false)
        )
    }

    fn ucp_tag_send_sync_nbx(
        ep: *const Ep,
        addr: *mut u8,
        count: usize,
        tag: u64,
        param: Param,
    ) -> StatusPtr {
        send(ep, addr, count, tag, param, true)
    }

    fn ucp_tag_recv_nbx(
        worker: *const UcpWorker,
        addr: *mut u8,
        count: usize,
        tag: u64,
        mask: u64,
        param: Param,
    ) -> StatusPtr {
        shortcut!(
            is_host(param),
            post(worker, addr, count, (tag, mask), param),
            receive(worker, addr, count, tag, mask, param)
        )
    }

    /// The handle of a message that is removed is the engine's. Any other is only not null.
    fn ucp_tag_probe_nb(
        worker: *const UcpWorker,
        tag: u64,
        mask: u64,
        remove: i32,
        info: *mut ucp_tag_recv_info_t,
    ) -> *mut c_void {
        let (mut held, filter) = ((*worker).hold_quietly(), Filter::masked(tag, mask));
        let worker = &mut held.state().worker;
        let found = match remove {
            0 => worker.try_probe(filter).map(|found| found.map(|envelope| (1, envelope))),
            _ => worker
                .try_claim(filter)
                .map(|found| found.map(|(it, envelope)| (it.to_bits(), envelope))),
        };
        let Ok(Some((handle, envelope))) = found else { return ptr::null_mut() };
        if !info.is_null() {
            info.write(ucp_tag_recv_info_t { sender_tag: envelope.tag, length: envelope.len });
        }
        ptr::without_provenance_mut(handle as usize)
    }

    fn ucp_tag_msg_recv_nbx(
        worker: *const UcpWorker,
        addr: *mut u8,
        count: usize,
        message: *const c_void,
        param: Param,
    ) -> StatusPtr {
        let refuse = move |status| request::refuse_receive(worker, param, status);
        let Some(message) = Message::from_bits(message.addr() as u64) else {
            return refuse(UCS_ERR_INVALID_PARAM);
        };
        with_buffer!(worker, param, addr, count, true, refuse, |buffer| {
            let mut held = (*worker).hold();
            let op = held.state().worker.fetch(message, buffer);
            received(&mut held, op, param)
        })
    }
);
