//! Active messages. The engine's id carries UCP's 16-bit id and two flags.

use crate::abi::*;
use crate::datatype::{self, shortcut, with_buffer};
use crate::descriptor::{Data, Descriptor};
use crate::endpoint::Ep;
use crate::memory_type;
use crate::request::{self, Kind, Param, param};
use crate::status::{self, StatusPtr};
use crate::worker::{Held, State, UcpWorker};
use libc::c_void;
use plait::{Buffer, Delivery, Endpoint, MAX_HEADER, Op};
use plait_base::error;
use plait_protocol::wire::MAX_EAGER;
use std::ptr::{self, NonNull};
use std::slice;

/// The handler gets the endpoint to reply on.
const REPLY: u32 = 1 << 16;
/// The handler gets the payload, even if that is too long to come with the message.
const WHOLE: u32 = 1 << 17;

#[derive(Clone, Copy, Default)]
pub enum Handler {
    #[default]
    None,
    Legacy(AmCallback, *mut c_void),
    Current(AmRecvCallback, *mut c_void),
}

pub unsafe fn set_handler(worker: *const UcpWorker, id: u16, handler: Handler) -> Status {
    let (mut held, id) = ((*worker).hold_quietly(), usize::from(id));
    let handlers = &mut held.state().handlers;
    handlers.resize(handlers.len().max(id + 1), Handler::None);
    handlers[id] = handler;
    UCS_OK
}

/// Runs the handler of the next event, if that is an active message. Returns whether it was.
#[inline(always)]
pub unsafe fn deliver_next(held: &mut Held<'_>) -> bool {
    let State { worker, descriptors, .. } = held.state();
    let Some(message) = worker.next_active() else { return false };
    let origin = (message.id(), message.sender());
    match descriptors.copy_small(&message) {
        Some(data) => handle(held, data, origin, false),
        None => descriptors.describe(message).into_iter().for_each(|data| arrived(held, data)),
    }
    true
}

#[inline(never)]
unsafe fn arrived(held: &mut Held<'_>, data: Data) {
    if let Descriptor { origin: Some(origin), waiting, .. } = *data.descriptor() {
        handle(held, data, origin, waiting.is_some());
    }
}

/// Runs the handler of a message, or first fetches the payload that it must be given.
#[inline(always)]
unsafe fn handle(held: &mut Held<'_>, data: Data, (id, sender): (u32, Endpoint), waits: bool) {
    let (descriptor, ours, state) = (data.descriptor(), held.0, held.state());
    let handler = state.handlers.get(usize::from(id as u16)).copied().unwrap_or_default();
    let len = (*descriptor).len;
    if waits && (id & WHOLE != 0 || matches!(handler, Handler::Legacy(..))) {
        return fetch_whole(held, data);
    }
    let reply_ep =
        if id & REPLY == 0 { ptr::null_mut() } else { state.endpoints.for_reply(ours, sender) };
    (*descriptor).in_handler = true;
    let status = match handler {
        Handler::None => unhandled(id as u16),
        Handler::Legacy(run, arg) => {
            run(arg, data.0.as_ptr(), len, reply_ep, UCP_CB_PARAM_FLAG_DATA)
        }
        Handler::Current(run, arg) => {
            let place = if waits { UCP_AM_RECV_ATTR_FLAG_RNDV } else { UCP_AM_RECV_ATTR_FLAG_DATA };
            let reply = if reply_ep.is_null() { 0 } else { UCP_AM_RECV_ATTR_FIELD_REPLY_EP };
            let param = ucp_am_recv_param_t { recv_attr: place | reply, reply_ep };
            run(arg, data.header(), (*descriptor).header_len, data.0.as_ptr(), len, &param)
        }
    };
    (*descriptor).in_handler = false;
    if status != UCS_INPROGRESS || (*descriptor).given_back {
        match waits {
            true => give_back(held.state(), data),
            false => held.state().descriptors.give(data),
        }
    }
}

#[cold]
fn unhandled(id: u16) -> Status {
    plait_base::log!(WARN, "an active message is dropped, since its id {id} has no handler");
    UCS_OK
}

#[cold]
unsafe fn fetch_whole(held: &mut Held<'_>, notice: Data) {
    let (descriptor, state) = (&mut *notice.descriptor(), held.state());
    let Some(data) = state.descriptors.take(descriptor.len, descriptor.header_len) else {
        plait_base::log!(
            ERROR,
            "there is no memory for an active message of {} bytes",
            descriptor.len
        );
        return give_back(state, notice);
    };
    data.header().copy_from(notice.header(), descriptor.header_len);
    (*data.descriptor()).origin = descriptor.origin;
    let room = Buffer::from_raw_mut(data.0.as_ptr(), descriptor.len);
    let op = descriptor.waiting.take().map(|message| state.worker.fetch(message, room));
    give_back(state, notice);
    if let Some(op) = op {
        request::detach(held, op, Kind::AmFetch, data.0.as_ptr().expose_provenance() as u64);
    }
}

/// Goes on with a message whose payload [`fetch_whole`] asked for.
pub unsafe fn fetched(held: &mut Held<'_>, data: u64, status: Status) {
    match NonNull::new(ptr::with_exposed_provenance_mut(data as usize)).map(Data) {
        Some(data) if status == UCS_OK => arrived(held, data),
        Some(data) => give_back(held.state(), data),
        None => {}
    }
}

/// Takes back a message's data: at once, or when its handler returns.
#[inline(always)]
unsafe fn give_back(state: &mut State, data: Data) {
    let descriptor = &mut *data.descriptor();
    if let Some(message) = descriptor.waiting.take() {
        _ = state.worker.decline(message);
    }
    descriptor.given_back = true;
    if !descriptor.in_handler {
        state.descriptors.give(data);
    }
}

#[cold]
fn bad_send(id: u32, flags: u32) -> StatusPtr {
    let why = "the id is past 65535, the header is NULL, or it is to be both eager and rendezvous";
    StatusPtr::of(status::of(&error!(
        InvalidInput,
        "active message {id} with flags {flags:#x}: {why}"
    )))
}

/// Sends a short message, if nothing is unusual.
#[inline(always)]
unsafe fn send_at_once(
    ep: *const Ep,
    id: u32,
    (header, header_len): (*const u8, usize),
    addr: *mut u8,
    count: usize,
    param: Param,
) -> Option<()> {
    // A message that is only a header may have no payload's address.
    let addr = if count == 0 { ptr::dangling_mut() } else { addr };
    let len = datatype::usual_len(param, addr, count, UCP_OP_ATTR_FLAG_NO_IMM_CMPL)?;
    let flags = param!(param.flags if UCP_OP_ATTR_FIELD_FLAGS).unwrap_or(0);
    if flags & UCP_AM_SEND_FLAG_RNDV != 0 || id > u16::MAX.into() || header_len > MAX_HEADER {
        return None;
    }
    let header = match header_len {
        0 => &[],
        _ => slice::from_raw_parts(NonNull::new(header.cast_mut())?.as_ptr(), header_len),
    };
    let id = if flags & UCP_AM_SEND_FLAG_REPLY != 0 { id | REPLY } else { id };
    let mut held = (*(*ep).worker).hold_if_awake()?;
    let state = held.state();
    let sent = state.worker.engine().try_am_send((*ep).endpoint, id, header, addr, len);
    sent.then(|| state.tally.send(len))
}

#[inline(never)]
unsafe fn send(
    ep: *const Ep,
    id: u32,
    (header, header_len): (*const u8, usize),
    addr: *mut u8,
    count: usize,
    param: Param,
) -> StatusPtr {
    let flags = param!(param.flags if UCP_OP_ATTR_FIELD_FLAGS).unwrap_or(0);
    let (eager, announced) =
        (flags & UCP_AM_SEND_FLAG_EAGER != 0, flags & UCP_AM_SEND_FLAG_RNDV != 0);
    if id > u16::MAX.into() || eager && announced || header.is_null() && header_len > 0 {
        return bad_send(id, flags);
    }
    if header_len > 0
        && !memory_type::is_host(param)
        && let Err(error) = memory_type::need_host("an active message's header", header)
    {
        return StatusPtr::of(status::of(&error));
    }
    // One byte past the limit is enough for the engine to refuse it.
    let header_len = header_len.min(MAX_HEADER + 1);
    let header = if header_len == 0 { &[] } else { slice::from_raw_parts(header, header_len) };
    let reply = if flags & UCP_AM_SEND_FLAG_REPLY != 0 { REPLY } else { 0 };
    with_buffer!((*ep).worker, param, addr, count, false, StatusPtr::of, |buffer| {
        if request::is_too_long_to_hurry(param, if announced { usize::MAX } else { buffer.len() }) {
            return StatusPtr::of(UCS_ERR_NO_RESOURCE);
        }
        // Only a payload can wait at the sender, so an empty one is always there.
        let (id, delivery) = match buffer.len() {
            0 => (id | reply, Delivery::Eager),
            1..=MAX_EAGER if eager => (id | reply, Delivery::Eager),
            _ if eager => (id | reply | WHOLE, Delivery::Rendezvous),
            _ if announced => (id | reply, Delivery::Rendezvous),
            _ => (id | reply, Delivery::Auto),
        };
        let mut held = (*(*ep).worker).hold();
        let state = held.state();
        state.tally.send(buffer.len());
        let op = state.worker.am_send_with((*ep).endpoint, id, header, buffer, delivery);
        request::of_send(&mut held, op, param, Kind::AmSend, 0)
    })
}

export!(
    fn ucp_worker_set_am_recv_handler(
        worker: *const UcpWorker,
        param: *const ucp_am_handler_param_t,
    ) -> Status {
        let id =
            given!(param.id if UCP_AM_HANDLER_PARAM_FIELD_ID).and_then(|id| id.try_into().ok());
        let (Some(id), Some(run)) = (id, given!(param.cb if UCP_AM_HANDLER_PARAM_FIELD_CB)) else {
            return status::of(&error!(
                InvalidInput,
                "a handler needs a callback and an id up to 65535"
            ));
        };
        let arg = given!(param.arg if UCP_AM_HANDLER_PARAM_FIELD_ARG).unwrap_or_default();
        set_handler(worker, id, run.map_or(Handler::None, |run| Handler::Current(run, arg)))
    }

    fn ucp_am_send_nbx(
        ep: *const Ep,
        id: u32,
        header: *const u8,
        header_len: usize,
        addr: *mut u8,
        count: usize,
        param: Param,
    ) -> StatusPtr {
        shortcut!(
            memory_type::is_host(param),
            send_at_once(ep, id, (header, header_len), addr, count, param)
                .map(|()| StatusPtr::of(UCS_OK)),
            send(ep, id, (header, header_len), addr, count, param)
        )
    }

    fn ucp_am_recv_data_nbx(
        worker: *const UcpWorker,
        data: *mut u8,
        addr: *mut u8,
        count: usize,
        param: Param,
    ) -> StatusPtr {
        let mut held = (*worker).hold();
        let Some(data) = NonNull::new(data).map(Data).filter(|it| !(*it.descriptor()).given_back)
        else {
            return StatusPtr::of(UCS_ERR_INVALID_PARAM);
        };
        let buffer = match datatype::plain_len(param, addr, count) {
            Some(len) => Ok(Buffer::from_raw_mut(addr, len)),
            None => datatype::other(param, addr, count, true),
        };
        let (descriptor, state) = (&mut *data.descriptor(), held.state());
        let op = buffer.map(|buffer| match descriptor.waiting.take() {
            Some(message) => state.worker.fetch(message, buffer),
            None => {
                let engine = state.worker.engine();
                let op =
                    engine.fill(buffer, slice::from_raw_parts(data.0.as_ptr(), descriptor.len));
                // In UCX data that is here is received within the call, on a GPU too.
                op.pending().and_then(|id| engine.take_copied(id)).map_or(op, Op::Done)
            }
        });
        give_back(state, data);
        match op {
            Err(error) => StatusPtr::of(status::of(&error)),
            Ok(op) => request::of_receive(
                &mut held,
                op,
                param,
                Kind::DataRecv,
                datatype::is_generic(param),
                |info| {
                    if let Some(out) = param!(param.recv_info if UCP_OP_ATTR_FIELD_RECV_INFO)
                        .filter(|it| !it.is_null())
                    {
                        out.cast::<usize>().write(info.length);
                    }
                },
            ),
        }
    }

    fn ucp_am_data_release(worker: *const UcpWorker, data: *mut u8) {
        if let Some(data) = NonNull::new(data) {
            give_back((*worker).hold().state(), Data(data));
        }
    }
);
