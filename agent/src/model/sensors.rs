//! What the driver tells of a device beside who used it. An unknown value is `None`.

use serde::{Deserialize, Serialize};

/// A physical GPU's state, read once for each export.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sensors {
    pub power_watts: Option<f64>,
    pub celsius: Option<f64>,
    /// The driver's volatile ECC counts, which may reset.
    pub corrected_errors: Option<u64>,
    pub uncorrected_errors: Option<u64>,
    /// The driver's counts of nanoseconds, which may reset, in the order of [`THROTTLE_REASONS`].
    pub throttled: [Option<u64>; THROTTLE_REASONS.len()],
    /// Whether the driver would report an XID, so that hearing none means that there was none.
    pub reports_xids: bool,
    pub extras: Extras,
}

/// Why a GPU's clocks are held down: the values of `gpu.throttle.reason`.
pub const THROTTLE_REASONS: [&str; 5] = [
    "power_cap",
    "thermal",
    "sync_boost",
    "hw_thermal",
    "power_brake",
];

/// The sensors that are read only for `--dcgm-compat`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extras {
    pub sm_megahertz: Option<u32>,
    pub memory_megahertz: Option<u32>,
    pub memory_celsius: Option<u32>,
    /// For how much of the latest tick its memory was read or written.
    pub memory_percent: Option<u32>,
    /// Bytes a second.
    pub pcie_sent: Option<f64>,
    pub pcie_received: Option<f64>,
    /// Bytes a second, both ways and on all links.
    pub nvlink_traffic: Option<f64>,
    /// The driver's own counts, which began before the agent did.
    pub pcie_replays: Option<u32>,
    pub correctable_remaps: Option<u32>,
    pub uncorrectable_remaps: Option<u32>,
    pub has_failed_remap: Option<bool>,
    /// `None` where the driver needs no vGPU licence.
    pub is_licensed: Option<bool>,
}

/// How hard a device worked, by GPM's counters. Each is a fraction from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intensity {
    /// Of the time, in which any work ran.
    pub engine: Option<f64>,
    /// Of the SMs, which had work.
    pub sm: Option<f64>,
    /// Of the time, in which the tensor cores worked.
    pub tensor: Option<f64>,
    /// Of the memory's bandwidth.
    pub dram: Option<f64>,
}
