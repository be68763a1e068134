//! The books at one moment: all that a sink may read. An unknown value is `None`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{
    AllocationState, Attribution, Device, DeviceId, Intensity, Millijoules, Owner, Sensors, Serial,
    Sharing, Source, Text, TrackerMode,
};

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub time: SystemTime,
    pub node: Text,
    /// Parents come before their parts.
    pub devices: Vec<DeviceRow>,
    /// In order of serial.
    pub accounts: Vec<AccountRow>,
    pub unresolved: Vec<UnresolvedRow>,
    pub agent: AgentRow,
}

impl Snapshot {
    /// A key that sorts devices as they are listed, and any other last.
    pub fn device_order(&self) -> impl Fn(Option<&DeviceId>) -> usize + use<> {
        let ids = self.devices.iter().map(|row| row.device.id.clone());
        let places: HashMap<_, _> = ids.zip(0..).collect();
        move |id| {
            id.and_then(|id| places.get(id))
                .copied()
                .unwrap_or(usize::MAX)
        }
    }
}

/// For one serial, the device's labels (ID, model, parent and profile) never change.
#[derive(Clone, Debug)]
pub struct DeviceRow {
    pub serial: Serial,
    pub device: Arc<Device>,
    /// Whether it has left the node. Its counters are then final, and its gauges 0.
    pub is_gone: bool,
    /// On physical GPUs that NVML can see.
    pub status: Option<Status>,
    /// GPU-time in physical GPUs.
    pub busy: Option<Duration>,
    /// Busy fraction of this device since the previous snapshot.
    pub utilization: Option<f64>,
    pub encoder: Video,
    pub decoder: Video,
    /// Bytes.
    pub memory_used: Option<u64>,
    pub memory_limit: Option<u64>,
    pub energy: Option<Millijoules>,
    /// Here the ECC counts and the time throttled run from the agent's start, and never fall.
    pub sensors: Sensors,
    /// XIDs since the agent's start, and the latest one's code.
    pub xids: Option<u64>,
    pub last_xid: Option<u64>,
    pub intensity: Intensity,
    /// The share of a physical GPU that pods hold on this device. Not on a divided GPU.
    pub allocation: Option<f64>,
}

/// The work on one video engine.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Video {
    /// GPU-time, once it is above 0.
    pub time: Option<Duration>,
    /// Its busy fraction since the previous snapshot.
    pub utilization: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok,
    Failed,
}

/// One owner on one device. No two rows of a snapshot have the same labels.
#[derive(Clone, Debug)]
pub struct AccountRow {
    pub serial: Serial,
    pub device: Arc<Device>,
    pub owner: Arc<Owner>,
    /// Set once the owner has ended: the counters are final and the gauges 0. The books keep the
    /// account until a push sink has returned this receipt.
    pub ended: Option<Receipt>,
    pub busy: Option<Duration>,
    pub encoder: Video,
    pub decoder: Video,
    pub allocated: Option<Duration>,
    /// The part of the held time in which use could not be measured.
    pub unmeasured: Option<Duration>,
    pub unrequested: Option<Duration>,
    pub energy: Option<Millijoules>,
    pub utilization: Option<f64>,
    pub allocation: Option<f64>,
    /// Bytes.
    pub memory_used: Option<u64>,
    pub memory_peak: Option<u64>,
    pub memory_limit: Option<u64>,
    pub processes: Option<u64>,
    /// The labels for which `gpu.workload.info` is 1. None once ended, nor for `idle` and `unattributed`.
    pub info: Option<Info>,
    /// The labels for which it is 0: at most [`MAX_FORMER_INFOS`].
    pub former_infos: Vec<Info>,
}

pub const MAX_FORMER_INFOS: usize = 7;

/// Stands for the final values of an ended account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Receipt {
    pub account: Serial,
    /// An owner can come back while its account lingers, and end again.
    pub ending: u32,
}

/// What can change about an account.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Info {
    pub state: AllocationState,
    pub attribution: Attribution,
    pub sharing: Sharing,
    pub resource: Option<Text>,
    /// Whether a pod of KAI or Run:ai holds the device only on behalf of other pods. Only records say so.
    pub is_reservation: bool,
}

/// A claim or device ID that should name a GPU, and names none that is known.
#[derive(Clone, Debug)]
pub struct UnresolvedRow {
    pub serial: Serial,
    pub owner: Arc<Owner>,
    /// The resource's or DRA driver's name.
    pub resource: Text,
    /// How many there are; 0 for `--linger` afterwards.
    pub count: u64,
}

/// The agent's own health.
#[derive(Clone, Debug, Default)]
pub struct AgentRow {
    pub tracker: Option<TrackerMode>,
    /// The sources in use, and whether each works.
    pub sources: Vec<(Source, bool)>,
    pub events_lost: u64,
    pub samples_rejected: u64,
    pub exports_failed: u64,
    pub caps_exceeded: u64,
    pub allocations_malformed: u64,
    pub allocations_overlapping: u64,
    /// How long the agent has let go of the driver for GPU Operator, or 0.
    pub pause_age: Duration,
    /// Only with a store.
    pub records_dropped: Option<u64>,
    /// Only with a collector for records, and the second only with a store too.
    pub records_refused: Option<u64>,
    pub undelivered: Option<Undelivered>,
}

/// The stored records that no collector has acknowledged.
#[derive(Clone, Copy, Debug, Default)]
pub struct Undelivered {
    pub count: u64,
    /// How long ago the first of them ended.
    pub age: Duration,
}
