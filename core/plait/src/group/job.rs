//! One collective with its memory, and the taking of its steps.

use super::combiner::Combiner;
use super::links::{Links, Trouble};
use super::plan::Plan;
use super::reduction::{Custom, Reducer};
use super::schedule::{Area, Span, Step};
use super::{Buffers, Collective, kernels};
use crate::{Buffer, Result};
use plait_base::error;
use std::mem::MaybeUninit;
use std::{ptr, slice};

/// More scratch memory than this is not kept between collectives.
const KEPT_SCRATCH_BYTES: usize = 16 << 20;

pub struct Job {
    /// By [`Area`]. The scratch is null until it has begun.
    areas: [*mut u8; 3],
    width: usize,
    next_step: usize,
    pub custom: Option<Custom>,
}

// SAFETY: `Data` vouches for the use of its buffers by any thread, and the scratch is the runner's.
unsafe impl Send for Job {}

impl Job {
    /// Checks what a plan does not depend on.
    #[inline(always)]
    pub fn check(collective: &Collective, buffers: &Buffers) -> Result<()> {
        collective.custom().map_or(Ok(()), |custom| custom.check(buffers.datatype))?;
        if crate::internal::may_have_gpu_memory() {
            buffers.check_on_host()?;
        }
        buffers.check_apart()
    }

    /// # Safety
    /// The plan must be for these buffers, which are the job's until it has finished or its group ended.
    #[inline(always)]
    pub unsafe fn new(plan: &Plan, collective: &Collective, buffers: &Buffers) -> Result<Self> {
        Self::check(collective, buffers)?;
        let input = buffers.input.map_or(ptr::null(), |(input, _)| input);
        let areas = [input.cast_mut(), buffers.output.0, ptr::null_mut()];
        Ok(Self { areas, width: plan.width, next_step: 0, custom: collective.custom().cloned() })
    }

    /// Takes steps until one would wait, or a little longer if it `is_awaited`. Returns whether it has
    /// finished.
    ///
    /// # Safety
    /// The plan must be its own. No other job may use the links or the scratch until it is over.
    #[inline(always)]
    pub unsafe fn advance(
        &mut self,
        plan: &Plan,
        sequence: u64,
        links: &mut Links,
        scratch: &mut Scratch,
        reducer: &Reducer,
        is_awaited: bool,
    ) -> Result<bool, Trouble> {
        links.check_notice(sequence + 1)?;
        if self.areas[Area::Scratch as usize].is_null() {
            let bytes = plan.schedule.scratch.saturating_mul(self.width);
            self.areas[Area::Scratch as usize] = scratch.reserve(bytes).map_err(Trouble::Own)?;
            links.begin(plan.signature.tag(sequence));
        }
        while let Some(step) = plan.schedule.steps.get(self.next_step) {
            // SAFETY: the job has its memory until its last step has awaited every transfer, or the
            // links are dropped. The schedule keeps steps and transfers out of each other's way.
            unsafe {
                match *step {
                    Step::Send { to, data } => {
                        if !links.send_at_once(to, self.locate(data)) {
                            links.send(plan, to, self.buffer(data))?;
                        }
                    }
                    Step::Receive { from, room } => {
                        let next = plan.schedule.steps.get(self.next_step + 1);
                        // A look before our own send would only take the line from its writer.
                        let waits = is_awaited && matches!(next, Some(Step::Await(_)));
                        if !(waits && links.receive_at_once(from, self.locate(room))) {
                            links.receive(plan, from, self.buffer(room))?;
                        }
                    }
                    Step::Absorb { from, own, into } => {
                        self.absorb(plan, links, from, own, into)?
                    }
                    Step::Await(count) => {
                        while !links.has_completed(count) {
                            if !links.poll(plan)? {
                                return Ok(false);
                            }
                        }
                    }
                    Step::Copy { from, into } => {
                        let ((from, len), (into, _)) = (self.locate(from), self.locate(into));
                        ptr::copy_nonoverlapping(from, into, len);
                    }
                    Step::Reduce { left, right, into } => {
                        self.reduce(plan, reducer, [left, right, into]).map_err(Trouble::Own)?;
                    }
                }
            }
            self.next_step += 1;
        }
        scratch.trim();
        Ok(true)
    }

    /// The address and the bytes of one of its schedule's spans.
    #[inline(always)]
    fn locate(&self, span: Span) -> (*mut u8, usize) {
        (
            self.areas[span.area as usize].wrapping_add(span.start * self.width),
            span.len * self.width,
        )
    }

    /// # Safety
    /// As for [`Buffer::from_raw_mut`]. A schedule receives into no input.
    #[inline(always)]
    unsafe fn buffer(&self, span: Span) -> Buffer {
        let (addr, len) = self.locate(span);
        // SAFETY: the caller vouches for the bytes.
        unsafe { Buffer::from_raw_mut(addr, len) }
    }

    /// # Safety
    /// This must be its next step.
    #[inline(never)]
    unsafe fn absorb(
        &self,
        plan: &Plan,
        links: &mut Links,
        from: usize,
        own: Span,
        into: Span,
    ) -> Result<(), Trouble> {
        let kernel = plan.kernel.expect("only a built-in reduction has such steps");
        // SAFETY: the next step waits for this receive, so the spans are its own meanwhile.
        let combiner =
            unsafe { Combiner::new(kernel, self.width, self.locate(own).0, self.locate(into)) };
        links.receive(plan, from, Buffer::unpacking(combiner))
    }

    /// # Safety
    /// Likewise.
    #[inline]
    unsafe fn reduce(&self, plan: &Plan, reducer: &Reducer, spans: [Span; 3]) -> Result<()> {
        let [(left, len), (right, _), (into, _)] = spans.map(|it| self.locate(it));
        // SAFETY: no transfer is using the spans. For a custom reduction, `right` is the result and
        // apart from `left`, and earlier steps have filled both.
        kernels::in_default_mode(|| unsafe {
            if let Some(custom) = &self.custom {
                return custom.call(
                    reducer,
                    slice::from_raw_parts(left, len),
                    slice::from_raw_parts_mut(into, len),
                );
            }
            plan.kernel.expect("only a reduction has such steps")(left, right, into, spans[2].len);
            Ok(())
        })
    }
}

/// Aligned for any element that a custom reduction is likely to take.
#[repr(align(128))]
struct Line(#[allow(dead_code)] MaybeUninit<[u8; 128]>);

#[derive(Default)]
pub struct Scratch(Vec<Line>);

impl Scratch {
    #[inline]
    fn reserve(&mut self, bytes: usize) -> Result<*mut u8> {
        let lines = bytes.div_ceil(size_of::<Line>());
        if lines > self.0.capacity() {
            self.0 = Vec::new();
            let refused =
                |_| error!(Limit, "there is no memory for {bytes} bytes of partial results");
            self.0.try_reserve_exact(lines).map_err(refused)?;
        }
        Ok(self.0.as_mut_ptr().cast())
    }

    #[inline]
    fn trim(&mut self) {
        if self.0.capacity() * size_of::<Line>() > KEPT_SCRATCH_BYTES {
            self.0 = Vec::new();
        }
    }
}
