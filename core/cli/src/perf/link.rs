//! The connection between client and server, and what they say to each other between rounds.
//!
//! Both sides know how many messages a round has, so even a wildcard receive never meets an order.

use super::case::Case;
use super::network::Route;
use super::pages::Pages;
use super::traffic::unusual;
use crate::{Error, Result};
use plait::{
    ActiveMessage, Buffer, ConnectOptions, Context, Delivery, Endpoint, ErrorKind, Event, Filter,
    RemoteKey, Worker,
};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::{Duration, Instant};

/// The client id of `plait perf`. Its last byte is the version of this conversation.
pub const CLIENT_ID: u64 = u64::from_be_bytes(*b"pl-perf2");
/// The client id of the further connections that a case's threads use.
const MEMBER_ID: u64 = !CLIENT_ID;
/// The active message by which a side that gives up says why. It may come at any time.
pub const COMPLAINT_ID: u32 = 0;

const ORDER_TAG: u64 = u64::MAX;
pub const SIGNAL_TAG: u64 = u64::MAX - 1;
const KEY_TAG: u64 = u64::MAX - 2;
const MAX_KEY_BYTES: usize = 4 << 10;
const MAX_ORDER_BYTES: usize = 16 << 10;
const MAX_COMPLAINT_CHARS: usize = 500;
const COMPLAINT_PATIENCE: Duration = Duration::from_secs(1);
/// A server that is busy with another client does not answer.
const ACCEPT_PATIENCE: Duration = Duration::from_secs(15);
pub const CLOSE_PATIENCE: Duration = Duration::from_secs(10);

/// What the client tells the server to do.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Verify a case's messages, and set up its timed buffers.
    Begin(Case),
    /// Run this many iterations of it.
    Round(u64),
    /// Check the timed buffers, and signal.
    End,
    /// Close. If `again`, the client connects once more, for another transport.
    Close { again: bool },
}

pub struct Link<'a> {
    pub context: &'a Context,
    /// Only the client has one.
    pub route: Option<&'a Route>,
    pub worker: &'a mut Worker,
    pub peer: Endpoint,
}

/// Connects to the server, and waits until it has accepted.
pub fn connect(worker: &mut Worker, route: &Route, id: u64) -> Result<Endpoint> {
    let options = ConnectOptions::default().client_id(id);
    let options = route.from.map_or(options, |from| options.local_addr(from));
    let peer = worker.connect_with(&route.to[..], options)?;
    let connected = worker.flush(peer);
    match worker.wait_timeout(connected, ACCEPT_PATIENCE).ok() {
        Ok(_) => Ok(peer),
        Err(why) => Err(format!("no connection to the server at {}: {why}", route.to[0]).into()),
    }
}

impl Link<'_> {
    /// Makes one more connection between the two sides, with our end on another worker.
    pub fn join(&mut self, worker: &mut Worker) -> Result<Endpoint> {
        let Some(route) = self.route else { return self.admit(worker) };
        let peer = connect(worker, route, MEMBER_ID)?;
        match (worker.path(peer), self.worker.path(self.peer)) {
            (Some(new), Some(first)) if new.transport != first.transport => {
                Err(format!("a thread would use {}, not {}", new.transport, first.transport).into())
            }
            _ => Ok(peer),
        }
    }

    fn admit(&mut self, worker: &mut Worker) -> Result<Endpoint> {
        loop {
            match self.worker.wait_event(Some(ACCEPT_PATIENCE))? {
                Some(Event::Incoming(request)) if request.client_id() == MEMBER_ID => {
                    return Ok(worker.accept(request)?);
                }
                Some(other) => unusual(other)?,
                None => return Err("the client did not connect its threads".into()),
            }
        }
    }

    pub fn order(&mut self, order: &Order) -> Result<()> {
        self.send(ORDER_TAG, serde_json::to_vec(order)?.into())
    }

    pub fn next_order(&mut self) -> Result<Order> {
        let filter = Filter::tag(ORDER_TAG).sent_by(self.peer);
        let receive = self.worker.tag_recv(filter, vec![0; MAX_ORDER_BYTES]);
        let order = self.worker.wait(receive).ok()?;
        serde_json::from_slice(order.data().unwrap_or_default())
            .map_err(|why| format!("the client's order is malformed: {}", printable(why)).into())
    }

    /// Tells the peer that this side has come to the point that it waits for.
    pub fn signal(&mut self) -> Result<()> {
        self.send(SIGNAL_TAG, Buffer::EMPTY)
    }

    pub fn await_signal(&mut self) -> Result<()> {
        let filter = Filter::tag(SIGNAL_TAG).sent_by(self.peer);
        let receive = self.worker.tag_recv(filter, Buffer::EMPTY);
        Ok(self.worker.wait(receive).ok().map(drop)?)
    }

    /// Gives the peer the key of some exposed pages, and returns the key that it gives.
    pub fn trade(&mut self, pages: &Pages) -> Result<RemoteKey> {
        let filter = Filter::tag(KEY_TAG).sent_by(self.peer);
        let receive = self.worker.tag_recv(filter, vec![0; MAX_KEY_BYTES]);
        self.send(KEY_TAG, pages.key().expect("they are exposed").as_bytes().to_vec().into())?;
        Ok(RemoteKey::from_bytes(self.worker.wait(receive).ok()?.data().unwrap_or_default())?)
    }

    fn send(&mut self, tag: u64, data: Buffer) -> Result<()> {
        let send = self.worker.tag_send(self.peer, tag, data);
        Ok(self.worker.wait(send).ok().map(drop)?)
    }

    /// Closes after a conversation that went well.
    pub fn close(self) -> Result<()> {
        let close = self.worker.close(self.peer);
        Ok(self.worker.wait_timeout(close, CLOSE_PATIENCE).ok().map(drop)?)
    }

    /// Tells the peer why this side is about to give up, unless the peer itself is the reason.
    pub fn complain(&mut self, error: &Error) {
        if !is_peers_doing(error) {
            let text = printable(error);
            let send =
                self.worker.am_send_with(self.peer, COMPLAINT_ID, &[], text, Delivery::Eager);
            _ = self.worker.wait_timeout(send, COMPLAINT_PATIENCE);
        }
    }

    /// Closes after a failure. Returns its cause: the peer's complaint if there is one, or else
    /// `error`, which the peer is then told.
    pub fn give_up(mut self, error: Error) -> Error {
        // The end of a thread's connection can overtake the complaint that explains it.
        let may_come =
            is_peers_doing(&error) && !matches!(error.downcast_ref(), Some(Departure(Some(_))));
        let patience = if may_come { COMPLAINT_PATIENCE } else { Duration::ZERO };
        let error = self.await_complaint(patience).unwrap_or(error);
        self.complain(&error);
        let close = self.worker.close(self.peer);
        _ = self.worker.wait_timeout(close, COMPLAINT_PATIENCE);
        error
    }

    fn await_complaint(&mut self, patience: Duration) -> Option<Error> {
        let deadline = Instant::now() + patience;
        loop {
            let has_ended = self.worker.try_probe(Filter::ANY.sent_by(self.peer)).is_err();
            let left = deadline.saturating_duration_since(Instant::now());
            match self.worker.wait_event(Some(if has_ended { Duration::ZERO } else { left })) {
                Ok(Some(Event::Active(message))) if message.id() == COMPLAINT_ID => {
                    return Some(complaint(&message));
                }
                Ok(Some(Event::Closed(_) | Event::Failed(..)) | None) | Err(_) => return None,
                Ok(Some(_)) => {}
            }
        }
    }
}

/// The other side has given up, and this is all that it said.
#[derive(Debug)]
pub struct Departure(pub Option<String>);

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(why) => write!(f, "the other side gave up: {why}"),
            None => f.write_str("the other side left in the middle of a test"),
        }
    }
}

impl std::error::Error for Departure {}

/// Told such an error, the peer would report it in place of its own cause.
fn is_peers_doing(error: &Error) -> bool {
    let kind = error.downcast_ref().map(plait::Error::kind);
    error.is::<Departure>() || matches!(kind, Some(ErrorKind::Closed | ErrorKind::PeerLost))
}

#[cold]
pub fn complaint(message: &ActiveMessage<'_>) -> Error {
    let text = message.payload().map(|payload| payload.to_vec()).unwrap_or_default();
    Departure(Some(printable(String::from_utf8_lossy(&text)))).into()
}

/// Text from the peer must not steer the terminal.
fn printable(text: impl ToString) -> String {
    text.to_string().chars().filter(|c| !c.is_control()).take(MAX_COMPLAINT_CHARS).collect()
}
