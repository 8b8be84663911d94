//! Lines of text between a role and its starter, over the socket pair that is the role's stdin.

use super::{PATIENCE, os};
use rustix::net::{SendFlags, send};
use std::fmt::Display;
use std::io::stdin;
use std::os::fd::{AsFd, BorrowedFd};

/// Gives the starter a cue.
pub fn say(cue: impl Display) {
    write(stdin().as_fd(), cue);
}

/// Waits for the starter's next cue.
#[track_caller]
pub fn hear() -> String {
    read(stdin().as_fd())
}

#[track_caller]
pub fn expect(cue: &str) {
    assert_eq!(hear(), cue);
}

pub(super) fn write(to: BorrowedFd<'_>, cue: impl Display) {
    let line = format!("{cue}\n");
    assert_eq!(send(to, line.as_bytes(), SendFlags::NOSIGNAL), Ok(line.len()), "saying {cue}");
}

/// Nothing is buffered, so that polling the socket tells whether a cue waits.
#[track_caller]
pub(super) fn read(from: BorrowedFd<'_>) -> String {
    let (mut line, mut byte) = (String::new(), [0]);
    loop {
        assert!(os::any_readable(&[from], PATIENCE), "no cue came");
        assert_eq!(rustix::io::read(from, &mut byte), Ok(1), "the other role has ended");
        match byte {
            [b'\n'] => return line,
            [other] => line.push(other.into()),
        }
    }
}
