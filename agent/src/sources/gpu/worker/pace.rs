//! Rations the calls about one GPU, as they take locks that the workloads need.
//!
//! A plain GPU takes four calls a sample, and is read in every round. One that takes more, as under
//! MIG, is read less often instead. The ring and GPM's counters keep what happens in between.

use std::time::Duration;

/// For each round, and for each second of a longer one. The rest of the promised 6 is for the event queue.
const CALLS: f64 = 5.4;
/// At the default intervals, the sensors and the layout are read once in so many rounds.
const ROUNDS_PER_EXPORT: f64 = 15.0;
/// What quiet rounds can save up for a dear one.
const MAX_CREDIT: f64 = 4.0;
/// However dear a GPU is, it is read this often. The ring is promised to keep 10 s.
const LONGEST_GAP: Duration = Duration::from_secs(8);
/// The same in ticks, for a GPU whose ticks are too short to keep that promise. A ring has 72 or more.
const LONGEST_GAP_TICKS: u32 = 50;

pub struct Pace {
    interval: Duration,
    credit: f64,
    /// The calls that the latest reading of the sensors and the layout took.
    pub chores: u32,
}

impl Pace {
    pub fn new(interval: Duration) -> Pace {
        Pace {
            interval,
            credit: 0.0,
            chores: 0,
        }
    }

    fn allowance(&self) -> f64 {
        (CALLS * self.interval.as_secs_f64().max(1.0) - f64::from(self.chores) / ROUNDS_PER_EXPORT)
            .max(1.0)
    }

    /// Call it once a round. Says whether the GPU may be read.
    pub fn begin_round(&mut self) -> bool {
        self.credit = self.credit.min(MAX_CREDIT) + self.allowance();
        self.credit > 0.0
    }

    /// Pays for a sample, and returns how many rounds apart such samples can come.
    /// `tick` is the length of the GPU's ticks, if it has any.
    pub fn spend(&mut self, calls: u32, tick: Option<Duration>) -> u32 {
        let gap = tick.map_or(LONGEST_GAP, |tick| {
            LONGEST_GAP.min(tick * LONGEST_GAP_TICKS)
        });
        let most = gap.div_duration_f64(self.interval).floor().max(1.0);
        self.credit = (self.credit - f64::from(calls)).max((0.5 - most) * self.allowance());
        (f64::from(calls) / self.allowance())
            .ceil()
            .clamp(1.0, most) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_gpu_is_read_each_round_and_a_dear_one_stays_within_the_ration() {
        for (calls, chores, readings) in [(4, 17, 150..=150), (6, 10, 115..=120), (9, 37, 48..=50)]
        {
            let mut pace = Pace {
                chores,
                ..Pace::new(Duration::from_secs(1))
            };
            let read = |_: &u32| pace.begin_round() && pace.spend(calls, None) > 0;
            let count = (0..150).filter(read).count() as u32;
            assert!(readings.contains(&count), "{calls} calls: {count} readings");
            assert!(count * calls + 10 * chores <= 150 * 11 / 2);
        }
    }

    #[test]
    fn no_gpu_waits_for_longer_than_its_ring_lasts() {
        for (seconds, tick_ms, rounds_apart) in [
            (1, None, 8),
            (3, None, 2),
            (6, None, 1),
            (10, None, 1),
            (1, Some(167), 8),
            (1, Some(1000), 8),
            (1, Some(100), 5),
            (1, Some(20), 1),
        ] {
            let tick = tick_ms.map(Duration::from_millis);
            let mut pace = Pace::new(Duration::from_secs(seconds));
            let read = |_: &u32| pace.begin_round() && pace.spend(500, tick) == rounds_apart;
            assert!(
                (0..40)
                    .filter(read)
                    .eq((0..40).step_by(rounds_apart as usize)),
                "{seconds} s, {tick:?}"
            );
        }
    }
}
