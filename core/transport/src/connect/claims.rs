//! Which pairings have their connection.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

/// A peer's worker id and an ordinal.
pub type Pairing = (u64, u64);

#[derive(Default)]
pub struct Claims {
    /// Runs of paired ordinals, from the first of each to its last: in the end one run per peer.
    runs: RefCell<BTreeMap<Pairing, u64>>,
    /// Pairings for which we chose our own dial, and wait for the peer to confirm it.
    reserved: RefCell<BTreeSet<Pairing>>,
}

/// Keeps the peer's dials out until dropped.
pub struct Reservation<'a>(&'a Claims, Pairing);

impl Claims {
    pub fn is_paired(&self, pairing: Pairing) -> bool {
        self.run_from_or_before(pairing).is_some_and(|(_, last)| pairing.1 <= last)
    }

    /// Whether a dial of the peer's may have this pairing.
    pub fn is_open(&self, pairing: Pairing) -> bool {
        !self.is_paired(pairing) && !self.reserved.borrow().contains(&pairing)
    }

    pub fn reserve(&self, pairing: Pairing) -> Reservation<'_> {
        self.reserved.borrow_mut().insert(pairing);
        Reservation(self, pairing)
    }

    /// Records a pairing that was not yet paired.
    pub fn claim(&self, pairing: Pairing) {
        let (peer, ordinal) = pairing;
        let before = self.run_from_or_before(pairing);
        let before = before.filter(|(_, last)| last.checked_add(1) == Some(ordinal));
        let mut runs = self.runs.borrow_mut();
        let after = ordinal.checked_add(1).and_then(|next| runs.remove(&(peer, next)));
        runs.insert((peer, before.map_or(ordinal, |(first, _)| first)), after.unwrap_or(ordinal));
    }

    fn run_from_or_before(&self, (peer, ordinal): Pairing) -> Option<(u64, u64)> {
        let runs = self.runs.borrow();
        runs.range((peer, 0)..=(peer, ordinal)).next_back().map(|(first, last)| (first.1, *last))
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.reserved.borrow_mut().remove(&self.1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinals_in_any_order_merge_into_one_run() {
        let (claims, mut model) = (Claims::default(), BTreeSet::new());
        for ordinal in (0..101).map(|step| step * 37 % 101) {
            claims.claim((5, ordinal));
            model.insert(ordinal);
            assert!((0..103).all(|any| claims.is_paired((5, any)) == model.contains(&any)));
            assert!(!claims.is_paired((4, ordinal)) && !claims.is_paired((6, ordinal)));
        }
        assert_eq!(claims.runs.borrow().len(), 1);
        claims.claim((5, u64::MAX));
        assert!(claims.is_paired((5, u64::MAX)) && !claims.is_paired((5, u64::MAX - 1)));
    }

    #[test]
    fn a_reservation_closes_a_pairing_only_while_held() {
        let claims = Claims::default();
        let reservation = claims.reserve((1, 2));
        assert!(!claims.is_open((1, 2)) && !claims.is_paired((1, 2)));
        drop(reservation);
        assert!(claims.is_open((1, 2)));
    }
}
