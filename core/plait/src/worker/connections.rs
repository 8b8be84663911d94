//! How a worker's endpoints begin and end.

use super::Worker;
use crate::driver::Driver;
use crate::wireup::Wireup;
use crate::{Address, Buffer, ConnectOptions, Endpoint, Incoming, Listener, Op, Path, Result};
use plait_protocol::Parting;
use std::net::ToSocketAddrs;

/// # Connections
impl Worker {
    /// Takes clients at a socket address, whose port may be 0. Each comes as an
    /// [`Event::Incoming`](crate::Event::Incoming).
    pub fn listen(&mut self, addr: impl ToSocketAddrs) -> Result<Listener> {
        self.listen_with_backlog(addr, Listener::DEFAULT_BACKLOG)
    }

    /// As [`listen`](Self::listen). While `backlog` clients wait for their events to be taken,
    /// further ones fail as [`Limit`](crate::ErrorKind::Limit).
    pub fn listen_with_backlog(
        &mut self,
        addr: impl ToSocketAddrs,
        backlog: u32,
    ) -> Result<Listener> {
        let Driver { wireup, port, .. } = self.driver()?;
        wireup.listen(port, addr, backlog)
    }

    /// Closes a listener, and the connections whose events have not been taken. Its address is
    /// free on return; accepted endpoints live on.
    pub fn unlisten(&mut self, listener: Listener) -> Result<()> {
        let Driver { wireup, port, .. } = self.driver()?;
        wireup.unlisten(port, listener)
    }

    /// Makes an endpoint of a client that came to a listener, which may be another worker's.
    pub fn accept(&mut self, request: Incoming) -> Result<Endpoint> {
        let Driver { wireup, port, engine, .. } = self.driver()?;
        wireup.accept(port, engine, request)
    }

    /// Turns a client away. Its endpoint fails as [`Rejected`](crate::ErrorKind::Rejected).
    pub fn reject(&mut self, request: Incoming) -> Result<()> {
        let Driver { port, engine, .. } = self.driver()?;
        Wireup::reject(port, engine, request)
    }

    /// Starts to connect to a listener. The endpoint can be used at once: its operations wait
    /// until it is accepted, and fail if it cannot be connected. [`flush`](Self::flush) waits for
    /// just that.
    pub fn connect(&mut self, addr: impl ToSocketAddrs) -> Result<Endpoint> {
        self.connect_with(addr, ConnectOptions::default())
    }

    /// As [`connect`](Self::connect), with a client id or a local address.
    pub fn connect_with(
        &mut self,
        addr: impl ToSocketAddrs,
        options: ConnectOptions,
    ) -> Result<Endpoint> {
        let Driver { wireup, port, engine, .. } = self.driver()?;
        wireup.connect(port, engine, addr, options)
    }

    /// This worker's address. Whoever has it can connect, with no need to be accepted.
    pub fn address(&mut self) -> Result<Address> {
        self.driver()?.port.address()
    }

    /// Makes an endpoint to a worker, which may be this one. It connects when it is first used.
    ///
    /// Both sides may do so at any time: our nth endpoint to a peer and its nth to us are the two
    /// ends of one connection.
    pub fn connect_worker(&mut self, address: &Address) -> Result<Endpoint> {
        let Driver { wireup, port, engine, .. } = self.driver()?;
        Ok(wireup.connect_worker(port, engine, address))
    }

    /// The transport that an endpoint took, and why others were passed over. `None` before it is
    /// connected and after it is closed.
    pub fn path(&self, endpoint: Endpoint) -> Option<&Path> {
        self.driver.wireup.path(endpoint)
    }

    /// Completes when the endpoint is connected, every earlier one-sided operation is complete at
    /// the peer, and every earlier send has been handed to the transport or announced. It never
    /// waits for a message to be matched.
    ///
    /// If the peer refused a put or an atomic since the last flush, this fails with the first reason.
    pub fn flush(&mut self, endpoint: Endpoint) -> Op {
        self.keep_up(true);
        self.on_endpoint(endpoint, |driver| driver.engine.flush(endpoint))
    }

    /// Ends the sending direction, after every earlier send. The peer gets
    /// [`Event::Closed`](crate::Event::Closed), and may go on sending. The endpoint must still be closed.
    pub fn shutdown(&mut self, endpoint: Endpoint) -> Op {
        self.on_endpoint(endpoint, |driver| driver.engine.part(endpoint, Parting::Shutdown))
    }

    /// Closes an endpoint gracefully. Once this has completed without an error, the peer gets
    /// every message and then [`Event::Closed`](crate::Event::Closed), even if this process exits. A peer that has
    /// closed too is free to leave without them.
    ///
    /// It waits for large and synchronous sends to be matched, unless the peer closes too, as it
    /// does on an endpoint to this worker itself: then those that no receive awaits fail as
    /// [`Closed`](crate::ErrorKind::Closed). If it is cancelled, or its deadline passes, the
    /// endpoint is closed by force.
    ///
    /// It also does the work of a [`flush`](Self::flush), unless the peer closes too.
    ///
    /// The handle is stale at once, receives that name it fail as `Closed`, and unread stream
    /// bytes are dropped. On an endpoint from a listener, the peer can send no more; on one from a
    /// worker address it can.
    pub fn close(&mut self, endpoint: Endpoint) -> Op {
        self.release(endpoint, Parting::Close)
    }

    /// Closes an endpoint by force. Its operations fail as [`Canceled`](crate::ErrorKind::Canceled),
    /// and the peer's as [`PeerLost`](crate::ErrorKind::PeerLost).
    ///
    /// They complete at once, unless the peer is in the middle of copying into one's buffer. One
    /// that a GPU is copying completes when that has ended, which may be after the abort.
    pub fn abort(&mut self, endpoint: Endpoint) -> Op {
        self.release(endpoint, Parting::Abort)
    }

    fn release(&mut self, endpoint: Endpoint, parting: Parting) -> Op {
        self.on_endpoint(endpoint, |it| {
            it.wireup.release(&mut it.port, &mut it.engine, endpoint, parting)
        })
    }

    fn on_endpoint(&mut self, endpoint: Endpoint, start: impl FnOnce(&mut Driver) -> Op) -> Op {
        self.driver().map_or_else(|error| Op::failed(error, Some(endpoint), Buffer::EMPTY), start)
    }
}
