//! The calls of `ucp_compat.h` that have a successor, in terms of it.

mod one_sided;

use crate::abi::*;
use crate::active::{self, Handler, ucp_am_send_nbx};
use crate::endpoint::{Ep, ucp_ep_close_nbx, ucp_ep_flush_nbx};
use crate::one_sided::ucp_worker_flush_nbx;
use crate::progress::wait;
use crate::request::{ucp_request_check_status, ucp_tag_recv_request_test};
use crate::status::StatusPtr;
use crate::stream::{ucp_stream_recv_nbx, ucp_stream_send_nbx};
use crate::tag::{ucp_tag_msg_recv_nbx, ucp_tag_recv_nbx, ucp_tag_send_nbx, ucp_tag_send_sync_nbx};
use crate::worker::UcpWorker;
use libc::c_void;
use std::{mem, ptr};

type Callback = *const c_void;

const NO_CALLBACK: Callback = ptr::null();
const BYTES: u64 = 1 << UCP_DATATYPE_SHIFT;

#[inline(always)]
unsafe fn param(datatype: u64, cb: Callback, flags: u32) -> ucp_request_param_t {
    let op_attr_mask =
        UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_FLAGS;
    ucp_request_param_t { op_attr_mask, datatype, cb, flags, ..mem::zeroed() }
}

#[inline(always)]
fn with(param: ucp_request_param_t, bit: u32) -> ucp_request_param_t {
    ucp_request_param_t { op_attr_mask: param.op_attr_mask | bit, ..param }
}

#[inline(always)]
unsafe fn in_request(datatype: u64, request: *mut c_void) -> ucp_request_param_t {
    with(
        ucp_request_param_t { request, ..param(datatype, NO_CALLBACK, 0) },
        UCP_OP_ATTR_FIELD_REQUEST,
    )
}

export!(
    fn ucp_request_is_completed(request: *mut c_void) -> i32 {
        (ucp_request_check_status(request) != UCS_INPROGRESS).into()
    }

    fn ucp_request_test(request: *mut c_void, info: *mut ucp_tag_recv_info_t) -> Status {
        ucp_tag_recv_request_test(request, info)
    }

    /// The header says that this always gives NULL.
    fn ucp_request_alloc(_worker: *const UcpWorker) -> *mut c_void {
        ptr::null_mut()
    }

    fn ucp_ep_close_nb(ep: *mut Ep, mode: u32) -> StatusPtr {
        let flags = if mode == UCP_EP_CLOSE_MODE_FORCE { UCP_EP_CLOSE_FLAG_FORCE } else { 0 };
        ucp_ep_close_nbx(ep, &param(BYTES, NO_CALLBACK, flags))
    }

    fn ucp_disconnect_nb(ep: *mut Ep) -> StatusPtr {
        ucp_ep_close_nbx(ep, &param(BYTES, NO_CALLBACK, 0))
    }

    fn ucp_ep_destroy(ep: *mut Ep) {
        wait((*ep).worker, ucp_disconnect_nb(ep));
    }

    fn ucp_ep_flush_nb(ep: *const Ep, _flags: u32, cb: Callback) -> StatusPtr {
        ucp_ep_flush_nbx(ep, &param(BYTES, cb, 0))
    }

    fn ucp_ep_flush(ep: *const Ep) -> Status {
        wait((*ep).worker, ucp_ep_flush_nb(ep, 0, NO_CALLBACK))
    }

    fn ucp_worker_flush_nb(worker: *const UcpWorker, _flags: u32, cb: Callback) -> StatusPtr {
        ucp_worker_flush_nbx(worker, &param(BYTES, cb, 0))
    }

    fn ucp_worker_flush(worker: *const UcpWorker) -> Status {
        wait(worker, ucp_worker_flush_nb(worker, 0, NO_CALLBACK))
    }

    fn ucp_tag_send_nb(
        ep: *const Ep,
        addr: *mut u8,
        count: usize,
        datatype: u64,
        tag: u64,
        cb: Callback,
    ) -> StatusPtr {
        ucp_tag_send_nbx(ep, addr, count, tag, &param(datatype, cb, 0))
    }

    fn ucp_tag_send_nbr(
        ep: *const Ep,
        addr: *mut u8,
        count: usize,
        datatype: u64,
        tag: u64,
        request: *mut c_void,
    ) -> Status {
        ucp_tag_send_nbx(ep, addr, count, tag, &in_request(datatype, request)).status()
    }

    fn ucp_tag_send_sync_nb(
        ep: *const Ep,
        addr: *mut u8,
        count: usize,
        datatype: u64,
        tag: u64,
        cb: Callback,
    ) -> StatusPtr {
        ucp_tag_send_sync_nbx(
            ep,
            addr,
            count,
            tag,
            &with(param(datatype, cb, 0), UCP_OP_ATTR_FLAG_NO_IMM_CMPL),
        )
    }

    fn ucp_tag_recv_nb(
        worker: *const UcpWorker,
        addr: *mut u8,
        count: usize,
        datatype: u64,
        tag: u64,
        mask: u64,
        cb: Callback,
    ) -> StatusPtr {
        ucp_tag_recv_nbx(
            worker,
            addr,
            count,
            tag,
            mask,
            &with(param(datatype, cb, 0), UCP_OP_ATTR_FLAG_NO_IMM_CMPL),
        )
    }

    fn ucp_tag_recv_nbr(
        worker: *const UcpWorker,
        addr: *mut u8,
        count: usize,
        datatype: u64,
        tag: u64,
        mask: u64,
        request: *mut c_void,
    ) -> Status {
        let param = with(in_request(datatype, request), UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
        ucp_tag_recv_nbx(worker, addr, count, tag, mask, &param).status().min(UCS_OK)
    }

    fn ucp_tag_msg_recv_nb(
        worker: *const UcpWorker,
        addr: *mut u8,
        count: usize,
        datatype: u64,
        message: *const c_void,
        cb: Callback,
    ) -> StatusPtr {
        ucp_tag_msg_recv_nbx(
            worker,
            addr,
            count,
            message,
            &with(param(datatype, cb, 0), UCP_OP_ATTR_FLAG_NO_IMM_CMPL),
        )
    }

    fn ucp_worker_set_am_handler(
        worker: *const UcpWorker,
        id: u16,
        run: Option<AmCallback>,
        arg: *mut c_void,
        _flags: u32,
    ) -> Status {
        active::set_handler(worker, id, run.map_or(Handler::None, |run| Handler::Legacy(run, arg)))
    }

    fn ucp_am_send_nb(
        ep: *const Ep,
        id: u16,
        addr: *mut u8,
        count: usize,
        datatype: u64,
        cb: Callback,
        flags: u32,
    ) -> StatusPtr {
        let flags = flags & UCP_AM_SEND_FLAG_REPLY | UCP_AM_SEND_FLAG_EAGER;
        ucp_am_send_nbx(ep, id.into(), ptr::null(), 0, addr, count, &param(datatype, cb, flags))
    }

    fn ucp_stream_send_nb(
        ep: *const Ep,
        addr: *mut u8,
        count: usize,
        datatype: u64,
        cb: Callback,
        flags: u32,
    ) -> StatusPtr {
        ucp_stream_send_nbx(ep, addr, count, &param(datatype, cb, flags))
    }

    fn ucp_stream_recv_nb(
        ep: *const Ep,
        addr: *mut u8,
        count: usize,
        datatype: u64,
        cb: Callback,
        length: *mut usize,
        flags: u32,
    ) -> StatusPtr {
        ucp_stream_recv_nbx(ep, addr, count, length, &param(datatype, cb, flags))
    }
);
