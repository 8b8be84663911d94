//! The times of single round trips.

use hdrhistogram::Histogram;
use std::time::Duration;

/// The most round trips in a round, which bounds the memory for their timestamps.
pub const MAX_SAMPLES: u64 = 1 << 20;

/// A timestamp in some unit. The system's clock would cost a quarter of a trip by shared memory.
#[inline(always)]
pub fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    return plait_base::clock::now();
}

/// The stamps of a round: one for each round trip, its start and its end.
pub fn room_for_stamps(iterations: u64) -> Vec<u64> {
    // Not zeroes, whose pages would first be touched inside the loop.
    vec![1; iterations as usize + 2]
}

/// One-way times, kept in picoseconds.
pub struct Latencies(Histogram<u64>);

impl Latencies {
    pub fn new() -> Self {
        Self(Histogram::new_with_max(u64::MAX, 3).expect("the bounds are valid"))
    }

    /// Adds a round that took `elapsed`. Of its `stamps`, the first is from its start, the last
    /// from its end, and the others from just after each send.
    pub fn add(&mut self, stamps: &[u64], elapsed: Duration) {
        let [start, trips @ ..] = stamps else { return };
        let span = trips.last().map_or(0, |end| end.saturating_sub(*start));
        let picos_per_tick = elapsed.as_secs_f64() * 1e12 / span.max(1) as f64;
        for pair in trips.windows(2) {
            let round_trip = pair[1].saturating_sub(pair[0]) as f64 * picos_per_tick;
            self.0.saturating_record((round_trip / 2.0) as u64);
        }
    }

    pub fn percentile_us(&self, rank: f64) -> f64 {
        self.0.value_at_percentile(rank) as f64 / 1e6
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_is_half_the_time_between_stamps() {
        let mut latencies = Latencies::new();
        // A tick is 2 us, and the round trips take 10, 10 and 80 ticks.
        latencies.add(&[495, 500, 510, 520, 600], Duration::from_micros(210));
        assert!((latencies.percentile_us(50.0) - 10.0).abs() < 0.02);
        assert!((latencies.percentile_us(99.0) - 80.0).abs() < 0.1);
    }
}
