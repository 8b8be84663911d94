//! Chooses between frames and direct copy by timing both. Which is faster depends on how far apart
//! the two cores are, and that changes while a program runs.

use plait_base::clock::Nanos;

/// A run of transfers is timed together, because pipelined ones finish in bursts.
const RUN_TRANSFERS: u32 = 8;
const RUN_BYTES: usize = 64 << 20;
/// The slower way gets one run in this many.
const TRIAL_PERIOD: u32 = 64;

/// The state for one range of sizes. Arrays are indexed by whether the copy is direct.
#[derive(Clone, Copy, Default)]
struct Class {
    /// Nanoseconds a byte in the last two runs.
    costs: [[Option<f32>; 2]; 2],
    timed: [Run; 2],
    /// The run being handed out.
    started: Run,
    runs: u32,
    by_frames: bool,
}

impl Class {
    /// The better of two runs counts, or one interruption would condemn a way until its next trial.
    fn cost(&self, direct: bool) -> Option<f32> {
        self.costs[usize::from(direct)].into_iter().flatten().reduce(f32::min)
    }

    /// Many receives may be under way before the first is timed. They copy directly, which is
    /// seldom much the slower way.
    fn favours_frames(&self) -> bool {
        self.cost(false).zip(self.cost(true)).is_some_and(|(frames, direct)| frames <= direct)
    }
}

#[derive(Clone, Copy, Default)]
struct Run {
    transfers: u32,
    bytes: usize,
    nanos: Nanos,
}

impl Run {
    /// Adds a transfer. If the run is then complete, returns it and starts another.
    fn add(&mut self, bytes: usize, nanos: Nanos) -> Option<Self> {
        self.transfers += 1;
        self.bytes += bytes;
        self.nanos += nanos;
        (self.transfers >= RUN_TRANSFERS || self.bytes >= RUN_BYTES).then(|| std::mem::take(self))
    }
}

#[derive(Default)]
pub struct Chooser {
    classes: [Class; 4],
    last_finish: Nanos,
}

impl Chooser {
    fn class(&mut self, len: usize) -> &mut Class {
        &mut self.classes[[256 << 10, 2 << 20, 16 << 20].partition_point(|&from| from <= len)]
    }

    /// Whether to copy the next transfer directly.
    pub fn choose(&mut self, len: usize) -> bool {
        let class = self.class(len);
        let direct = !class.by_frames;
        if class.started.add(len, 0).is_some() {
            class.runs = class.runs.wrapping_add(1);
            // The first runs pay for cold memory, so they are timed again soon.
            let trial = matches!(class.runs, 1 | 4) || class.runs.is_multiple_of(TRIAL_PERIOD);
            class.by_frames = if trial { direct } else { class.favours_frames() };
        }
        direct
    }

    /// Notes a finished transfer. Time that it spent behind another is not its own.
    pub fn record(&mut self, len: usize, direct: bool, start: Nanos, now: Nanos) {
        let nanos = now.saturating_sub(start.max(std::mem::replace(&mut self.last_finish, now)));
        let class = self.class(len);
        if let Some(run) = class.timed[usize::from(direct)].add(len, nanos) {
            let costs = &mut class.costs[usize::from(direct)];
            *costs = [Some(run.nanos as f32 / run.bytes as f32), costs[0]];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of direct copies in 4,000 transfers that take the given times.
    fn direct_share(chooser: &mut Chooser, now: &mut Nanos, nanos: [Nanos; 2]) -> f64 {
        let choices = (0..4000).filter(|_| {
            let (start, direct) = (*now, chooser.choose(1 << 20));
            *now += nanos[usize::from(direct)];
            chooser.record(1 << 20, direct, start, *now);
            direct
        });
        choices.count() as f64 / 4000.0
    }

    #[test]
    fn a_way_whose_first_run_was_cold_is_timed_again_soon() {
        let (mut chooser, mut now) = (Chooser::default(), 0);
        let direct_runs = (0..20).filter(|&run| {
            let (start, direct) = (now, chooser.choose(RUN_BYTES));
            now += [if run == 1 { 200 } else { 40 }, 50][usize::from(direct)];
            chooser.record(RUN_BYTES, direct, start, now);
            direct
        });
        // Run 5 is chosen before the trial in run 4 has been timed.
        assert_eq!(direct_runs.collect::<Vec<_>>(), [0, 2, 3, 5]);
    }

    #[test]
    fn a_window_of_untimed_transfers_gives_frames_only_their_trials() {
        let mut chooser = Chooser::default();
        assert_eq!((0..32).filter(|_| !chooser.choose(RUN_BYTES)).count(), 2);
    }

    #[test]
    fn one_interrupted_run_changes_nothing() {
        let (mut chooser, mut now) = (Chooser::default(), 0);
        let by_frames = (0..TRIAL_PERIOD).filter(|&run| {
            let (start, direct) = (now, chooser.choose(RUN_BYTES));
            now += [100, if run == 10 { 5000 } else { 50 }][usize::from(direct)];
            chooser.record(RUN_BYTES, direct, start, now);
            !direct
        });
        assert_eq!(by_frames.collect::<Vec<_>>(), [1, 4]);
    }

    #[test]
    fn it_follows_the_faster_way_when_that_changes() {
        let (mut chooser, mut now) = (Chooser::default(), 0);
        assert!(direct_share(&mut chooser, &mut now, [100_000, 50_000]) > 0.9);
        assert!(direct_share(&mut chooser, &mut now, [30_000, 50_000]) < 0.2);
        assert!(direct_share(&mut chooser, &mut now, [100_000, 50_000]) > 0.9);
    }
}
