//! An RDMA connection's task on the service thread. It reads the socket, and makes the queue pairs
//! that either side wants, so that neither waits for the other's program.

use super::end::Role;
use super::queue_pair::Qp;
use super::rc::{self, Reach, Responder};
use super::site::Rail;
use super::talk::{Card, Talk};
use super::tether::{Note, Tether};
use super::ud;
use crate::service::{Notify, TaskSet, Watched, race, timeout, yield_now};
use plait_base::settings::{MAX_RAILS, Values};
use plait_base::{Error, Result, clock, error};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags};
use std::cell::Cell;
use std::future::poll_fn;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

/// What carries a connection's frames.
pub enum Header {
    Rc(Arc<Qp>),
    Ud(ud::Handle),
}

impl Header {
    pub fn connect(&self, rail: &Rail, peer: Card, values: &Values) -> Result<()> {
        match self {
            Self::Rc(qp) => qp.connect(rail, peer, rc::HEADER_ACCESS, values),
            Self::Ud(flow) => flow.connect(peer),
        }
    }
}

type Answer = Result<Card, String>;

/// The peer's answers to our wishes, by rail.
#[derive(Default)]
struct Answers {
    given: [Cell<Option<Answer>>; MAX_RAILS],
    changed: Notify,
}

struct Tender {
    tether: Arc<Tether>,
    header: Header,
    answers: Rc<Answers>,
    role: Role,
    has_moved: Cell<bool>,
}

pub async fn run(tether: Arc<Tether>, header: Header, role: Role) {
    if let Header::Ud(flow) = &header {
        flow.tie(&tether);
    }
    let tender = Tender { tether, header, answers: Rc::default(), role, has_moved: false.into() };
    if let Err(why) = race(tender.grant_wishes(), tender.listen()).await {
        tender.tether.fail(why);
    }
}

fn out_of_turn() -> Error {
    error!(
        Protocol,
        "the peer sent a message that is malformed or out of turn beside its RDMA lane"
    )
}

impl Tender {
    /// Returns when the connection is over.
    async fn grant_wishes(&self) -> Result<()> {
        let openings = TaskSet::<usize>::default();
        poll_fn(|cx| {
            let mut state = self.tether.state();
            state.task = Some(cx.waker().clone());
            for rail in state.wishes.drain(..) {
                let (tether, answers) = (self.tether.clone(), self.answers.clone());
                openings.start(rail, (), async move {
                    tether.tell(Note::Reach(rail, open(&tether, &answers, rail).await));
                });
            }
            if state.is_over() { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    async fn listen(&self) -> Result<()> {
        let socket = self.tether.socket.as_fd();
        let (watched, mut unread) = (Watched::new(socket)?, Vec::new());
        loop {
            let mut room = [0; 256];
            match net::recv(socket, &mut room, RecvFlags::DONTWAIT) {
                Ok((0, _)) | Err(Errno::CONNRESET) => {
                    return Err(error!(
                        PeerLost,
                        "the peer's process ended or closed the connection"
                    ));
                }
                Ok((len, _)) => unread.extend(&room[..len]),
                Err(Errno::AGAIN) => watched.readable().await,
                Err(cause) => {
                    return Err(error!(
                        PeerLost,
                        "the peer's host stopped answering (keepalive_timeout): {cause}"
                    ));
                }
            }
            while let Some((talk, len)) = Talk::decode(&unread) {
                unread.drain(..len);
                self.hear(talk.ok_or_else(out_of_turn)?).await?;
                yield_now().await;
            }
        }
    }

    /// Makes the queue pair that serves one of the peer's.
    async fn serve(&self, index: usize, mut rail: Rail, peer: Card) -> Result<Card> {
        let depot = self.tether.depot();
        rail.resolve(depot.domain.values.handshake_timeout / 8).await?;
        let responder = Responder::new(depot, &rail, peer)?;
        let (card, mut state) = (responder.card(), self.tether.state());
        if state.is_shut {
            return Err(error!(Closed, "the connection is closing"));
        }
        state.responders[index] = Some(responder);
        Ok(card)
    }

    async fn hear(&self, talk: Talk) -> Result<()> {
        let (tether, rails) = (&self.tether, self.tether.rails());
        let values = &tether.depot().domain.values;
        match (talk, &self.header) {
            (Talk::Open(index, card), Header::Rc(_)) => {
                let rail = rails.get(usize::from(index)).ok_or_else(out_of_turn)?;
                let answer = self.serve(index.into(), rail.clone(), card).await;
                tether.say(&Talk::Opened(index, answer.map_err(|why| why.to_string())));
            }
            (Talk::Opened(index, answer), Header::Rc(_)) => {
                self.answers
                    .given
                    .get(usize::from(index))
                    .ok_or_else(out_of_turn)?
                    .set(Some(answer));
                self.answers.changed.wake_all();
            }
            (Talk::Move(card), header)
                if self.role == Role::Client && !self.has_moved.replace(true) =>
            {
                // The lock keeps this from starting a queue pair that the lane has stopped.
                let state = tether.state();
                if state.is_shut {
                    return Ok(());
                }
                if let Header::Rc(qp) = header {
                    qp.reset()?;
                }
                header.connect(&rails[0], card, values)?;
                drop(state);
                tether.tell(Note::PeerMoved { window: card.window, context: card.context });
                tether.say(&Talk::Moved);
            }
            (Talk::Moved, _) if self.role == Role::Server && !self.has_moved.replace(true) => {
                tether.tell(Note::Moved)
            }
            (Talk::Ping, Header::Ud(flow)) => tether.say(&Talk::Pong { starved: flow.on_ping() }),
            (Talk::Pong { starved }, Header::Ud(flow)) => flow.on_pong(starved)?,
            (Talk::Unknown, _) => {}
            _ => return Err(out_of_turn()),
        }
        Ok(())
    }
}

/// Makes a queue pair on a rail, has the peer serve it, and tries it.
async fn open(tether: &Tether, answers: &Answers, index: usize) -> Result<Box<Reach>> {
    let (depot, mut rail) = (tether.depot(), tether.rails()[index].clone());
    let values = &depot.domain.values;
    rail.resolve(values.handshake_timeout).await?;
    let mut reach = Box::new(Reach::new(depot, &rail, index == 0)?);
    answers.given[index].set(None);
    tether.say(&Talk::Open(index as u8, reach.qp.card()));
    // A stopped peer is waited for.
    let answer = answers.changed.until(|| answers.given[index].take()).await;
    let card = answer.map_err(|why| error!(Unreachable, "the peer failed: {why}"))?;
    reach.qp.connect(&rail, card, 0, values)?;
    let tried =
        timeout(clock::nanos(values.handshake_timeout), reach.probe(card.trial, rail.mtu())).await;
    tried.unwrap_or_else(|| Err(error!(Unreachable, "the peer's device did not answer")))?;
    Ok(reach)
}
