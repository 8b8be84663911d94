//! Requests. A handle points just past a [`Header`]: in the tail of an engine request, where the
//! program's own bytes follow, or in memory that the program gave.

mod calls;
mod completing;
mod starting;

pub use calls::*;
pub use completing::{complete, complete_next, is_closing};
pub use starting::*;

use crate::abi::*;
use crate::worker::UcpWorker;
use libc::c_void;
use plait::RequestId;
use std::mem;
use std::sync::atomic::AtomicI8;

/// The longest description of a request.
pub const DEBUG_BYTES: usize = 64;

pub type Param = *const ucp_request_param_t;

/// A field of an operation's parameters, if their mask names it.
macro_rules! param {
    ($param:ident . $field:ident if $bit:expr) => {
        if (*$param).op_attr_mask & $bit != 0 { Some((*$param).$field) } else { None }
    };
}
pub(crate) use param;

/// A copy of the common parameters, without a flag that an operation cannot honour.
pub unsafe fn without(param: Param, flag: u32) -> ucp_request_param_t {
    ucp_request_param_t {
        op_attr_mask: (*param).op_attr_mask & !flag,
        flags: param!(param.flags if UCP_OP_ATTR_FIELD_FLAGS).unwrap_or(0),
        request: param!(param.request if UCP_OP_ATTR_FIELD_REQUEST).unwrap_or_default(),
        cb: param!(param.cb if UCP_OP_ATTR_FIELD_CALLBACK).unwrap_or_default(),
        user_data: param!(param.user_data if UCP_OP_ATTR_FIELD_USER_DATA).unwrap_or_default(),
        ..mem::zeroed()
    }
}

/// What an operation is, which decides its callback's type and what its completion needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    Send,
    AmSend,
    /// For these three, `extra` is 1 if the datatype is generic.
    Get,
    TagRecv,
    DataRecv,
    /// `extra` is the reply buffer.
    Fetch32,
    Fetch64,
    Flush,
    /// The flush that a close begins with. `extra` is the endpoint. A lenient one ignores a dead
    /// peer.
    Close,
    LenientClose,
    /// The rest have no handle. This is a close that goes on in the background.
    Closing,
    Detached,
    /// The fetch of an active message that its handler must get whole. `extra` is its descriptor.
    AmFetch,
}

impl Kind {
    /// Whether nothing is left to do once its bytes have moved, unless its datatype is generic.
    #[inline(always)]
    fn is_transfer(self) -> bool {
        self as u8 <= Self::DataRecv as u8
    }
}

#[repr(C, align(8))]
pub struct Header {
    worker: *const UcpWorker,
    id: Option<RequestId>,
    callback: *const c_void,
    user_data: *mut c_void,
    extra: u64,
    info: ucp_tag_recv_info_t,
    /// Other threads poll it, and may reuse the program's memory as soon as it is final.
    status: AtomicI8,
    kind: Kind,
    /// The engine request is freed at its completion.
    released: bool,
    /// `request_init` has seen the bytes that follow. Reuse keeps it.
    initialised: bool,
}

const _: () = assert!(size_of::<Header>() == 64, "the program's bytes stay aligned to 16");

#[inline(always)]
fn header(handle: *mut c_void) -> *mut Header {
    handle.cast::<Header>().wrapping_sub(1)
}

#[inline(always)]
fn handle(header: *mut Header) -> *mut c_void {
    header.wrapping_add(1).cast()
}
