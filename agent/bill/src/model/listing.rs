//! Who has each device now: what `ps` and `top` show, and an agent serves at `/processes`.
//! An unknown value is `None`.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AllocationState, ByEngine, Device, DeviceId, DeviceNode, Label, Pid, Text};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    /// RFC 3339.
    pub time: String,
    pub node: Text,
    /// Parents come before their parts.
    pub devices: Vec<ListedDevice>,
    /// In the order of their devices.
    pub owners: Vec<ListedOwner>,
    /// What it lacks, in a sentence each, the gravest first.
    pub missing: Vec<String>,
    /// Whether every source has answered or failed, so that waiting would show no more.
    pub is_warm: bool,
    pub has_driver: bool,
    pub pause: Option<Pause>,
    /// The name of the tracker's mode.
    pub tracker: Text,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedDevice {
    pub device: Arc<Device>,
    pub condition: Condition,
    pub utilization: Option<f64>,
    /// Bytes.
    pub memory_used: Option<u64>,
    pub power_watts: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    /// Nobody holds it, and nobody has a context on it.
    Free,
    Taken,
    /// The GPU is divided into MIG devices or vGPUs, and each of those has a condition of its own.
    Divided,
    /// The driver answers, but not for this GPU.
    Silent,
    /// Nobody is known to have it, but a source that could tell is missing.
    Unknown,
}

/// One owner on one device.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ListedOwner {
    /// `None` for processes that hold only nodes which belong to no known device.
    pub device: Option<Arc<Device>>,
    pub labels: Vec<Label>,
    /// `None` without an account, and for `unattributed`.
    pub state: Option<AllocationState>,
    /// What it holds, of a physical GPU.
    pub share: Option<f64>,
    /// Its part of each engine's recent time.
    pub utilization: ByEngine<Option<f64>>,
    pub memory_used: Option<u64>,
    pub idle: Option<Idle>,
    pub lines: Vec<ListedLine>,
}

impl ListedOwner {
    pub fn device_id(&self) -> Option<&DeviceId> {
        self.device.as_ref().map(|device| &device.id)
    }
}

/// How long an owner has had an allocation or memory without working.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Idle {
    /// Since its last work.
    For(Duration),
    /// It has not worked for as long as it was watched.
    AtLeast(Duration),
    /// It has no process, on a device whose work can't be measured.
    Untimed,
}

/// A process, or an allocation that has none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedLine {
    /// `None` for a process that the agent can't see, too.
    pub pid: Option<Pid>,
    pub name: Option<Text>,
    pub presence: Presence,
    /// The nodes that the process holds open.
    pub nodes: Vec<DeviceNode>,
    pub memory_used: Option<u64>,
    pub utilization: ByEngine<Option<f64>>,
    pub state: AllocationState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Presence {
    /// The process has a context on the device, or is the VM that has it.
    Context,
    /// The process only holds a node open, which is enough to block a driver upgrade.
    Open,
    /// The driver doesn't say who has a context.
    Unknown,
    /// An allocation whose processes have other owners in its pod, such as jobs.
    Lent,
    /// An allocation with no process.
    Idle,
}

/// A time for which the agent lets go of the driver, so that another program can change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub cause: String,
    pub age: Duration,
}

impl Pause {
    /// No driver upgrade takes this long, so something is stuck.
    pub fn is_overdue(&self) -> bool {
        self.age > Duration::from_secs(30 * 60)
    }
}
