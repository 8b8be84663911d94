//! The data path, which C has as inline functions: each is one call through a driver's pointer.

use crate::types::*;
use std::ffi::{c_int, c_void};

/// Calls through the table of the object's context, in which the library leaves no gap.
macro_rules! context_calls {
    ($($name:ident = $slot:ident($object:ident: $kind:ty $(, $arg:ident: $type:ty)*);)*) => {$(
        #[doc = concat!("See ", stringify!($name), "(3).")]
        ///
        /// # Safety
        /// The queue is alive, and the other arguments are as the manual page asks.
        #[inline(always)]
        pub unsafe fn $name($object: *mut $kind $(, $arg: $type)*) -> c_int {
            // SAFETY: a live queue has an open context, where an operation that the driver lacks
            // is a function that fails.
            unsafe { (*(*$object).context).ops.$slot.unwrap_unchecked()($object $(, $arg)*) }
        }
    )*};
}

context_calls! {
    ibv_poll_cq = poll_cq(cq: ibv_cq, entries: c_int, wc: *mut ibv_wc);
    ibv_req_notify_cq = req_notify_cq(cq: ibv_cq, solicited_only: c_int);
    ibv_post_send = post_send(qp: ibv_qp, wr: *mut ibv_send_wr, bad: *mut *mut ibv_send_wr);
    ibv_post_recv = post_recv(qp: ibv_qp, wr: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr);
    ibv_post_srq_recv =
        post_srq_recv(srq: ibv_srq, wr: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr);
}

/// Calls through an extended queue pair, which has only those that it was created for.
macro_rules! builder_calls {
    ($($name:ident = $slot:ident($($arg:ident: $type:ty),*) $(-> $out:ty)?;)*) => {$(
        /// See ibv_wr_post(3).
        ///
        /// # Safety
        /// The queue pair is alive, its type and `send_ops_flags` allow this call, and calls come
        /// in the order that the manual page asks.
        #[inline(always)]
        pub unsafe fn $name(qp: *mut ibv_qp_ex $(, $arg: $type)*) $(-> $out)? {
            // SAFETY: the driver filled in every call that the queue pair was created for.
            unsafe { (*qp).$slot.unwrap_unchecked()(qp $(, $arg)*) }
        }
    )*};
}

builder_calls! {
    ibv_wr_start = wr_start();
    ibv_wr_complete = wr_complete() -> c_int;
    ibv_wr_abort = wr_abort();
    ibv_wr_send = wr_send();
    ibv_wr_send_imm = wr_send_imm(imm_data: __be32);
    ibv_wr_rdma_read = wr_rdma_read(rkey: u32, remote_addr: u64);
    ibv_wr_rdma_write = wr_rdma_write(rkey: u32, remote_addr: u64);
    ibv_wr_atomic_fetch_add = wr_atomic_fetch_add(rkey: u32, remote_addr: u64, add: u64);
    ibv_wr_atomic_cmp_swp = wr_atomic_cmp_swp(rkey: u32, remote_addr: u64, compare: u64, swap: u64);
    ibv_wr_set_sge = wr_set_sge(lkey: u32, addr: u64, length: u32);
    ibv_wr_set_sge_list = wr_set_sge_list(count: usize, list: *const ibv_sge);
    ibv_wr_set_inline_data = wr_set_inline_data(addr: *mut c_void, length: usize);
    ibv_wr_set_inline_data_list = wr_set_inline_data_list(count: usize, list: *const ibv_data_buf);
    ibv_wr_set_ud_addr = wr_set_ud_addr(ah: *mut ibv_ah, remote_qpn: u32, remote_qkey: u32);
}
