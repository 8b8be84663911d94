//! Log output, for programs that ask for it with the `log_level` setting.

use std::{fmt, io, process};

use tracing::Level;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};

/// Prints events at `level` and above to stderr, unless the application has a global subscriber.
///
/// `None` does nothing, which leaves the application free to install its own later.
pub fn init(level: Option<Level>) {
    let Some(level) = level else { return };
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_timer(TimeAndPid)
        .with_writer(|| QuietStderr)
        .finish();
    // This fails only if there is a global subscriber already, and that one should stay.
    let _ = tracing::subscriber::set_global_default(subscriber);
}

/// The start of a line. The ranks of a job often share one stderr, so it names the process.
struct TimeAndPid;

impl FormatTime for TimeAndPid {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        SystemTime.format_time(line)?;
        write!(line, " [{}]", process::id())
    }
}

/// Stderr that drops what it cannot write, without an error or a signal.
struct QuietStderr;

impl io::Write for QuietStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // The subscriber would report a failure with `eprintln!`, which panics on such a stderr.
        let _ = without_sigpipe(|| io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Runs `write` so that a pipe with no reader cannot kill a host that leaves SIGPIPE fatal.
fn without_sigpipe(write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    // SAFETY: all zeros is a valid signal set and a valid time, every pointer is to a local or is
    // null where that is allowed, and this thread's mask is put back.
    unsafe {
        let (mut pipe, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigemptyset(&mut pipe);
        libc::sigaddset(&mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &pipe, &mut before);
        let result = write();
        if result.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
            // Take the pending signal, or it would be delivered on unblocking.
            libc::sigtimedwait(&pipe, std::ptr::null_mut(), &std::mem::zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}
