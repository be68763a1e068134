//! The sensors that come in one call: time throttled, and for `--dcgm-compat` the counts of wear and traffic.

use super::driver::Version;
use super::limits::{MAX_CELSIUS, MAX_COUNT, MAX_TRAFFIC, Screen};
use super::line::{Fault, Line};
use crate::model::{Extras, Moment, Sensors, THROTTLE_REASONS};
use crate::sources::gpu::nvml::FieldId::{self, *};
use crate::sources::gpu::nvml::{FieldValue, Function};
use crate::system::clock;

const EXTRAS: [FieldId; 7] = [
    MemoryCelsius,
    PcieReplays,
    NvlinkSent,
    NvlinkReceived,
    CorrectableRemaps,
    UncorrectableRemaps,
    FailedRemap,
];

#[derive(Default)]
pub struct Counters {
    /// NVLink's KiB at the previous reading.
    nvlink: Option<(Moment, u64)>,
}

impl Counters {
    pub fn read(
        &mut self,
        line: &Line,
        version: Version,
        wants_extras: bool,
        sensors: &mut Sensors,
        screen: &mut Screen,
    ) -> Result<(), Fault> {
        let reasons = throttle_fields(version);
        let mut wanted: Vec<FieldId> = reasons.into_iter().flatten().collect();
        wanted.extend(EXTRAS.into_iter().filter(|_| wants_extras));
        let values: Vec<FieldValue> = line
            .field(Function::FieldValues, FieldId::set_of(&wanted))?
            .unwrap_or_default();
        let mut number = |field: FieldId, most: u64| {
            let found = values.iter().find(|it| it.id == field as u32);
            screen.at_most(found.map(|it| it.value), most)
        };
        sensors.throttled = reasons.map(|field| number(field?, MAX_COUNT));

        let kibibytes = number(NvlinkSent, MAX_COUNT).zip(number(NvlinkReceived, MAX_COUNT));
        let mut small = |field: FieldId, most: u32| number(field, most.into()).map(|it| it as u32);
        sensors.extras = Extras {
            // A GPU without this sensor answers 0.
            memory_celsius: small(MemoryCelsius, MAX_CELSIUS).filter(|&celsius| celsius > 0),
            pcie_replays: small(PcieReplays, u32::MAX),
            correctable_remaps: small(CorrectableRemaps, u32::MAX),
            uncorrectable_remaps: small(UncorrectableRemaps, u32::MAX),
            has_failed_remap: small(FailedRemap, 1).map(|failed| failed == 1),
            ..sensors.extras
        };
        let traffic = self.nvlink_traffic(kibibytes.map(|(sent, received)| sent + received));
        sensors.extras.nvlink_traffic = screen.at_most(traffic, MAX_TRAFFIC);
        Ok(())
    }

    /// Bytes a second since the previous reading. Unknown if the counter was reset meanwhile.
    fn nvlink_traffic(&mut self, kibibytes: Option<u64>) -> Option<f64> {
        let (now, kibibytes) = (clock::now(), kibibytes?);
        let (then, earlier) = self.nvlink.replace((now, kibibytes))?;
        Some(kibibytes.checked_sub(earlier)? as f64 * 1024.0 / now.since(then).as_secs_f64())
    }
}

/// The field for each of [`THROTTLE_REASONS`], if this driver has one.
fn throttle_fields(version: Version) -> [Option<FieldId>; THROTTLE_REASONS.len()] {
    let newer = |field| version.counts_slowdowns().then_some(field);
    [
        Some(PowerCap),
        newer(SoftwareThermal).or(Some(ThermalPolicy)),
        Some(SyncBoost),
        newer(HardwareThermal),
        newer(PowerBrake),
    ]
}
