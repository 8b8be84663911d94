//! How much of its next chunks a sender claims while it waits for an answer.
//!
//! The lines of a chunk were last read by the peer, and most of a copy's time goes on taking them
//! back. A program that waits will likely send as much again, and its core has nothing else to do.

use std::ops::Range;

/// More would push lines out of the cache that the program has use for.
const MOST_BYTES: usize = 64 << 10;
/// What is claimed between two looks for the answer.
pub const STEP_BYTES: usize = 512;

#[derive(Default)]
pub struct Claim {
    /// How much was sent before this wait, and how much of as much again is claimed.
    wanted: usize,
    done: usize,
}

impl Claim {
    /// Notes that `len` bytes went into a chunk.
    #[inline]
    pub fn sent(&mut self, len: usize) {
        let before = if std::mem::take(&mut self.done) == 0 { self.wanted } else { 0 };
        self.wanted = (before + len).min(MOST_BYTES);
    }

    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.done < self.wanted
    }

    /// How many bytes the next sends are expected to have.
    pub fn wanted(&self) -> usize {
        self.wanted
    }

    /// Which of those to claim now.
    pub fn step(&mut self) -> Range<usize> {
        let from = self.done;
        self.done = (from + STEP_BYTES).min(self.wanted);
        from..self.done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claimed(claim: &mut Claim) -> usize {
        std::iter::from_fn(|| claim.is_due().then(|| claim.step().len())).sum()
    }

    #[test]
    fn it_claims_once_what_was_sent_since_the_last_wait() {
        let mut claim = Claim::default();
        assert_eq!(claimed(&mut claim), 0);
        [2000, 3000].into_iter().for_each(|len| claim.sent(len));
        assert_eq!([claimed(&mut claim), claimed(&mut claim)], [5000, 0]);
        claim.sent(1500);
        assert_eq!(claim.step(), 0..STEP_BYTES);
        claim.sent(1200);
        assert_eq!(claimed(&mut claim), 1200, "the wait was cut short");
        (0..100).for_each(|_| claim.sent(32 << 10));
        assert_eq!(claimed(&mut claim), MOST_BYTES);
    }
}
