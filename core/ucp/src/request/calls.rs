//! What the program asks of a request that it holds.

use super::{Kind, complete, header};
use crate::abi::*;
use crate::status::StatusPtr;
use crate::text;
use crate::worker::UcpWorker;
use libc::c_void;
use plait::internal;
use std::ptr;
use std::sync::atomic::Ordering::Acquire;

/// Gives a request back: now, or when it completes.
#[inline(always)]
unsafe fn release(request: *mut c_void, silently: bool) {
    if !StatusPtr(request).is_pointer() {
        return;
    }
    let header = header(request);
    let mut held = (*(*header).worker).hold_quietly();
    if (*header).status.load(Acquire) == UCS_INPROGRESS {
        (*header).released = true;
        if silently {
            (*header).callback = ptr::null();
        }
    } else if !(*header).released {
        // A header in the program's own memory is always released.
        held.state().worker.engine().discard_at(header.cast());
    }
}

export!(
    fn ucp_request_check_status(request: *mut c_void) -> Status {
        (*header(request)).status.load(Acquire)
    }

    fn ucp_tag_recv_request_test(request: *mut c_void, info: *mut ucp_tag_recv_info_t) -> Status {
        let status = (*header(request)).status.load(Acquire);
        if status != UCS_INPROGRESS && (*header(request)).kind == Kind::TagRecv && !info.is_null() {
            info.write((*header(request)).info);
        }
        status
    }

    fn ucp_stream_recv_request_test(request: *mut c_void, length: *mut usize) -> Status {
        let status = (*header(request)).status.load(Acquire);
        if status != UCS_INPROGRESS && !length.is_null() {
            length.write((*header(request)).info.length);
        }
        status
    }

    fn ucp_request_query(request: *mut c_void, attr: *mut ucp_request_attr_t) -> Status {
        answer!(attr.status if UCP_REQUEST_ATTR_FIELD_STATUS => ucp_request_check_status(request));
        answer!(attr.mem_type if UCP_REQUEST_ATTR_FIELD_MEM_TYPE => match internal::may_have_gpu_memory() {
            // A request does not keep it, which would cost every operation a store.
            true => UCS_MEMORY_TYPE_UNKNOWN,
            false => UCS_MEMORY_TYPE_HOST,
        });
        if let Some(out) = given!(attr.debug_string if UCP_REQUEST_ATTR_FIELD_INFO_STRING) {
            let Some(room) =
                given!(attr.debug_string_size if UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE)
            else {
                return UCS_ERR_INVALID_PARAM;
            };
            text::copy(&format!("{:?}, by plait", (*header(request)).kind), out, room);
        }
        UCS_OK
    }

    /// Only a tagged receive that has not matched can be cancelled.
    fn ucp_request_cancel(worker: *const UcpWorker, request: *mut c_void) {
        if !StatusPtr(request).is_pointer() {
            return;
        }
        let (mut held, header) = ((*worker).hold(), header(request));
        let waits =
            (*header).kind == Kind::TagRecv && (*header).status.load(Acquire) == UCS_INPROGRESS;
        if let Some(id) = (*header).id.filter(|_| waits)
            && held.state().worker.cancel(id).is_ok()
            && let Some((tail, done)) = held.state().worker.engine().report(id)
        {
            complete(&mut held, tail, done);
        }
    }

    fn ucp_request_free(request: *mut c_void) {
        release(request, true);
    }

    fn ucp_request_release(request: *mut c_void) {
        release(request, false);
    }
);
