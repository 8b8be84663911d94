//! The handle of a worker that many threads and tasks use.

use super::claims::claimed;
use super::duty::Host;
use super::hub::Hub;
use super::operation::{Finish, Owner, transferred};
use super::plain::Started;
use super::slots::{Job, Line, Outcome};
use super::state::State;
use super::{ActiveMessage, Claimed, Connection, Driver, Listener, Operation, Transfer};
use super::{lines, message, peers, tags, waiting};
use crate::counters::{self, Counter};
use crate::wireup::resolve;
use crate::{Address, Buffer, Completion, ConnectOptions, Context, Endpoint, Envelope, Error};
use crate::{Filter, Result, Worker};
use plait_base::os::with_signals_blocked;
use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::{fmt, mem, thread};

/// A [`Worker`] that threads and tasks share. Clones refer to the same one.
///
/// It lives as long as any clone, listener, connection or pending operation. Then its drivers stop;
/// closes that are unfinished get a thread of their own for up to 10 seconds.
#[derive(Clone)]
pub struct SharedWorker(Arc<Handle>);

/// Drivers hold the hub alone, so that they do not keep this alive.
struct Handle(Arc<Hub>);

impl Drop for Handle {
    fn drop(&mut self) {
        let Ok(mut state) = self.0.lock() else {
            // In a forked child, another thread may have left the state half changed.
            return mem::forget(self.0.clone());
        };
        peers::close_used_offers(&mut state);
        let State { duty, slots, .. } = &mut *state;
        duty.stop(&mut slots.wakes);
        if duty.closes > 0 {
            _ = waiting::start_thread(&self.0, &mut state);
        }
    }
}

impl Context {
    /// Makes a worker for threads and tasks to share.
    pub fn shared_worker(&self) -> Result<SharedWorker> {
        SharedWorker::new(self.worker()?)
    }
}

impl SharedWorker {
    /// Shares a worker. [`connection`](Self::connection) gives its endpoints. Its pending
    /// operations go on unobserved, and its listeners reject their clients.
    pub fn new(worker: Worker) -> Result<Self> {
        Ok(Self(Arc::new(Handle(Arc::new(Hub::new(worker)?)))))
    }

    #[inline]
    pub(super) fn hub(&self) -> &Arc<Hub> {
        &self.0.0
    }

    /// Starts an operation under the lock.
    #[inline]
    pub(super) fn start(&self, start: impl FnOnce(&mut State) -> Started) -> Started {
        self.hub().lock().map_or_else(|why| Ok(Outcome::Failed(why)), |mut state| start(&mut state))
    }

    /// As [`start`](Self::start). In a forked child the buffer comes back with the error.
    #[inline]
    pub(super) fn start_with(
        &self,
        buffer: Buffer,
        start: impl FnOnce(&mut State, Buffer) -> Started,
    ) -> Started {
        match self.hub().lock() {
            Ok(mut state) => {
                state.green.starts += 1;
                start(&mut state, buffer)
            }
            Err(why) => Ok(Outcome::Completed(Completion::failed(why, None, buffer))),
        }
    }

    pub(super) fn own<T, E>(&self, started: Started, finish: Finish<T, E>) -> Operation<T, E> {
        Operation::new(started, || Owner::Worker(self.clone()), finish)
    }
}

/// # Connections
impl SharedWorker {
    /// Takes clients at a socket address, whose port may be 0. A host name is looked up before this
    /// returns.
    pub fn listen(&self, addr: impl ToSocketAddrs) -> Result<Listener> {
        self.listen_with_backlog(addr, crate::Listener::DEFAULT_BACKLOG)
    }

    /// As [`listen`](Self::listen). While `backlog` clients wait to be taken, further ones fail as
    /// [`Limit`](crate::ErrorKind::Limit).
    pub fn listen_with_backlog(&self, addr: impl ToSocketAddrs, backlog: u32) -> Result<Listener> {
        self.hub().lineage.check()?;
        let addrs = resolve(addr)?;
        let mut state = self.hub().lock()?;
        let listener = state.worker.listen_with_backlog(&addrs[..], backlog)?;
        state.peers.listeners.entry(listener).or_default();
        Ok(Listener::new(self.clone(), listener))
    }

    /// Connects to the listener at a socket address or `host:port`, and ends when that has
    /// accepted. A host name is looked up on a thread of its own.
    pub fn connect(&self, addr: impl fmt::Display) -> Operation<Connection> {
        self.connect_with(addr, ConnectOptions::default())
    }

    /// As [`connect`](Self::connect), with a client id or a local address.
    pub fn connect_with(
        &self,
        addr: impl fmt::Display,
        options: ConnectOptions,
    ) -> Operation<Connection> {
        let name = addr.to_string();
        let started = self.start(|state| {
            // Even one that is made at once needs a slot, which closes it if nobody takes it.
            let key = state.slots.add(Job::Lookup);
            if let Ok(addr) = name.parse() {
                peers::resolved(state, key, Ok(vec![addr]), options);
                return Err(key);
            }
            let hub = Arc::downgrade(self.hub());
            let look_up = move || {
                let addrs = resolve(name);
                if let Some(hub) = hub.upgrade() {
                    peers::resolved(&mut hub.relock(), key, addrs, options);
                }
            };
            let builder = thread::Builder::new().name("plait-lookup".into());
            if let Err(cause) = with_signals_blocked(|| builder.spawn(look_up)) {
                let why = Error::os("start a thread to look up the host name", cause);
                state.slots.finish(key, Outcome::Failed(why));
            }
            Err(key)
        });
        self.own(started, connected)
    }

    /// This worker's address. Whoever has it can connect, with no need to be accepted.
    pub fn address(&self) -> Result<Address> {
        self.hub().lock()?.worker.address()
    }

    /// Makes a connection to a worker, as [`Worker::connect_worker`] does: it connects when it is
    /// first used, and pairs with the peer's connection to us.
    pub fn connect_worker(&self, address: &Address) -> Result<Connection> {
        let mut state = self.hub().lock()?;
        let endpoint = state.worker.connect_worker(address)?;
        peers::hold_paired(&mut state, endpoint)?;
        Ok(Connection::counted(self.clone(), endpoint))
    }

    /// The next worker that connects to this one's [address](Self::address), and for which
    /// [`connect_worker`](Self::connect_worker) has not been called.
    pub fn joined(&self) -> Operation<Connection> {
        self.own(self.start(|state| Err(lines::join(state, Line::Joined, false))), connected)
    }

    /// One more handle of an endpoint, such as the sender of a message. It fails if that has been
    /// closed.
    ///
    /// A peer that has yet to be taken by [`joined`](Self::joined) stays open when the handle is
    /// dropped, so that its next message can be answered too.
    pub fn connection(&self, endpoint: Endpoint) -> Result<Connection> {
        peers::count_handle(&mut *self.hub().lock()?, endpoint)?;
        Ok(Connection::counted(self.clone(), endpoint))
    }
}

fn connected(outcome: Outcome, owner: Option<Owner>) -> Result<Connection> {
    match (outcome, owner) {
        (Outcome::Connected(it), Some(owner)) => {
            Ok(Connection::counted(owner.worker().clone(), it))
        }
        (other, _) => Err(other.into_error()),
    }
}

/// # Messages from any peer
///
/// These are as on a [`Connection`], but do not end when a peer does.
impl SharedWorker {
    /// Receives the oldest tagged message that `filter` takes.
    #[inline]
    pub fn tag_recv(&self, filter: impl Into<Filter>, buffer: impl Into<Buffer>) -> Transfer {
        self.own(self.start_receive(None, filter.into(), buffer.into()), transferred)
    }

    /// Receives a tagged message of any length.
    pub fn tag_recv_vec(&self, filter: impl Into<Filter>) -> Operation<(Vec<u8>, Envelope)> {
        self.own(self.start_receive(None, filter.into(), Buffer::EMPTY), received)
    }

    /// Waits for a message that `filter` takes, and describes it without receiving it.
    pub fn probe(&self, filter: impl Into<Filter>) -> Operation<Envelope> {
        self.own(self.start_probe(None, filter.into(), false), probed)
    }

    /// Describes the message that a receive would get now. It makes no progress.
    pub fn try_probe(&self, filter: impl Into<Filter>) -> Result<Option<Envelope>> {
        self.probe_now(None, filter.into())
    }

    /// Waits for a tagged message that `filter` takes, and sets it aside for a later fetch.
    pub fn claim(&self, filter: impl Into<Filter>) -> Operation<Claimed> {
        self.own(self.start_probe(None, filter.into(), true), claimed)
    }

    /// Receives the next active message of some peer. Peers whose messages wait take turns.
    pub fn am_recv(&self) -> Operation<ActiveMessage> {
        self.own(self.start(|it| Err(lines::join(it, Line::AnyInbox, false))), message::active)
    }

    /// As [`am_recv`](Self::am_recv), but leaves the payload to be fetched.
    pub fn am_claim(&self) -> Operation<Claimed> {
        self.own(self.start(|it| Err(lines::join(it, Line::AnyInbox, true))), claimed)
    }

    #[inline]
    pub(super) fn start_receive(&self, from: Scope, filter: Filter, buffer: Buffer) -> Started {
        self.start_with(buffer, |state, buffer| {
            let filter = narrow(from, filter);
            tags::start(state, filter, buffer)
        })
    }

    pub(super) fn start_probe(&self, from: Scope, filter: Filter, claims: bool) -> Started {
        self.start(|state| {
            let filter = narrow(from, filter);
            Err(tags::start_probe(state, filter, claims))
        })
    }

    pub(super) fn probe_now(&self, from: Scope, filter: Filter) -> Result<Option<Envelope>> {
        let mut state = self.hub().lock()?;
        let filter = narrow(from, filter);
        tags::probe(&mut state, filter)
    }
}

/// The connection that is asked for a tagged message, or else it is the worker.
type Scope = Option<Endpoint>;

#[inline]
fn narrow(from: Scope, filter: Filter) -> Filter {
    from.map_or(filter, |endpoint| filter.sent_by(endpoint))
}

pub(super) fn received(outcome: Outcome, _: Option<Owner>) -> Result<(Vec<u8>, Envelope)> {
    match outcome {
        Outcome::Landed(landed) => landed.into_vec(),
        other => Err(other.into_error()),
    }
}

pub(super) fn probed(outcome: Outcome, _: Option<Owner>) -> Result<Envelope> {
    match outcome {
        Outcome::Probed(envelope) => Ok(envelope),
        other => Err(other.into_error()),
    }
}

/// # Progress
///
/// Whoever waits for an operation drives the worker. A background driver does so at other times,
/// and is needed only for futures, and to serve peers while the program is busy.
impl SharedWorker {
    /// Does the work that needs no waiting, and returns whether anything moved. Other threads that
    /// want the worker go first, so it can be called in a tight loop.
    pub fn progress(&self) -> bool {
        if self.hub().lineage.is_inherited() {
            return false;
        }
        let mut state = self.hub().relock_last();
        state.duty.beats += 1;
        state.advance(false)
    }

    /// Starts a thread that drives the worker whenever nobody else does, unless there is one. It
    /// has all signals blocked, sleeps while there is no traffic, and ends with the worker.
    pub fn start_progress_thread(&self) -> Result<()> {
        waiting::start_thread(self.hub(), &mut *self.hub().lock()?)
    }

    /// Makes a background driver for an event loop of your own. tokio needs none.
    pub fn driver(&self) -> Result<Driver> {
        let driver = Driver::new(self.hub())?;
        driver.settle_in(&mut self.hub().relock(), Host::Foreign);
        Ok(driver)
    }
}

/// # Counters
impl SharedWorker {
    /// As [`Worker::counter`]. Frames and calls count as active messages.
    pub fn counter(&self, counter: Counter, scope: counters::Scope<'_>) -> Result<u64> {
        let value = self.hub().lock()?.worker.counter(counter, scope);
        // A connection's handles outlive its close, so naming it then is no mistake.
        let is_stale = matches!(scope, counters::Scope::Endpoint(_)) && counter.is_per_endpoint();
        value.map_err(|why| if is_stale { peers::closed() } else { why })
    }

    /// As [`Worker::reset_counters`].
    pub fn reset_counters(&self) -> Result<()> {
        self.hub().lock()?.worker.reset_counters()
    }
}

impl fmt::Debug for SharedWorker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedWorker").finish_non_exhaustive()
    }
}
