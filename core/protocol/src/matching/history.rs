//! The latest matches. They tell whether a receive whose message was withdrawn may wait again.

use crate::{Endpoint, Filter};

const REMEMBERED: usize = 128;

pub struct History {
    recent: [Option<(u64, Endpoint)>; REMEMBERED],
    count: u64,
}

impl History {
    pub fn new() -> Self {
        Self { recent: [None; REMEMBERED], count: 0 }
    }

    /// Notes a match, and returns how many there have been.
    #[inline(always)]
    pub fn note(&mut self, tag: u64, sender: Endpoint) -> u64 {
        self.recent[self.count as usize % REMEMBERED] = Some((tag, sender));
        self.count += 1;
        self.count
    }

    /// Whether `filter` surely takes none of the messages matched after the first `count`. If it
    /// took one, a later receive would have overtaken it.
    pub fn missed_nothing(&self, count: u64, filter: Filter) -> bool {
        let noted = |number| self.recent[number as usize % REMEMBERED];
        self.count - count <= REMEMBERED as u64
            && !(count..self.count).filter_map(noted).any(|(tag, sender)| filter.takes(tag, sender))
    }
}
