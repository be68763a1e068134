//! Bills a time in which the agent did not run, as when it was paused or starved of CPU.
//!
//! The core's time stands still until the sources have said what has changed. The stall is then
//! billed to the allocations that were there both before and after it, as downtime is.

use std::time::Duration;

use super::held::Limits;
use super::{Core, Observation, Stall};
use crate::model::Time;

/// How long the kubelet, the cgroups and Slurm's folder have to answer after a stall.
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);

impl Core {
    /// Whether the core's time stands still. It notices a stall that has just ended.
    pub(super) fn is_stalled(&mut self, time: Time) -> bool {
        // A second stall before the sources have answered prolongs the first.
        let heard = self.stall.as_ref().map_or(self.time.now, |it| it.heard);
        if time.now.since(heard) > self.longest_step {
            self.node.observe_stall(time.now);
            self.effects.requests.ask_kubelet = true;
            self.effects.requests.look_up_names = true;
            self.stall = Some(Stall {
                woke: time,
                heard: time.now,
                backlog: self.stall.take().map(|it| it.backlog).unwrap_or_default(),
            });
        } else if let Some(stall) = &mut self.stall {
            stall.heard = time.now;
        }
        self.stall.is_some()
    }

    pub(super) fn observe_in_stall(&mut self, time: Time, observation: Observation) {
        self.time.wall = time.wall;
        if let Some(stall) = &mut self.stall {
            stall.backlog.push(observation);
            if time.now.since(stall.woke.now) >= TIME_TO_ANSWER {
                self.end_stall(time);
            }
        }
    }

    pub(super) fn end_stall(&mut self, time: Time) {
        let Some(Stall { woke, backlog, .. }) = self.stall.take() else {
            return;
        };
        let shares = self.node.occupancies().map(|(key, it)| (key, it.share()));
        let mut before: Limits = shares.collect();
        let is_of_driver = |it: &Observation| matches!(it, Observation::Gpu(_));
        let (readings, news): (Vec<_>, Vec<_>) = backlog.into_iter().partition(is_of_driver);
        news.into_iter().for_each(|it| self.apply(it));
        // A job's own start says whether it was there, even if its GPUs were unknown or it has been requeued.
        for (key, occupancy) in self.node.occupancies() {
            let was_there = occupancy.job_began.map(|began| began <= self.time.now);
            before.extend(was_there.map(|it| (key, if it { occupancy.share() } else { 0.0 })));
        }
        self.node.observe_stall(time.now);
        self.advance(woke, Some(&before));
        self.advance(time, None);
        readings.into_iter().for_each(|it| self.apply(it));
    }
}
