//! The calls of `ucp_compat.h` that have a successor, in terms of it.

use crate::abi::*;
use crate::active::{self, Handler, ucp_am_send_nbx};
use crate::datatype::cold;
use crate::endpoint::{Ep, ucp_ep_close_nbx, ucp_ep_flush_nbx};
use crate::memory::Rkey;
use crate::memory_type::need_host;
use crate::one_sided::{self, ucp_atomic_op_nbx, ucp_get_nbx, ucp_put_nbx, ucp_worker_flush_nbx};
use crate::progress::wait;
use crate::request::{self, Kind, ucp_request_check_status, ucp_tag_recv_request_test};
use crate::status::{self, StatusPtr};
use crate::stream::{ucp_stream_recv_nbx, ucp_stream_send_nbx};
use crate::tag::{ucp_tag_msg_recv_nbx, ucp_tag_recv_nbx, ucp_tag_send_nbx, ucp_tag_send_sync_nbx};
use crate::worker::UcpWorker;
use libc::c_void;
use plait::{Buffer, internal};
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

/// Starts a put or a get that only a flush waits for.
#[inline(always)]
unsafe fn implicit(
    ep: *const Ep,
    addr: *mut u8,
    len: usize,
    remote: (u64, *const Rkey),
    writes: bool,
) -> Status {
    if addr.is_null() && len > 0 {
        return UCS_ERR_INVALID_PARAM;
    }
    // It is compiled twice, so that a plain buffer stays in registers.
    macro_rules! start {
        ($buffer:expr) => {{
            let mut held = (*(*ep).worker).hold();
            let op = one_sided::transfer(&mut held, ep, $buffer, remote, writes);
            request::detach(&mut held, op, Kind::Detached, 0)
        }};
    }
    if !internal::may_have_gpu_memory() {
        return start!(Buffer::from_raw_mut(addr, len));
    }
    cold(move || match Buffer::from_memory_mut(addr, len, None) {
        Ok(buffer) => start!(buffer),
        Err(error) => status::of(&error),
    })
}

/// Starts an atomic on a word of `size` bytes, which fetches if there is a `result`.
unsafe fn atomic(
    ep: *const Ep,
    opcode: u32,
    (value, size): (u64, usize),
    result: *mut u8,
    (remote_addr, rkey): (u64, *const Rkey),
    cb: Callback,
) -> StatusPtr {
    let param = ucp_request_param_t {
        reply_buffer: result,
        ..param((size as u64) << UCP_DATATYPE_SHIFT, cb, 0)
    };
    let narrow = value as u32;
    let operand = if size == 4 { (&raw const narrow).cast() } else { (&raw const value).cast() };
    ucp_atomic_op_nbx(
        ep,
        opcode,
        operand,
        1,
        remote_addr,
        rkey,
        &with(param, UCP_OP_ATTR_FIELD_REPLY_BUFFER),
    )
}

/// The blocking atomics of one width.
macro_rules! blocking_atomics {
    ($word:ty: $add:ident, $fadd:ident, $swap:ident, $cswap:ident) => {
        export!(
            fn $add(ep: *const Ep, value: $word, addr: u64, rkey: *const Rkey) -> Status {
                ucp_atomic_post(
                    ep,
                    UCP_ATOMIC_POST_OP_ADD,
                    value.into(),
                    size_of::<$word>(),
                    addr,
                    rkey,
                )
            }

            fn $fadd(
                ep: *const Ep,
                value: $word,
                addr: u64,
                rkey: *const Rkey,
                result: *mut $word,
            ) -> Status {
                fetch(ep, UCP_ATOMIC_OP_ADD, value, (addr, rkey), result)
            }

            fn $swap(
                ep: *const Ep,
                value: $word,
                addr: u64,
                rkey: *const Rkey,
                result: *mut $word,
            ) -> Status {
                fetch(ep, UCP_ATOMIC_OP_SWAP, value, (addr, rkey), result)
            }

            fn $cswap(
                ep: *const Ep,
                expected: $word,
                new: $word,
                addr: u64,
                rkey: *const Rkey,
                result: *mut $word,
            ) -> Status {
                if let Err(error) = need_host(one_sided::REPLY, result.cast()) {
                    return status::of(&error);
                }
                result.write(new);
                fetch(ep, UCP_ATOMIC_OP_CSWAP, expected, (addr, rkey), result)
            }
        );
    };
}

unsafe fn fetch<T: Into<u64>>(
    ep: *const Ep,
    opcode: u32,
    value: T,
    remote: (u64, *const Rkey),
    result: *mut T,
) -> Status {
    wait(
        (*ep).worker,
        atomic(ep, opcode, (value.into(), size_of::<T>()), result.cast(), remote, NO_CALLBACK),
    )
}

blocking_atomics!(u32: ucp_atomic_add32, ucp_atomic_fadd32, ucp_atomic_swap32, ucp_atomic_cswap32);
blocking_atomics!(u64: ucp_atomic_add64, ucp_atomic_fadd64, ucp_atomic_swap64, ucp_atomic_cswap64);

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

    fn ucp_put_nb(
        ep: *const Ep,
        addr: *mut u8,
        len: usize,
        remote_addr: u64,
        rkey: *const Rkey,
        cb: Callback,
    ) -> StatusPtr {
        ucp_put_nbx(ep, addr, len, remote_addr, rkey, &param(BYTES, cb, 0))
    }

    fn ucp_get_nb(
        ep: *const Ep,
        addr: *mut u8,
        len: usize,
        remote_addr: u64,
        rkey: *const Rkey,
        cb: Callback,
    ) -> StatusPtr {
        ucp_get_nbx(ep, addr, len, remote_addr, rkey, &param(BYTES, cb, 0))
    }

    fn ucp_put_nbi(
        ep: *const Ep,
        addr: *mut u8,
        len: usize,
        remote_addr: u64,
        rkey: *const Rkey,
    ) -> Status {
        implicit(ep, addr, len, (remote_addr, rkey), true)
    }

    fn ucp_get_nbi(
        ep: *const Ep,
        addr: *mut u8,
        len: usize,
        remote_addr: u64,
        rkey: *const Rkey,
    ) -> Status {
        implicit(ep, addr, len, (remote_addr, rkey), false)
    }

    fn ucp_put(
        ep: *const Ep,
        addr: *mut u8,
        len: usize,
        remote_addr: u64,
        rkey: *const Rkey,
    ) -> Status {
        wait((*ep).worker, ucp_put_nb(ep, addr, len, remote_addr, rkey, NO_CALLBACK))
    }

    fn ucp_get(
        ep: *const Ep,
        addr: *mut u8,
        len: usize,
        remote_addr: u64,
        rkey: *const Rkey,
    ) -> Status {
        wait((*ep).worker, ucp_get_nb(ep, addr, len, remote_addr, rkey, NO_CALLBACK))
    }

    fn ucp_atomic_post(
        ep: *const Ep,
        opcode: u32,
        value: u64,
        size: usize,
        remote_addr: u64,
        rkey: *const Rkey,
    ) -> Status {
        let opcode = match opcode {
            UCP_ATOMIC_POST_OP_ADD => UCP_ATOMIC_OP_ADD,
            UCP_ATOMIC_POST_OP_AND => UCP_ATOMIC_OP_AND,
            UCP_ATOMIC_POST_OP_OR => UCP_ATOMIC_OP_OR,
            UCP_ATOMIC_POST_OP_XOR => UCP_ATOMIC_OP_XOR,
            _ => return UCS_ERR_INVALID_PARAM,
        };
        let request =
            atomic(ep, opcode, (value, size), ptr::null_mut(), (remote_addr, rkey), NO_CALLBACK);
        request::ucp_request_free(request.0);
        request.status().min(UCS_OK)
    }

    fn ucp_atomic_fetch_nb(
        ep: *const Ep,
        opcode: u32,
        value: u64,
        result: *mut u8,
        size: usize,
        remote_addr: u64,
        rkey: *const Rkey,
        cb: Callback,
    ) -> StatusPtr {
        let opcode = match opcode {
            UCP_ATOMIC_FETCH_OP_FADD => UCP_ATOMIC_OP_ADD,
            UCP_ATOMIC_FETCH_OP_SWAP => UCP_ATOMIC_OP_SWAP,
            UCP_ATOMIC_FETCH_OP_CSWAP => UCP_ATOMIC_OP_CSWAP,
            UCP_ATOMIC_FETCH_OP_FAND => UCP_ATOMIC_OP_AND,
            UCP_ATOMIC_FETCH_OP_FOR => UCP_ATOMIC_OP_OR,
            UCP_ATOMIC_FETCH_OP_FXOR => UCP_ATOMIC_OP_XOR,
            _ => return StatusPtr::of(UCS_ERR_INVALID_PARAM),
        };
        atomic(ep, opcode, (value, size), result, (remote_addr, rkey), cb)
    }
);
