//! The two functions of libucs that programs import without linking to it.

use crate::abi::{Status, UCS_ERR_ENDPOINT_TIMEOUT};
use libc::c_char;
use std::ffi::CStr;

/// By falling status, from `UCS_INPROGRESS`. Scripts and tests match on these words.
const NAMES: [&CStr; 27] = [
    c"Operation in progress",
    c"Success",
    c"No pending message",
    c"No resources are available to initiate the operation",
    c"Input/output error",
    c"Out of memory",
    c"Invalid parameter",
    c"Destination is unreachable",
    c"Address not valid",
    c"Function not implemented",
    c"Message truncated",
    c"No progress",
    c"Provided buffer is too small",
    c"No such element",
    c"Failed to connect some of the requested endpoints",
    c"No such device",
    c"Device is busy",
    c"Request canceled",
    c"Shared memory error",
    c"Element already exists",
    c"Index out of range",
    c"Operation timed out",
    c"User-defined limit was reached",
    c"Unsupported operation",
    c"Operation rejected by remote peer",
    c"Endpoint is not connected",
    c"Connection reset by remote peer",
];

export!(
    fn ucs_status_string(status: Status) -> *const c_char {
        let known = usize::try_from(1 - i32::from(status)).ok().and_then(|at| NAMES.get(at));
        let other =
            if status == UCS_ERR_ENDPOINT_TIMEOUT { c"Endpoint timeout" } else { c"Unknown error" };
        known.unwrap_or(&other).as_ptr()
    }
);

unsafe extern "C" {
    fn plait_log_dispatch();
}

/// Passes its variable arguments on untouched. A cdylib exports only what Rust defines.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_log_dispatch() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("jmp {}", sym plait_log_dispatch);
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("b {}", sym plait_log_dispatch);
}
