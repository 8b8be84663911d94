//! Tagged messages.

use crate::args::given;
use crate::completion::{Outcome, plait_completion};
use crate::connection::plait_connection;
use crate::options::plait_options;
use crate::sized::Growing;
use crate::status::plait_status;
use crate::submit::{complete, submit};
use crate::worker::plait_worker;
use plait::Filter;
use std::ffi::c_void;

/// The mask that takes one tag alone. A mask of zero takes every tag.
pub const PLAIT_EXACT: u64 = u64::MAX;

/// Sends a tagged message. A small one mostly is over at once; a large one, when it is received.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_tag_send(
    connection: Option<&plait_connection>,
    tag: u64,
    data: *const c_void,
    length: usize,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe {
        submit(connection, options, completion, |it, options| {
            Ok(it.inner.tag_send(tag, options.source(data, length)?))
        })
    }
}

/// Sends a tagged message, and ends only after a receive has matched it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_tag_send_sync(
    connection: Option<&plait_connection>,
    tag: u64,
    data: *const c_void,
    length: usize,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe {
        submit(connection, options, completion, |it, options| {
            Ok(it.inner.tag_send_sync(tag, options.source(data, length)?))
        })
    }
}

/// Receives the oldest message whose tag equals `tag` in the bits of `mask`. It takes from any peer
/// if `from` is NULL; otherwise it fails when that connection ends. The completion has the tag as
/// `value`, the `sender` and the `length`. A longer message fills the buffer: PLAIT_TRUNCATED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_tag_recv(
    worker: Option<&plait_worker>,
    from: Option<&plait_connection>,
    tag: u64,
    mask: u64,
    data: *mut c_void,
    length: usize,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe {
        submit(worker, options, completion, |it, options| {
            let (filter, buffer) = (Filter::masked(tag, mask), options.sink(data, length)?);
            Ok(match it.own(from)? {
                Some(from) => from.tag_recv(filter, buffer),
                None => it.queue.worker.tag_recv(filter, buffer),
            })
        })
    }
}

/// As plait_tag_recv, for any length. The completion's `message` has one frame.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_tag_recv_message(
    worker: Option<&plait_worker>,
    from: Option<&plait_connection>,
    tag: u64,
    mask: u64,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe {
        submit(worker, options, completion, |it, _| {
            Ok(match it.own(from)? {
                Some(from) => from.tag_recv_vec(Filter::masked(tag, mask)),
                None => it.queue.worker.tag_recv_vec(Filter::masked(tag, mask)),
            })
        })
    }
}

/// Waits for a message that plait_tag_recv would take, and leaves it there. The completion has its
/// tag as `value`, its `sender` and its `message_length`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_tag_probe(
    worker: Option<&plait_worker>,
    from: Option<&plait_connection>,
    tag: u64,
    mask: u64,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe {
        submit(worker, options, completion, |it, _| {
            Ok(match it.own(from)? {
                Some(from) => from.probe(Filter::masked(tag, mask)),
                None => it.queue.worker.probe(Filter::masked(tag, mask)),
            })
        })
    }
}

/// As plait_tag_probe, and sets the message aside for plait_fetch. Any receive that waits goes
/// first. The completion also has a `message` of one empty frame.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_tag_claim(
    worker: Option<&plait_worker>,
    from: Option<&plait_connection>,
    tag: u64,
    mask: u64,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe {
        submit(worker, options, completion, |it, _| {
            Ok(match it.own(from)? {
                Some(from) => from.claim(Filter::masked(tag, mask)),
                None => it.queue.worker.claim(Filter::masked(tag, mask)),
            })
        })
    }
}

/// As plait_tag_probe, but it makes progress once and is never pending. If there is no such message,
/// it succeeds with a `sender` of zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_tag_peek(
    worker: Option<&plait_worker>,
    from: Option<&plait_connection>,
    tag: u64,
    mask: u64,
    completion: *mut plait_completion,
) -> plait_status {
    let peek = || {
        let it = given(worker, "worker")?;
        it.queue.running()?.progress();
        let found = match it.own(from)? {
            Some(from) => from.try_probe(Filter::masked(tag, mask))?,
            None => it.queue.worker.try_probe(Filter::masked(tag, mask))?,
        };
        Ok(found.map_or_else(plait_completion::zeroed, |envelope| envelope.describe(&it.queue)))
    };
    // SAFETY: the header's contract.
    unsafe { complete(completion, peek) }
}
