//! A connection's byte stream.

use crate::completion::plait_completion;
use crate::connection::plait_connection;
use crate::options::plait_options;
use crate::status::plait_status;
use crate::submit::submit;
use std::ffi::c_void;

/// Appends bytes to the stream. If it is cancelled, the completion's `length` tells how many went.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_stream_send(
    connection: Option<&plait_connection>,
    data: *const c_void,
    length: usize,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe {
        submit(connection, options, completion, |it, options| {
            Ok(it.inner.stream_send(options.source(data, length)?))
        })
    }
}

/// Receives at least one byte of the stream, in any layout but PLAIT_PACKED. At the stream's end it
/// fails as PLAIT_CLOSED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_stream_recv(
    connection: Option<&plait_connection>,
    data: *mut c_void,
    length: usize,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe {
        submit(connection, options, completion, |it, options| {
            Ok(it.inner.stream_recv(options.sink(data, length)?))
        })
    }
}

/// Fills the buffer from the stream. If it fails, the completion's `length` tells what it took.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_stream_recv_all(
    connection: Option<&plait_connection>,
    data: *mut c_void,
    length: usize,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe {
        submit(connection, options, completion, |it, options| {
            Ok(it.inner.stream_recv_all(options.sink(data, length)?))
        })
    }
}
