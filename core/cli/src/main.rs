//! The `plait` command.

fn main() -> std::process::ExitCode {
    plait_cli::main(std::env::args_os().collect(), &[], None).into()
}
