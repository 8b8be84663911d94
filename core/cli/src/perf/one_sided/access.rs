//! The calls to the worker for each one-sided operation, and the count of what is under way.
//!
//! Everything here is inlined into the timed loops.

use crate::Result;
use crate::perf::link::Link;
use crate::perf::memory::Memory;
use crate::perf::traffic::unusual;
use plait::{Atomic, Completion, Endpoint, Event, Op, RemoteKey, Worker};
use std::marker::PhantomData;

/// What an operation does to the peer's region.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Write,
    Read,
    /// It raises a word by one.
    Count,
    /// It raises a word by one, and fetches the earlier value.
    FetchCount,
}

/// A way to reach the peer's region.
pub trait Access: Send + 'static {
    const EFFECT: Effect;

    /// Starts the operation that `earlier` ones came before.
    fn start<M: Memory + ?Sized>(origin: &mut Origin<'_, M>, earlier: u64) -> Result<Op>;
}

/// The word of an atomic.
pub trait Word: plait::Word + Send + 'static {
    fn wrapping(count: u64) -> Self;
}

impl Word for u32 {
    #[inline(always)]
    fn wrapping(count: u64) -> Self {
        count as u32
    }
}

impl Word for u64 {
    #[inline(always)]
    fn wrapping(count: u64) -> Self {
        count
    }
}

pub struct Put;
pub struct Get;
pub struct Add<W>(PhantomData<W>);
pub struct FetchAdd<W>(PhantomData<W>);
pub struct Swap<W>(PhantomData<W>);
pub struct CompareSwap<W>(PhantomData<W>);

impl Access for Put {
    const EFFECT: Effect = Effect::Write;

    #[inline(always)]
    fn start<M: Memory + ?Sized>(it: &mut Origin<'_, M>, earlier: u64) -> Result<Op> {
        Ok(it.worker.put(it.peer, it.key, earlier as usize * it.stride, it.memory.outgoing()?))
    }
}

impl Access for Get {
    const EFFECT: Effect = Effect::Read;

    #[inline(always)]
    fn start<M: Memory + ?Sized>(it: &mut Origin<'_, M>, earlier: u64) -> Result<Op> {
        Ok(it.worker.get(it.peer, it.key, earlier as usize * it.stride, it.memory.incoming()?))
    }
}

impl<W: Word> Access for Add<W> {
    const EFFECT: Effect = Effect::Count;

    #[inline(always)]
    fn start<M: Memory + ?Sized>(it: &mut Origin<'_, M>, _: u64) -> Result<Op> {
        Ok(it.worker.atomic(it.peer, it.key, 0, Atomic::Add(W::wrapping(1))))
    }
}

impl<W: Word> Access for FetchAdd<W> {
    const EFFECT: Effect = Effect::FetchCount;

    #[inline(always)]
    fn start<M: Memory + ?Sized>(it: &mut Origin<'_, M>, _: u64) -> Result<Op> {
        Ok(it.worker.fetch_atomic(it.peer, it.key, 0, Atomic::Add(W::wrapping(1))))
    }
}

impl<W: Word> Access for Swap<W> {
    const EFFECT: Effect = Effect::FetchCount;

    #[inline(always)]
    fn start<M: Memory + ?Sized>(it: &mut Origin<'_, M>, earlier: u64) -> Result<Op> {
        Ok(it.in_order(Atomic::Swap(W::wrapping(earlier + 1))))
    }
}

impl<W: Word> Access for CompareSwap<W> {
    const EFFECT: Effect = Effect::FetchCount;

    #[inline(always)]
    fn start<M: Memory + ?Sized>(it: &mut Origin<'_, M>, earlier: u64) -> Result<Op> {
        let (expected, new) = (W::wrapping(earlier), W::wrapping(earlier + 1));
        Ok(it.in_order(Atomic::CompareSwap { expected, new }))
    }
}

/// One side's operations in one round.
pub struct Origin<'a, M: ?Sized> {
    pub worker: &'a mut Worker,
    peer: Endpoint,
    key: &'a RemoteKey,
    memory: &'a mut M,
    /// The distance in the region from one put or get to the next.
    pub stride: usize,
    pending: usize,
    /// The sum of the values that atomics have fetched.
    pub fetched: u64,
}

impl<'a, M: Memory + ?Sized> Origin<'a, M> {
    pub fn new(link: &'a mut Link<'_>, key: &'a RemoteKey, memory: &'a mut M) -> Self {
        Self {
            worker: link.worker,
            peer: link.peer,
            key,
            memory,
            stride: 0,
            pending: 0,
            fetched: 0,
        }
    }

    #[inline(always)]
    pub fn start<A: Access>(&mut self, earlier: u64) -> Result<()> {
        match A::start(self, earlier)? {
            Op::Done(completion) => self.finished::<A>(completion),
            Op::Pending(_) => {
                self.pending += 1;
                Ok(())
            }
        }
    }

    /// Swaps count only if they take effect in the order of their values.
    #[inline(always)]
    fn in_order<W: Word>(&mut self, atomic: Atomic<W>) -> Op {
        if self.pending > 0 {
            self.worker.fence();
        }
        self.worker.fetch_atomic(self.peer, self.key, 0, atomic)
    }

    /// Waits until fewer than `limit` operations are pending.
    #[inline(always)]
    pub fn await_room<A: Access>(&mut self, limit: usize) -> Result<()> {
        while self.pending >= limit {
            match self.worker.wait_event(None)? {
                Some(Event::Completed(_, completion)) => self.completed::<A>(completion)?,
                Some(other) => unusual(other)?,
                None => {}
            }
        }
        Ok(())
    }

    /// Takes the events that need no waiting, such as that of the peer's death.
    #[inline(always)]
    pub fn look_around<A: Access>(&mut self) -> Result<()> {
        self.worker.progress();
        loop {
            match self.worker.next_event() {
                Some(Event::Completed(_, completion)) => self.completed::<A>(completion)?,
                Some(other) => unusual(other)?,
                None => return Ok(()),
            }
        }
    }

    /// Waits until every operation has taken effect.
    pub fn flush<A: Access>(&mut self) -> Result<()> {
        let flush = self.worker.flush(self.peer);
        self.worker.wait(flush).ok()?;
        self.await_room::<A>(1)
    }

    #[inline(always)]
    fn completed<A: Access>(&mut self, completion: Completion) -> Result<()> {
        self.pending -= 1;
        self.finished::<A>(completion)
    }

    #[inline(always)]
    fn finished<A: Access>(&mut self, completion: Completion) -> Result<()> {
        let completion = completion.ok()?;
        match A::EFFECT {
            Effect::Write => self.memory.sent(completion),
            Effect::Read => self.memory.received(completion)?,
            Effect::Count => {}
            Effect::FetchCount => self.fetched = self.fetched.wrapping_add(completion.value()),
        }
        Ok(())
    }
}
