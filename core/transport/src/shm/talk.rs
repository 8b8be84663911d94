//! What the writer's position tells of a program's exchange with its peer.

use std::mem;

/// How many polls after a send count as waiting for its answer: some 2 us.
const HOPEFUL_POLLS: u32 = 32;
/// Some 0.25 us. An answer takes 0.2 between cores that share a cache, and 0.6 between others.
const NEAR_PAUSES: u64 = 10;

#[derive(Default)]
pub struct Talk {
    /// The position when records were last read, and at the last poll.
    heard_at: u64,
    polled_at: u64,
    /// How many more polls count as waiting for an answer.
    hope: u32,
    /// How often it has paused for records since it last read some.
    pub pauses: u64,
}

impl Talk {
    /// Whether the program has sent lately, and has since only polled in vain.
    #[inline(always)]
    pub fn spins(&mut self, position: u64) -> bool {
        if mem::replace(&mut self.polled_at, position) != position {
            self.hope = HOPEFUL_POLLS;
            return false;
        }
        self.hope = self.hope.saturating_sub(1);
        self.hope > 0
    }

    /// Whether what has just come was as quick as only an answer from a near core is.
    #[inline(always)]
    pub fn seems_near(&self) -> bool {
        self.pauses <= NEAR_PAUSES
    }

    /// Returns how many slots were sent since the last time.
    #[inline(always)]
    pub fn heard(&mut self, position: u64) -> u64 {
        (self.hope, self.pauses, self.polled_at) = (0, 0, position);
        position - mem::replace(&mut self.heard_at, position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_program_that_waits_for_an_answer_is_kept_polling() {
        let mut talk = Talk::default();
        assert!(!(0..9).any(|_| talk.spins(0)), "it has sent nothing");
        assert!(!(1..9).any(|position| talk.spins(position)), "it sends between its polls");
        assert_eq!((0..999).filter(|_| talk.spins(8)).count(), HOPEFUL_POLLS as usize - 1);
        assert_eq!([talk.spins(9), talk.spins(9)], [false, true]);
        assert_eq!(talk.heard(9), 9);
        assert!(!talk.spins(9), "it has its answer");
    }

    #[test]
    fn each_answer_is_judged_by_its_own_wait() {
        let mut talk = Talk::default();
        let verdicts = [18, 5, 5, 40].map(|pauses| {
            talk.pauses += pauses;
            (talk.seems_near(), talk.heard(0)).0
        });
        assert_eq!(verdicts, [false, true, true, false]);
    }
}
