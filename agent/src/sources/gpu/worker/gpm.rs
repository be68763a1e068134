//! Turns GPM's counters into windows.

use std::time::Duration;

use super::limits::{MAX_TRAFFIC, Screen};
use super::line::{Fault, Line};
use crate::model::{ByEngine, Intensity, Moment, Window};
use crate::sources::gpu::nvml::{Function, WHOLE_GPU};
use crate::system::clock;

/// NVML wants its two samples more than 100 ms apart.
const SHORTEST_WINDOW: Duration = Duration::from_millis(110);
const MIB: f64 = (1 << 20) as f64;

/// Follows one GPU instance, or a whole GPU.
#[derive(Default)]
pub struct Meter {
    /// When the latest sample was taken.
    sampled: Option<Moment>,
    /// The figures of the last window that wasn't empty.
    latest: Option<Metered>,
}

#[derive(Clone, Default)]
pub struct Metered {
    pub window: Option<Window>,
    pub intensity: Intensity,
    /// Bytes sent and received each second. Only for a whole GPU.
    pub pcie: [Option<f64>; 2],
}

impl Meter {
    pub fn read(
        &mut self,
        line: &Line,
        gpu_instance: Option<u32>,
        screen: &mut Screen,
    ) -> Result<Metered, Fault> {
        if let Some(since) = self.sampled
            && clock::now().since(since) < SHORTEST_WINDOW
        {
            return Ok(self.metered(since, Duration::ZERO));
        }
        let (take, subject) = match gpu_instance {
            Some(instance) => (Function::GpmMigSample, instance.into()),
            None => (Function::GpmSample, WHOLE_GPU),
        };
        if line.routine::<()>(line.gpu, take, subject)?.is_none() {
            return Ok(Metered::default());
        }
        let now = clock::now();
        let Some(since) = self.sampled.replace(now) else {
            return Ok(self.metered(now, Duration::ZERO));
        };
        let figures: Vec<Option<f64>> = line
            .field(Function::GpmActivity, subject)?
            .unwrap_or_default();
        let mut figure = |place: usize, most: f64| {
            (*figures.get(place)?).filter(|it| screen.admits((0.0..=most).contains(it)))
        };
        // The counters are read one after another, so a full load can come out just over 100.
        let [engine, tensor, sm, dram] =
            [0, 1, 2, 3].map(|place| Some(figure(place, 101.0)?.min(100.0) / 100.0));
        self.latest = Some(Metered {
            window: None,
            intensity: Intensity {
                engine,
                sm,
                tensor,
                dram,
            },
            pcie: [4, 5].map(|place| Some(figure(place, MAX_TRAFFIC / MIB)? * MIB)),
        });
        Ok(self.metered(now, now.since(since)))
    }

    fn metered(&self, end: Moment, length: Duration) -> Metered {
        let latest = self.latest.as_ref();
        let fraction = latest.map_or(Some(0.0), |it| it.intensity.engine);
        let window = |fraction: f64| Window {
            end,
            length,
            busy: ByEngine::sm(length.mul_f64(fraction).min(length)),
            ..Window::default()
        };
        Metered {
            window: fraction.map(window),
            ..latest.cloned().unwrap_or_default()
        }
    }
}
