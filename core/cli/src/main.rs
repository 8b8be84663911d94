//! The `plait` command.

mod info;
mod perf;
mod run;
mod text;

use clap::Parser;
use std::io::{self, Write};
use std::process::ExitCode;

/// The command only prints its errors, so they need no kinds.
type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T, E = Error> = std::result::Result<T, E>;

/// Fast messages between processes, over shared memory, RDMA and TCP.
#[derive(Parser)]
#[command(name = "plait", version)]
enum Command {
    /// Show the devices, transports, protocols and settings
    Info(info::Args),
    /// Measure latency, message rate and bandwidth, on this machine or between two hosts
    Perf(Box<perf::Args>),
    /// Run a program that was built for UCX, such as mpirun, on plait
    Run(run::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Info(args) => info::run(&args),
        Command::Perf(args) => perf::run(&args),
        Command::Run(args) => run::run(&args),
    };
    match outcome {
        Err(error) if !is_closed_pipe(&error) => {
            _ = writeln!(io::stderr(), "plait: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// A reader such as `head` has seen all that it wants.
fn is_closed_pipe(error: &Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}
