//! What an owner has lately done on a device, and when it last did anything.

use std::time::Duration;

use super::devices::DeviceState;
use crate::model::{ByEngine, GpuEngine, Idle, Moment, nanos};

/// A shorter pause is part of the work.
const IDLE_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Work {
    /// When the owner came.
    since: Moment,
    /// The end of the last window in which it worked.
    last: Option<Moment>,
    /// Nanoseconds of a physical GPU, each with the end of its window.
    recent: Vec<(Moment, GpuEngine, u64)>,
}

impl Work {
    pub fn new(now: Moment) -> Work {
        Work {
            since: now,
            last: None,
            recent: Vec::new(),
        }
    }

    /// Adds its time in the device's latest window.
    pub fn add(&mut self, state: &DeviceState, engine: GpuEngine, amount: u64) {
        if let Some((first, last)) = state.windows.first().zip(state.windows.last()) {
            self.recent.retain(|(end, ..)| *end >= first.end);
            self.recent.push((last.end, engine, amount));
            self.last = Some(last.end);
        }
    }

    /// Notes that another owner has worked on this one's allocation in that window.
    pub fn lend(&mut self, state: &DeviceState) {
        self.last = state.windows.last().map(|window| window.end);
    }

    pub fn absorb(&mut self, other: Work) {
        (self.since, self.last) = (self.since.min(other.since), self.last.max(other.last));
        self.recent.extend(other.recent);
    }

    /// Its part of each engine's time in the device's windows.
    pub fn utilization(&self, state: &DeviceState) -> ByEngine<Option<f64>> {
        let capacity = nanos(state.covered()) as f64 * state.device.capacity();
        ByEngine::from_fn(|engine| {
            let first = state.windows.first().filter(|_| capacity > 0.0)?;
            let parts = (self.recent.iter()).filter(|it| it.0 >= first.end && it.1 == engine);
            Some((parts.fold(0.0, |sum, it| sum + it.2 as f64) / capacity).min(1.0))
        })
    }

    /// `None` if it is at work. Time in which the device was not measured never counts as idle.
    pub fn idle(&self, state: &DeviceState) -> Option<Idle> {
        let end = state.windows.last()?.end;
        match self.last.filter(|last| *last >= state.measured_since) {
            Some(last) => (end.since(last) >= IDLE_AFTER).then(|| Idle::For(end.since(last))),
            None => {
                let watched = end.since(self.since.max(state.measured_since));
                Some(Idle::AtLeast(watched.max(state.covered())))
            }
        }
    }
}
