//! Where the frames of a stream's unread bytes began. No frame spans two sends, and programs that
//! take a stream piece by piece from UCX have come to count on that.

use std::collections::VecDeque;

/// Past this many changes of length, further frames count as one.
const MOST_RUNS: usize = 4096;

#[derive(Default)]
pub struct Seams {
    /// A length, and how many frames in a row had it.
    runs: VecDeque<(usize, usize)>,
    /// How much of the first frame has been read.
    read: usize,
}

impl Seams {
    /// Notes a frame of at least one byte.
    pub fn push(&mut self, len: usize) {
        let is_full = self.runs.len() >= MOST_RUNS;
        match self.runs.back_mut() {
            Some((last, count)) if *last == len => *count += 1,
            Some(last) if is_full => *last = (last.0 * last.1 + len, 1),
            _ => self.runs.push_back((len, 1)),
        }
    }

    /// Makes all `len` unread bytes one frame.
    pub fn join(&mut self, len: usize) {
        *self = Self { runs: [(len, 1)].into(), read: 0 };
    }

    /// Notes that bytes were read.
    pub fn pass(&mut self, bytes: usize) {
        self.read += bytes;
        while let Some((len, count)) = self.runs.front_mut().filter(|run| run.0 <= self.read) {
            let whole = (self.read / *len).min(*count);
            (self.read, *count) = (self.read - whole * *len, *count - whole);
            if *count == 0 {
                self.runs.pop_front();
            }
        }
    }

    /// What is left of the first frame.
    pub fn first(&self) -> usize {
        self.runs.front().map_or(0, |run| run.0 - self.read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_frame_is_known_after_any_read() {
        let mut seams = Seams::default();
        [5, 5, 5, 2, 7].into_iter().for_each(|len| seams.push(len));
        let firsts = [0, 3, 2, 11, 1, 7].map(|bytes| (seams.pass(bytes), seams.first()).1);
        assert_eq!(firsts, [5, 2, 5, 1, 7, 0]);
    }

    #[test]
    fn past_the_limit_no_byte_is_lost() {
        let mut seams = Seams::default();
        (0..4 * MOST_RUNS).for_each(|number| seams.push(1 + number % 2));
        assert_eq!(seams.runs.len(), MOST_RUNS);
        seams.pass(6 * MOST_RUNS - 1);
        assert_eq!(seams.first(), 1);
    }
}
