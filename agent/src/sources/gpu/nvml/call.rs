//! NVML's calls and replies as plain data, so that they can be counted, timed and recorded.
//! Nothing in a reply has been checked.

use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

use super::fields::FieldValue;

pub type Answer<T> = Result<T, NvmlError>;

/// An initialised NVML. Each `ask` is one call into it.
pub trait Nvml: Sync {
    fn ask(&self, call: Call) -> Answer<Reply>;
}

/// A GPU by its index, or the MIG device in one of its slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Handle {
    pub gpu: u32,
    pub slot: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub function: Function,
    /// `None` for a call about the whole driver.
    pub device: Option<Handle>,
    /// As the function's comment says, and otherwise 0.
    pub argument: u64,
}

/// The argument of a GPM call that is about no single GPU instance.
pub const WHOLE_GPU: u64 = u64::MAX;

macro_rules! functions {
    ($($(#[$comment:meta])* $variant:ident = $name:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Function {
            $($(#[$comment])* #[serde(rename = $name)] $variant,)+
        }

        impl Function {
            /// As `nvml.h` has it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    };
}

functions! {
    DriverVersion = "nvmlSystemGetDriverVersion",
    Count = "nvmlDeviceGetCount_v2",
    /// These two make a handle usable in other calls.
    OpenGpu = "nvmlDeviceGetHandleByIndex_v2",
    OpenMig = "nvmlDeviceGetMigDeviceHandleByIndex",
    Uuid = "nvmlDeviceGetUUID",
    Name = "nvmlDeviceGetName",
    Minor = "nvmlDeviceGetMinorNumber",
    PciAddress = "nvmlDeviceGetPciInfo_v3",
    /// Total, used and reserved bytes. The first version has only two, and counts reserved memory as used.
    MemoryV1 = "nvmlDeviceGetMemoryInfo",
    MemoryV2 = "nvmlDeviceGetMemoryInfo_v2",
    Millijoules = "nvmlDeviceGetTotalEnergyConsumption",
    Milliwatts = "nvmlDeviceGetPowerUsage",
    Celsius = "nvmlDeviceGetTemperature",
    /// Takes [`SM_CLOCK`] or [`MEMORY_CLOCK`].
    Megahertz = "nvmlDeviceGetClockInfo",
    /// Takes [`PCIE_SENT`] or [`PCIE_RECEIVED`], and gives KiB a second.
    PcieRate = "nvmlDeviceGetPcieThroughput",
    /// Takes a set of `FieldId`s, and gives those that the GPU has.
    FieldValues = "nvmlDeviceGetFieldValues",
    /// The state of each feature that needs a vGPU licence; above 0 if it has one.
    Licences = "nvmlDeviceGetGridLicensableFeatures_v4",
    /// Takes 0 for corrected errors and 1 for uncorrected ones.
    EccErrors = "nvmlDeviceGetTotalEccErrors",
    /// The present percentages of the SMs and of the memory.
    Rates = "nvmlDeviceGetUtilizationRates",
    /// These two give the present percentage.
    EncoderRate = "nvmlDeviceGetEncoderUtilization",
    DecoderRate = "nvmlDeviceGetDecoderUtilization",
    /// The whole ring. Takes an `nvmlSamplingType_t`.
    Ticks = "nvmlDeviceGetSamples",
    /// These three take a stamp, and average over the ticks after it.
    ProcessAverages = "nvmlDeviceGetProcessUtilization",
    NewerProcessAverages = "nvmlDeviceGetProcessesUtilizationInfo",
    VgpuAverages = "nvmlDeviceGetVgpuUtilization",
    /// The lists take the size of the driver's rows in bytes: 24 or 32.
    ComputeListV2 = "nvmlDeviceGetComputeRunningProcesses_v2",
    ComputeListV3 = "nvmlDeviceGetComputeRunningProcesses_v3",
    GraphicsListV2 = "nvmlDeviceGetGraphicsRunningProcesses_v2",
    GraphicsListV3 = "nvmlDeviceGetGraphicsRunningProcesses_v3",
    MpsListV2 = "nvmlDeviceGetMPSComputeRunningProcesses_v2",
    MpsListV3 = "nvmlDeviceGetMPSComputeRunningProcesses_v3",
    MigMode = "nvmlDeviceGetMigMode",
    MigSlots = "nvmlDeviceGetMaxMigDeviceCount",
    GpuInstance = "nvmlDeviceGetGpuInstanceId",
    ComputeInstance = "nvmlDeviceGetComputeInstanceId",
    /// The compute instance's slices, the GPU instance's slices, and its memory in MiB.
    MigSize = "nvmlDeviceGetAttributes_v2",
    /// Takes a GPU instance, and gives its profile's ID and its first memory slice. Needs privilege.
    Placement = "nvmlGpuInstanceGetInfo",
    HasGpm = "nvmlGpmQueryDeviceSupport",
    /// These three take a GPU instance or [`WHOLE_GPU`]. The last compares the two latest samples,
    /// and gives [`GPM_METRICS`].
    GpmSample = "nvmlGpmSampleGet",
    GpmMigSample = "nvmlGpmMigSampleGet",
    GpmActivity = "nvmlGpmMetricsGet",
    WatchXids = "nvmlDeviceRegisterEvents",
    /// The GPU's index, the event's type, its code and its GPU instance. An empty queue is a timeout.
    NextEvent = "nvmlEventSetWait_v2",
    VirtualizationMode = "nvmlDeviceGetVirtualizationMode",
    ActiveVgpus = "nvmlDeviceGetActiveVgpus",
    VgpuTypes = "nvmlDeviceGetSupportedVgpus",
    /// Takes a type of vGPU.
    VgpuTypeMemory = "nvmlVgpuTypeGetFramebufferSize",
    /// The rest take a vGPU instance.
    VgpuMdev = "nvmlVgpuInstanceGetMdevUUID",
    VgpuUuid = "nvmlVgpuInstanceGetUUID",
    VgpuType = "nvmlVgpuInstanceGetType",
    VgpuGpuInstance = "nvmlVgpuInstanceGetGpuInstanceId",
    VgpuPlacement = "nvmlVgpuInstanceGetPlacementId",
    VgpuMemory = "nvmlVgpuInstanceGetFbUsage",
}

/// The `nvmlSamplingType_t` of the SM, encoder and decoder.
pub const SAMPLING_TYPES: [u64; 3] = [1, 3, 4];
/// Two of `nvmlClockType_t`.
pub const SM_CLOCK: u64 = 1;
pub const MEMORY_CLOCK: u64 = 2;
/// The two of `nvmlPcieUtilCounter_t`.
pub const PCIE_SENT: u64 = 0;
pub const PCIE_RECEIVED: u64 = 1;
/// GPM's numbers for engine, tensor, SM and DRAM activity in percent. Then those for the MiB sent
/// and received each second over PCIe, which a GPU instance isn't asked for.
pub const GPM_METRICS: [u32; 6] = [1, 5, 2, 10, 20, 21];
/// `nvmlEventTypeXidCriticalError`.
pub const XID_EVENT: u64 = 8;

macro_rules! replies {
    ($($variant:ident($type:ty),)+) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Reply {
            $($variant($type),)+
        }

        $(impl From<$type> for Reply {
            fn from(value: $type) -> Reply {
                Reply::$variant(value)
            }
        }

        impl TryFrom<Reply> for $type {
            type Error = NvmlError;

            fn try_from(reply: Reply) -> Answer<$type> {
                match reply {
                    Reply::$variant(value) => Ok(value),
                    _ => Err(NvmlError::Unknown),
                }
            }
        })+
    };
}

replies! {
    Nothing(()),
    Number(u64),
    Numbers(Vec<u64>),
    Text(String),
    Ticks(Vec<Tick>),
    Averages(Vec<Average>),
    Processes(Vec<Listed>),
    Activity(Vec<Option<f64>>),
    Fields(Vec<FieldValue>),
}

/// One tick of one engine.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tick {
    /// When it ended, in microseconds on the GPU's own clock.
    pub stamp: u64,
    pub percent: u32,
}

/// The percentages of one process or one vGPU, averaged over the ticks after a given one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Average {
    /// The PID, or the vGPU's instance.
    pub id: u32,
    pub stamp: u64,
    pub sm: u32,
    pub memory: u32,
    pub encoder: u32,
    pub decoder: u32,
}

/// A row of a process list.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub pid: u32,
    /// Bytes.
    pub memory: u64,
    pub gpu_instance: u32,
    pub compute_instance: u32,
}
