//! What Slurm's prolog says of the jobs on this node.

use super::{DeviceId, Minor, Moment, SlurmJob, Text};

/// One report from the Slurm source. It replaces the previous one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlurmReport {
    /// Whether the prolog's folder can be read. `None` where there is none.
    pub is_up: Option<bool>,
    /// Those that run now.
    pub jobs: Vec<RunningJob>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RunningJob {
    pub job: SlurmJob,
    /// When its prolog ran. A job that is requeued keeps its ID, and begins again.
    pub began: Moment,
    /// From Slurm 26.05, its cgroup has this name in place of its ID.
    pub sluid: Option<Text>,
    /// `None` while the prolog is still finding out.
    pub gpus: Option<Vec<JobGpu>>,
}

/// One GPU or MIG device that a job was given.
#[derive(Clone, Debug, PartialEq)]
pub struct JobGpu {
    pub name: GpuName,
    pub part: Part,
}

/// How much of a device a job has. The figures are from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Whole,
    Shards(f64),
    Mps(f64),
}

/// The ways in which Slurm names a device.
#[derive(Clone, Debug, PartialEq)]
pub enum GpuName {
    Uuid(DeviceId),
    Minor(Minor),
    Instance {
        gpu: Minor,
        gpu_instance: u32,
        compute_instance: u32,
    },
    /// NVML's index, which is Slurm's too where Slurm has all of the node's GPUs.
    Index(u32),
    /// Slurm's table of devices lacks it.
    Unknown,
}
