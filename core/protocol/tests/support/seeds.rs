//! Seeded randomness. `PLAIT_TEST_SEED` replays one seed; `PLAIT_TEST_SEEDS` sets how many run.

use std::ops::Range;

/// The SplitMix64 generator.
pub struct Rng(pub u64);

impl Rng {
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let word = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.word() % end as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

/// The seeds to run, of which there are `count` unless the environment says otherwise.
fn seeds(count: u64) -> Range<u64> {
    match variable("PLAIT_TEST_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..variable("PLAIT_TEST_SEEDS").unwrap_or(count),
    }
}

struct Running(u64);

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay this failure with PLAIT_TEST_SEED={}", self.0);
        }
    }
}

/// Runs `case` for each seed. Returns whether at least `count` ran, so that coverage can be judged.
pub fn for_each_seed(count: u64, mut case: impl FnMut(Rng)) -> bool {
    let seeds = seeds(count);
    for seed in seeds.clone() {
        let _running = Running(seed);
        case(Rng(Rng(seed).word()));
    }
    seeds.end - seeds.start >= count
}
