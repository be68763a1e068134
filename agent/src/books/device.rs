//! One device's totals.

use std::time::Duration;

use super::period::{Period, videos};
use crate::model::{
    Device, DeviceGauges, DeviceRow, Figure, GpuEngine, Sensors, Serial, THROTTLE_REASONS, Totals,
    nanos,
};

pub struct DeviceTotals {
    pub serial: Serial,
    /// `None` until they have first been shown.
    pub gauges: Option<DeviceGauges>,
    pub totals: Totals,
    pub period: Period,
    /// How long the period's windows were.
    pub length: Duration,
    /// Corrected and uncorrected ECC errors.
    errors: [Rising; 2],
    throttled: [Rising; THROTTLE_REASONS.len()],
    xids: u64,
    last_xid: Option<u64>,
}

/// Counts from 0 the rises of a counter that can reset.
#[derive(Clone, Copy, Default)]
struct Rising {
    last: Option<u64>,
    total: u64,
}

impl Rising {
    fn count(&mut self, reading: Option<u64>) {
        if let Some(reading) = reading {
            let last = self.last.replace(reading);
            let rise = last.map_or(0, |last| reading.checked_sub(last).unwrap_or(reading));
            self.total = self.total.saturating_add(rise);
        }
    }

    /// The total, while the driver gives a `reading`.
    fn shown(&self, reading: Option<u64>) -> Option<u64> {
        reading.map(|_| self.total)
    }
}

impl DeviceTotals {
    pub fn new(serial: Serial) -> DeviceTotals {
        DeviceTotals {
            serial,
            gauges: None,
            totals: Totals::default(),
            period: Period::default(),
            length: Duration::ZERO,
            errors: Default::default(),
            throttled: Default::default(),
            xids: 0,
            last_xid: None,
        }
    }

    pub fn count_sensors(&mut self, sensors: &Sensors) {
        self.errors[0].count(sensors.corrected_errors);
        self.errors[1].count(sensors.uncorrected_errors);
        for (throttled, reading) in self.throttled.iter_mut().zip(sensors.throttled) {
            throttled.count(reading);
        }
    }

    pub fn count_xid(&mut self, code: u64) {
        (self.xids, self.last_xid) = (self.xids + 1, Some(code));
    }

    /// The nanoseconds of a physical GPU that it could have worked in the period.
    pub fn capacity(&self) -> f64 {
        nanos(self.length) as f64
            * self
                .gauges
                .as_ref()
                .map_or(0.0, |gauges| gauges.device.capacity())
    }

    /// `is_last` says that no later snapshot can make up for a counter that is left out. What the
    /// `nameless` accounts have gathered is shown once they are, so that each snapshot balances.
    pub fn row(&self, nameless: &[(&Device, Totals)], is_last: bool) -> Option<DeviceRow> {
        let (gauges, mut totals) = (self.gauges.as_ref()?, self.totals);
        for (on, gathered) in nameless {
            if on.id == gauges.device.id {
                for work in GpuEngine::ALL.map(Figure::work) {
                    totals.take_off(work, gathered.get(work));
                }
            }
            if *on.parent.as_ref().unwrap_or(&on.id) == gauges.device.id {
                totals.take_off(Figure::Energy, gathered.get(Figure::Energy));
            }
        }
        let (device, is_gone) = (&gauges.device, gauges.retired.is_some());
        let timed = Some(&totals).filter(|_| gauges.is_timed || is_gone || is_last);
        let busy = timed.and_then(|totals| totals.time(Figure::Busy));
        let fractions = match is_gone {
            true => busy.map(|_| Default::default()),
            false => (gauges.is_timed && gauges.has_ticked)
                .then(|| self.period.fractions(self.capacity())),
        };
        let [encoder, decoder] = videos(timed, fractions.filter(|_| device.mig().is_none()));
        let has_xids = device.parent.is_none() && !is_gone && (self.xids > 0 || gauges.hears_xids);
        let sensors = gauges.sensors;
        Some(DeviceRow {
            serial: self.serial,
            device: device.clone(),
            is_gone,
            status: gauges.status,
            busy,
            utilization: fractions.map(|fractions| fractions[GpuEngine::Sm]),
            encoder,
            decoder,
            memory_used: gauges.memory_used,
            memory_limit: gauges.memory_limit,
            energy: totals
                .energy()
                .filter(|_| gauges.is_metered || is_gone || is_last),
            sensors: Sensors {
                corrected_errors: self.errors[0].shown(sensors.corrected_errors),
                uncorrected_errors: self.errors[1].shown(sensors.uncorrected_errors),
                throttled: std::array::from_fn(|it| {
                    self.throttled[it].shown(sensors.throttled[it])
                }),
                ..sensors
            },
            xids: has_xids.then_some(self.xids),
            last_xid: self.last_xid,
            intensity: gauges.intensity,
            allocation: gauges.allocation,
        })
    }
}
