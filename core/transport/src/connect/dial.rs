//! The dialling side of a handshake.

use super::claims::Pairing;
use super::link::{Link, Route};
use super::local::{Local, Side};
use super::message::{Invitation, Message, Reasons, Refusal, Target};
use super::socket::{self, Candidate};
use super::stream::{Parcel, Stream, out_of_turn, send_with};
use super::vetting::{self, Medium};
use super::{Secret, rdma, stagger};
use crate::service::{Slots, race, sleep};
use crate::shm::Segment;
use crate::tcp;
use crate::verbs::Role;
use plait_base::clock::Nanos;
use plait_base::{Error, ErrorKind, Result, error};
use std::cell::RefCell;
use std::os::fd::AsFd;
use std::rc::Rc;

const SIDE: Side = Side::Dialling;
/// A dial that takes this long lets the next begin: one silent peer must not hold up all others.
const STALLED: Nanos = 500_000_000;

thread_local! {
    /// A dial holds several descriptors and a connection one, so a burst must not all dial at once.
    static DIALS: Rc<Slots> = Slots::new(32);
}

/// Why one way of connecting came to nothing.
pub enum Setback {
    /// Another way may work.
    Failed(Error),
    /// The peer would answer the same on any way.
    Final(Error),
    /// Another connection has this pairing, or is about to.
    Duplicate,
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Setback {
    /// For a socket that no stranger can have. At a TCP address a denial may be a stranger's.
    fn denial_is_final(self) -> Self {
        match self {
            Self::Failed(why) if why.kind() == ErrorKind::AccessDenied => Self::Final(why),
            other => other,
        }
    }

    pub fn into_error(self) -> Error {
        match self {
            Self::Failed(error) | Self::Final(error) => error,
            Self::Duplicate => error!(Unreachable, "the peer has this connection already"),
        }
    }
}

/// One attempt to reach a listener or a worker.
pub struct Dial<'a> {
    pub local: &'a Local,
    target: Target,
    /// Set if it falls to us to choose between this connection and one that crosses it.
    deciding: Option<Pairing>,
    /// What went wrong with each address, for the error if all fail or time runs out.
    pub failures: RefCell<Vec<Error>>,
}

/// A TCP connection on which the right peer has answered.
struct Welcomed {
    stream: Stream,
    route: Route,
    tcp_allowed: bool,
    upgrade: Result<Invitation, String>,
}

/// Connects to a listener at one of the addresses `to`.
pub async fn listener(local: &Local, to: &[Candidate], client_id: u64) -> Result<Link> {
    if to.is_empty() {
        return Err(error!(InvalidInput, "there is no address to connect to"));
    }
    let dial = Dial::new(local, Target::Listener { client_id }, None);
    let name = to.iter().map(|candidate| candidate.to.to_string()).collect::<Vec<_>>().join(" or ");
    dial.run(&name, async { dial.over_tcp(to, None).await.map_err(Setback::into_error) }).await
}

impl<'a> Dial<'a> {
    pub fn new(local: &'a Local, target: Target, deciding: Option<Pairing>) -> Self {
        Self { local, target, deciding, failures: RefCell::default() }
    }

    /// Waits for its turn, then gives `handshake` the time limit. Errors name the peer.
    pub async fn run(
        &self,
        name: &str,
        handshake: impl Future<Output = Result<Link>>,
    ) -> Result<Link> {
        let slot = DIALS.with(Rc::clone).take().await;
        let make_way = async {
            sleep(STALLED).await;
            drop(slot);
            std::future::pending().await
        };
        let mut outcome = race(self.local.in_time(handshake), make_way).await.map_err(|error| {
            let others: String =
                self.failures.take().iter().map(|one| format!("; {one}")).collect();
            Error::new(error.kind(), format!("cannot reach {name}: {error}{others}"))
        });
        if let Ok(link) = &mut outcome {
            link.path.authenticated = self.local.guard.demands().any();
        }
        plait_base::log!(DEBUG, "dialled {name}: {outcome:?}");
        outcome
    }

    /// Connects by TCP, and moves to shared memory, unless that is `ruled_out` already, or to RDMA.
    pub async fn over_tcp(
        &self,
        to: &[Candidate],
        ruled_out: Option<Error>,
    ) -> Result<Link, Setback> {
        let Welcomed { stream, route, tcp_allowed, upgrade } = self.find(to).await?;
        let invitation = ruled_out.map_or_else(|| self.local.allows("shm", SIDE), Err);
        let invitation =
            invitation.and_then(|()| upgrade.map_err(|why| error!(Unreachable, "{why}")));
        let why_not_shm = match invitation {
            Err(why) => why,
            Ok(Invitation { name, ticket }) => {
                match self.over_unix(&name, Target::Upgrade { ticket }, Some(route)).await {
                    Err(Setback::Failed(why)) => why,
                    outcome => return outcome,
                }
            }
        };
        let theirs = if tcp_allowed { Ok(()) } else { Err(Side::Accepting.excludes("tcp")) };
        let tcp = self.local.allows("tcp", SIDE).and(theirs);
        let role =
            if matches!(self.target, Target::Listener { .. }) { Role::Client } else { Role::Peer };
        let why_not_rdma = match rdma::search(self.local, &stream, route, role, tcp.is_ok()).await?
        {
            Ok(rdma::Found { end, why_not_rc }) => {
                let reasons = Reasons { shm: why_not_shm.to_string(), rdma: why_not_rc };
                let direct_copy = end.direct_copy().map_err(|why| why.to_string());
                let choice = Message::ChooseRdma(reasons.clone(), direct_copy.clone());
                let verdict = self.confirmation(&stream, stream.send(&choice)).await?;
                let (socket, direct_copy) = (stream.into_socket(), direct_copy.and(verdict));
                return Ok(Link::rdma(end, socket, route, reasons, direct_copy));
            }
            Err(why) => why,
        };
        if let Err(why_not_tcp) = tcp {
            return Err(no_transport(&why_not_shm, why_not_rdma.as_ref(), &why_not_tcp).into());
        }
        let reasons =
            Reasons { shm: why_not_shm.to_string(), rdma: why_not_rdma.map(|it| it.to_string()) };
        let choice = Message::ChooseTcp(reasons.clone());
        _ = self.confirmation(&stream, stream.send(&choice)).await?;
        Ok(Link::tcp(stream.into_tcp(), route, reasons))
    }

    /// Races the addresses as far as the welcome, since the first to connect may be a stranger.
    async fn find(&self, to: &[Candidate]) -> Result<Welcomed, Setback> {
        let attempts = to.iter().map(async |candidate| match self.greet(candidate).await {
            Err(Setback::Failed(why)) => {
                let place = if to.len() > 1 { format!("at {}: ", candidate.to) } else { "".into() };
                self.failures.borrow_mut().push(Error::new(why.kind(), format!("{place}{why}")));
                None
            }
            outcome => Some(outcome),
        });
        let outcome = stagger::first_of(attempts).await;
        let mut failures = self.failures.borrow_mut();
        if let Some(outcome) = outcome {
            failures.clear();
            return outcome;
        }
        let telling = failures.iter().position(|why| why.kind() != ErrorKind::Unreachable);
        Err(failures.remove(telling.unwrap_or(0)).into())
    }

    async fn greet(&self, candidate: &Candidate) -> Result<Welcomed, Setback> {
        let (stream, route) = socket::connect_tcp(candidate).await?;
        tcp::tune(stream.socket(), self.local.values.keepalive_timeout);
        vetting::dial(&self.local.guard, &stream, Medium::Tcp).await?;
        match reply(&stream, stream.send(&Message::Hello(self.target))).await?.0 {
            Message::Welcome { tcp_allowed, upgrade } => {
                Ok(Welcomed { stream, route, tcp_allowed, upgrade })
            }
            _ => Err(out_of_turn().into()),
        }
    }

    /// Connects straight to a worker's Unix socket.
    pub async fn over_shm(&self, name: &Secret) -> Result<Link, Setback> {
        self.over_unix(name, self.target, None).await
    }

    async fn over_unix(
        &self,
        name: &Secret,
        target: Target,
        route: Option<Route>,
    ) -> Result<Link, Setback> {
        let ours = |cause| SIDE.failed(cause);
        let stream =
            socket::connect_unix(name).await.map_err(ours)?.ok_or_else(|| match route {
                Some(_) => elsewhere(),
                None => error!(Unreachable, "the worker's Unix socket is gone"),
            })?;
        let approach = self.local.sharing.approach(stream.socket(), SIDE)?;
        let greeting = async {
            vetting::dial(&self.local.guard, &stream, Medium::Unix).await?;
            reply(&stream, stream.send(&Message::Hello(target))).await
        };
        let (Message::Offer(terms), offer) = greeting.await.map_err(Setback::denial_is_final)?
        else {
            return Err(out_of_turn().into());
        };
        let [pool] = offer.into_fds().map_err(ours)?;
        let mut found = approach.examine(terms, pool).map_err(ours)?;

        // All that can fail here comes before the choice, since the peer commits on reading it.
        let (segment, rings) = Segment::create().map_err(ours)?;
        let choice = Message::ChooseShm(approach.terms(found.direct_copy.clone()));
        let (fds, limit) =
            ([rings.as_fd(), approach.pool.fd.as_fd()], self.local.values.handshake_timeout);
        let sent = send_with(stream.socket(), &choice, &fds, limit).await;
        drop(rings);
        let verdict = self.confirmation(&stream, sent).await?;
        found.direct_copy = found.direct_copy.and(verdict);
        Ok(approach.link(stream.into_socket(), segment, found, route))
    }

    /// Waits for the answer to the choice just sent, and returns its word on direct copies.
    async fn confirmation(
        &self,
        stream: &Stream,
        sent: Result<()>,
    ) -> Result<Result<(), String>, Setback> {
        let _reserved = self.deciding.map(|pairing| self.local.claims.reserve(pairing));
        match reply(stream, sent).await?.0 {
            Message::Confirm { direct_copy } => Ok(direct_copy),
            _ => Err(out_of_turn().into()),
        }
    }
}

/// The peer's answer to what was just sent, unless it is a refusal.
pub async fn reply(stream: &Stream, sent: Result<()>) -> Result<(Message, Parcel), Setback> {
    // A peer that hung up before we spoke may have said why.
    sent.or_else(|why| if why.kind() == ErrorKind::Unreachable { Ok(()) } else { Err(why) })?;
    let parcel = stream.receive().await?;
    let (refusal, why) = match parcel.message()? {
        Message::Refuse(refusal, why) => (refusal, why),
        message => return Ok((message, parcel)),
    };
    Err(match refusal {
        Refusal::Duplicate => Setback::Duplicate,
        Refusal::Backlog => Setback::Final(Error::new(ErrorKind::Limit, why)),
        Refusal::Limit => Error::new(ErrorKind::Limit, why).into(),
        Refusal::Denied => Error::new(ErrorKind::AccessDenied, why).into(),
        Refusal::Version => Error::new(ErrorKind::Protocol, why).into(),
        Refusal::NoSuchTarget | Refusal::Disabled | Refusal::Other => {
            Error::new(ErrorKind::Unreachable, why).into()
        }
    })
}

pub fn elsewhere() -> Error {
    error!(Unreachable, "the two sides are on different hosts or in different network namespaces")
}

const NO_TRANSPORT: &str = "no transport works";

/// Whether the two sides have no transport in common, which waiting will not change.
pub fn lacks_transport(why: &Error) -> bool {
    why.kind() == ErrorKind::Unreachable && why.to_string().contains(NO_TRANSPORT)
}

/// A limit may pass, so it keeps its kind: the caller may want to try again.
pub fn no_transport(shm: &Error, rdma: Option<&Error>, tcp: &Error) -> Error {
    let is_limit = rdma.into_iter().chain([shm]).any(|why| why.kind() == ErrorKind::Limit);
    let kind = if is_limit { ErrorKind::Limit } else { ErrorKind::Unreachable };
    let rdma = rdma.map(|why| format!("rdma: {why}; ")).unwrap_or_default();
    Error::new(kind, format!("{NO_TRANSPORT} (shm: {shm}; {rdma}tcp: {tcp})"))
}
