//! The present values that the books show beside their totals. An unknown value is `None`.

use std::sync::Arc;

use super::{Device, Info, Intensity, Moment, Sensors, Status};

#[derive(Clone, Debug)]
pub struct DeviceGauges {
    pub device: Arc<Device>,
    /// When it left the inventory.
    pub retired: Option<Moment>,
    pub status: Option<Status>,
    /// Whether its time and its GPU's energy are being measured, and whether a tick came lately.
    /// A counter that isn't being measured is left out of snapshots until its value is final.
    pub is_timed: bool,
    pub is_metered: bool,
    pub has_ticked: bool,
    /// Whether there is anything to tell whose that time is.
    pub is_conclusive: bool,
    /// Whether hearing no XID means that there was none.
    pub hears_xids: bool,
    /// Bytes.
    pub memory_used: Option<u64>,
    pub memory_limit: Option<u64>,
    pub sensors: Sensors,
    pub intensity: Intensity,
    pub allocation: Option<f64>,
}

#[derive(Clone, Debug, Default)]
pub struct AccountGauges {
    /// Of a physical GPU.
    pub share: f64,
    /// Bytes.
    pub memory_used: Option<u64>,
    pub memory_limit: Option<u64>,
    pub processes: Option<u64>,
    pub info: Option<Info>,
}
