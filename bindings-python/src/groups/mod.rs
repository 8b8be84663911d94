//! Groups and their collectives. `plait._staging` turns the program's arrays into a [`call::Call`].
//!
//! Unlike a worker's, a group's lock is held while Python runs, in a reduction of the program's. So it
//! is never taken with the GIL. Buffers are plain references, which any thread may drop.

mod call;
mod collective;
mod group;
mod member;
mod roll;

pub use roll::Roll;

use pyo3::prelude::*;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    plait::internal::set_interrupt_check(member::is_interrupted);
    module.add_class::<group::Group>()?;
    module.add_class::<collective::Collective>()?;
    let atexit = module.py().import("atexit")?;
    atexit.call_method1("register", (wrap_pyfunction!(roll::close_groups, module)?,)).map(drop)
}
