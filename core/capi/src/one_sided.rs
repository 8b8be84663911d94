//! Operations on the memory of peers.

use crate::args::given;
use crate::completion::plait_completion;
use crate::connection::plait_connection;
use crate::memory::plait_key;
use crate::options::plait_options;
use crate::status::{guard, plait_error, plait_status};
use crate::submit::submit;
use crate::worker::plait_worker;
use plait::{Atomic, Result, Word};
use plait_base::error;
use std::ffi::c_void;

/// Action: adds the operand, wrapping around.
pub const PLAIT_ADD: u32 = 0;
/// Action: bitwise and.
pub const PLAIT_AND: u32 = 1;
/// Action: bitwise or.
pub const PLAIT_OR: u32 = 2;
/// Action: bitwise exclusive or.
pub const PLAIT_XOR: u32 = 3;
/// Action: stores the operand.
pub const PLAIT_SWAP: u32 = 4;
/// Action: stores the operand if the word is `expected`, which other actions ignore.
pub const PLAIT_COMPARE_SWAP: u32 = 5;

#[inline]
fn atomic<T: Word + TryFrom<u64>>(action: u32, operand: u64, expected: u64) -> Result<Atomic<T>> {
    let word = |value: u64| {
        T::try_from(value).map_err(|_| {
            error!(InvalidInput, "{value:#x} does not fit a word of {} bytes", size_of::<T>())
        })
    };
    Ok(match action {
        PLAIT_ADD => Atomic::Add(word(operand)?),
        PLAIT_AND => Atomic::And(word(operand)?),
        PLAIT_OR => Atomic::Or(word(operand)?),
        PLAIT_XOR => Atomic::Xor(word(operand)?),
        PLAIT_SWAP => Atomic::Swap(word(operand)?),
        PLAIT_COMPARE_SWAP => {
            Atomic::CompareSwap { expected: word(expected)?, new: word(operand)? }
        }
        _ => return Err(error!(InvalidInput, "there is no atomic action {action}")),
    })
}

fn bad_width(width: usize) -> plait::Error {
    error!(InvalidInput, "an atomic's word has 4 or 8 bytes, not {width}")
}

/// Writes into a peer's region. It is over when the buffer is free; only a flush says that the bytes
/// are there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_put(
    connection: Option<&plait_connection>,
    key: Option<&plait_key>,
    offset: usize,
    data: *const c_void,
    length: usize,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe {
        submit(connection, options, completion, |it, options| {
            Ok(it.inner.put(&given(key, "key")?.0, offset, options.source(data, length)?))
        })
    }
}

/// Fills the buffer from a peer's region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_get(
    connection: Option<&plait_connection>,
    key: Option<&plait_key>,
    offset: usize,
    data: *mut c_void,
    length: usize,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe {
        submit(connection, options, completion, |it, options| {
            Ok(it.inner.get(&given(key, "key")?.0, offset, options.sink(data, length)?))
        })
    }
}

/// Changes an aligned word of `width` bytes, 4 or 8, atomically. It is over as a put is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_atomic(
    connection: Option<&plait_connection>,
    key: Option<&plait_key>,
    offset: usize,
    width: usize,
    action: u32,
    operand: u64,
    expected: u64,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe {
        submit(connection, options, completion, |it, _| {
            let key = &given(key, "key")?.0;
            Ok(match width {
                4 => it.inner.atomic(key, offset, atomic::<u32>(action, operand, expected)?),
                8 => it.inner.atomic(key, offset, atomic::<u64>(action, operand, expected)?),
                _ => return Err(bad_width(width)),
            })
        })
    }
}

/// As plait_atomic, and ends with the word's earlier value as the completion's `value`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_fetch_atomic(
    connection: Option<&plait_connection>,
    key: Option<&plait_key>,
    offset: usize,
    width: usize,
    action: u32,
    operand: u64,
    expected: u64,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe {
        submit(connection, options, completion, |it, _| {
            let key = &given(key, "key")?.0;
            Ok(match width {
                4 => {
                    it.inner.fetch_atomic_as(key, offset, atomic::<u32>(action, operand, expected)?)
                }
                8 => it.inner.fetch_atomic(key, offset, atomic::<u64>(action, operand, expected)?),
                _ => return Err(bad_width(width)),
            })
        })
    }
}

/// Makes the one-sided operations and the sends that follow on each connection take effect after the
/// one-sided operations before it there. It does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn plait_fence(
    worker: Option<&plait_worker>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || given(worker, "worker")?.queue.running().map(|it| it.fence()))
}

/// Flushes every connection, and reports the first failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_flush_all(
    worker: Option<&plait_worker>,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe { submit(worker, options, completion, |it, _| Ok(it.queue.worker.flush_all())) }
}
