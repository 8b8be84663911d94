//! Which of our ports to try with which of the peer's, and in what order.

use super::port::FULL_MEMBER;
use super::talk::Place;
use plait_base::clock::Nanos;
use plait_base::lock;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Mutex;

/// The index of one of our places, and of one of the peer's.
pub type Match = (usize, usize);

pub struct Matchmaker<'a> {
    pub ours: &'a [Place],
    pub theirs: &'a [Place],
    /// Whether an address of ours has another in its subnet.
    pub neighbours: &'a dyn Fn(IpAddr, IpAddr) -> bool,
    /// The address that our routing table sends from to reach another.
    pub source_for: &'a dyn Fn(IpAddr) -> Option<IpAddr>,
}

impl Matchmaker<'_> {
    /// How sure it is that the two can talk, from 0 for the surest. `None` if they cannot.
    fn doubt(&self, ours: &Place, theirs: &Place) -> Option<u8> {
        let partition = (ours.pkey ^ theirs.pkey) & !FULL_MEMBER == 0
            && (ours.pkey | theirs.pkey) & FULL_MEMBER != 0;
        if ours.network != theirs.network || !partition {
            return None;
        }
        match (ours.ip(), theirs.ip()) {
            (Some(from), Some(to)) if from.is_ipv4() != to.is_ipv4() => None,
            // Two hosts may have the same private address.
            (Some(from), Some(to)) if from == to => ours.is_same_port(theirs).then_some(0),
            (Some(from), Some(to)) if (self.neighbours)(from, to) => Some(0),
            (Some(from), Some(to)) => Some(if (self.source_for)(to) == Some(from) { 1 } else { 2 }),
            (None, None) if ours.network != Place::INFINIBAND => Some(3),
            (None, None) => (ours.gid[..8] == theirs.gid[..8]).then_some(0),
            _ => None,
        }
    }

    /// The pairs that may work: the surest, then the fastest, then the nearest to the processors.
    /// Among equals, ports with the same position go together, as hosts are mostly cabled alike.
    pub fn ranked(&self) -> Vec<Match> {
        let mut ranked = Vec::new();
        for (i, ours) in self.ours.iter().enumerate() {
            for (j, theirs) in self.theirs.iter().enumerate() {
                let speed = Reverse(ours.speed_mbps.min(theirs.speed_mbps));
                let distance = ours.distance.saturating_add(theirs.distance);
                let rank = |doubt| (doubt, speed, distance, i.abs_diff(j), (i, j));
                ranked.extend(self.doubt(ours, theirs).map(rank));
            }
        }
        ranked.sort_unstable();
        ranked.into_iter().map(|rank| rank.4).collect()
    }

    /// `first`, and the best others that share no port, up to `most` in all.
    pub fn rails(&self, first: Match, ranked: &[Match], most: usize) -> Vec<Match> {
        let mut rails = vec![first];
        for &(i, j) in ranked {
            let apart = |&(k, l): &Match| {
                !self.ours[i].is_same_port(&self.ours[k])
                    && !self.theirs[j].is_same_port(&self.theirs[l])
            };
            if rails.len() < most && rails.iter().all(apart) {
                rails.push((i, j));
            }
        }
        rails
    }
}

/// The ways by which nothing got through lately, so that not every connection waits for them.
#[derive(Default)]
pub struct Silences(Mutex<HashMap<Way, (u32, Nanos)>>);

/// A transport, and the GID and LID of each end.
pub type Way = (&'static str, [([u8; 16], u16); 2]);

impl Silences {
    const MEMORY_NS: Nanos = 60_000_000_000;
    /// One silence may be that of a process which has died or stalled.
    const IN_A_ROW: u32 = 2;

    pub fn way(transport: &'static str, ends: [&Place; 2]) -> Way {
        (transport, ends.map(|it| (it.gid, it.lid)))
    }

    pub fn note(&self, way: Way, now: Nanos) {
        let mut all = lock(&self.0);
        all.retain(|_, (_, until)| *until > now);
        let (count, until) = all.entry(way).or_default();
        (*count, *until) = (count.saturating_add(1), now + Self::MEMORY_NS);
    }

    pub fn forget(&self, way: Way) {
        lock(&self.0).remove(&way);
    }

    pub fn contains(&self, way: Way, now: Nanos) -> bool {
        lock(&self.0)
            .get(&way)
            .is_some_and(|&(count, until)| count >= Self::IN_A_ROW && until > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::Ipv4Addr;

    fn roce(device: u64, subnet: u8, host: u8) -> Place {
        let gid = Ipv4Addr::new(10, 0, subnet, host).to_ipv6_mapped().octets();
        Place { network: Place::ROCE_V2, gid, ..infiniband(device) }
    }

    fn infiniband(device: u64) -> Place {
        Place { device, pkey: 0xffff, speed_mbps: 100_000, ..Place::default() }
    }

    fn with<T>(ours: &[Place], theirs: &[Place], ask: impl FnOnce(Matchmaker) -> T) -> T {
        let subnet = |ip: IpAddr| ip.to_string().rsplit_once('.').map(|it| it.0.to_owned());
        let neighbours = &|a, b| subnet(a) == subnet(b);
        ask(Matchmaker { ours, theirs, neighbours, source_for: &|_| Some([10, 0, 2, 1].into()) })
    }

    fn ranked(ours: &[Place], theirs: &[Place]) -> Vec<Match> {
        with(ours, theirs, |it| it.ranked())
    }

    #[test]
    fn a_subnet_goes_before_a_route_and_that_before_a_guess() {
        let ours = [roce(1, 1, 1), roce(2, 2, 1), roce(3, 3, 1)];
        assert_eq!(ranked(&ours, &[roce(4, 3, 2)]), [(2, 0), (1, 0), (0, 0)]);
    }

    #[test]
    fn the_faster_port_wins_and_then_the_nearer() {
        let (far, slow) =
            (Place { distance: 9, ..infiniband(1) }, Place { speed_mbps: 1, ..infiniband(2) });
        assert_eq!(ranked(&[slow, far, infiniband(3)], &[infiniband(4)]), [(2, 0), (1, 0), (0, 0)]);
    }

    #[test]
    fn other_networks_partitions_and_twins_never_match() {
        let limited = Place { pkey: 0x7fff, ..infiniband(1) };
        let others = [
            roce(2, 1, 1),
            Place { pkey: 0x8001, ..infiniband(2) },
            Place { gid: [1; 16], ..infiniband(2) },
            limited,
        ];
        assert_eq!(ranked(&[limited], &others), []);
        assert_eq!(ranked(&[limited], &[infiniband(2)]), [(0, 0)]);
        assert_eq!(ranked(&[roce(1, 1, 1)], &[roce(2, 1, 1), roce(1, 1, 1)]), [(0, 1)]);
    }

    #[test]
    fn a_way_is_passed_over_for_a_while_after_two_silences_in_a_row() {
        let [way, other] =
            [2, 3].map(|host| Silences::way("rc", [&roce(1, 1, 1), &roce(2, 1, host)]));
        let silences = Silences::default();
        silences.note(way, 4);
        silences.forget(way);
        silences.note(way, 4);
        assert!(!silences.contains(way, 4));
        silences.note(way, 5);
        assert!(silences.contains(way, 6) && !silences.contains(other, 6));
        assert!(!silences.contains(way, 5 + Silences::MEMORY_NS));
    }

    #[test]
    fn rails_share_no_port() {
        let ours = [roce(1, 1, 1), roce(1, 4, 1), roce(2, 2, 1)];
        let theirs = [roce(3, 1, 2), roce(3, 4, 2), roce(4, 2, 2)];
        with(&ours, &theirs, |it| {
            assert_eq!(it.rails((0, 0), &it.ranked(), 4), [(0, 0), (2, 2)]);
            assert_eq!(it.rails((0, 0), &it.ranked(), 1), [(0, 0)]);
        });
    }
}
