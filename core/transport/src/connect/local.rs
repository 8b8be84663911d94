//! What all handshakes of one port share.

use super::Secret;
use super::address::Host;
use super::claims::{Claims, Pairing};
use super::link::Link;
use super::news::{Mailbox, News};
use super::sharing::Sharing;
use crate::service::{TaskSet, timeout};
use plait_base::settings::Values;
use plait_base::{Error, Result, clock, error};
use std::cell::LazyCell;
use std::fmt;
use std::sync::Arc;

pub struct Local {
    pub id: u64,
    /// The secret in our worker address.
    pub token: Secret,
    pub host: LazyCell<Host>,
    pub values: Values,
    pub mailbox: Arc<Mailbox>,
    pub sharing: Sharing,
    pub claims: Claims,
    /// Our own dials to workers.
    pub pairings: TaskSet<Pairing>,
}

/// Reasons are shown on both sides, so they name a side by its role.
#[derive(Clone, Copy)]
pub enum Side {
    Dialling,
    Accepting,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dialling => "the dialling side",
            Self::Accepting => "the accepting side",
        })
    }
}

impl Side {
    pub fn excludes(self, transport: &str) -> Error {
        error!(Unreachable, "the transports setting of {self} excludes {transport}")
    }

    pub fn failed(self, cause: Error) -> Error {
        Error::new(cause.kind(), format!("{self} failed: {cause}"))
    }
}

impl Local {
    /// Fails if our settings exclude `transport`.
    pub fn allows(&self, transport: &str, side: Side) -> Result<()> {
        if self.values.transports.contains(transport) {
            Ok(())
        } else {
            Err(side.excludes(transport))
        }
    }

    /// Runs a handshake within the time limit.
    pub async fn in_time<T>(&self, handshake: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.values.handshake_timeout;
        timeout(clock::nanos(limit), handshake).await.unwrap_or_else(|| {
            Err(error!(TimedOut, "the handshake took over {limit:?} (handshake_timeout)"))
        })
    }

    /// Gives a pairing its one connection, and ends our own dial for it.
    pub fn paired(&self, pairing: Pairing, link: Link) {
        self.claims.claim(pairing);
        self.pairings.cancel(pairing);
        self.mailbox.post(News::Paired { peer: pairing.0, ordinal: pairing.1, result: Ok(link) });
    }
}
