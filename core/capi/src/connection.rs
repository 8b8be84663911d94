//! Connections: how they begin and end.

use crate::args::{Texts, array, create, given, release, text};
use crate::completion::plait_completion;
use crate::options::plait_options;
use crate::queue::Queue;
use crate::sized::{Growing, Place};
use crate::status::{guard, plait_error, plait_status};
use crate::submit::{Handle, submit};
use crate::worker::plait_worker;
use plait::shared::Connection;
use plait::{Address, ConnectOptions, Endpoint, Path, Result};
use plait_base::error;
use std::ffi::{c_char, c_void};
use std::net::SocketAddr;
use std::sync::Arc;

/// A worker's connection to a peer. Each kind of message on it has its own order.
pub struct plait_connection {
    pub(crate) inner: Connection,
    pub(crate) queue: Arc<Queue>,
    texts: Texts,
}

impl Handle for plait_connection {
    const NAME: &str = "connection";

    #[inline(always)]
    fn queue(&self) -> Result<&Arc<Queue>> {
        Ok(&self.queue)
    }
}

impl plait_connection {
    pub(crate) fn new(inner: Connection, queue: &Arc<Queue>) -> Self {
        Self { inner, queue: queue.clone(), texts: Texts::default() }
    }
}

/// The way to a peer. Text that does not apply is "".
#[repr(C)]
pub struct plait_path_info {
    /// The sizeof this struct.
    pub size: usize,
    /// "self", "shm", "rc", "ud" or "tcp".
    pub transport: *const c_char,
    /// This side's "ip:port", if the connection was made over TCP, even if it then moved to shm.
    pub local_address: *const c_char,
    /// The peer's, likewise.
    pub peer_address: *const c_char,
    /// A line of "way: reason" for each faster way that is not used.
    pub passed_over: *const c_char,
    /// 1 if large messages can be copied straight from the sender's buffer to the receiver's.
    pub direct_copy: u64,
    /// 1 if the peer has proved that it has the secret, or a certificate that this side trusts.
    pub authenticated: u64,
    /// 1 if messages go through TLS. Those that stay in this host's memory never do.
    pub encrypted: u64,
    /// On RDMA, a line for each of this side's ports. The first carries the messages, and the others
    /// share large ones.
    pub devices: *const c_char,
}

// SAFETY: it has words alone.
unsafe impl Growing for plait_path_info {}

impl plait_path_info {
    pub(crate) fn new(path: &Path, texts: &Texts) -> Self {
        let address =
            |it: Option<SocketAddr>| texts.keep(it.map_or(String::new(), |it| it.to_string()));
        let reasons = path.passed_over.iter().map(|(way, why)| format!("{way}: {why}"));
        Self {
            size: 0,
            transport: texts.keep(path.transport),
            local_address: address(path.local_addr),
            peer_address: address(path.peer_addr),
            passed_over: texts.keep_lines(reasons),
            direct_copy: path.direct_copy.into(),
            authenticated: path.authenticated.into(),
            encrypted: path.encrypted.into(),
            devices: texts.keep_lines(&path.devices),
        }
    }
}

fn socket_address(text: &str) -> Result<SocketAddr> {
    text.parse().map_err(|_| error!(InvalidInput, "the local address {text:?} is no ip:port"))
}

/// Connects to the listener at "host:port", and ends when that has accepted. The completion has the
/// `connection`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_connect(
    worker: Option<&plait_worker>,
    address: *const c_char,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe {
        submit(worker, options, completion, |it, options| {
            let mut choices = ConnectOptions::default().client_id(options.client_id);
            if !options.local_address.is_null() {
                let local = text(options.local_address, "options.local_address")?;
                choices = choices.local_addr(socket_address(local)?);
            }
            Ok(it.queue.worker.connect_with(text(address, "address")?, choices))
        })
    }
}

/// Makes a connection to the worker with this plait_worker_address, which may be this one. It connects
/// when it is first used. Our nth connection to a peer and its nth to us are the two ends of one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_connect_worker(
    worker: Option<&plait_worker>,
    address: *const c_void,
    length: usize,
    connection: Option<&mut *mut plait_connection>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        create(connection, "connection", || {
            let queue = &given(worker, "worker")?.queue;
            // SAFETY: the header's contract.
            let address =
                Address::from_bytes(unsafe { array(address.cast(), length, "address") }?)?;
            Ok(plait_connection::new(queue.running()?.connect_worker(&address)?, queue))
        })
    })
}

/// Waits for the next peer that connects to this worker's address unasked. The completion has the
/// `connection`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_next_joined(
    worker: Option<&plait_worker>,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe { submit(worker, options, completion, |it, _| Ok(it.queue.worker.joined())) }
}

/// The number by which a completion names a connection as its `sender`. Only NULL gives zero.
#[unsafe(no_mangle)]
pub extern "C" fn plait_connection_id(connection: Option<&plait_connection>) -> u64 {
    connection.map_or(0, |it| it.inner.endpoint().to_bits())
}

/// Makes one more handle of the connection with this id, unless that has been closed. A peer that
/// plait_next_joined has yet to give stays open when this handle is freed.
#[unsafe(no_mangle)]
pub extern "C" fn plait_connection_from_id(
    worker: Option<&plait_worker>,
    id: u64,
    connection: Option<&mut *mut plait_connection>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        create(connection, "connection", || {
            let queue = &given(worker, "worker")?.queue;
            let endpoint = Endpoint::from_bits(id)
                .ok_or_else(|| error!(InvalidInput, "{id:#x} is no connection's id"))?;
            Ok(plait_connection::new(queue.running()?.connection(endpoint)?, queue))
        })
    })
}

/// Gives the transport that a connection took, and why others were passed over. It fails as
/// PLAIT_CLOSED before the connection is made, which plait_flush waits for, and after it is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_connection_path(
    connection: Option<&plait_connection>,
    info: *mut plait_path_info,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        let connection = given(connection, "connection")?;
        connection.queue.running()?;
        // SAFETY: the header's contract.
        let info = unsafe { Place::of(info, "info") }?;
        let path = connection
            .inner
            .path()
            .ok_or_else(|| error!(Closed, "the connection is not made yet, or is closed"))?;
        info.write(plait_path_info::new(&path, &connection.texts));
        Ok(())
    })
}

/// Ends when the connection is made, its earlier one-sided operations are complete at the peer, and
/// its earlier sends are on their way. It reports the first put or atomic that the peer refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_flush(
    connection: Option<&plait_connection>,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe { submit(connection, options, completion, |it, _| Ok(it.inner.flush())) }
}

/// Waits until no more can come from the peer. It succeeds if the peer has closed or shut down, and
/// fails if the connection has failed or was closed on this side. What was sent may still wait to
/// be received.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_ended(
    connection: Option<&plait_connection>,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe { submit(connection, options, completion, |it, _| Ok(it.inner.ended())) }
}

/// Sends no more messages of any kind, after the earlier ones. The peer may go on sending.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_shutdown(
    connection: Option<&plait_connection>,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe { submit(connection, options, completion, |it, _| Ok(it.inner.shutdown())) }
}

/// Closes a connection gracefully. Once this has succeeded the peer gets every message, even if the
/// process exits. A cancel or a timeout closes by force. The handle must still be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plait_close(
    connection: Option<&plait_connection>,
    options: *const plait_options,
    completion: *mut plait_completion,
) -> plait_status {
    // SAFETY: the header's contract.
    unsafe { submit(connection, options, completion, |it, _| Ok(it.inner.close())) }
}

/// Closes a connection by force. Its operations fail as PLAIT_CANCELED, and the peer's as
/// PLAIT_PEER_LOST. The handle must still be freed.
#[unsafe(no_mangle)]
pub extern "C" fn plait_abort(
    connection: Option<&plait_connection>,
    error: Option<&mut *mut plait_error>,
) -> plait_status {
    guard(error, || {
        let connection = given(connection, "connection")?;
        connection.queue.lineage.check().map(|()| connection.inner.abort())
    })
}

/// Frees a handle. With the last one, and the last operation, request or claim that came by one, the
/// connection closes gracefully in the background.
#[unsafe(no_mangle)]
pub extern "C" fn plait_connection_free(connection: Option<Box<plait_connection>>) {
    release(connection);
}
