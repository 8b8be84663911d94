//! The ways in which a group forms. Each ends with the address of every rank's worker.

use super::card::{Card, because};
use super::hub::Hub;
use super::links::Links;
use super::reduction::CallbackError;
use super::rendezvous::Meeting;
use super::runner::Runner;
use super::schedule::Layout;
use super::{Collective, Group};
use crate::{Address, Context, Result, Worker};
use plait_base::error;
use plait_base::launcher::Place;
use std::sync::Mutex;

/// The most ranks in a group.
const MAX_SIZE: usize = 1 << 20;

/// A rank's own worker, if it could be made, and its card either way.
fn introduce(context: &Context, rank: usize, size: usize) -> Result<(Result<Worker>, Card)> {
    if rank >= size {
        return Err(error!(InvalidInput, "there is no rank {rank} in a group of {size}"));
    }
    if size > MAX_SIZE {
        return Err(error!(Limit, "a group has at most {MAX_SIZE} ranks, not {size}"));
    }
    let mut worker = context.worker();
    let address = worker.as_mut().map_err(|why| why.clone()).and_then(Worker::address);
    Ok((address.clone().and(worker), Card { rank, size, address }))
}

/// # Forming
///
/// Every rank makes the same call, which returns once all have. The setting `group_timeout` limits that.
impl Group {
    /// Forms the group that the launcher describes: `plait run -n`, torchrun, Slurm or MPI's. With
    /// none, the process is a group of one.
    pub fn from_env(context: &Context) -> Result<Self> {
        let Place { rank, size, rendezvous, job, source } =
            Place::from_env(context.settings().values())?;
        Self::meet(context, rank, size, rendezvous.as_deref().unwrap_or_default(), job)
            .map_err(|why| because(format_args!("rank {rank} of {size} (by {source})"), &why))
    }

    /// Forms a group at `rendezvous`, a `host:port` at which rank 0 listens until all have come.
    /// Ranks may start in any order.
    pub fn join(context: &Context, rank: usize, size: usize, rendezvous: &str) -> Result<Self> {
        Self::meet(context, rank, size, rendezvous, 0)
    }

    fn meet(context: &Context, rank: usize, size: usize, place: &str, job: u64) -> Result<Self> {
        let (worker, card) = introduce(context, rank, size)?;
        let addresses = match size {
            1 => card.address.map(|own| vec![own]),
            _ => Meeting::new(context, place, job)
                .and_then(|meeting| meeting.attend(&card))
                .map_err(|why| because(format_args!("cannot form a group at {place}"), &why)),
        };
        Self::new(context, worker?, rank, &addresses?)
    }

    /// Forms a group through an all-gather that the program has already, such as MPI's.
    ///
    /// `all_gather(own, all)` is called once. It puts each rank's `own` into `all`, in the order of
    /// ranks; they are equally long. These bytes let their holder connect, so keep them to the ranks.
    pub fn with_all_gather(
        context: &Context,
        rank: usize,
        size: usize,
        all_gather: impl FnOnce(&[u8], &mut [u8]) -> Result<(), CallbackError>,
    ) -> Result<Self> {
        let (worker, card) = introduce(context, rank, size)?;
        let (own, mut all) = (card.padded(), vec![0; size * Card::BYTES]);
        all_gather(&own, &mut all)
            .map_err(|why| error!(Callback, "the all-gather failed: {why}"))?;
        let (worker, cards) = (worker?, all.chunks(Card::BYTES).enumerate());
        let addresses = cards.map(|(rank, bytes)| Card::address_of(bytes, rank, size));
        Self::new(context, worker, rank, &addresses.collect::<Result<Vec<_>>>()?)
    }

    /// Forms a group of the ranks that give the same `color`, ordered by `key` and then by their ranks
    /// here. A rank that gives none joins none. It is one collective of this group.
    ///
    /// The new group has connections of its own, and fails or closes apart from this one.
    pub fn split(&self, color: Option<u64>, key: i64) -> Result<Option<Self>> {
        const BYTES: usize = 16 + Card::BYTES;
        let mut own = [0; BYTES];
        let introduced =
            color.map(|_| introduce(&self.context, self.rank, self.size)).transpose()?;
        if let (Some(color), Some((_, card))) = (color, &introduced) {
            own.copy_from_slice(
                &[&color.to_le_bytes()[..], &key.to_le_bytes(), &card.padded()].concat(),
            );
        }
        let mut all = vec![[0; BYTES]; self.size];
        self.run(Collective::all_gather(), (&[own], &mut all))?;
        let Some((worker, _)) = introduced else { return Ok(None) };
        let is_member = |entry: &[u8; BYTES]| entry[..8] == own[..8] && entry[16] != 0;
        let mut members: Vec<_> = (0..self.size).filter(|&it| is_member(&all[it])).collect();
        members.sort_by_key(|&it| all[it][8..].first_chunk().copied().map(i64::from_le_bytes));
        let addresses = members.iter().map(|&it| Card::address_of(&all[it][16..], it, self.size));
        let (worker, addresses) = (worker?, addresses.collect::<Result<Vec<_>>>()?);
        let rank = members.iter().take_while(|&&it| it != self.rank).count();
        Self::new(&self.context, worker, rank, &addresses).map(Some)
    }

    fn new(
        context: &Context,
        mut worker: Worker,
        rank: usize,
        addresses: &[Address],
    ) -> Result<Self> {
        if addresses.get(rank) != Some(&worker.address()?) {
            return Err(error!(InvalidInput, "another process took the place of rank {rank}"));
        }
        let (layout, waker) = (Layout::new(addresses.iter().map(Address::host_id)), worker.waker());
        let timeout = context.settings().values().group_timeout;
        let hub =
            Hub::new(Runner::new(Links::new(worker, addresses)?, layout, rank, timeout), waker);
        let size = addresses.len();
        let thread = Mutex::new((size > 1).then(|| hub.start_thread()).transpose()?);
        Ok(Self { hub, thread, context: context.clone(), rank, size })
    }
}
