//! Becoming a program that was built for UCX, with our `libucp` in place of UCX's.

use super::{Args, cannot_run, library, open_mpi, variable};
use crate::Result;
use plait::Settings;
use plait_base::log::tracing::Level;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

/// What is set unless the user has set it.
const DEFAULTS: [(&str, &str); 10] = [
    ("OMPI_MCA_pml", "ucx"),
    ("OMPI_MCA_spml", "ucx"),
    // Open MPI 4 needs `sm` for shared windows. The priority keeps it from taking others.
    ("OMPI_MCA_osc", "ucx,sm"),
    ("OMPI_MCA_osc_ucx_priority", "101"),
    // These would go unused, but open devices first, and `uct` does so through UCX's libuct.
    ("OMPI_MCA_btl", "^uct,openib,ofi"),
    // Open MPI otherwise takes UCP only where it finds an RDMA device or a GPU.
    ("OMPI_MCA_opal_common_ucx_tls", "any"),
    ("OMPI_MCA_opal_common_ucx_devices", "any"),
    ("MPIR_CVAR_CH4_NETMOD", "ucx"),
    // MPICH otherwise keeps the traffic within a host to itself.
    ("MPIR_CVAR_NOLOCAL", "1"),
    // A status cannot name its cause. This is the source of the level that every other overrides.
    ("UCX_LOG_LEVEL", "warn"),
];

/// Returns only if it fails, so the program's exit status and signals are this command's.
pub fn run(
    args: &Args,
    settings: &Settings,
    library: PathBuf,
    program: &OsStr,
    words: &[OsString],
) -> Result<u8> {
    let mut preload = library::preloadable(library)?.into_os_string();
    if let Some(others) = variable("LD_PRELOAD") {
        preload.extend([OsStr::new(":"), &others]);
    }
    let mut command = Command::new(program);
    command.env("LD_PRELOAD", preload);
    command.envs(DEFAULTS.into_iter().filter(|(name, _)| variable(name).is_none()));
    if args.report && settings.values().log_level < Some(Level::INFO) {
        command.env("PLAIT_LOG_LEVEL", "info");
    }
    if open_mpi::is_launcher(program) {
        open_mpi::forward(&mut command, words);
    } else {
        command.args(words);
    }
    Ok(cannot_run(program, &command.exec()))
}
