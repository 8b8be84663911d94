//! Counters: their list, and reading them for a worker, a transport or an endpoint.

use crate::errors::OrRaise;
use crate::values;
use plait::counters::{Counter, Scope};
use plait::{Result, SharedWorker};
use plait_base::error;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyString};

/// Lists every `Counter`, in the order of their indexes.
#[pyfunction]
pub fn counters(py: Python<'_>) -> PyResult<Vec<Py<PyAny>>> {
    Counter::all().map(|it| values::counter(py, it)).collect()
}

/// The counter that a name, an index or a `Counter` stands for.
fn find(which: &Bound<'_, PyAny>) -> PyResult<Counter> {
    let py = which.py();
    if let Ok(name) = which.cast::<PyString>() {
        return Counter::named(name.to_str()?).or_raise(py);
    }
    match which.extract::<usize>() {
        Ok(index) => Counter::at(index).or_raise(py),
        Err(why) if why.is_instance_of::<PyTypeError>(py) => {
            let given = which.get_type().name()?;
            let text = format!("a counter is a name, an index or a plait.Counter, not '{given}'");
            Err(PyTypeError::new_err(text))
        }
        Err(_) => {
            let count = Counter::all().len();
            Err(error!(InvalidInput, "there is no counter {which}, only {count} from 0"))
                .or_raise(py)
        }
    }
}

pub fn read(worker: &SharedWorker, which: &Bound<'_, PyAny>, scope: Scope<'_>) -> PyResult<u64> {
    worker.counter(find(which)?, scope).or_raise(which.py())
}

/// The value of each counter that the scope has, by name.
pub fn read_all<'py>(
    py: Python<'py>,
    worker: &SharedWorker,
    scope: Scope<'_>,
) -> PyResult<Bound<'py, PyDict>> {
    let present = Counter::all().filter(|it| scope == Scope::Worker || it.is_per_endpoint());
    let values = present.map(|it| Ok((it.name(), worker.counter(it, scope)?)));
    values.collect::<Result<Vec<_>>>().or_raise(py)?.into_py_dict(py)
}
