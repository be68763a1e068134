//! All that can happen to the simulated driver. `gpu` is always an NVML index.

use serde::{Deserialize, Serialize};

use crate::{Context, Driver, Gpu};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Change {
    /// Loads or reloads the driver. Rings and the counters of energy and throttling start again, and contexts stay.
    /// Those who initialised earlier get LIB_RM_VERSION_MISMATCH if the version is another,
    /// else UNINITIALIZED, until they initialise again.
    Load(Driver),
    /// Every call gives DRIVER_NOT_LOADED until the next `Load`.
    Unload,
    /// Adds a GPU, or alters the one with this UUID, as for a new MIG layout.
    Plug(Gpu),
    /// Creates a context, or replaces that of the same PID on the same device.
    Start(Context),
    /// Destroys a process's contexts. Its ticks stay in the ring.
    End {
        pid: u32,
    },
    /// Makes calls fail. `call` may leave out `_v2` or `_v3` to mean every version.
    /// `None` stands for every call, or for every GPU and the calls that name none.
    Fail {
        call: Option<String>,
        gpu: Option<usize>,
        fault: Fault,
    },
    /// Ends every `Fail`.
    Heal,
    /// Aborts, at its next call, each process that has initialised by now.
    Crash,
    Enable(Oddity),
    Disable(Oddity),
    ResetEnergy {
        gpu: usize,
    },
    /// Sets the volatile ECC counts.
    Ecc {
        gpu: usize,
        corrected: u64,
        uncorrected: u64,
    },
    /// Adds to the time for which the GPU's clocks were held down. It slows no work.
    Throttled {
        gpu: usize,
        reason: Throttle,
        seconds: f64,
    },
    Worn {
        gpu: usize,
        wear: Wear,
    },
    Xid {
        gpu: usize,
        code: u64,
        gpu_instance: Option<u32>,
    },
    /// Moves the timestamps of later ticks, on every GPU.
    StepClock {
        seconds: i64,
    },
}

impl Change {
    /// One call fails on every GPU.
    pub fn fail_call(call: &str, fault: Fault) -> Self {
        Self::Fail {
            call: Some(call.into()),
            gpu: None,
            fault,
        }
    }

    /// Every call fails on one GPU.
    pub fn fail_gpu(gpu: usize, fault: Fault) -> Self {
        Self::Fail {
            call: None,
            gpu: Some(gpu),
            fault,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Throttle {
    PowerCap,
    Thermal,
    SyncBoost,
    HardwareThermal,
    PowerBrake,
}

/// The faults that a GPU has worked around.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wear {
    pub pcie_replays: u32,
    pub correctable_remaps: u32,
    pub uncorrectable_remaps: u32,
    pub failed_remap: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// Returns one of [`code`].
    Code(u32),
    /// Blocks until healed.
    Hang,
    /// Blocks until healed, and holds a lock that the process's other calls need.
    HangLocked,
    /// Answers after so many milliseconds, so that ticks arrive between calls.
    Delay(u64),
    /// Aborts the caller.
    Abort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Oddity {
    /// After the true records, both utilization calls fill the buffer, up to 100 rows, with
    /// zeros, PID 0xFFFFFFFF, values of 37100 and future timestamps.
    GarbageRows,
    /// The same, with rows of zeros only.
    PaddingRows,
    /// Both utilization calls give their records with every value 0.
    UtilizationZero,
    /// `nvmlDeviceGetProcessUtilization` gives its records with every value 0.
    OldUtilizationZero,
    /// `nvmlDeviceGetProcessUtilization` gives NOT_FOUND under load.
    OldUtilizationEmpty,
    /// The `_v3` lists write 32-byte records, as drivers 535.43 to 535.86 do anyway.
    WideProcessRecords,
    /// A list's size is understated by one when the count passed is 0, as if it grew afterwards.
    ListsGrow,
    /// The ticks of a process that has ended name nobody.
    ExitedPidsDropped,
    /// A MIG handle's name is its parent's.
    NoProfileInName,
    /// The lists of a GPU in MIG mode, and its GPU instances, need a privilege that the caller lacks.
    UnprivilegedMig,
    /// The memory's temperature is an integer that is declared a double, as in R545.
    MistypedMemoryTemperature,
}

/// NVML's return codes.
pub mod code {
    pub const SUCCESS: u32 = 0;
    pub const UNINITIALIZED: u32 = 1;
    pub const INVALID_ARGUMENT: u32 = 2;
    pub const NOT_SUPPORTED: u32 = 3;
    pub const NO_PERMISSION: u32 = 4;
    pub const NOT_FOUND: u32 = 6;
    pub const INSUFFICIENT_SIZE: u32 = 7;
    pub const DRIVER_NOT_LOADED: u32 = 9;
    pub const TIMEOUT: u32 = 10;
    pub const FUNCTION_NOT_FOUND: u32 = 13;
    pub const GPU_IS_LOST: u32 = 15;
    pub const RESET_REQUIRED: u32 = 16;
    pub const LIB_RM_VERSION_MISMATCH: u32 = 18;
    pub const ARGUMENT_VERSION_MISMATCH: u32 = 25;
    pub const UNKNOWN: u32 = 999;
}
