//! `plait run`. With `-n` it starts and watches a [`job`] of local ranks. Without, it becomes a
//! program that was built for UCX, by a [`preload`].

mod job;
mod library;
mod open_mpi;
mod preload;
mod rank;
mod signals;

use crate::Result;
use plait_base::settings::parse_time;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// Start this many ranks of a plait program on this host, with no libucp
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: Option<usize>,
    /// With -n: keep rank i on the i-th allowed CPU
    #[arg(long, requires = "ranks", conflicts_with_all = ["report", "library"])]
    pin: bool,
    /// With -n: the time from a rank's failure to SIGTERM for the others, and then to SIGKILL
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_time)]
    #[arg(requires = "ranks", conflicts_with_all = ["report", "library"])]
    grace: Duration,
    /// Without -n: have each process say on stderr that plait serves it, and what plait carried
    #[arg(long, conflicts_with = "ranks")]
    report: bool,
    /// Without -n: plait's libucp.so [default: beside this command, or in ../lib/plait]
    #[arg(long, value_name = "FILE", conflicts_with = "ranks")]
    library: Option<PathBuf>,
    /// The program and its arguments. Without -n it may be mpirun, mpiexec or oshrun
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    words: Vec<OsString>,
}

/// Returns the command's exit status. `file` is as for [`crate::main`].
pub fn run(args: &Args, file: Option<&Path>) -> Result<u8> {
    // A bad setting is reported once, and not by every rank.
    let settings = plait::Settings::from_env()?;
    let (program, words) = args.words.split_first().ok_or("name a program to run")?;
    match args.ranks {
        Some(size) => job::run(args, size, program, words),
        None => {
            let library = library::find(args.library.as_deref(), file)?;
            preload::run(args, &settings, library, program, words)
        }
    }
}

fn parse_ranks(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&size| size > 0).ok_or("expected a whole number of at least 1")
}

/// Says why the program did not start, and returns the status that a shell would.
fn cannot_run(program: &OsStr, cause: &io::Error) -> u8 {
    _ = writeln!(io::stderr(), "plait: cannot run {}: {cause}", program.display());
    if cause.kind() == ErrorKind::NotFound { 127 } else { 126 }
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}
