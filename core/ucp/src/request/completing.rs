//! The end of a request: what is left to do after the engine, its status, and its callback.

use super::{Header, Kind, handle};
use crate::abi::*;
use crate::worker::Held;
use crate::{active, datatype, endpoint, status};
use libc::c_void;
use plait::{Completion, Endpoint, Error, ErrorKind};
use std::sync::atomic::Ordering::Release;
use std::{mem, ptr};

#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub status: Status,
    pub info: ucp_tag_recv_info_t,
}

/// Does what is left of an operation once the engine is done with it.
#[inline(always)]
pub(super) unsafe fn settle(
    held: &mut Held<'_>,
    done: Completion,
    kind: Kind,
    extra: u64,
) -> Outcome {
    let info = ucp_tag_recv_info_t { sender_tag: done.tag(), length: done.message_len() };
    let endpoint = done.endpoint();
    let (error, buffer) = done.into_parts();
    let status = error.map_or(UCS_OK, |error| failure(error, kind));
    let status = match kind {
        // Such are sends and plain receives. A jump by kind would cost them more than this test.
        _ if extra == 0 && kind.is_transfer() => status,
        Kind::Send | Kind::AmSend | Kind::Detached => status,
        Kind::Get | Kind::TagRecv | Kind::DataRecv => datatype::unpack(buffer, status),
        Kind::Fetch32 | Kind::Fetch64 => {
            let reply = ptr::with_exposed_provenance_mut::<u8>(extra as usize);
            match (status, kind) {
                (UCS_OK, Kind::Fetch32) => {
                    reply.cast::<u32>().write_unaligned(info.sender_tag as u32)
                }
                (UCS_OK, _) => reply.cast::<u64>().write_unaligned(info.sender_tag),
                _ => {}
            }
            status
        }
        _ => settle_rare(held, status, kind, extra, endpoint),
    };
    Outcome { status, info }
}

#[inline(never)]
unsafe fn settle_rare(
    held: &mut Held<'_>,
    status: Status,
    kind: Kind,
    extra: u64,
    endpoint: Option<Endpoint>,
) -> Status {
    let refused = &mut held.state().refused;
    let was_refused = match (kind, endpoint) {
        // It may be tried again.
        (Kind::Flush, _) if status == UCS_ERR_CANCELED => false,
        (Kind::Flush, None) => !mem::take(refused).is_empty(),
        (Kind::Flush | Kind::Close | Kind::LenientClose, Some(endpoint)) => {
            refused.remove(&endpoint)
        }
        _ => false,
    };
    let status = if was_refused && status == UCS_OK { UCS_ERR_INVALID_ADDR } else { status };
    match kind {
        Kind::Close | Kind::LenientClose => endpoint::finish_close(held, extra),
        Kind::Closing => held.state().closing -= 1,
        Kind::AmFetch => active::fetched(held, extra, status),
        _ => {}
    }
    status
}

#[cold]
fn failure(error: Error, kind: Kind) -> Status {
    match (kind, error.kind()) {
        // In UCX a handler may drop a message, and its sender sees success.
        (Kind::AmSend, _) if error == plait_protocol::declined() => UCS_OK,
        (Kind::Close | Kind::LenientClose, ErrorKind::Closed) | (Kind::Closing, _) => UCS_OK,
        (Kind::LenientClose, kind) if kind != ErrorKind::AccessDenied => UCS_OK,
        (Kind::TagRecv | Kind::DataRecv, _) if error == plait_protocol::closed() => {
            UCS_ERR_CANCELED
        }
        _ => status::of(&error),
    }
}

/// Sets a request's status, and runs its callback.
#[inline(always)]
pub(super) unsafe fn publish(header: *mut Header, Outcome { status, info }: Outcome) {
    type Sent = unsafe extern "C" fn(*mut c_void, Status, *mut c_void);
    type Tagged =
        unsafe extern "C" fn(*mut c_void, Status, *const ucp_tag_recv_info_t, *mut c_void);
    type Received = unsafe extern "C" fn(*mut c_void, Status, usize, *mut c_void);
    let (callback, data, kind) = ((*header).callback, (*header).user_data, (*header).kind);
    (*header).info = info;
    (*header).status.store(status, Release);
    // A legacy callback lacks only the last argument, which the calling convention lets it ignore.
    let request = handle(header);
    match kind {
        _ if callback.is_null() => {}
        Kind::TagRecv => {
            mem::transmute::<*const c_void, Tagged>(callback)(request, status, &info, data)
        }
        Kind::DataRecv => {
            mem::transmute::<*const c_void, Received>(callback)(request, status, info.length, data);
        }
        _ => mem::transmute::<*const c_void, Sent>(callback)(request, status, data),
    }
}

#[inline(always)]
fn header_of(tail: *mut u8, user_data: u64) -> *mut Header {
    match user_data {
        0 => tail.cast(),
        external => ptr::with_exposed_provenance_mut(external as usize),
    }
}

/// Completes the request of the engine's next completion, of which there is one.
#[inline(always)]
pub unsafe fn complete_next(held: &mut Held<'_>) {
    #[inline(never)]
    unsafe fn in_general(held: &mut Held<'_>) {
        if let Some((tail, done)) = held.state().worker.engine().report_next() {
            complete(held, tail, done);
        }
    }
    let plain = |tail, user_data| {
        let header = header_of(tail, user_data);
        (*header).kind.is_transfer().then_some((tail, header))
    };
    match held.state().worker.engine().try_report(plain) {
        Some(((tail, header), sender_tag, length)) => {
            let info = ucp_tag_recv_info_t { sender_tag, length };
            conclude(held, tail, header, Outcome { status: UCS_OK, info });
        }
        None => in_general(held),
    }
}

/// Completes the request of an engine request that has been reported.
pub unsafe fn complete(held: &mut Held<'_>, tail: *mut u8, done: Completion) {
    let (header, endpoint) = (header_of(tail, done.user_data()), done.endpoint());
    let outcome = settle(held, done, (*header).kind, (*header).extra);
    if outcome.status == UCS_ERR_INVALID_ADDR && header == tail.cast() {
        keep_refusal(held, header, endpoint);
    }
    conclude(held, tail, header, outcome);
}

#[inline(always)]
unsafe fn conclude(held: &mut Held<'_>, tail: *mut u8, header: *mut Header, outcome: Outcome) {
    let released = (*header).released;
    publish(header, outcome);
    if released {
        held.state().worker.engine().discard_at(tail);
    }
}

/// Leaves a refusal to the next flush, if the program has let go of the operation.
#[cold]
unsafe fn keep_refusal(held: &mut Held<'_>, header: *const Header, endpoint: Option<Endpoint>) {
    let is_close = matches!((*header).kind, Kind::Close | Kind::LenientClose | Kind::Closing);
    if (*header).released && (*header).callback.is_null() && !is_close {
        held.state().refused.extend(endpoint);
    }
}

/// Whether an engine request is a close that goes on in the background.
pub unsafe fn is_closing(tail: *mut u8, done: &Completion) -> bool {
    done.user_data() == 0 && (*tail.cast::<Header>()).kind == Kind::Closing
}
