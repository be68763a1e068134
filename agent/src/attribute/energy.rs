//! Who pays for a GPU's energy: `idle` for its floor, and those who worked for the rest.

use std::time::Duration;

use super::split::divide;
use crate::model::{
    Attribution, DeviceKey, Division, Figure, LONGEST_TICK, MAX_MILLIWATTS, Millijoules, Moment,
    OwnerKey, Posting, nanos,
};

/// What one reading passes on to the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Meter {
    reading: Option<(Moment, Millijoules)>,
    /// What windows with no work have drawn, and how long they lasted.
    idle: (u64, Duration),
    /// How far the last window reached past its reading, as it does when the driver stalls between the two.
    ahead: Duration,
}

/// What the windows of a GPU's devices say of the time since the previous reading.
#[derive(Clone, Copy)]
pub struct Work {
    /// How much of that time they cover. `None` where busy time is unknown.
    pub covered: Option<Duration>,
    pub any_busy: bool,
}

/// The energy since the previous reading, in millijoules.
#[derive(Debug, Default, PartialEq)]
struct Parts {
    idle: u64,
    /// To be divided by the time on all engines.
    work: u64,
    unknown: u64,
}

/// The counter rose faster than a GPU can draw.
#[derive(Debug, PartialEq)]
pub struct Jumped;

/// `times` are the divisions of the same sample, on the GPU and its parts.
pub fn divide_energy(
    mut meter: Meter,
    gpu: DeviceKey,
    (at, counter): (Moment, Millijoules),
    covered: Option<Duration>,
    times: &[Division],
) -> (Meter, Result<Division, Jumped>) {
    let workers = || times.iter().flat_map(|time| &time.postings);
    let any_busy = times.iter().any(|time| time.total > 0);
    let division = meter
        .read(at, counter, Work { covered, any_busy })
        .map(|parts| {
            let weights: Vec<u64> = workers().map(|posting| posting.amount).collect();
            let posting = |(worker, amount): (&Posting, u64)| Posting {
                attribution: Attribution::Apportioned,
                ..Posting::measured(worker.account, Figure::Energy, amount)
            };
            let mut postings: Vec<Posting> = workers()
                .zip(divide(parts.work, &weights))
                .map(posting)
                .collect();
            let unowned = [
                (OwnerKey::IDLE, parts.idle),
                (OwnerKey::UNATTRIBUTED, parts.unknown),
            ];
            postings.extend(unowned.map(|(owner, amount)| {
                Posting::measured(gpu.account(owner), Figure::Energy, amount)
            }));
            Division {
                device: gpu,
                figure: Figure::Energy,
                total: parts.idle + parts.work + parts.unknown,
                postings,
            }
        });
    (meter, division)
}

/// What a counter gained in `elapsed`. `None` if it was reset, or rose faster than a GPU can draw.
pub fn drawn(before: Millijoules, after: Millijoules, elapsed: Duration) -> Option<u64> {
    let most = f64::from(MAX_MILLIWATTS) * (elapsed + LONGEST_TICK).as_secs_f64();
    after
        .0
        .checked_sub(before.0)
        .filter(|&drawn| drawn as f64 <= most)
}

impl Meter {
    /// When the last reading whose energy has been divided was taken.
    pub fn read_at(&self) -> Option<Moment> {
        self.reading.map(|(at, _)| at)
    }

    fn read(&mut self, at: Moment, counter: Millijoules, work: Work) -> Result<Parts, Jumped> {
        let Some((then, before)) = self.reading else {
            self.reading = Some((at, counter));
            return Ok(Parts::default());
        };
        let elapsed = at.since(then);
        // Samples can outpace ticks. The energy then waits for the tick that says whose it is.
        if work.covered == Some(Duration::ZERO) && elapsed < LONGEST_TICK * 2 && counter >= before {
            return Ok(Parts::default());
        }
        self.reading = Some((at, counter));
        let covered = work.covered.unwrap_or_default();
        let covered = covered + std::mem::replace(&mut self.ahead, covered.saturating_sub(elapsed));
        // After a reset, this one interval is lost.
        if counter < before {
            return Ok(Parts::default());
        }
        let drawn = drawn(before, counter, elapsed).ok_or(Jumped)?;
        // A window starts and ends up to a tick away from the readings. A larger difference is a gap.
        let is_whole = work.covered.is_some() && elapsed <= covered + LONGEST_TICK * 3 / 2;
        // Only a reading that its own window covers is known to have had no work.
        if is_whole
            && !work.any_busy
            && Some(elapsed) <= work.covered.map(|own| own + LONGEST_TICK * 3 / 2)
        {
            self.idle = (self.idle.0 + drawn, self.idle.1 + elapsed);
            return Ok(Parts {
                idle: drawn,
                ..Parts::default()
            });
        }
        let floor =
            (u128::from(self.idle.0) * elapsed.as_nanos()).checked_div(self.idle.1.as_nanos());
        let idle = floor.unwrap_or(0).min(drawn.into()) as u64;
        let known = match (is_whole, work.covered) {
            (true, _) if work.any_busy => drawn - idle,
            (_, Some(own)) => divide(
                drawn - idle,
                &[nanos(own), nanos(elapsed.saturating_sub(own))],
            )[0],
            _ => 0,
        };
        let unknown = drawn - idle - known;
        Ok(match work.any_busy {
            true => Parts {
                idle,
                work: known,
                unknown,
            },
            false => Parts {
                idle: idle + known,
                work: 0,
                unknown,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[rustfmt::skip]
    fn energy_is_told_apart_window_by_window() {
        let parts = |idle, work, unknown| Ok(Parts { idle, work, unknown });
        let mut meter = Meter::default();
        for (why, second, counter, covered, any_busy, expected) in [
            ("the first reading is the base", 0, 5000, Some(0), false, parts(0, 0, 0)),
            ("no floor is known yet", 1, 5300, Some(1), true, parts(0, 300, 0)),
            ("an idle window is all floor", 2, 5340, Some(1), false, parts(40, 0, 0)),
            ("and so is another", 3, 5400, Some(1), false, parts(60, 0, 0)),
            ("the floor is their mean", 4, 5700, Some(1), true, parts(50, 250, 0)),
            ("an empty window defers", 5, 6000, Some(0), false, parts(0, 0, 0)),
            ("to the next", 6, 6300, Some(2), true, parts(100, 500, 0)),
            ("unknown work has no owner", 7, 6600, None, false, parts(50, 0, 250)),
            ("nor has a gap", 17, 8100, Some(2), true, parts(500, 200, 800)),
            ("a reset loses one interval", 18, 10, Some(1), true, parts(0, 0, 0)),
            ("the floor is at most what was drawn", 19, 40, Some(1), true, parts(30, 0, 0)),
            ("a stall lengthens the window first", 20, 340, Some(9), true, parts(50, 250, 0)),
            ("and its energy follows", 29, 3040, Some(1), true, parts(450, 2250, 0)),
            ("a second stall", 30, 3340, Some(9), true, parts(50, 250, 0)),
            ("whose work is not taken for the floor", 39, 5590, Some(1), false, parts(650, 0, 1600)),
            ("which stays as it was", 40, 5890, Some(1), true, parts(50, 250, 0)),
            ("a window may lag by a tick", 42, 6490, Some(1), true, parts(100, 500, 0)),
            ("but not by two", 45, 7390, Some(1), true, parts(150, 250, 500)),
            ("empty windows don't defer for ever", 47, 7990, Some(0), false, parts(100, 0, 500)),
            ("nor past a reset", 48, 0, Some(0), false, parts(0, 0, 0)),
            ("10 kW is possible", 49, 20_000_000, Some(1), true, parts(50, 19_999_950, 0)),
            ("a jump is refused", 50, 40_000_001, Some(1), true, Err(Jumped)),
            ("an idle window may lag too", 52, 40_000_201, Some(1), false, parts(200, 0, 0)),
            ("and moves the floor", 53, 40_000_501, Some(1), true, parts(75, 225, 0)),
            ("a short stall", 54, 40_000_801, Some(4), true, parts(75, 225, 0)),
            ("is no floor either", 58, 40_001_901, Some(1), false, parts(500, 0, 600)),
        ] {
            let work = Work { covered: covered.map(Duration::from_secs), any_busy };
            let at = Moment(Duration::from_secs(second));
            assert_eq!(meter.read(at, Millijoules(counter), work), expected, "{why}");
        }
    }
}
