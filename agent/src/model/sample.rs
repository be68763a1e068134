//! What the GPU source measures. Values have been checked; an unknown one is `None`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ByEngine, Device, DeviceId, Intensity, Millijoules, Moment, Pid, Sensors};

/// The longest tick that NVIDIA documents.
pub const LONGEST_TICK: Duration = Duration::from_secs(1);
/// How far back a window is taken to reach at most. The driver's rings that have been seen hold 10 to 20 s.
pub const RING: Duration = Duration::from_secs(20);
/// No GPU comes near this. More is garbage.
pub const MAX_MILLIWATTS: u32 = 10_000_000;

/// One report from the GPU source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GpuReport {
    /// Every device on the node. Sent before any sample of a new device, and only on a change.
    /// A GPU that has failed or been released stays listed.
    Inventory(Vec<Device>),
    /// One round, with at most one sample for each physical GPU.
    Samples(Vec<Sample>),
    /// This physical GPU hangs or is lost. Its next sample ends the failure.
    Failed(DeviceId),
    /// NVML became usable, or was tried and is not: absent, crashed or released.
    /// The first one follows the first inventory, even an empty one.
    Up(bool),
    /// Whether NVML has yet to try some GPU for the first time, as a slow one takes seconds.
    Opening(bool),
    /// The driver reported an error on this physical GPU.
    Xid {
        gpu: DeviceId,
        code: u64,
        gpu_instance: Option<u32>,
    },
    /// So many more rows of garbage were dropped.
    Rejected(u64),
}

/// One reading of a physical GPU and its parts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub gpu: DeviceId,
    /// When the reading ended.
    pub at: Moment,
    /// How far apart this GPU's samples come: the sampling interval, or more where it is slow or
    /// takes many calls to read.
    pub period: Duration,
    /// A running total, and when it was read.
    pub energy: Option<(Moment, Millijoules)>,
    /// The GPU's own counter for that total, which the next run can go on from. `None` for an estimate.
    pub counter: Option<Millijoules>,
    pub sensors: Sensors,
    /// One for a whole GPU, else one for each part.
    pub activities: Vec<Activity>,
}

/// What happened on one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub device: DeviceId,
    /// `None` where busy time can't be measured.
    pub window: Option<Window>,
    /// Bytes.
    pub memory_used: Option<u64>,
    /// One for each PID, merged from the compute, graphics and MPS lists. `None` where the lists
    /// can't be read, and on a vGPU, whose PIDs are the guest's.
    pub contexts: Option<Vec<Context>>,
    pub intensity: Intensity,
}

impl Activity {
    /// Of a device that tells nothing.
    pub fn unknown(device: DeviceId) -> Activity {
        Activity {
            device,
            window: None,
            memory_used: None,
            contexts: None,
            intensity: Intensity::default(),
        }
    }
}

/// The time since the previous window. Windows of one device never overlap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// When it was read. Its last tick ended up to a tick's length earlier.
    pub end: Moment,
    /// Zero while the next tick is awaited.
    pub length: Duration,
    /// How long each engine was busy: at most `length`, and not yet scaled by the device's share.
    pub busy: ByEngine<Duration>,
    /// One for each PID. `None` where the driver gives no figures by process, as under MIG.
    pub processes: Option<Vec<ProcessSample>>,
    /// How much each of those can be short by, as the driver rounds down to whole percentages.
    pub rounding: Duration,
}

/// One process's part of a window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessSample {
    pub pid: DriverPid,
    pub busy: ByEngine<Duration>,
}

/// A process with a context on a device.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Context {
    pub pid: DriverPid,
    /// Bytes.
    pub memory: Option<u64>,
    /// Whether the MPS list names it.
    pub mps_client: bool,
}

/// A PID from NVML. Which namespace it belongs to depends on the call and the driver's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DriverPid {
    /// In the agent's namespace.
    Local(Pid),
    /// In the kernel's initial namespace. The tracker makes it local where it can; one that
    /// reaches the core has no owner.
    Host(Pid),
}
