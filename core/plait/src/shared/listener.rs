//! A listener of a shared worker, and the clients that come to it.

use super::operation::{Finish, Owner};
use super::slots::{Line, Outcome};
use super::{Connection, Operation, SharedWorker, lines, peers};
use crate::{Path, Result};
use std::net::SocketAddr;

/// A socket on which a [`SharedWorker`] takes clients. Dropping it [closes](Self::close) it.
#[derive(Debug)]
pub struct Listener {
    worker: SharedWorker,
    listener: crate::Listener,
}

impl Listener {
    pub(super) fn new(worker: SharedWorker, listener: crate::Listener) -> Self {
        Self { worker, listener }
    }

    /// The address that it is bound to, with the port that the system chose if that was 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.listener.local_addr()
    }

    /// Accepts the next client.
    pub fn accept(&self) -> Operation<Connection> {
        self.take(|outcome, owner| client(outcome, owner)?.accept())
    }

    /// The next client, to be looked at before it is accepted or rejected.
    pub fn incoming(&self) -> Operation<Incoming> {
        self.take(client)
    }

    fn take<T>(&self, finish: Finish<T, crate::Error>) -> Operation<T> {
        let started =
            self.worker.start(|it| Err(lines::join(it, Line::Clients(self.listener), false)));
        self.worker.own(started, finish)
    }

    /// Frees the address, and drops the clients that have not been taken. Accepts fail as
    /// [`Closed`](crate::ErrorKind::Closed), and connections live on.
    pub fn close(&self) {
        if let Ok(mut state) = self.worker.hub().lock() {
            peers::unlisten(&mut state, self.listener);
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.close();
    }
}

fn client(outcome: Outcome, owner: Option<Owner>) -> Result<Incoming> {
    match (outcome, owner) {
        (Outcome::Client(request), Some(Owner::Worker(worker))) => Ok(Incoming { worker, request }),
        (other, _) => Err(other.into_error()),
    }
}

/// A client that waits to be accepted or rejected. If it is dropped, the client fails as
/// [`PeerLost`](crate::ErrorKind::PeerLost).
#[derive(Debug)]
pub struct Incoming {
    worker: SharedWorker,
    request: crate::Incoming,
}

impl Incoming {
    /// The id that the client [gave](crate::ConnectOptions::client_id), or zero.
    pub fn client_id(&self) -> u64 {
        self.request.client_id()
    }

    /// The client's address, and the transport that it would use.
    pub fn path(&self) -> &Path {
        self.request.path()
    }

    /// Lets the client in.
    pub fn accept(self) -> Result<Connection> {
        let worker = self.worker.clone();
        self.accept_on(&worker)
    }

    /// Lets the client in on any worker, so that one listener can feed a worker for each thread.
    pub fn accept_on(self, worker: &SharedWorker) -> Result<Connection> {
        self.worker.hub().lineage.check()?;
        let mut state = worker.hub().lock()?;
        let endpoint = state.worker.accept(self.request)?;
        peers::hold_socket(&mut state, endpoint)?;
        Ok(Connection::counted(worker.clone(), endpoint))
    }

    /// Turns the client away. It fails as [`Rejected`](crate::ErrorKind::Rejected).
    pub fn reject(self) -> Result<()> {
        self.worker.hub().lock()?.worker.reject(self.request)
    }
}
