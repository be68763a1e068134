//! The work between two snapshots.

use crate::model::{ByEngine, Figure, GpuEngine, Totals, Video};

/// The work since the previous snapshot, for the utilization gauges.
#[derive(Clone, Copy, Default)]
pub struct Period {
    pub work: ByEngine<u64>,
    /// The fractions of the latest period that had a tick. They stand until the next one has.
    earlier: ByEngine<f64>,
}

impl Period {
    /// `capacity` is the work that the device could have done in the period, in nanoseconds.
    pub fn fractions(&self, capacity: f64) -> ByEngine<f64> {
        match capacity > 0.0 {
            true => self.work.map(|work| (work as f64 / capacity).min(1.0)),
            false => self.earlier,
        }
    }

    pub fn restart(&mut self, capacity: f64) {
        *self = Period {
            work: ByEngine::default(),
            earlier: self.fractions(capacity),
        };
    }
}

/// What is shown of the encoder and the decoder.
pub fn videos(totals: Option<&Totals>, fractions: Option<ByEngine<f64>>) -> [Video; 2] {
    GpuEngine::VIDEO.map(|engine| Video {
        time: totals.and_then(|totals| totals.time(Figure::work(engine))),
        utilization: fractions.map(|fractions| fractions[engine]),
    })
}
