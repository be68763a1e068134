//! What is read of a physical GPU once for each export, and kept until the next.

use super::counters::Counters;
use super::driver::Version;
use super::gpm::Meter;
use super::limits::{MAX_CELSIUS, MAX_COUNT, MAX_TRAFFIC, Screen};
use super::line::{Fault, Line};
use crate::model::{ByEngine, GpuEngine, Intensity, MAX_MILLIWATTS, Sensors};
use crate::sources::gpu::nvml::{Function, MEMORY_CLOCK, PCIE_RECEIVED, PCIE_SENT, SM_CLOCK};

const MAX_MEGAHERTZ: u64 = 100_000;

/// One call's worth, or two for GPM.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sensor {
    Power,
    Memory,
    Temperature,
    CorrectedErrors,
    UncorrectedErrors,
    Video(GpuEngine),
    Counters,
    Gpm,
    SmClock,
    MemoryClock,
    MemoryRate,
    PcieSent,
    PcieReceived,
    Licence,
}

/// What decides which sensors a GPU is asked for.
#[derive(Clone, Copy)]
pub struct Equipment {
    pub version: Version,
    pub has_gpm: bool,
    pub wants_extras: bool,
}

impl Sensor {
    /// Those that are worth reading. A divided GPU has memory and activity on its parts.
    pub fn wanted(is_whole: bool, equipment: Equipment) -> impl Iterator<Item = Sensor> {
        let (uses_gpm, extras) = (is_whole && equipment.has_gpm, equipment.wants_extras);
        let all = [
            (Sensor::Power, true),
            (Sensor::Memory, is_whole),
            (Sensor::Temperature, true),
            (Sensor::CorrectedErrors, true),
            (Sensor::UncorrectedErrors, true),
            (Sensor::Video(GpuEngine::Encoder), is_whole),
            (Sensor::Video(GpuEngine::Decoder), is_whole),
            (Sensor::Counters, true),
            (Sensor::Gpm, uses_gpm),
            (Sensor::SmClock, extras),
            (Sensor::MemoryClock, extras),
            (Sensor::MemoryRate, extras && is_whole),
            // Each of these two watches the bus for 20 ms, where GPM has the whole interval.
            (Sensor::PcieSent, extras && !uses_gpm),
            (Sensor::PcieReceived, extras && !uses_gpm),
            (Sensor::Licence, extras),
        ];
        all.into_iter()
            .filter_map(|(sensor, wanted)| wanted.then_some(sensor))
    }
}

#[derive(Default)]
pub struct Gauges {
    pub sensors: Sensors,
    /// Bytes.
    pub memory_used: Option<u64>,
    /// Which video engines were at work.
    pub working: ByEngine<bool>,
    pub intensity: Intensity,
    meter: Meter,
    counters: Counters,
}

impl Gauges {
    pub fn read(
        &mut self,
        sensor: Sensor,
        line: &Line,
        equipment: Equipment,
        screen: &mut Screen,
    ) -> Result<(), Fault> {
        let mut number = |function: Function, argument: u64, most: u64| {
            Ok(screen.at_most(line.field(function, argument)?, most))
        };
        let sensors = &mut self.sensors;
        let extras = &mut sensors.extras;
        let narrow = |number: u64| number as u32;
        let (most_kibibytes, bytes) = (MAX_TRAFFIC as u64 / 1024, |it: u64| it as f64 * 1024.0);
        match sensor {
            Sensor::Power => {
                let milliwatts = number(Function::Milliwatts, 0, MAX_MILLIWATTS.into())?;
                sensors.power_watts = milliwatts.map(|milliwatts| milliwatts as f64 / 1000.0);
            }
            Sensor::Temperature => {
                let celsius = number(Function::Celsius, 0, MAX_CELSIUS.into())?;
                sensors.celsius = celsius.map(|it| it as f64);
            }
            Sensor::CorrectedErrors => {
                sensors.corrected_errors = number(Function::EccErrors, 0, MAX_COUNT)?
            }
            Sensor::UncorrectedErrors => {
                sensors.uncorrected_errors = number(Function::EccErrors, 1, MAX_COUNT)?
            }
            Sensor::Video(engine) => {
                let is_encoder = engine == GpuEngine::Encoder;
                let function = if is_encoder {
                    Function::EncoderRate
                } else {
                    Function::DecoderRate
                };
                self.working[engine] = number(function, 0, 100)? > Some(0);
            }
            Sensor::Memory => {
                self.memory_used = screen.bytes(line.memory(line.gpu)?.map(|it| it.used))
            }
            Sensor::Counters => {
                let (version, wants_extras) = (equipment.version, equipment.wants_extras);
                self.counters
                    .read(line, version, wants_extras, sensors, screen)?
            }
            Sensor::Gpm => {
                let metered = self.meter.read(line, None, screen)?;
                self.intensity = metered.intensity;
                [extras.pcie_sent, extras.pcie_received] = metered.pcie;
            }
            Sensor::SmClock => {
                extras.sm_megahertz =
                    number(Function::Megahertz, SM_CLOCK, MAX_MEGAHERTZ)?.map(narrow)
            }
            Sensor::MemoryClock => {
                let megahertz = number(Function::Megahertz, MEMORY_CLOCK, MAX_MEGAHERTZ)?;
                extras.memory_megahertz = megahertz.map(narrow);
            }
            Sensor::MemoryRate => {
                let rates: Option<Vec<u64>> = line.field(Function::Rates, 0)?;
                let percent = rates.and_then(|rates| rates.get(1).copied());
                extras.memory_percent = screen.at_most(percent, 100).map(narrow);
            }
            Sensor::PcieSent => {
                extras.pcie_sent = number(Function::PcieRate, PCIE_SENT, most_kibibytes)?.map(bytes)
            }
            Sensor::PcieReceived => {
                let kibibytes = number(Function::PcieRate, PCIE_RECEIVED, most_kibibytes)?;
                extras.pcie_received = kibibytes.map(bytes);
            }
            Sensor::Licence => {
                let states: Option<Vec<u64>> = line.field(Function::Licences, 0)?;
                let best = states.into_iter().flatten().max();
                extras.is_licensed = best.map(|state| state > 0);
            }
        }
        Ok(())
    }
}
