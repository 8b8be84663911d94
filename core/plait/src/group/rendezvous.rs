//! Ranks meet at one socket address: each gives rank 0 its card, and gets everyone's.

use super::card::{Card, because, read_outcome, write_outcome};
use super::closing::Closing;
use super::patience::Deadline;
use crate::wireup::resolve;
use crate::{Address, Completion, ConnectOptions, Context, Endpoint, ErrorKind, Event, Filter};
use crate::{Listener, Op, Result, Worker};
use plait_base::error;
use plait_transport::codec::{Reader, Writer};
use plait_transport::lacks_transport;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

const TAG: u64 = u64::from_le_bytes(*b"plaitgrp");
/// The pause between attempts to reach rank 0 doubles from the one to the other.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(200)];
/// How long rank 0 tries to tell the others that the group cannot form.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Meeting<'a> {
    worker: Worker,
    place: &'a str,
    /// Keeps out the ranks of another job whose launcher picked the same port.
    job: u64,
    deadline: Deadline,
}

impl<'a> Meeting<'a> {
    pub fn new(context: &Context, place: &'a str, job: u64) -> Result<Self> {
        let deadline = Deadline::after(context.settings().values().group_timeout);
        Ok(Self { worker: context.worker()?, place, job, deadline })
    }

    /// Returns the address of each rank.
    pub fn attend(mut self, card: &Card) -> Result<Vec<Address>> {
        let mut own = Writer::default();
        card.write(&mut own);
        let table = if card.rank == 0 {
            self.host(own.0, card.size)
        } else {
            self.visit(own.0, card.size)
        }?;
        let mut fields = Reader(&table);
        let addresses = (0..card.size).map(|rank| {
            let len = fields.u16().map_or(0, usize::from);
            let (bytes, rest) = fields.0.split_at_checked(len).unwrap_or_default();
            fields.0 = rest;
            Card::address_of(bytes, rank, card.size)
        });
        addresses.collect()
    }

    fn host(&mut self, own: Vec<u8>, size: usize) -> Result<Vec<u8>> {
        let (listener, mut guests) = (self.listen()?, Vec::new());
        let table = self.collect(own, size, &mut guests);
        // A rank that goes on to form another group here must not find this listener.
        self.worker.unlisten(listener)?;
        let mut answer = Writer::default();
        write_outcome(&mut answer, table.as_deref());
        let answer = Arc::<[u8]>::from(answer.0);
        let farewell = Deadline::after(Some(FAREWELL));
        let deadline = if table.is_ok() { self.deadline.max(farewell) } else { farewell };
        guests.iter().for_each(|&guest| _ = self.worker.tag_send(guest, TAG, answer.clone()));
        // The loss of a rank shows in the first collective that needs it.
        let mut closing = Closing::begin(&mut self.worker, &guests);
        deadline.wait(|until| Ok(closing.wait(&mut self.worker, until).then_some(())))?;
        table
    }

    fn listen(&mut self) -> Result<Listener> {
        let found = resolve(self.place)?;
        let (host, _) = self.place.rsplit_once(':').unwrap_or_default();
        let is_literal =
            self.place.parse::<SocketAddr>().is_ok() || host.eq_ignore_ascii_case("localhost");
        let any: IpAddr = if found[0].is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let anywhere = SocketAddr::new(any, found[0].port());
        // A host's own name often stands for loopback on that host alone, or for a forwarder.
        if !is_literal && found.iter().all(|addr| addr.ip().is_loopback()) {
            return self.worker.listen(anywhere);
        }
        match self.worker.listen(&found[..]) {
            Err(why) if !is_literal && why.kind() == ErrorKind::System => {
                self.worker.listen(anywhere)
            }
            bound => bound,
        }
    }

    /// Gives every card after its length, in the order of ranks.
    fn collect(
        &mut self,
        own: Vec<u8>,
        size: usize,
        guests: &mut Vec<Endpoint>,
    ) -> Result<Vec<u8>> {
        let mut cards = vec![None; size];
        cards[0] = Some(own);
        let complete = self.deadline.wait(|until| {
            while guests.len() + 1 < size {
                match self.worker.wait_event(until.left())? {
                    None => return Ok(None),
                    Some(Event::Incoming(client)) if client.client_id() != self.job => {
                        _ = self.worker.reject(client);
                    }
                    Some(Event::Incoming(client)) => {
                        let guest = self.worker.accept(client)?;
                        let receive = self.worker.tag_recv(from(guest), vec![0; Card::BYTES]);
                        self.worker.track(receive, 0)?;
                    }
                    Some(Event::Completed(_, done)) => self.enrol(done, &mut cards, guests)?,
                    Some(Event::Failed(guest, why)) if guests.contains(&guest) => {
                        // Mostly its deadline has passed, a moment before ours.
                        let (count, first) = missing(&cards);
                        let what = format!(
                            "a rank left while {count} of {size} ranks had not come, first {first:?}"
                        );
                        return Err(because(what, &why));
                    }
                    Some(_) => {}
                }
            }
            Ok(Some(()))
        })?;
        if complete.is_none() {
            let (count, first) = missing(&cards);
            return Err(error!(
                TimedOut,
                "{count} of {size} ranks did not come within group_timeout, first {first:?}"
            ));
        }
        let mut table = Writer::default();
        cards.iter().flatten().for_each(|card| _ = table.u16(card.len() as u16).bytes(card));
        Ok(table.0)
    }

    fn enrol(
        &mut self,
        done: Completion,
        cards: &mut [Option<Vec<u8>>],
        guests: &mut Vec<Endpoint>,
    ) -> Result<()> {
        let Some(guest) = done.endpoint() else { return Ok(()) };
        let bytes = done.data().unwrap_or_default();
        let Some(Card { rank, size, .. }) = Card::read(bytes).filter(|_| done.error().is_none())
        else {
            // It is no rank.
            _ = self.worker.abort(guest);
            return Ok(());
        };
        guests.push(guest);
        let own = cards.len();
        match cards.get_mut(rank).filter(|_| size == own) {
            Some(place @ None) => *place = Some(bytes.to_vec()),
            Some(Some(_)) => return Err(error!(InvalidInput, "two processes are rank {rank}")),
            None => {
                return Err(error!(
                    InvalidInput,
                    "rank {rank} has the size {size}, and rank 0 has {own}"
                ));
            }
        }
        Ok(())
    }

    fn visit(&mut self, own: Vec<u8>, size: usize) -> Result<Vec<u8>> {
        let host = self.reach()?;
        // The receive reports the failure of this too.
        _ = self.worker.tag_send(host, TAG, own);
        let receive = self.worker.tag_recv(from(host), vec![0; size * (2 + Card::BYTES)]);
        let late = || error!(TimedOut, "some ranks did not come within group_timeout");
        let done = self.finish(receive)?.ok_or_else(late)?;
        let done = done.ok().map_err(|why| because("rank 0 gave no answer", &why))?;
        let answer = done.data().and_then(read_outcome);
        answer
            .ok_or_else(|| error!(Protocol, "what listens there is no rank 0"))?
            .map(<[u8]>::to_vec)
    }

    /// Connects to rank 0, which may not have started yet, nor have a name that resolves.
    fn reach(&mut self) -> Result<Endpoint> {
        let (mut pause, mut cause) = (PAUSES[0], error!(TimedOut, "it does not answer"));
        let reached = self.deadline.wait(|until| {
            while !until.has_passed() {
                match self.dial() {
                    Ok(host) => return Ok(host),
                    Err(why) if why.kind() == ErrorKind::Rejected => {
                        return Err(error!(
                            Rejected,
                            "another job meets there: set PLAIT_RENDEZVOUS"
                        ));
                    }
                    // Once, it may be a rank 0 that stopped listening for the group before.
                    Err(why) if lacks_transport(&why) && lacks_transport(&cause) => {
                        return Err(why);
                    }
                    Err(why) if may_pass(why.kind()) => cause = why,
                    Err(why) => return Err(why),
                }
                thread::sleep(pause.min(self.deadline.left().unwrap_or(pause)));
                pause = PAUSES[1].min(2 * pause);
            }
            Ok(None)
        });
        reached?
            .ok_or_else(|| error!(TimedOut, "rank 0 was not reached within group_timeout: {cause}"))
    }

    fn dial(&mut self) -> Result<Option<Endpoint>> {
        let options = ConnectOptions::default().client_id(self.job);
        let host = self.worker.connect_with(self.place, options)?;
        let flush = self.worker.flush(host);
        let accepted = self.finish(flush)?.map(Completion::ok).transpose();
        accepted.inspect_err(|_| _ = self.worker.abort(host)).map(|done| done.and(Some(host)))
    }

    /// `None` if the deadline passes first.
    fn finish(&mut self, op: Op) -> Result<Option<Completion>> {
        let request = match op {
            Op::Done(completion) => return Ok(Some(completion)),
            Op::Pending(request) => request,
        };
        self.deadline.wait(|until| {
            loop {
                match self.worker.wait_event(until.left())? {
                    Some(Event::Completed(it, done)) if it == request => return Ok(Some(done)),
                    None => return Ok(None),
                    Some(_) => {}
                }
            }
        })
    }
}

/// How many ranks have not come, and the first few of them.
fn missing(cards: &[Option<Vec<u8>>]) -> (usize, Vec<usize>) {
    let ranks = || (0..cards.len()).filter(|&rank| cards[rank].is_none());
    (ranks().count(), ranks().take(8).collect())
}

fn from(endpoint: Endpoint) -> Filter {
    Filter::tag(TAG).sent_by(endpoint)
}

fn may_pass(kind: ErrorKind) -> bool {
    matches!(
        kind,
        ErrorKind::Unreachable | ErrorKind::TimedOut | ErrorKind::PeerLost | ErrorKind::Limit
    )
}
