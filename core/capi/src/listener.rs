//! Listeners, and the clients that come to them.

use crate::args::c_string;
use crate::args::{Texts, create, given, release, text};
use crate::completion::plait_completion;
use crate::connection::{plait_connection, plait_path_info};
use crate::options::{check_known, plait_options};
use crate::queue::Queue;
use crate::sized::{Growing, Place};
use crate::status::{guard, plait_error, plait_status};
use crate::submit::{Handle, submit};
use crate::worker::plait_worker;
use plait::shared::{Incoming, Listener};
use plait::{Path, Result};
use plait_base::{error, lock};
use std::ffi::CString;
use std::ffi::c_char;
use std::sync::{Arc, Mutex};

/// A socket on which a worker takes clients.
pub struct plait_listener {
    inner: Listener,
    address: CString,
    queue: Arc<Queue>,
}

impl Handle for plait_listener {
    const NAME: &str = "listener";

    #[inline(always)]
    fn queue(&self) -> Result<&Arc<Queue>> {
        Ok(&self.queue)
    }
}

/// A client that waits to be accepted or rejected.
pub struct plait_client {
    undecided: Mutex<Option<Incoming>>,
    path: Path,
    texts: Texts,
    queue: Arc<Queue>,
}

impl plait_client {
    pub(crate) fn new(client: Incoming, queue: &Arc<Queue>) -> Self {
        let (path, texts, queue) = (client.path().clone(), Texts::default(), queue.clone());
        Self { undecided: Mutex::new(Some(client)), path, texts, queue }
    }

    fn decide(&self) -> Result<Incoming> {
        self.queue.running()?;
        let client = lock(&self.undecided).take();
        client.ok_or_else(|| error!(InvalidInput, "the client was accepted or rejected before"))
    }
}

/// Choices for a listener. Zero is each one's default, and so are no options at all.
#[repr(C)]
pub struct plait_listen_options {
    /// The sizeof this struct.
    pub size: usize,
    /// While this many clients wait to be taken, further ones fail as PLAIT_LIMIT. Zero means 4096.
    pub backlog: u32,
    /// Zero.
    pub flags: u32,
}

// SAFETY: its two narrow fields share a word.
unsafe impl Growing for plait_listen_options {}

/// Takes clients at "host:port", where the port may be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_listen(
    worker: Option<&plait_worker>,
    address: *const c_char,
    options: *const plait_listen_options,
    listener: Option<&mut *mut plait_listener>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        create(listener, "listener", || {
            let queue = given(worker, "worker")?.queue.clone();
            // SAFETY: the header's contract.
            let address = unsafe { text(address, "address") }?;
            // SAFETY: likewise.
            let options = unsafe { plait_listen_options::from_options(options) }?;
            check_known(options.flags, 0)?;
            let backlog = match options.backlog {
                0 => plait::Listener::DEFAULT_BACKLOG,
                chosen => chosen,
            };
            let inner = queue.running()?.listen_with_backlog(address, backlog)?;
            Ok(plait_listener { address: c_string(&inner.local_addr().to_string()), inner, queue })
        })
    })
}

/// The "ip:port" that a listener is bound to, with the port that the system chose. NULL gives "".
#[unsafe(no_mangle)]
pub extern "C" fn plait_listener_address(listener: Option<&plait_listener>) -> *const c_char {
    listener.map_or(c"", |it| &it.address).as_ptr()
}

/// Accepts the next client. The completion has its `connection`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_accept(
    listener: Option<&plait_listener>,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe { submit(listener, options, completion, |it, _| Ok(it.inner.accept())) }
}

/// Takes the next client undecided. The completion has the `client`, and its id as `value`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_next_client(
    listener: Option<&plait_listener>,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe { submit(listener, options, completion, |it, _| Ok(it.inner.incoming())) }
}

/// Frees the address, and drops the clients that have not been taken. Accepts fail as PLAIT_CLOSED,
/// and connections live on.
#[unsafe(no_mangle)]
pub extern "C" fn plait_listener_close(
    listener: Option<&plait_listener>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        let listener = given(listener, "listener")?;
        listener.queue.lineage.check().map(|()| listener.inner.close())
    })
}

/// Closes a listener and frees it.
#[unsafe(no_mangle)]
pub extern "C" fn plait_listener_free(listener: Option<Box<plait_listener>>) {
    release(listener);
}

/// Gives a client's address, and the transport that it would use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_client_path(
    client: Option<&plait_client>,
    info: *mut plait_path_info,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        let client = given(client, "client")?;
        client.queue.lineage.check()?;
        // SAFETY: the header's contract.
        unsafe { Place::of(info, "info") }?
            .write(plait_path_info::new(&client.path, &client.texts));
        Ok(())
    })
}

/// Lets a client in: on `worker`, or on its listener's if that is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn plait_client_accept(
    client: Option<&plait_client>,
    worker: Option<&plait_worker>,
    connection: Option<&mut *mut plait_connection>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        create(connection, "connection", || {
            let client = given(client, "client")?;
            let queue = worker.map_or(&client.queue, |it| &it.queue);
            let worker = queue.running()?;
            Ok(plait_connection::new(client.decide()?.accept_on(worker)?, queue))
        })
    })
}

/// Turns a client away. It fails as PLAIT_REJECTED.
#[unsafe(no_mangle)]
pub extern "C" fn plait_client_reject(
    client: Option<&plait_client>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || given(client, "client")?.decide()?.reject())
}

/// Frees a client. One that is still undecided fails as PLAIT_PEER_LOST.
#[unsafe(no_mangle)]
pub extern "C" fn plait_client_free(client: Option<Box<plait_client>>) {
    release(client);
}
