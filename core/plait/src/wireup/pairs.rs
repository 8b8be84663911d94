//! Which connection each endpoint to another worker gets.

use crate::Endpoint;
use plait_protocol::Engine;
use std::collections::BTreeMap;

/// Marks the ordinal of a connection that pairs with none of the peer's endpoints.
const SINGLE: u64 = 1 << 63;
/// Marks those of the worker with the higher id, so that the two sides never pick the same.
const HIGHER: u64 = 1 << 62;

/// Our endpoints to one other worker. The nth pairs with that worker's nth to us.
pub struct Pairs {
    /// The ordinal of the next endpoint that the program asks for.
    next: u64,
    /// The ordinal of our next single connection.
    next_single: u64,
    /// Those that [are ours](Self::is_ours) wait for their connection; the others, for the program.
    pub open: BTreeMap<u64, Endpoint>,
    /// Those that were closed before they were connected, and that the peer may still connect.
    pub unused: BTreeMap<u64, Latecomer>,
    /// Those that joined and were withdrawn, in runs: the last ordinal of each, by its first.
    withdrawn: BTreeMap<u64, u64>,
}

/// What becomes of a connection that is made after its endpoint was closed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Latecomer {
    /// Its sending direction ends at once.
    Closes,
    /// It comes as an endpoint that joined.
    Joins,
}

/// What a new endpoint is to be.
pub enum Place {
    Joined(Endpoint),
    /// One that connects with this ordinal.
    Vacant(u64),
}

impl Pairs {
    pub fn new(own_id: u64, peer_id: u64) -> Self {
        let (open, unused, withdrawn) = Default::default();
        let next_single = if own_id > peer_id { SINGLE | HIGHER } else { SINGLE };
        Self { next: 0, next_single, open, unused, withdrawn }
    }

    /// Whether the program has made the endpoint with this ordinal.
    pub fn is_ours(&self, ordinal: u64) -> bool {
        ordinal < self.next
            || (self.next_single & (SINGLE | HIGHER)..self.next_single).contains(&ordinal)
    }

    pub fn is_single(ordinal: u64) -> bool {
        ordinal & SINGLE != 0
    }

    /// Whether a later [`take`](Self::take) may give the endpoint that joined with this ordinal.
    pub fn offers(&self, ordinal: u64) -> bool {
        ordinal >= self.next && self.open.contains_key(&ordinal)
    }

    /// The endpoint that has joined in the next place.
    pub fn next_joined(&self) -> Option<Endpoint> {
        self.open.get(&self.next).copied()
    }

    /// Counts a new endpoint. An ordinal has one connection only: if that is gone or not `usable`,
    /// the endpoint gets a single one. Taking the next ordinal would shift every later pair.
    pub fn take(&mut self, usable: impl FnOnce(Endpoint) -> bool) -> Place {
        let ordinal = self.next;
        self.next += 1;
        match (self.open.remove(&ordinal), self.withdrawn.remove(&ordinal)) {
            (None, None) => return Place::Vacant(ordinal),
            (Some(joined), _) if usable(joined) => return Place::Joined(joined),
            (_, Some(last)) if last > ordinal => _ = self.withdrawn.insert(ordinal + 1, last),
            _ => {}
        }
        self.next_single += 1;
        Place::Vacant(self.next_single - 1)
    }

    /// Stops offering an endpoint that joined, without counting it as made.
    pub fn withdraw(&mut self, ordinal: u64) {
        if self.offers(ordinal) {
            self.open.remove(&ordinal);
            let before = self.withdrawn.range(..ordinal).next_back();
            let first = before.filter(|(_, last)| **last + 1 == ordinal).map(|(first, _)| *first);
            let last = self.withdrawn.remove(&(ordinal + 1));
            self.withdrawn.insert(first.unwrap_or(ordinal), last.unwrap_or(ordinal));
        }
    }

    /// Forgets the next endpoints if they joined and have been closed since: they count as made.
    pub fn skip_closed(&mut self, engine: &mut Engine) {
        while self.next_joined().is_some_and(|joined| engine.check(joined).is_err()) {
            self.open.remove(&self.next);
            self.next += 1;
        }
        if self.open.is_empty() {
            // An empty map keeps its node, and this entry stays for as long as the worker.
            self.open = BTreeMap::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn withdrawn_ordinals_take_no_room_and_shift_no_pair() {
        let (mut pairs, joined) = (Pairs::new(1, 2), Endpoint::from_bits(1 << 32).unwrap());
        for ordinal in (0..101).map(|step| step * 37 % 101).filter(|&it| it != 50) {
            pairs.open.insert(ordinal, joined);
            pairs.withdraw(ordinal);
        }
        assert_eq!(pairs.withdrawn.len(), 2);
        for nth in 0..103 {
            let Place::Vacant(ordinal) = pairs.take(|_| true) else { panic!("{nth} is offered") };
            assert_eq!(ordinal == nth, nth == 50 || nth > 100);
            assert_eq!(Pairs::is_single(ordinal), ordinal != nth);
            assert!(pairs.is_ours(ordinal) && !Pairs::new(2, 1).is_ours(ordinal));
        }
        assert!(pairs.withdrawn.is_empty());
    }
}
