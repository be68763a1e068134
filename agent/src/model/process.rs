//! What the tracker sees.

use super::{ContainerId, DeviceNode, Job, Moment, Pid, PodUid, Text, Uid};

/// A process, which is its PID plus its start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId {
    /// In the agent's namespace.
    pub pid: Pid,
    /// Rounded down to the clock tick of `/proc/<pid>/stat`, so that probes and scans agree.
    pub started: Moment,
}

/// Whom a cgroup belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cgroup {
    pub scope: Scope,
    /// Whose login or whose Slurm job it is in. A pod has none.
    pub user: Option<Uid>,
    /// The job within the scope.
    pub job: Option<Job>,
}

impl From<Scope> for Cgroup {
    fn from(scope: Scope) -> Cgroup {
        Cgroup {
            scope,
            user: None,
            job: None,
        }
    }
}

/// The part of a cgroup's path that decides the kind of its owner.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Pod {
        uid: PodUid,
        container: Option<ContainerId>,
    },
    Slurm(Text),
    Container(ContainerId),
    Unit(Text),
    Host,
}

/// One report from the tracker. Repeating one does no harm.
#[derive(Clone, Debug, PartialEq)]
pub enum ProcessReport {
    /// The process opened a node, was found holding one, or was named by NVML. Comes before
    /// any other report of it.
    Seen {
        process: ProcessId,
        name: Text,
        cgroup: Cgroup,
    },
    Opened {
        process: ProcessId,
        node: DeviceNode,
    },
    /// These are all the nodes that the process holds now.
    Holds {
        process: ProcessId,
        nodes: Vec<DeviceNode>,
    },
    /// Without probes, `at` is when the exit was noticed.
    Exited { process: ProcessId, at: Moment },
}

/// How the tracker sees processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrackerMode {
    Fexit,
    Kprobe,
    Tracepoint,
    Procfs,
}

impl TrackerMode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fexit => "fexit",
            Self::Kprobe => "kprobe",
            Self::Tracepoint => "tracepoint",
            Self::Procfs => "procfs",
        }
    }
}

/// The major of `/dev/nvidia*`, unless `/proc/devices` names another.
pub const NVIDIA_MAJOR: u32 = 195;
/// Higher minors are the driver's own nodes, such as `nvidiactl`.
pub const LAST_GPU_MINOR: u32 = 247;
/// The most nodes that are kept for one process.
pub const MAX_NODES: usize = 512;
