//! Running closures in a fresh copy of this program.
//!
//! A closure and its result cross as plain bytes. So they may hold addresses that mean something
//! over there, but no reference, not even to a string literal.

use crate::Side;
use crate::relaunch::{Output, PATIENCE, clear_settings, enter_at, origin};
use std::io::{stdin, stdout};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, io, panic, ptr, thread};

/// Dropping it has it check for leaks and exit, unless it was killed.
pub struct Process {
    child: Mutex<Child>,
    main: UnixStream,
    aside: UnixStream,
    output: Output,
}

/// A closure that is running over there.
#[must_use]
pub struct Call<'a, R>(&'a UnixStream, PhantomData<R>);

impl<R: Copy> Call<'_, R> {
    #[track_caller]
    pub fn end(self) -> R {
        // SAFETY: the other side answers this call with an `R`.
        match unsafe { receive::<(R, u8)>(self.0.as_fd()) } {
            Ok((result, _)) => result,
            Err(why) if why.kind() == io::ErrorKind::WouldBlock => panic!("the call hangs"),
            Err(_) => panic!("the process failed in this call, or before it"),
        }
    }
}

impl Process {
    /// Starts one with these further variables, of which plait's are its settings.
    pub fn start(variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        clear_settings(&mut command);
        command.envs(env::vars_os().filter(|it| it.0.to_string_lossy().starts_with("PLAIT_TEST_")));
        let [(main, their_main), (aside, their_aside)] = [(); 2].map(|()| {
            let (ours, theirs) = UnixStream::pair().unwrap();
            ours.set_read_timeout(Some(PATIENCE)).unwrap();
            (ours, OwnedFd::from(theirs))
        });
        let output = Output::new();
        enter_at(command.envs(variables.iter().copied()), obey);
        // Checking bytes takes large vectors, whose pages would be faulted in anew each time.
        command
            .env("MALLOC_MMAP_THRESHOLD_", "33554432")
            .env("MALLOC_TRIM_THRESHOLD_", "268435456");
        command.stdin(their_main).stdout(their_aside).stderr(output.stdio());
        Self { child: Mutex::new(command.spawn().unwrap()), main, aside, output }
    }

    #[track_caller]
    pub fn run<R: Copy>(&self, work: impl FnOnce(&mut Side) -> R + Copy + 'static) -> R {
        self.begin(work).end()
    }

    pub fn begin<R: Copy>(
        &self,
        work: impl FnOnce(&mut Side) -> R + Copy + 'static,
    ) -> Call<'_, R> {
        call(&self.main, work)
    }

    /// Runs `work` on a second thread, which answers even while the first is blocked.
    #[track_caller]
    pub fn aside<R: Copy>(&self, work: impl FnOnce() -> R + Copy + 'static) -> R {
        call(&self.aside, move |_| work()).end()
    }

    /// Returns when SIGKILL has ended it.
    pub fn kill(&self) {
        let mut child = self.child.lock().unwrap();
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        use std::os::unix::process::ExitStatusExt;
        let child = self.child.get_mut().unwrap();
        _ = self.main.shutdown(std::net::Shutdown::Write);
        let give_up = Instant::now() + if thread::panicking() { Duration::ZERO } else { PATIENCE };
        while child.try_wait().unwrap().is_none() && Instant::now() < give_up {
            thread::sleep(Duration::from_millis(1));
        }
        let ended = child.try_wait().unwrap();
        _ = child.kill();
        let (status, printed) = (child.wait().unwrap(), self.output.text());
        let is_well =
            ended.is_some() && (status.success() || status.signal() == Some(libc::SIGKILL));
        if thread::panicking() {
            eprintln!("a process ended with {status}\n{printed}");
        } else {
            assert!(is_well && printed.is_empty(), "a process ended with {status}\n{printed}");
        }
    }
}

type Entry = fn(BorrowedFd<'_>, &mut Side);

fn call<R: Copy, F>(socket: &UnixStream, work: F) -> Call<'_, R>
where
    F: FnOnce(&mut Side) -> R + Copy + 'static,
{
    let entry: Entry = |socket, side| {
        // SAFETY: the caller sends an `F` after this function's address.
        let (work, _) = unsafe { receive::<(F, u8)>(socket) }.unwrap();
        let result = work(side);
        side.check_context();
        send(socket, (result, 0_u8));
    };
    send(socket.as_fd(), (entry as usize).wrapping_sub(origin()));
    // The byte gives a size to what has none.
    send(socket.as_fd(), (work, 0_u8));
    Call(socket, PhantomData)
}

/// If the other side is gone, the wait for its answer says so.
fn send<T: Copy>(to: BorrowedFd<'_>, value: T) {
    let bytes = ptr::from_ref(&value).cast();
    // SAFETY: the kernel only reads the value.
    unsafe { libc::send(to.as_raw_fd(), bytes, size_of::<T>(), libc::MSG_NOSIGNAL) };
}

/// # Safety
/// The other side must have sent a `T` that holds no reference.
unsafe fn receive<T: Copy>(from: BorrowedFd<'_>) -> io::Result<T> {
    let (mut value, len) = (MaybeUninit::<T>::uninit(), size_of::<T>());
    // SAFETY: the kernel writes only the value.
    match unsafe { libc::recv(from.as_raw_fd(), value.as_mut_ptr().cast(), len, libc::MSG_WAITALL) }
    {
        // SAFETY: all of it has come.
        got if got == len as isize => Ok(unsafe { value.assume_init() }),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// What a directed process does. It never gets to `main`, so any program with this kit can be one.
fn obey() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        // SAFETY: this only ends the process. Unwinding could wait for a stream that is held.
        unsafe { libc::_exit(101) }
    }));
    thread::spawn(|| serve(stdout().as_fd()));
    serve(stdin().as_fd()).finish();
}

fn serve(socket: BorrowedFd<'_>) -> Side {
    let mut side = Side::default();
    loop {
        side.work_until_readable(socket);
        // SAFETY: each call begins with a number.
        let Ok(distance) = (unsafe { receive::<usize>(socket) }) else { return side };
        // SAFETY: the caller runs this same program, and took the distance of an `Entry`.
        let entry = unsafe { std::mem::transmute::<usize, Entry>(origin().wrapping_add(distance)) };
        entry(socket, &mut side);
    }
}
