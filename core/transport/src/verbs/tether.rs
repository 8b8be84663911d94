//! The socket beside an RDMA connection, and what a lane shares with its task on the service thread.
//!
//! A queue pair cannot tell a dead peer from a quiet one, and a socket can: it hangs up.

use super::depot::Depot;
use super::device::Device;
use super::rc::{Reach, Responder};
use super::site::Rail;
use super::talk::Talk;
use crate::service::sleep;
use plait_base::clock::Nanos;
use plait_base::os::{Fd, Lineage};
use plait_base::settings::MAX_RAILS;
use plait_base::{Error, Result, error, lock};
use rustix::net::{self, SendFlags, Shutdown};
use std::mem;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::task::Waker;

/// How long a lane that is shut waits for the peer to get its last frames, and then for its device
/// to let go. Twice this is less than a dropped worker's patience.
pub const LINGER_NS: Nanos = 400_000_000;

pub fn closed() -> Error {
    error!(Canceled, "the connection was closed on this side")
}

/// What the service thread tells a lane.
pub enum Note {
    /// The queue pair that it asked for on this rail.
    Reach(usize, Result<Box<Reach>>),
    /// Our port on this bulk rail is down.
    RailDown(usize),
    /// The peer has turned to another worker's end, in the context with this id.
    PeerMoved { window: u16, context: u64 },
    /// The peer has turned to ours.
    Moved,
}

pub struct Tether {
    pub socket: Fd,
    mooring: OnceLock<(Arc<Depot>, Vec<Rail>)>,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// Why the connection is over. Only the first reason is kept.
    failure: Option<Error>,
    /// The lane wants no more from the peer's devices, nor gives them any.
    pub is_shut: bool,
    token: Option<u64>,
    notes: Vec<Note>,
    /// The rails on which the lane wants a queue pair.
    pub wishes: Vec<usize>,
    /// The queue pairs that serve the peer's.
    pub responders: [Option<Responder>; MAX_RAILS],
    pub task: Option<Waker>,
}

impl State {
    pub fn is_over(&self) -> bool {
        self.failure.is_some()
    }
}

impl Tether {
    pub fn moor(&self, depot: Arc<Depot>, rails: Vec<Rail>) {
        _ = self.mooring.set((depot, rails));
    }

    pub fn depot(&self) -> &Arc<Depot> {
        &self.mooring.wait().0
    }

    pub fn rails(&self) -> &[Rail] {
        &self.mooring.wait().1
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Sends a message. Each waits for an answer, so an honest peer's socket is never full.
    pub fn say(&self, talk: &Talk) {
        let bytes = talk.encode();
        match net::send(&self.socket, &bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Ok(len) if len == bytes.len() => {}
            Ok(_) | Err(rustix::io::Errno::AGAIN) => {
                self.fail(error!(Protocol, "the peer keeps asking, and reads no answers"));
            }
            // The task finds the cause when it reads.
            Err(_) => {}
        }
    }

    /// Makes news wake the lane with this token.
    pub fn wakes(&self, token: u64) {
        let mut state = self.state();
        state.token = Some(token);
        if state.is_over() || !state.notes.is_empty() {
            self.stir(state);
        }
    }

    fn stir(&self, state: MutexGuard<'_, State>) {
        let token = state.token;
        drop(state);
        token.into_iter().for_each(|token| self.depot().stir(token));
    }

    pub fn tell(&self, note: Note) {
        let mut state = self.state();
        if !state.is_over() {
            state.notes.push(note);
            self.stir(state);
        }
    }

    /// The notes that the lane has not seen, and why the connection is over.
    pub fn news(&self) -> (Vec<Note>, Option<Error>) {
        let mut state = self.state();
        (mem::take(&mut state.notes), state.failure.clone())
    }

    /// Asks for a [`Note::Reach`].
    pub fn wish(&self, rail: usize) {
        let mut state = self.state();
        state.wishes.push(rail);
        state.task.iter().for_each(Waker::wake_by_ref);
    }

    /// Ends the connection, and tells both the peer and the lane.
    pub fn fail(&self, why: Error) {
        let mut state = self.state();
        if state.failure.is_none() {
            state.failure = Some(why);
            _ = net::shutdown(&self.socket, Shutdown::Both);
            state.task.take().into_iter().for_each(Waker::wake);
            self.stir(state);
        }
    }

    /// On return the peer reaches our memory through no responder.
    pub fn dismiss(&self) {
        let mut state = self.state();
        state.is_shut = true;
        state.responders = Default::default();
    }

    fn is_on(&self, rail: usize, device: &Arc<Device>, port: Option<u8>) -> bool {
        let ours = &self.rails()[rail].site.port;
        Arc::ptr_eq(&ours.device, device) && port.is_none_or(|port| port == ours.number)
    }

    pub fn lose_bulk_rails(&self, device: &Arc<Device>, port: u8) {
        let lost = (1..self.rails().len()).filter(|&rail| self.is_on(rail, device, Some(port)));
        lost.for_each(|rail| self.tell(Note::RailDown(rail)));
    }

    /// Gives up what runs through one port of a device, or through any.
    pub fn lose_port(&self, device: &Arc<Device>, port: Option<u8>, why: &Error) {
        for rail in (0..self.rails().len()).filter(|&rail| self.is_on(rail, device, port)) {
            if rail == 0 { self.fail(why.clone()) } else { self.tell(Note::RailDown(rail)) }
        }
    }
}

/// The owner's hold on a tether. Dropping it ends the connection.
pub struct Leash {
    tether: Arc<Tether>,
    pub lineage: Lineage,
}

impl Leash {
    pub fn new(socket: Fd) -> Self {
        let tether = Tether { socket, mooring: OnceLock::new(), state: Mutex::default() };
        Self { tether: Arc::new(tether), lineage: Lineage::current() }
    }

    /// After the time to linger, hangs up and wakes the lane. The peer must learn of the end even if
    /// the program makes no further call.
    pub fn cut_later(&self, token: u64) {
        let tether = Arc::downgrade(&self.tether);
        self.depot().domain.spawner.spawn(move || async move {
            sleep(LINGER_NS).await;
            let Some(tether) = tether.upgrade() else { return };
            tether.fail(closed());
            tether.depot().stir(token);
        });
    }

    /// Hangs up.
    pub fn cut(&self) {
        self.dismiss();
        self.state().token = None;
        self.fail(closed());
        drop(self.news());
    }
}

impl Deref for Leash {
    type Target = Arc<Tether>;

    fn deref(&self) -> &Arc<Tether> {
        &self.tether
    }
}

impl Drop for Leash {
    fn drop(&mut self) {
        // In a forked child the descriptor is gone, and the lock may be held for ever.
        if !self.lineage.is_inherited() {
            self.cut();
        }
    }
}
