//! A group's worker, its endpoint to each rank, and the transfers of the running collective.

use super::card::{because, read_outcome, write_outcome};
use super::closing::Closing;
use super::patience::Deadline;
use super::plan::Plan;
use super::schedule::WINDOW;
use super::signature;
use crate::{Address, Buffer, Completion, Delivery, Endpoint, Error, ErrorKind, Event, Filter, Op};
use crate::{Result, Worker};
use plait_base::error;
use plait_transport::codec::{Reader, Writer};
use std::time::Duration;

/// The id of the active message that tells of a failure.
const NOTICE: u32 = 1;
/// How long a rank that has failed goes on delivering that notice, and its earlier messages.
const FAREWELL: Duration = Duration::from_millis(250);

/// Why a group fails.
pub struct Cause {
    /// The number of the first collective that cannot finish.
    pub sequence: u64,
    /// The rank that found out.
    pub witness: usize,
    pub error: Error,
}

/// What the running collective makes of a transfer's end.
pub enum Trouble {
    Own(Error),
    /// Another rank has left. It may have said why.
    Lost(Error),
}

#[derive(Clone, Copy, Default)]
struct Transfer {
    peer: usize,
    /// The bytes that a receive must get.
    expects: Option<usize>,
}

pub struct Links {
    worker: Worker,
    /// By rank.
    endpoints: Vec<Endpoint>,
    /// By their numbers, modulo the window.
    transfers: [Transfer; WINDOW],
    /// A bit for each of those that is under way.
    pending: u64,
    /// How many the running collective has started.
    started: usize,
    tag: u64,
    /// The earliest failure that another rank has told of.
    pub notice: Option<Cause>,
    closing: Option<Closing>,
}

const _: () = assert!(WINDOW == u64::BITS as usize);

impl Links {
    /// Each endpoint connects when it is first used.
    pub fn new(mut worker: Worker, addresses: &[Address]) -> Result<Self> {
        let endpoints =
            addresses.iter().map(|it| worker.connect_worker(it)).collect::<Result<_>>()?;
        let transfers = [Transfer::default(); WINDOW];
        let (pending, started, tag, notice, closing) = Default::default();
        Ok(Self { worker, endpoints, transfers, pending, started, tag, notice, closing })
    }

    /// Fails if a rank has said that one of the first `count` collectives cannot finish.
    #[inline]
    pub fn check_notice(&self, count: u64) -> Result<(), Trouble> {
        let notice = self.notice.as_ref().filter(|it| it.sequence < count);
        notice.map_or(Ok(()), |it| Err(Trouble::Lost(it.error.clone())))
    }

    #[inline]
    pub fn begin(&mut self, tag: u64) {
        (self.tag, self.started) = (tag, 0);
    }

    #[inline(always)]
    pub fn send(&mut self, plan: &Plan, to: usize, data: Buffer) -> Result<(), Trouble> {
        let op = self.worker.tag_send(self.endpoints[to], self.tag, data);
        self.track(plan, op, Transfer { peer: to, expects: None })
    }

    /// Sends a short message whole, or does nothing. Returns which.
    ///
    /// # Safety
    /// The bytes must be readable.
    #[inline(always)]
    pub unsafe fn send_at_once(&mut self, to: usize, (addr, len): (*mut u8, usize)) -> bool {
        // SAFETY: the caller vouches for the bytes.
        let is_sent =
            unsafe { self.worker.engine().try_tag_send(self.endpoints[to], self.tag, addr, len) };
        self.started += usize::from(is_sent);
        is_sent
    }

    /// Receives a short message that is right and comes within a microsecond or so, if nothing else is
    /// under way. Returns whether it did.
    ///
    /// # Safety
    /// The room must be writable.
    #[inline(always)]
    pub unsafe fn receive_at_once(&mut self, from: usize, room: (*mut u8, usize)) -> bool {
        // SAFETY: the caller vouches for the room.
        let has_come = self.pending == 0
            && unsafe { self.worker.try_tag_recv(self.endpoints[from], self.tag, room) };
        self.started += usize::from(has_come);
        has_come
    }

    /// It takes the rank's next message whatever that is, so a stray one never goes unnoticed.
    #[inline(always)]
    pub fn receive(&mut self, plan: &Plan, from: usize, room: Buffer) -> Result<(), Trouble> {
        let transfer = Transfer { peer: from, expects: Some(room.len()) };
        let op = self.worker.tag_recv(Filter::ANY.sent_by(self.endpoints[from]), room);
        self.track(plan, op, transfer)
    }

    #[inline(always)]
    fn track(&mut self, plan: &Plan, op: Op, transfer: Transfer) -> Result<(), Trouble> {
        let slot = self.started % WINDOW;
        self.started += 1;
        match op {
            Op::Done(completion) => self.judge(plan, transfer, &completion),
            Op::Pending(request) => {
                self.transfers[slot] = transfer;
                self.pending |= 1 << slot;
                // A request starts with zero.
                match slot {
                    0 => Ok(()),
                    _ => self.worker.set_user_data(request, slot as u64).map_err(Trouble::Own),
                }
            }
        }
    }

    /// The slot of the oldest transfer that is under way, and how many came before it.
    #[inline]
    fn oldest(&self) -> Option<(usize, usize)> {
        let place =
            self.pending.rotate_right((self.started % WINDOW) as u32).trailing_zeros() as usize;
        (self.pending != 0)
            .then(|| ((self.started + place) % WINDOW, self.started + place - WINDOW))
    }

    #[inline]
    pub fn has_completed(&self, count: usize) -> bool {
        self.pending == 0 || count < self.started && self.oldest().is_some_and(|it| it.1 >= count)
    }

    pub fn awaited_rank(&self) -> Option<usize> {
        let laggard = || self.closing.as_ref()?.laggard();
        self.oldest().map(|(slot, _)| self.transfers[slot].peer).or_else(laggard)
    }

    #[inline(always)]
    fn judge(&self, plan: &Plan, transfer: Transfer, done: &Completion) -> Result<(), Trouble> {
        let is_right = |len| (done.tag(), done.message_len()) == (self.tag, len);
        if done.error().is_none() && transfer.expects.is_none_or(is_right) {
            return Ok(());
        }
        Err(self.explain(plan, transfer, done.error().cloned(), (done.tag(), done.message_len())))
    }

    #[cold]
    fn explain(
        &self,
        plan: &Plan,
        transfer: Transfer,
        error: Option<Error>,
        got: (u64, usize),
    ) -> Trouble {
        let peer = transfer.peer;
        let Some(cause) = error.filter(|it| it.kind() != ErrorKind::Truncated) else {
            let wanted = (self.tag, transfer.expects.unwrap_or(0));
            return Trouble::Own(plan.signature.disagreement(plan.shape, peer, [wanted, got]));
        };
        match cause.kind() {
            ErrorKind::Closed => Trouble::Lost(error!(Closed, "rank {peer} has closed the group")),
            // A rank withdraws its message only when it fails.
            ErrorKind::PeerLost | ErrorKind::Unreachable | ErrorKind::Canceled => {
                Trouble::Lost(error!(PeerLost, "rank {peer} is gone or out of reach: {cause}"))
            }
            _ => Trouble::Own(because(format_args!("cannot reach rank {peer}"), &cause)),
        }
    }

    /// Makes progress without waiting, and takes the completions. Returns whether there were any.
    #[inline(always)]
    pub fn poll(&mut self, plan: &Plan) -> Result<bool, Trouble> {
        self.worker.progress();
        let before = self.pending;
        while self.pending != 0
            && let Some((_, completion)) = self.worker.next_completion()
        {
            self.complete(plan, &completion)?;
        }
        Ok(self.pending != before)
    }

    #[inline(always)]
    fn complete(&mut self, plan: &Plan, completion: &Completion) -> Result<(), Trouble> {
        let slot = completion.user_data() as usize % WINDOW;
        self.pending &= !(1 << slot);
        self.judge(plan, self.transfers[slot], completion)
    }

    /// Takes one event, if there is one in time and nobody wakes the worker. Returns whether it did.
    #[inline]
    pub fn wait(
        &mut self,
        plan: Option<&Plan>,
        timeout: Option<Duration>,
    ) -> Result<bool, Trouble> {
        match self.worker.wait_event(timeout).map_err(Trouble::Own)? {
            None => return Ok(false),
            Some(Event::Completed(request, completion)) => match (plan, &mut self.closing) {
                (Some(plan), _) => self.complete(plan, &completion)?,
                (_, Some(closing)) => closing.on_completion(request, &completion),
                _ => {}
            },
            Some(Event::Active(message)) if message.id() == NOTICE => {
                let bytes = message.header().to_vec();
                self.note(&bytes);
            }
            Some(Event::Joined(stranger)) => _ = self.worker.abort(stranger),
            // A rank that is gone matters only to a collective that needs it.
            Some(_) => {}
        }
        Ok(true)
    }

    #[cold]
    fn note(&mut self, bytes: &[u8]) -> Option<()> {
        let mut fields = Reader(bytes);
        let (sequence, witness) = (fields.u64()?, fields.u32()? as usize);
        let error = read_outcome(fields.0)?.err()?;
        if self.notice.as_ref().is_none_or(|earlier| sequence < earlier.sequence) {
            self.notice = Some(Cause { sequence, witness, error });
        }
        Some(())
    }

    /// Takes the events that have arrived, while no collective runs.
    pub fn take_news(&mut self) {
        while let Ok(true) = self.wait(None, Some(Duration::ZERO)) {}
    }

    /// Tells the connected ranks why, and leaves. The others find that they cannot connect.
    /// Afterwards nothing touches the buffers of transfers.
    pub fn fail(mut self, cause: &Cause) {
        let mut notice = Writer::default();
        notice.u64(cause.sequence).u32(cause.witness as u32);
        write_outcome(&mut notice, Err(&cause.error));
        self.endpoints.retain(|&endpoint| self.worker.path(endpoint).is_some());
        for &endpoint in &self.endpoints {
            _ = self.worker.am_send_with(
                endpoint,
                NOTICE,
                &notice.0,
                Buffer::EMPTY,
                Delivery::Eager,
            );
        }
        let mut closing = Closing::begin(&mut self.worker, &self.endpoints);
        closing.wait(&mut self.worker, Deadline::after(Some(FAREWELL)));
    }

    /// Closes every endpoint, after `count` collectives. Call it until it returns true.
    pub fn close(&mut self, count: u64) -> Result<bool, Trouble> {
        if self.closing.is_none() {
            // No later collective will bring these to light.
            self.take_news();
            self.check_notice(count)?;
            if let Ok(Some(stray)) = self.worker.try_probe(Filter::ANY)
                && let Some(rank) = self.endpoints.iter().position(|&it| it == stray.sender)
            {
                signature::check_unreceived(rank, stray.tag, count).map_err(Trouble::Own)?;
            }
        }
        let closing =
            self.closing.get_or_insert_with(|| Closing::begin(&mut self.worker, &self.endpoints));
        match closing.failure.as_ref().filter(|_| closing.is_done()) {
            Some((rank, why)) => {
                Err(Trouble::Lost(because(format_args!("rank {rank} left without a close"), why)))
            }
            None => Ok(closing.is_done()),
        }
    }
}
