//! `plait._native`: the shared worker for Python.
//!
//! A verb in `classes` borrows the program's memory through `buffers`, starts an operation, and
//! hands both to `waiting`, which blocks or gives an awaitable.
//!
//! Nothing under a worker's lock needs the GIL, so that lock may be taken with the GIL held. The
//! collector can run at any call into Python, and ends operations, so no lock of this crate is held
//! across such a call. `groups` has other rules.

mod buffers;
mod classes;
mod counters;
mod daemons;
mod errors;
mod groups;
mod home;
mod logs;
mod process;
mod settings;
mod values;
mod waiting;

use pyo3::prelude::*;
use std::ffi::OsString;
use std::path::PathBuf;

/// Runs the `plait` command, and returns its exit status.
#[pyfunction(pass_module)]
fn command(
    module: &Bound<'_, PyModule>,
    words: Vec<OsString>,
    again: Vec<OsString>,
) -> PyResult<u8> {
    let file: PathBuf = module.filename()?.extract()?;
    Ok(module.py().detach(|| plait_cli::main(words, &again, Some(&file))))
}

/// The native part of plait. Use it through `plait` and `plait.blocking`.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    logs::capture();
    process::watch_exit(module)?;
    module.add("__version__", plait::info::VERSION)?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(settings::configure, module)?)?;
    module.add_function(wrap_pyfunction!(settings::is_set, module)?)?;
    module.add_function(wrap_pyfunction!(process::close_everything, module)?)?;
    module.add_function(wrap_pyfunction!(counters::counters, module)?)?;
    module.add_function(wrap_pyfunction!(buffers::describe_tensor, module)?)?;
    module.add_function(wrap_pyfunction!(buffers::memory_type_of, module)?)?;
    module.add("HOST_DEVICES", buffers::HOST_DEVICES)?;
    module.add_class::<waiting::Operation>()?;
    groups::add_to(module)?;
    classes::add_to(module)
}
