//! The window rules against a model of the ring, in simulated time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::cut::micros;
use super::*;
use crate::model::Moment;
use crate::sources::gpu::nvml::{Average, Tick};

const EPOCH: i64 = 1_800_000_000_000_000;
const MS: u64 = 1000;
const SECOND: u64 = 1000 * MS;

struct Model {
    /// Whose each tick is, in turn.
    turns: Vec<Option<u32>>,
    time: u64,
    /// Of the GPU's clock over the agent's.
    lead: i64,
    tick: u64,
    ticked: u64,
    /// How long each call takes.
    latency: u64,
    ring: VecDeque<(u64, Option<u32>)>,
    truth: BTreeMap<u32, f64>,
    lists_ticks: bool,
    lists_processes: bool,
    /// The GPU idles, and its ticks stop.
    is_asleep: bool,
}

impl Model {
    fn pass(&mut self, micros: u64) {
        self.time += micros;
        while (self.ticked + 1) * self.tick <= self.time {
            self.ticked += 1;
            if self.is_asleep {
                continue;
            }
            let process = self.turns[self.ticked as usize % self.turns.len()];
            let stamp = (self.ticked * self.tick).saturating_add_signed(self.lead);
            self.ring.push_back((stamp, process));
            self.ring.drain(..self.ring.len().saturating_sub(72));
            if let Some(process) = process {
                *self.truth.entry(process).or_default() += self.tick as f64 / 1e6;
            }
        }
    }

    fn after(&mut self, after: u64) -> Vec<(u64, Option<u32>)> {
        self.pass(self.latency);
        let mut ticks: Vec<_> = self
            .ring
            .iter()
            .copied()
            .filter(|&(stamp, _)| stamp > after)
            .collect();
        ticks.sort();
        ticks.dedup_by_key(|tick| tick.0);
        ticks
    }
}

impl Ring for Model {
    fn now(&mut self) -> Moment {
        Moment(Duration::from_micros(self.time))
    }

    fn ticks(&mut self, _: GpuEngine) -> Result<Vec<Tick>, Fault> {
        let tick = |(stamp, process): (u64, Option<u32>)| Tick {
            stamp,
            percent: process.map_or(0, |_| 100),
        };
        let ticks = self.after(0).into_iter().map(tick);
        Ok(ticks.filter(|_| self.lists_ticks).collect())
    }

    fn averages(
        &mut self,
        after: u64,
        _: Option<u64>,
        _: bool,
    ) -> Result<Option<Vec<Average>>, Fault> {
        let ticks = self.after(after);
        let row = |id| {
            let own = ticks.iter().filter(|tick| tick.1 == Some(id));
            let stamp = own.clone().next_back()?.0;
            let sm = (own.count() * 100 / ticks.len()) as u32;
            Some(Average {
                id,
                stamp,
                sm,
                ..Average::default()
            })
        };
        Ok(self
            .lists_processes
            .then(|| [1, 2].into_iter().filter_map(row).collect()))
    }

    fn rate(&mut self) -> Result<Option<u32>, Fault> {
        Ok(Some(
            self.ring.back().and_then(|tick| tick.1).map_or(0, |_| 100),
        ))
    }
}

struct Run {
    model: Model,
    cursor: Cursor,
    gather: Duration,
    busy: f64,
    /// The windows' sum, and the end of the last.
    length: u64,
    end: u64,
    billed: BTreeMap<u32, f64>,
}

impl Run {
    /// The agent starts when the GPU has worked for 100 s, and looks back by `look_back`.
    fn looking_back(look_back: u64, tick: u64, adjust: impl FnOnce(&mut Model)) -> Run {
        let mut model = Model {
            turns: vec![Some(1), Some(2), Some(1), None, Some(1)],
            time: 0,
            lead: EPOCH,
            tick,
            ticked: 0,
            latency: 0,
            ring: VecDeque::new(),
            truth: BTreeMap::new(),
            lists_ticks: true,
            lists_processes: true,
            is_asleep: false,
        };
        adjust(&mut model);
        model.pass(100 * SECOND - look_back);
        model.truth.clear();
        let cursor = Cursor::starting(model.now());
        let mut run = Run {
            model,
            cursor,
            gather: Duration::ZERO,
            busy: 0.0,
            length: 0,
            end: 0,
            billed: BTreeMap::new(),
        };
        run.sample(1, look_back);
        run
    }

    fn new(tick: u64, adjust: impl FnOnce(&mut Model)) -> Run {
        Run::looking_back(0, tick, adjust)
    }

    fn sample(&mut self, rounds: u64, interval: u64) {
        for _ in 0..rounds {
            self.model.pass(interval);
            let Some(cut) = cut(
                &mut self.model,
                &mut self.cursor,
                ByEngine::default(),
                self.gather,
            )
            .unwrap() else {
                continue;
            };
            let busy = cut.busy[GpuEngine::Sm];
            assert!(busy <= cut.length && micros(cut.end.0) <= self.model.time);
            (self.length, self.end) = (self.length + micros(cut.length), micros(cut.end.0));
            self.busy += busy.as_secs_f64();
            for (process, busy) in cut.parts.into_iter().flatten() {
                *self.billed.entry(process).or_default() += busy[GpuEngine::Sm].as_secs_f64();
            }
        }
    }

    /// Seconds of true use that are in no window.
    fn lost(&self) -> f64 {
        self.model.truth.values().sum::<f64>() - self.busy
    }

    #[track_caller]
    fn assert_billed_within(&self, fraction: f64) {
        for process in [1, 2] {
            let (billed, truth) = (self.billed[&process], self.model.truth[&process]);
            assert!(
                (billed - truth).abs() <= truth * fraction,
                "{process}: {billed} for {truth}"
            );
        }
    }

    #[track_caller]
    fn assert_nothing_invented(&self) {
        assert!(self.lost() > -1e-6, "{} s were invented", -self.lost());
        for process in [1, 2] {
            let (billed, truth) = (self.billed[&process], self.model.truth[&process]);
            assert!(billed <= truth + 1e-6, "{process}: {billed} for {truth}");
        }
    }
}

#[test]
fn every_tick_is_counted_once_at_any_tick_length_and_interval() {
    for tick in [167, 200, 300, 700, 1000] {
        for interval in [50, 1000, 10_000] {
            let mut run = Run::new(tick * MS, |_| {});
            run.sample(600_000 / interval, interval * MS);
            assert!(run.lost().abs() < 1e-6, "{tick} {interval}: {}", run.lost());
            // All that is missing is the driver's truncation: a point of process 2's twenty.
            run.assert_billed_within(0.05);
        }
    }
}

#[test]
fn the_figures_are_the_same_whatever_the_gpus_clock_reads() {
    for lists_ticks in [true, false] {
        let figures = [0, 2_300_000, -9_400_000, 47_000_000, -31_000_000, -EPOCH].map(|offset| {
            let mut run = Run::new(167 * MS, |it| {
                (it.lead, it.lists_ticks) = (EPOCH + offset, lists_ticks)
            });
            run.sample(1, SECOND);
            let first = run.busy;
            run.sample(60, SECOND);
            (first, run.busy, run.billed)
        });
        assert!(figures[0].0 > 0.6 && figures[0].1 > 45.0, "{figures:?}");
        assert!(figures.iter().all(|it| *it == figures[0]), "{figures:?}");
    }
}

#[test]
fn a_tick_between_two_calls_is_billed_to_its_own_process() {
    for (latency, interval) in [(70, 50), (200, 1000)] {
        let mut run = Run::new(300 * MS, |model| model.latency = latency * MS);
        run.sample(2000, interval * MS);
        run.assert_nothing_invented();
        run.assert_billed_within(0.03);
    }
}

#[test]
fn a_pause_loses_only_what_the_ring_has_forgotten() {
    for pause in [8000, 13_000, 14_900, 15_500, 30_000, 3_600_000] {
        let mut run = Run::new(200 * MS, |_| {});
        run.sample(5, SECOND);
        run.sample(1, pause * MS);
        run.sample(5, SECOND);
        run.assert_nothing_invented();
        let forgotten = (pause as f64 / 1000.0 - 72.0 * 0.2).max(0.0);
        assert!(
            (run.lost() - 0.8 * forgotten).abs() < 0.3,
            "{pause}: {}",
            run.lost()
        );
        // What it has forgotten is in no window, and so is not taken for idle time.
        let uncovered = (10_000 + pause) as f64 / 1000.0 - run.length as f64 / 1e6;
        assert!((uncovered - forgotten).abs() < 0.3, "{pause}: {uncovered}");
    }
}

#[test]
fn ticks_that_stop_are_idle_time() {
    for asleep in [1, 3, 60] {
        let mut run = Run::new(200 * MS, |_| {});
        for is_asleep in [false, true, false] {
            run.model.is_asleep = is_asleep;
            run.sample(if is_asleep { asleep } else { 10 }, SECOND);
        }
        assert!(run.lost().abs() < 1e-6, "{asleep}: {}", run.lost());
        assert!(
            run.length.abs_diff((20 + asleep) * SECOND) <= 200 * MS,
            "{asleep}: {}",
            run.length
        );
        run.assert_billed_within(0.01);
    }
}

#[test]
fn the_time_that_the_driver_was_away_is_in_no_tick() {
    for away in [100, 300, 900, 1700, 5000] {
        for interval in [130, 1000] {
            let mut run = Run::new(200 * MS, |_| {});
            run.sample(20, interval * MS);
            let truth = run.model.truth.clone();
            run.model.pass(away * MS);
            run.model.truth = truth;
            run.model.ring.clear();
            // A reload is seen as a failure, so the ring is next read when it has a tick.
            run.sample(1, SECOND);
            run.sample(20, interval * MS);
            assert!(run.lost().abs() < 1e-6, "{away} {interval}: {}", run.lost());
        }
    }
}

#[test]
fn a_step_of_the_gpus_clock_loses_little_and_invents_nothing() {
    for step_ms in [-86_400_000, -30_000, -5030, -430, 430, 5030, 86_400_000_i64] {
        // A driver may date its ticks when they end, or when they are read.
        for restamps in [false, true] {
            let mut run = Run::new(200 * MS, |_| {});
            run.sample(20, SECOND);
            run.model.pass(500 * MS);
            run.model.lead += step_ms * 1000;
            for (stamp, _) in run.model.ring.iter_mut().filter(|_| restamps) {
                *stamp = stamp.saturating_add_signed(step_ms * 1000);
            }
            run.sample(600, SECOND);
            // Ticks that fall between older ones can't be told from them.
            let most = if step_ms == -5030 && !restamps {
                5.03
            } else {
                1.7
            };
            assert!(run.lost() < most, "{step_ms} {restamps}: {}", run.lost());
            run.assert_nothing_invented();
            run.assert_billed_within(0.03);
        }
    }
}

#[test]
fn a_clock_that_drifts_loses_nothing() {
    for drift in [-500, 500] {
        let mut run = Run::new(200 * MS, |_| {});
        for _ in 0..5000 {
            run.model.lead += drift;
            run.sample(1, SECOND);
        }
        run.assert_billed_within(0.01);
        // A window that is dated too early misses the lives of short jobs.
        assert!(
            run.model.time - run.end <= 300 * MS,
            "{drift}: {}",
            run.model.time - run.end
        );
    }
}

#[test]
fn without_the_devices_ticks_the_process_samples_are_summed() {
    for (tick, interval) in [(167, 1000), (300, 1000), (700, 1000), (300, 170)] {
        let mut run = Run::new(tick * MS, |model| model.lists_ticks = false);
        // The clock weights these windows, which is right only on average: the load's period must
        // not divide the interval.
        let mut jitter = fastrand::Rng::with_seed(1);
        for _ in 0..3_000_000 / interval {
            run.sample(1, jitter.u64(interval * 900..interval * 1100));
        }
        run.assert_billed_within(0.1);
        assert!((run.busy - run.billed.values().sum::<f64>()).abs() < 1e-3);
    }
}

#[test]
fn without_the_devices_ticks_a_load_in_step_with_the_samples_is_billed_at_any_phase() {
    // A tick's microseconds, and how many of how many are busy.
    for (tick, busy, period) in [
        (166_667, 1, 6),
        (166_667, 3, 6),
        (166_667, 5, 6),
        (166_667, 6, 6),
        (200_000, 1, 5),
        (200_000, 2, 5),
        (250_000, 1, 4),
        (250_000, 2, 8),
        (300_000, 2, 3),
        (500_000, 1, 2),
        (700_000, 1, 1),
    ] {
        for offset in (0..SECOND).step_by(43_000) {
            let mut run = Run::new(tick, |model| {
                model.lists_ticks = false;
                model.turns = vec![None];
            });
            run.gather = Duration::from_secs(3);
            run.sample(1, offset);
            run.model.turns = (0..period).map(|turn| (turn < busy).then_some(1)).collect();
            let mut phase = 0.0;
            for round in 0..70 {
                if round == 60 {
                    run.model.turns = vec![None];
                }
                let next = next_phase(phase);
                run.sample(1, ((1.0 + next - phase) * 1e6) as u64);
                phase = next;
            }
            let error = run.billed[&1] / run.model.truth[&1] - 1.0;
            assert!(
                error.abs() < 0.05,
                "{error} for {busy} of {period} ticks of {tick} at {offset}"
            );
        }
    }
}

#[test]
fn the_current_rate_is_the_last_resort_and_does_not_span_a_pause() {
    let mut run = Run::new(167 * MS, |it| {
        (it.lists_ticks, it.lists_processes) = (false, false)
    });
    run.sample(1000, SECOND);
    assert!(
        run.lost().abs() < 30.0 && run.billed.is_empty(),
        "{}",
        run.lost()
    );
    let before = run.busy;
    run.sample(5, 30 * SECOND);
    assert!(run.busy - before <= 10.0);
}

#[test]
fn the_first_window_looks_back_to_the_start() {
    let mut run = Run::looking_back(2 * SECOND, 200 * MS, |_| {});
    run.sample(1, SECOND);
    assert_eq!(
        (run.length, (run.busy * 1000.0).round()),
        (3 * SECOND, 2400.0)
    );
}

#[test]
fn ticks_that_go_unlisted_for_a_while_are_billed_once() {
    // The seconds without a list, and by how much the clock's estimate may be off.
    for (outage, error) in [(1, 1e-3), (5, 1e-3), (9, 0.6), (20, 3.0)] {
        for (lists_processes, phase) in (0..10).map(|n| (n < 5, n % 5)) {
            let mut run = Run::new(167 * MS, |it| it.lists_processes = lists_processes);
            run.sample(3, SECOND + phase * 56 * MS);
            let before = run.lost();
            run.model.lists_ticks = false;
            run.sample(outage, SECOND);
            run.model.lists_ticks = true;
            run.sample(3, SECOND);
            // One tick's rate stands for the whole wait.
            let error = if lists_processes || outage < 8 {
                error
            } else {
                7.0
            };
            let lost = run.lost() - before;
            assert!(
                lost.abs() <= error,
                "{lost} s in {outage} s, at phase {phase}"
            );
            assert!(
                run.length <= run.model.time - 100 * SECOND + 400 * MS,
                "{outage} s, at phase {phase}"
            );
        }
    }
}
