//! The figures that one call of `nvmlDeviceGetFieldValues` can ask for together.

use serde::{Deserialize, Serialize};

/// Each has its `NVML_FI_DEV_*` number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldId {
    /// These six count nanoseconds.
    PowerCap = 74,
    ThermalPolicy = 75,
    SyncBoost = 76,
    /// Before driver 580.82, the numbers of these three mean something else.
    SoftwareThermal = 269,
    HardwareThermal = 270,
    PowerBrake = 271,
    MemoryCelsius = 82,
    PcieReplays = 94,
    /// These two count KiB.
    NvlinkSent = 138,
    NvlinkReceived = 139,
    CorrectableRemaps = 142,
    UncorrectableRemaps = 143,
    FailedRemap = 145,
}

impl FieldId {
    /// A set of fields is a number with a bit for each of these, from the lowest. Captures have
    /// such numbers, so a new field goes last.
    const ALL: [FieldId; 13] = [
        Self::PowerCap,
        Self::ThermalPolicy,
        Self::SyncBoost,
        Self::SoftwareThermal,
        Self::HardwareThermal,
        Self::PowerBrake,
        Self::MemoryCelsius,
        Self::PcieReplays,
        Self::NvlinkSent,
        Self::NvlinkReceived,
        Self::CorrectableRemaps,
        Self::UncorrectableRemaps,
        Self::FailedRemap,
    ];

    pub fn set_of(fields: &[FieldId]) -> u64 {
        let bits = Self::bits().filter(|(field, _)| fields.contains(field));
        bits.map(|(_, bit)| bit).sum()
    }

    pub fn all_in(set: u64) -> impl Iterator<Item = FieldId> {
        Self::bits().filter_map(move |(field, bit)| (set & bit != 0).then_some(field))
    }

    fn bits() -> impl Iterator<Item = (FieldId, u64)> {
        Self::ALL.into_iter().zip((0..).map(|place| 1 << place))
    }

    /// Which link is meant. All ones asks for the sum of them all.
    pub fn scope(self) -> u32 {
        match self {
            Self::NvlinkSent | Self::NvlinkReceived => u32::MAX,
            _ => 0,
        }
    }
}

/// A field that the driver answered.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldValue {
    pub id: u32,
    pub value: u64,
}
