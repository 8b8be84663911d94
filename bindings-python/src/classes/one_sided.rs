//! Gets and atomics.

use super::endpoint::EndpointBase;
use super::receiver::delivered;
use super::stream::filled;
use crate::buffers::{Loan, allocate};
use crate::errors::OrRaise;
use crate::waiting::{Deadline, Returned, Task};
use plait::shared::Operation;
use plait::{Atomic, RemoteKey};
use plait_base::error;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

pub fn get(
    this: &EndpointBase,
    py: Python<'_>,
    key: &RemoteKey,
    offset: usize,
    len: usize,
    timeout: Option<Deadline>,
) -> Returned {
    // One byte too many is refused just as well, and takes no more memory than the region has.
    let room = allocate(py, len.min(key.len().saturating_add(1)))?;
    this.caller.run(py, timeout, Task::new(this.connection(py)?.get(key, offset, room), filled))
}

pub fn get_into(
    this: &EndpointBase,
    key: &RemoteKey,
    offset: usize,
    buffer: &Bound<'_, PyAny>,
    timeout: Option<Deadline>,
) -> Returned {
    let (py, (loan, room)) = (buffer.py(), Loan::target(buffer)?);
    let get = this.connection(py)?.get(key, offset, room);
    let task =
        Task::lent(get, loan, |py, outcome, loan| delivered(py, outcome, loan).map(|_| py.None()));
    this.caller.run(py, timeout, task)
}

/// An atomic operation of either width.
pub enum Change {
    Narrow(Atomic<u32>),
    Wide(Atomic<u64>),
}

/// The bits of a value that a word of `size` bytes holds, signed or not.
fn word(py: Python<'_>, value: i128, size: u32) -> PyResult<u64> {
    let checked = match size {
        4 | 8 if (-1 << (8 * size - 1)..1 << (8 * size)).contains(&value) => Ok(value as u64),
        4 | 8 => Err(error!(InvalidInput, "{value} does not fit a word of {size} bytes")),
        _ => Err(error!(InvalidInput, "an atomic's size is 4 or 8 bytes, not {size}")),
    };
    checked.or_raise(py)
}

fn named<T>(py: Python<'_>, name: &str, value: T) -> PyResult<Atomic<T>> {
    let atomic = match name {
        "add" => Ok(Atomic::Add(value)),
        "and" => Ok(Atomic::And(value)),
        "or" => Ok(Atomic::Or(value)),
        "xor" => Ok(Atomic::Xor(value)),
        "swap" => Ok(Atomic::Swap(value)),
        _ => Err(error!(InvalidInput, "an atomic is add, and, or, xor or swap, not {name:?}")),
    };
    atomic.or_raise(py)
}

impl Change {
    pub fn named(py: Python<'_>, name: &str, value: i128, size: u32) -> PyResult<Self> {
        let value = word(py, value, size)?;
        match size {
            4 => named(py, name, value as u32).map(Self::Narrow),
            _ => named(py, name, value).map(Self::Wide),
        }
    }

    pub fn compare_swap(py: Python<'_>, expected: i128, new: i128, size: u32) -> PyResult<Self> {
        let (expected, new) = (word(py, expected, size)?, word(py, new, size)?);
        Ok(match size {
            4 => Self::Narrow(Atomic::CompareSwap { expected: expected as u32, new: new as u32 }),
            _ => Self::Wide(Atomic::CompareSwap { expected, new }),
        })
    }

    pub fn post(
        self,
        this: &EndpointBase,
        py: Python<'_>,
        key: &RemoteKey,
        offset: usize,
        timeout: Option<Deadline>,
    ) -> Returned {
        let operation = match self {
            Self::Narrow(atomic) => this.connection(py)?.atomic(key, offset, atomic),
            Self::Wide(atomic) => this.connection(py)?.atomic(key, offset, atomic),
        };
        this.caller.run(py, timeout, Task::silent(operation, Loan::default()))
    }

    pub fn fetch(
        self,
        this: &EndpointBase,
        py: Python<'_>,
        key: &RemoteKey,
        offset: usize,
        timeout: Option<Deadline>,
    ) -> Returned {
        let operation: Operation<u64> = match self {
            Self::Narrow(atomic) => this.connection(py)?.fetch_atomic_as(key, offset, atomic),
            Self::Wide(atomic) => this.connection(py)?.fetch_atomic_as(key, offset, atomic),
        };
        this.caller.run(py, timeout, Task::new(operation, |py, value| value.into_py_any(py)))
    }
}
