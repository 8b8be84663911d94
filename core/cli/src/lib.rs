//! The `plait` command. It is a library so that the Python package can hold it too.

mod child;
mod describe;
mod doctor;
mod info;
mod local;
mod look;
mod pattern;
mod perf;
mod run;
mod soak;
mod text;

use clap::{CommandFactory, Parser};
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

/// The command only prints its errors, so they need no kinds.
type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T, E = Error> = std::result::Result<T, E>;

/// Fast messages between processes, over shared memory, RDMA and TCP.
#[derive(Parser)]
#[command(name = "plait", version)]
enum Command {
    /// Try each transport, and say what limits it and how to mend that
    Doctor(doctor::Args),
    /// Show the devices, transports, protocols and settings
    Info(info::Args),
    /// Measure latency, message rate and bandwidth, on this machine or between two hosts
    Perf(Box<perf::Args>),
    /// Start the ranks of a group, or run a program that was built for UCX on plait
    Run(run::Args),
    /// Run random, checked traffic between processes that are killed and paused
    Soak(soak::Args),
    /// Show what running processes wait for, their endpoints and their counters
    Inspect(look::inspect::Args),
    /// Show the live rates of running processes, for each peer
    Top(look::top::Args),
    /// Show running processes as a tree of files
    Mount(look::mount::Args),
    /// Print the script that completes this command's words in a shell
    Completions(describe::Completions),
    /// Write this command's manual pages into a folder
    Manual(describe::Manual),
}

/// Runs the command, and returns its exit status. `words` begin with its name.
///
/// `again` is the program and the first arguments that start this command once more. If it is
/// empty, that is this process's executable. `file` is the library that holds the command, if the
/// executable does not.
pub fn main(words: Vec<OsString>, again: &[OsString], file: Option<&Path>) -> u8 {
    let outcome = match Command::parse_from(words) {
        Command::Doctor(args) => doctor::run(&args, again),
        Command::Info(args) => info::run(&args),
        Command::Perf(args) => perf::run(&args, again),
        Command::Run(args) => match run::run(&args, file) {
            Ok(status) => return status,
            Err(error) => Err(error),
        },
        Command::Soak(args) => soak::run(&args, again),
        Command::Inspect(args) => look::inspect::run(&args),
        Command::Top(args) => look::top::run(&args),
        Command::Mount(args) => look::mount::run(&args),
        Command::Completions(args) => args.run(Command::command()),
        Command::Manual(args) => args.run(Command::command()),
    };
    match outcome {
        Err(error) if !is_closed_pipe(&error) => {
            _ = writeln!(io::stderr(), "plait: {error}");
            1
        }
        _ => 0,
    }
}

/// A reader such as `head` has seen all that it wants.
fn is_closed_pipe(error: &Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}
