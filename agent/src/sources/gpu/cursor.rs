//! A place in one GPU's ticks and energy. It outlives the worker, so that nothing is counted twice.
//!
//! A stamp is a number of microseconds on the GPU's own clock, which may read anything. It is only
//! ever compared with other stamps of the same GPU.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::energy::Energy;
use crate::model::Moment;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// The newest stamp that has been counted. `None` before the first reading.
    pub stamp: Option<u64>,
    /// The agent's time up to which windows have been cut.
    pub covered: Moment,
    /// How far before the first reading the first window should reach.
    pub look_back: Duration,
    /// The ring's oldest stamp at the last reading. A lower one shows that the GPU's clock went back.
    pub oldest: u64,
    /// The first and last stamp from before it went back, while their ticks are still in the ring.
    pub leftovers: Option<(u64, u64)>,
    /// The length of a tick, in microseconds.
    pub tick: Option<u64>,
    /// A stamp that the GPU's clock had reached by a given moment, for GPUs that list no ticks.
    pub anchor: Option<(u64, Moment)>,
    /// Whether the driver refused process samples when it was last asked.
    pub lacks_averages: bool,
    /// Whether they showed any use then.
    pub saw_use: bool,
    pub energy: Energy,
}

impl Cursor {
    /// Whether the GPU has worked or has only a rate, and has never listed a tick.
    pub fn goes_by_clock(&self) -> bool {
        self.tick.is_none() && (self.anchor.is_some() || self.lacks_averages)
    }

    /// A cursor whose first window begins at `start`, as far as the ring remembers.
    pub fn starting(start: Moment) -> Cursor {
        Cursor {
            covered: start,
            ..Cursor::default()
        }
    }
}
