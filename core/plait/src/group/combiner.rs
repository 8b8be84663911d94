//! Reduces a message straight out of the transport's memory, piece by piece as it arrives.

use super::kernels::{Kernel, in_default_mode};
use super::reduction::CallbackError;
use crate::{Lent, Unpack};
use std::ptr;

pub struct Combiner {
    kernel: Kernel,
    width: usize,
    own: *const u8,
    into: *mut u8,
    len: usize,
    taken: usize,
    /// The bytes so far of an element that a piece ended in.
    partial: [u8; 8],
}

// SAFETY: whoever made it vouched for the use of its memory by any thread.
unsafe impl Send for Combiner {}

impl Combiner {
    /// # Safety
    /// Until its receive completes, the `len` bytes at `own` must be readable and those at `into`
    /// writable, from any thread. They are the same or apart, and are whole elements of the kernel.
    pub unsafe fn new(
        kernel: Kernel,
        width: usize,
        own: *const u8,
        (into, len): (*mut u8, usize),
    ) -> Self {
        Self { kernel, width, own, into, len, taken: 0, partial: [0; 8] }
    }

    /// # Safety
    /// The `len` bytes at `from` must be readable.
    unsafe fn take(
        &mut self,
        offset: usize,
        mut from: *const u8,
        mut len: usize,
    ) -> Result<(), CallbackError> {
        if offset != self.taken || len > self.len - offset {
            return Err("the sender withdrew its message".into());
        }
        while len > 0 {
            let begun = self.taken % self.width;
            let is_whole = begun == 0 && len >= self.width;
            let step = if is_whole { len - len % self.width } else { len.min(self.width - begun) };
            // SAFETY: each run lies within the piece, `partial` or the message's length.
            unsafe {
                if !is_whole {
                    ptr::copy_nonoverlapping(
                        from,
                        self.partial[begun..][..step].as_mut_ptr(),
                        step,
                    );
                }
                let (theirs, at) =
                    (if is_whole { from } else { self.partial.as_ptr() }, self.taken - begun);
                let count = (begun + step) / self.width;
                // Built-in reductions commute, to the last bit.
                in_default_mode(|| {
                    (self.kernel)(theirs, self.own.add(at), self.into.add(at), count)
                });
                from = from.add(step);
            }
            (self.taken, len) = (self.taken + step, len - step);
        }
        Ok(())
    }
}

impl Unpack for Combiner {
    fn capacity(&self) -> usize {
        self.len
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Result<(), CallbackError> {
        // SAFETY: it is a slice.
        unsafe { self.take(offset, bytes.as_ptr(), bytes.len()) }
    }

    fn unpack_lent(&mut self, offset: usize, bytes: Lent<'_>) -> Result<bool, CallbackError> {
        // SAFETY: lent bytes are readable, and whatever a faulty peer makes of them is a number.
        unsafe { self.take(offset, bytes.as_ptr(), bytes.len()) }.map(|()| true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group::kernels::{Vectors, find};
    use crate::group::{Datatype, Reduction};

    #[test]
    fn pieces_may_be_cut_anywhere() {
        let kernel = find(&Reduction::Sum, Datatype::U64, Vectors::detect()).unwrap();
        let theirs = Vec::from_iter((0..100u64).map(|it| it.wrapping_mul(0x0123_4567_89ab_cdef)));
        let message = Vec::from_iter(theirs.iter().flat_map(|it| it.to_ne_bytes()));
        for piece in (1..20).chain([259, 800]) {
            let mut sums = vec![u64::MAX; 100];
            let place = sums.as_mut_ptr().cast();
            // SAFETY: the sums outlive it.
            let mut combiner = unsafe { Combiner::new(kernel, 8, place, (place, 800)) };
            for (nth, bytes) in message.chunks(piece).enumerate() {
                combiner.unpack(nth * piece, bytes).unwrap();
            }
            assert!(combiner.unpack(0, &message).is_err() && combiner.unpack(800, &[0]).is_err());
            assert!(sums.iter().zip(&theirs).all(|(sum, it)| *sum == it.wrapping_sub(1)));
        }
    }
}
