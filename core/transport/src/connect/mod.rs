//! Making connections. `docs/wire-handshake.md` describes what goes over the wire.
//!
//! A port's [`Hub`] lives on the service thread. Its acceptors run `answer` for each connection
//! that comes in; `dial` and `pair` run the other side. Both end by posting [`News`].

mod acceptor;
mod address;
mod answer;
mod claims;
mod devices;
mod dial;
mod hub;
mod link;
mod local;
mod message;
mod news;
mod pair;
mod rdma;
mod route;
mod sharing;
mod socket;
mod spare;
mod stagger;
mod stream;
#[cfg(test)]
mod tests;
mod vetting;

pub use address::Address;
pub use devices::{Device, devices};
pub use dial::lacks_transport;
pub(crate) use hub::Hub;
pub(crate) use link::Ends;
pub use link::{Link, Path};
pub use message::{WIRE_VERSION, decode_handshake};
pub(crate) use news::Mailbox;
pub use news::{News, Wakeup};
pub(crate) use socket::peer_credentials;

// For the further rails of a TCP lane.
pub(crate) use devices::{Attachment, attachments};
pub(crate) use socket::{Candidate, accept, connect_tcp, listen_tcp};

/// Random bytes that only those who were told them know.
type Secret = [u8; 16];

/// Compares in constant time, so that a stranger cannot guess a byte at a time.
pub(crate) fn same_secret(a: &Secret, b: &Secret) -> bool {
    u128::from_ne_bytes(*a) ^ u128::from_ne_bytes(*b) == 0
}
