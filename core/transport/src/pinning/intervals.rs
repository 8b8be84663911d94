//! A set of address ranges that may overlap, searched without allocating.

use std::collections::BTreeMap;
use std::ops::Range;

/// Ranges that are not empty, each with an id.
///
/// They are sorted by start within levels of similar length. A level bounds how far before an
/// address a range that reaches it can start, so one huge range does not slow the search for others.
#[derive(Default)]
pub struct Intervals {
    /// The end, by level, start and id.
    ends: BTreeMap<(u32, usize, u32), usize>,
    /// A bit for each level that has a range.
    levels: usize,
}

fn level(range: &Range<usize>) -> u32 {
    range.len().max(1).ilog2()
}

impl Intervals {
    pub fn insert(&mut self, range: &Range<usize>, id: u32) {
        self.ends.insert((level(range), range.start, id), range.end);
        self.levels |= 1 << level(range);
    }

    pub fn remove(&mut self, range: &Range<usize>, id: u32) {
        let level = level(range);
        self.ends.remove(&(level, range.start, id));
        if self.ends.range((level, 0, 0)..(level + 1, 0, 0)).next().is_none() {
            self.levels &= !(1 << level);
        }
    }

    /// The ids of the ranges that hold all of `range`.
    pub fn covering(&self, range: &Range<usize>) -> impl Iterator<Item = u32> {
        self.search(range.start, range.end)
    }

    /// The ids of the ranges that hold any of `range`.
    pub fn overlapping(&self, range: &Range<usize>) -> impl Iterator<Item = u32> {
        self.search(range.end.saturating_sub(1), range.start.saturating_add(1))
    }

    fn search(&self, last_start: usize, first_end: usize) -> impl Iterator<Item = u32> {
        let mut levels = self.levels;
        let next_level = move || {
            let level = levels.checked_ilog2()?;
            levels ^= 1 << level;
            Some(level)
        };
        std::iter::from_fn(next_level)
            .map(move |level| {
                let longest = usize::MAX >> (usize::BITS - 1 - level);
                (level, first_end.saturating_sub(longest))
            })
            .filter(move |&(_, first_start)| first_start <= last_start)
            .flat_map(move |(level, first_start)| {
                self.ends.range((level, first_start, 0)..=(level, last_start, u32::MAX)).rev()
            })
            .filter(move |&(_, &end)| end >= first_end)
            .map(|(&(_, _, id), _)| id)
    }
}
