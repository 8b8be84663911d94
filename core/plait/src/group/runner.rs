//! Runs a group's collectives, one after another in the order that they were started.

use super::card::because;
use super::job::{Job, Scratch};
use super::links::{Cause, Links, Trouble};
use super::patience::Deadline;
use super::plan::{Plan, Shape};
use super::recent::Recent;
use super::reduction::Reducer;
use super::schedule::Layout;
use super::{Buffers, Collective};
use crate::{Error, Result};
use plait_base::error;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// A blocking collective stays out of the queue while it takes at most so many events, none of which
/// is longer in coming than this. Queueing a short one would add a third to its time.
const HURRIED_EVENTS: usize = 32;
const HURRIED_WAIT: Duration = Duration::from_micros(20);

/// The number of a collective in its group.
pub type Ticket = u64;

/// How many count as finished once a close has succeeded.
pub const CLOSED: Ticket = Ticket::MAX;

#[cold]
fn closed() -> Error {
    error!(Closed, "the group was closed")
}

pub struct Queued {
    plan: Arc<Plan>,
    job: Job,
    /// The data of a request that was dropped while it ran.
    orphan: Option<Box<dyn Send>>,
}

pub struct Runner {
    rank: usize,
    /// Or why the group has ended. It comes first, so that it is dropped before any buffer.
    links: Result<Box<Links>>,
    /// The close has begun. It counts as a last job.
    is_closing: bool,
    jobs: VecDeque<Queued>,
    /// How many have succeeded, and so the ticket of the first job.
    pub finished: Ticket,
    /// The first job's, once it has had to wait.
    deadline: Option<Deadline>,
    pub timeout: Option<Duration>,
    scratch: Scratch,
    pub reducer: Reducer,
    pub recent: Recent,
    /// Jobs that are over, to be dropped where the program's code may run.
    pub spent: Vec<Queued>,
}

impl Runner {
    pub fn new(links: Links, layout: Layout, rank: usize, timeout: Option<Duration>) -> Self {
        Self {
            rank,
            links: Ok(Box::new(links)),
            is_closing: false,
            jobs: VecDeque::new(),
            finished: 0,
            deadline: None,
            timeout,
            scratch: Scratch::default(),
            reducer: Reducer::default(),
            recent: Recent::new(layout, rank),
            spent: Vec::new(),
        }
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        self.links.as_ref().map(drop).map_err(Error::clone)
    }

    /// Fails unless a collective can start.
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        self.check().and_then(|()| if self.is_closing { Err(closed()) } else { Ok(()) })
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty() && !self.is_closing
    }

    /// The ticket that the next job will get.
    #[inline]
    pub fn next_ticket(&self) -> Ticket {
        self.finished + self.jobs.len() as Ticket
    }

    /// Queues a job, and takes it as far as it goes without waiting.
    ///
    /// # Safety
    /// The plan must be the job's.
    pub unsafe fn start(&mut self, plan: Arc<Plan>, job: Job) -> Result<Ticket> {
        self.check_open()?;
        let ticket = self.next_ticket();
        self.jobs.push_back(Queued { plan, job, orphan: None });
        if ticket == self.finished {
            self.advance();
        }
        Ok(ticket)
    }

    /// Starts a collective whose caller is going to wait, and runs it whole if that is quick.
    ///
    /// # Safety
    /// The buffers must be the job's until it has finished or the group ended.
    #[inline(always)]
    pub unsafe fn run(&mut self, collective: &Collective, buffers: &Buffers) -> Result<Ticket> {
        let (is_idle, ticket) = (self.is_idle(), self.finished);
        let plan = self.recent.plan(collective, Shape::new(collective, buffers))?;
        // SAFETY: the plan is for these buffers, and the caller vouches for them.
        let mut job = unsafe { Job::new(plan, collective, buffers) }?;
        let (Ok(links), true) = (&mut self.links, is_idle) else {
            let plan = plan.clone();
            // SAFETY: it is the job's plan.
            return unsafe { self.start(plan, job) };
        };
        let mut events = 0;
        let trouble = loop {
            // SAFETY: likewise, and if it does not finish here it becomes the first in the queue.
            match unsafe {
                job.advance(plan, ticket, links, &mut self.scratch, &self.reducer, true)
            } {
                Ok(true) => {
                    self.finished += 1;
                    return Ok(ticket);
                }
                Ok(false) if events == HURRIED_EVENTS => break None,
                Ok(false) => events += 1,
                Err(trouble) => break Some(trouble),
            }
            match links.wait(Some(plan), Some(HURRIED_WAIT)) {
                Ok(true) => {}
                other => break other.err(),
            }
        };
        self.jobs.push_back(Queued { plan: plan.clone(), job, orphan: None });
        trouble.into_iter().for_each(|trouble| self.give_up(trouble));
        Ok(ticket)
    }

    /// Whether this many jobs have succeeded. An error if they never will.
    #[inline]
    pub fn has_finished(&self, count: Ticket) -> Result<bool> {
        if self.finished >= count { Ok(true) } else { self.check().map(|()| false) }
    }

    /// Keeps a job's data until it is over. If it is, the data comes back.
    pub fn adopt(&mut self, ticket: Ticket, data: Box<dyn Send>) -> Option<Box<dyn Send>> {
        match ticket.checked_sub(self.finished).and_then(|it| self.jobs.get_mut(it as usize)) {
            Some(job) => job.orphan.replace(data),
            None => Some(data),
        }
    }

    #[inline]
    fn advance(&mut self) {
        if let Err(trouble) = self.take_steps() {
            self.give_up(trouble);
        }
    }

    fn take_steps(&mut self) -> Result<(), Trouble> {
        let Ok(links) = &mut self.links else { return Ok(()) };
        while let Some(Queued { plan, job, .. }) = self.jobs.front_mut() {
            // SAFETY: the plan was queued with the job, and only the first job runs.
            if !unsafe {
                job.advance(plan, self.finished, links, &mut self.scratch, &self.reducer, false)
            }? {
                return Ok(());
            }
            (self.finished, self.deadline) = (self.finished + 1, None);
            let has_foreign_parts = |it: &Queued| it.job.custom.is_some() || it.orphan.is_some();
            self.spent.extend(self.jobs.pop_front().filter(has_foreign_parts));
        }
        if self.is_closing && links.close(self.finished)? {
            (self.links, self.finished) = (Err(closed()), CLOSED);
        }
        Ok(())
    }

    /// Waits for one event and acts on it. It returns sooner at `until`, or if the worker is woken.
    pub fn turn(&mut self, until: Deadline) {
        let Ok(links) = &mut self.links else { return };
        let plan = self.jobs.front().map(|job| &*job.plan);
        let deadline = match plan.is_some() || self.is_closing {
            true => *self.deadline.get_or_insert_with(|| Deadline::after(self.timeout)),
            false => Deadline::NEVER,
        };
        match links.wait(plan, until.min(deadline).left()) {
            Ok(false) if deadline.has_passed() => {
                let rank = links.awaited_rank().unwrap_or(self.rank);
                let why = error!(
                    TimedOut,
                    "the deadline (group_timeout) passed in a wait for rank {rank}"
                );
                self.give_up(Trouble::Own(why));
            }
            Ok(_) => self.advance(),
            Err(trouble) => self.give_up(trouble),
        }
    }

    #[cold]
    fn give_up(&mut self, trouble: Trouble) {
        match (trouble, &mut self.links) {
            (Trouble::Lost(error), Ok(links)) => {
                links.take_news();
                match links.notice.take() {
                    Some(cause) => self.fail(Cause { sequence: self.finished, ..cause }),
                    None => self.abort(error),
                }
            }
            (Trouble::Own(error) | Trouble::Lost(error), _) => self.abort(error),
        }
    }

    /// Fails the group for a reason of this rank's, unless it has ended.
    pub fn abort(&mut self, error: Error) {
        self.fail(Cause { sequence: self.finished, witness: self.rank, error });
    }

    fn fail(&mut self, cause: Cause) {
        let mut text = String::from("the group failed");
        if let Some(job) = self.jobs.front() {
            text += &format!(" in collective {} ({})", self.finished, job.plan.shape.kind.name());
        }
        if cause.witness != self.rank {
            text += &format!(", as rank {} reports", cause.witness);
        }
        if self.links.is_ok() {
            let links = std::mem::replace(&mut self.links, Err(because(text, &cause.error)));
            links.into_iter().for_each(|links| links.fail(&cause));
        }
        self.spent.extend(self.jobs.drain(..));
        self.scratch = Scratch::default();
    }

    /// Has the group close after the jobs that it has. Wait for [`CLOSED`].
    pub fn close(&mut self) {
        if !std::mem::replace(&mut self.is_closing, true) {
            self.advance();
        }
    }
}
