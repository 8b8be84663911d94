//! The puts, gets and atomics of `ucp_compat.h`.

use super::{BYTES, Callback, NO_CALLBACK, param, with};
use crate::abi::*;
use crate::datatype::cold;
use crate::endpoint::Ep;
use crate::memory::Rkey;
use crate::memory_type::need_host;
use crate::one_sided::{self, ucp_atomic_op_nbx, ucp_get_nbx, ucp_put_nbx};
use crate::progress::wait;
use crate::request::{self, Kind};
use crate::status::{self, StatusPtr};
use plait::{Buffer, internal};
use std::ptr;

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
