//! The table of unfinished operations, and of who waits for each.

use super::lines::Wish;
use super::{calls, claims, inbox, plain, reads, tags};
use crate::inspect::{Notes, Wait};
use crate::{Completion, Endpoint, Envelope, Error, Filter, Incoming, Listener, RequestId};
use plait_base::clock::Nanos;
use plait_base::slab::{Key, Slab};
use plait_protocol::Landed;
use std::collections::{BTreeSet, VecDeque};
use std::task::Waker;

/// How an operation ended, before it is given the type that its caller expects.
pub enum Outcome {
    Completed(Completion),
    Landed(Landed),
    Probed(Envelope),
    Claimed(claims::Claim),
    Client(Incoming),
    /// An endpoint with one more handle counted.
    Connected(Endpoint),
    Parcel(inbox::Parcel),
    /// What was waited for is over, such as the peer's messages.
    Ended,
    Failed(Error),
}

/// A queue whose items wait for the program.
#[derive(Clone, Copy)]
pub enum Line {
    Clients(Listener),
    Joined,
    Inbox(Endpoint, inbox::Kind),
    /// The active messages of any peer.
    AnyInbox,
}

pub enum Job {
    Done(Outcome),
    Plain(plain::Plain),
    /// A connection whose host name is being looked up.
    Lookup,
    Tag(tags::Receive),
    Probe(Filter),
    Claim(Filter),
    Read(reads::Read),
    Take(Line, Wish),
    /// The fetch of a parcel that waits in an inbox.
    Fetch(Endpoint, inbox::Kind),
    Call(calls::Call),
    /// The wait for a slot that was given up to be freed. No cancel ends it.
    Heir,
    /// The wait for graceful closes that others began.
    Closes,
}

impl Job {
    /// What it waits for and from whom, unless a request of the engine shows that.
    #[inline(always)]
    fn wait(&self) -> Option<(Wait, Filter)> {
        let from = |endpoint| Filter::ANY.sent_by(endpoint);
        Some(match self {
            &Self::Probe(filter) => (Wait::Probe, filter),
            &Self::Claim(filter) => (Wait::Claim, filter),
            Self::Call(call) => (Wait::Reply, from(call.to)),
            Self::Take(Line::Clients(_), _) => (Wait::Client, Filter::ANY),
            Self::Take(Line::Joined, _) => (Wait::Joiner, Filter::ANY),
            Self::Take(Line::AnyInbox, _) => (Wait::Active, Filter::ANY),
            &Self::Take(Line::Inbox(endpoint, kind), _) => {
                let wait = match kind {
                    inbox::Kind::Active => Wait::Active,
                    inbox::Kind::Frames => Wait::Frames,
                    inbox::Kind::Request => Wait::Request,
                    inbox::Kind::End => Wait::End,
                };
                (wait, from(endpoint))
            }
            _ => return None,
        })
    }
}

struct Slot {
    key: Key,
    job: Job,
    waker: Option<Waker>,
    ticket: Option<u64>,
    deadline: Option<Nanos>,
    /// The operation that ends when this slot is freed.
    heir: Option<Key>,
    /// It has been woken since its outcome was last asked for.
    has_news: bool,
}

pub struct Slots {
    table: Slab<Slot>,
    /// By slot, for the jobs of which the engine knows nothing.
    notes: Notes,
    /// The slot that each request of the engine belongs to, by the request's number.
    routes: Vec<Option<Key>>,
    /// How often an operation was found ready.
    pub readied: u64,
    /// To be woken, and to be dropped, once the lock is let go.
    pub wakes: Vec<Waker>,
    pub trash: Vec<Box<dyn Send>>,
    deadlines: BTreeSet<(Nanos, Key)>,
    /// The tickets of operations that may be over, and who waits for any.
    tickets: VecDeque<(Key, u64)>,
    pub collectors: Vec<Waker>,
    /// One collector is to return, with or without tickets.
    pub interrupted: bool,
}

impl Slots {
    pub fn new(notes: Notes) -> Self {
        let (table, routes, readied, wakes, trash) = Default::default();
        let (deadlines, tickets, collectors, interrupted) = Default::default();
        Self {
            table,
            notes,
            routes,
            readied,
            wakes,
            trash,
            deadlines,
            tickets,
            collectors,
            interrupted,
        }
    }

    #[inline]
    pub fn add(&mut self, job: Job) -> Key {
        let ((waker, ticket, deadline, heir, has_news), wait) = (Default::default(), job.wait());
        let slot = |key| Slot { key, job, waker, ticket, deadline, heir, has_news };
        let key = self.table.insert_with(slot);
        if let Some((wait, filter)) = wait {
            self.notes.set(key.index() as usize, wait, filter);
        }
        key
    }

    #[inline]
    pub fn job(&mut self, key: Key) -> Option<&mut Job> {
        self.table.get_mut(key).map(|slot| &mut slot.job)
    }

    /// As [`job`](Self::job), for asking for its outcome.
    #[inline]
    pub fn ask(&mut self, key: Key) -> Option<&mut Job> {
        let slot = self.table.get_mut(key)?;
        slot.has_news = false;
        Some(&mut slot.job)
    }

    pub fn has_news(&self, key: Key) -> bool {
        self.table.get(key).is_none_or(|slot| slot.has_news)
    }

    /// Frees a slot whose owner is the caller.
    #[inline]
    pub fn remove(&mut self, key: Key) -> Option<Job> {
        self.watch(key, None);
        let &Slot { deadline, heir, .. } = self.table.get(key)?;
        if let Some(deadline) = deadline {
            self.deadlines.remove(&(deadline, key));
        }
        if let Some(heir) = heir {
            self.finish(heir, Outcome::Ended);
        }
        self.notes.clear(key.index() as usize);
        self.table.remove(key.index()).map(|slot| slot.job)
    }

    /// Names the operation that is to end when a slot is freed, and returns the one named before.
    pub fn bequeath(&mut self, key: Key, heir: Option<Key>) -> Option<Key> {
        std::mem::replace(&mut self.table.get_mut(key)?.heir, heir)
    }

    /// Ends an operation that holds nothing of the program's.
    pub fn finish(&mut self, key: Key, outcome: Outcome) {
        if let Some(job) = self.job(key) {
            *job = Job::Done(outcome);
            self.notes.clear(key.index() as usize);
            self.wake(key);
        }
    }

    #[inline]
    pub fn watch(&mut self, key: Key, waker: Option<&Waker>) {
        let Some(slot) = self.table.get_mut(key) else { return };
        if !slot.waker.as_ref().zip(waker).is_some_and(|(old, new)| old.will_wake(new))
            && let Some(old) = std::mem::replace(&mut slot.waker, waker.cloned())
        {
            self.discard(old);
        }
    }

    #[inline]
    pub fn wake(&mut self, key: Key) {
        self.readied += 1;
        let Some(slot) = self.table.get_mut(key) else { return };
        slot.has_news = true;
        self.wakes.extend(slot.waker.take());
        if let Some(ticket) = slot.ticket.take() {
            self.post(key, ticket);
        }
    }

    /// Has the next [`wake`](Self::wake) post a ticket.
    pub fn enlist(&mut self, key: Key, ticket: u64) {
        self.table.get_mut(key).into_iter().for_each(|slot| slot.ticket = Some(ticket));
    }

    fn post(&mut self, key: Key, ticket: u64) {
        // A program may wait for each operation by itself, and never collect.
        if self.tickets.len() > 2 * self.table.len() + 64 {
            self.tickets.retain(|it| self.table.get(it.0).is_some());
        }
        self.tickets.push_back((key, ticket));
        self.wakes.append(&mut self.collectors);
    }

    #[inline]
    pub fn next_ticket(&mut self) -> Option<u64> {
        let mut posted = std::iter::from_fn(|| self.tickets.pop_front());
        posted.find(|it| self.table.get(it.0).is_some()).map(|it| it.1)
    }

    #[inline]
    pub fn wants_collector(&self) -> bool {
        self.interrupted || !self.tickets.is_empty()
    }

    pub fn set_deadline(&mut self, key: Key, deadline: Option<Nanos>) {
        let Some(slot) = self.table.get_mut(key) else { return };
        if let Some(old) = std::mem::replace(&mut slot.deadline, deadline) {
            self.deadlines.remove(&(old, key));
        }
        self.deadlines.extend(deadline.map(|deadline| (deadline, key)));
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<(Nanos, Key)> {
        self.deadlines.first().copied()
    }

    pub fn keys(&mut self) -> Vec<Key> {
        self.table.values_mut().map(|slot| slot.key).collect()
    }

    pub fn wake_all(&mut self) {
        self.wakes.extend(self.table.values_mut().filter_map(|slot| slot.waker.take()));
    }

    pub fn discard(&mut self, value: impl Send + 'static) {
        self.trash.push(Box::new(value));
    }

    /// Sends a request's completion to a slot.
    #[inline]
    pub fn route(&mut self, request: RequestId, key: Key) {
        let number = request.to_bits() as u32 as usize;
        if self.routes.len() <= number {
            self.routes.resize(number + 1, None);
        }
        self.routes[number] = Some(key);
    }

    #[inline]
    pub fn unroute(&mut self, request: RequestId) -> Option<Key> {
        self.routes.get_mut(request.to_bits() as u32 as usize)?.take()
    }

    pub fn jobs(&mut self) -> impl Iterator<Item = &mut Job> {
        self.table.values_mut().map(|slot| &mut slot.job)
    }
}
