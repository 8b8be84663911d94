//! The latest matches. They tell whether a receive whose message was withdrawn may wait again.

use crate::{Endpoint, Filter};

const REMEMBERED: usize = 128;

pub struct History {
    recent: [Option<(u64, Endpoint)>; REMEMBERED],
    count: u64,
    /// Matches are noted until there have been this many. Nobody asks about later ones.
    watched_until: u64,
}

impl History {
    pub fn new() -> Self {
        Self { recent: [None; REMEMBERED], count: 0, watched_until: 0 }
    }

    /// Notes a match.
    #[inline(always)]
    pub fn note(&mut self, tag: u64, sender: Endpoint) {
        if self.count < self.watched_until {
            self.recent[self.count as usize % REMEMBERED] = Some((tag, sender));
            self.count += 1;
        }
    }

    /// Starts to watch for a receive that has just matched, and returns the count for later.
    pub fn watch(&mut self) -> u64 {
        self.watched_until = self.count + REMEMBERED as u64 + 1;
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
