//! The types of connecting by socket address.

use plait_transport::{Link, Path};
use std::fmt;
use std::net::SocketAddr;

/// A socket on which a worker takes clients, until [`unlisten`](crate::Worker::unlisten).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Listener {
    pub(crate) token: u64,
    pub(crate) addr: SocketAddr,
}

impl Listener {
    /// The backlog of [`listen`](crate::Worker::listen).
    pub const DEFAULT_BACKLOG: u32 = 4096;

    /// The address that it is bound to, with the port that the system chose if that was 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.addr
    }
}

/// A client that waits to be [accepted](crate::Worker::accept) or
/// [rejected](crate::Worker::reject). Dropping it closes the connection, and the client's
/// endpoint fails as [`PeerLost`](crate::ErrorKind::PeerLost).
pub struct Incoming(pub(crate) Box<Client>);

pub(crate) struct Client {
    pub(crate) listener: Listener,
    pub(crate) client_id: u64,
    pub(crate) link: Link,
}

impl Incoming {
    /// The listener that it came to.
    pub fn listener(&self) -> Listener {
        self.0.listener
    }

    /// The id that the client [gave](ConnectOptions::client_id), or zero.
    pub fn client_id(&self) -> u64 {
        self.0.client_id
    }

    /// The client's address, and the transport that it would use.
    pub fn path(&self) -> &Path {
        &self.0.link.path
    }
}

impl fmt::Debug for Incoming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming")
            .field("client_id", &self.0.client_id)
            .field("path", self.path())
            .finish()
    }
}

/// Choices for [`connect_with`](crate::Worker::connect_with).
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct ConnectOptions {
    pub(crate) client_id: u64,
    pub(crate) local_addr: Option<SocketAddr>,
}

impl ConnectOptions {
    /// An id that the listener sees before it accepts.
    pub fn client_id(self, client_id: u64) -> Self {
        Self { client_id, ..self }
    }

    /// The address to connect from. Its port may be 0.
    pub fn local_addr(self, addr: SocketAddr) -> Self {
        Self { local_addr: Some(addr), ..self }
    }
}
