//! Types that cross the boundary between the probes and the agent.

#![no_std]

use bytemuck::{Pod, Zeroable};

/// The most processes that are tracked at once.
pub const MAX_PROCESSES: u32 = 16_384;
/// The most threads that kprobe mode follows through the driver's `open` at once.
pub const MAX_OPENING: u32 = 4096;
/// Majors of character devices are below this (the kernel's `CHRDEV_MAJOR_MAX`).
pub const MAJORS: u32 = 512;
/// The size of the ring buffer.
pub const RING_BYTES: u32 = 512 * 1024;
/// The room for one process's cgroup paths. It holds at least two of the longest.
pub const PATHS_BYTES: usize = 8192;
/// The most cgroup hierarchies that are read: every v1 controller alone, systemd's and v2.
pub const MAX_HIERARCHIES: u32 = 18;
/// How many levels of a cgroup path are reported, counted from the root. A pod names its own
/// subgroups, so it is the outer levels that tell the owner.
pub const KEPT_LEVELS: u32 = 16;
/// The deepest cgroup from which the probes climb to those levels.
pub const MAX_LEVELS: u32 = 128;

/// A member of a kernel structure. Rust emits no CO-RE relocations, so the agent looks each offset
/// up in the running kernel's BTF.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    TaskLeader,
    TaskPid,
    TaskStarted,
    TaskExecId,
    TaskName,
    TaskSignal,
    TaskFiles,
    TaskCgroups,
    SignalLive,
    PidLevel,
    PidNumbers,
    UpidNumber,
    UpidNamespace,
    PidNamespaceCommon,
    NamespaceInode,
    FilesTable,
    TableFiles,
    FileInode,
    FileFlags,
    InodeMode,
    InodeDevice,
    InodeOperations,
    OperationsOpen,
    CssSetLinks,
    LinkList,
    LinkCgroup,
    CgroupLevel,
    CgroupNode,
    NodeParent,
    NodeName,
    /// The register with a function's first argument.
    RegistersArgument,
    /// The register with its result.
    RegistersResult,
    /// The register with its return address, or with the address of that.
    RegistersReturn,
    RegistersSyscall,
}

impl Field {
    pub const COUNT: usize = Self::RegistersSyscall as usize + 1;
}

/// What the agent fixes before it loads the probes. With these, one object serves every kernel and
/// every 64-bit little-endian architecture.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// In bytes, indexed by [`Field`].
    pub offsets: [u32; Field::COUNT],
    /// The size of `struct upid`.
    pub upid_size: u32,
    /// Not 0 if [`Field::RegistersReturn`] is the stack pointer, as on x86-64.
    pub returns_by_stack: u32,
    /// The inode of the PID namespace whose numbers are reported.
    pub pid_namespace: u32,
    /// The system calls that return a newly opened descriptor.
    pub open_calls: [u32; 6],
}

/// The indices of the `COUNTS` map.
#[derive(Clone, Copy, Debug)]
pub enum Count {
    /// Events that the ring buffer, or the table of opens under way, had no room for.
    Lost,
    /// Opens by a process that the table had no room for.
    Untracked,
}

/// A value of the `TRACKED` map: how the process stood when it was last described. The agent
/// writes zeros, which match no process.
pub type Described = [u64; 3];

/// The start of every record in the ring buffer.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Event {
    /// Nanoseconds since boot.
    pub at: u64,
    /// When the process started, in nanoseconds since boot.
    pub started: u64,
    pub kind: u32,
    /// In the namespace of [`Settings::pid_namespace`].
    pub pid: u32,
    /// In the initial namespace.
    pub host_pid: u32,
    /// The thread that opened, in the namespace of `pid`. Some drivers list it in place of the process.
    pub thread: u32,
    /// The real user ID of that thread, in the initial user namespace.
    pub user: u32,
    /// The kernel's `dev_t`, with the major above [`MINOR_BITS`]. 0 for an exit.
    pub device: u32,
}

impl Event {
    /// The first open by a process, or the first since it changed its program or its cgroups.
    /// A [`Description`] follows, and then the paths.
    pub const FIRST_OPEN: u32 = 1;
    /// An open of another device by a process that has been described.
    pub const OPEN: u32 = 2;
    /// The last thread of a tracked process is exiting.
    pub const EXIT: u32 = 3;
}

/// The width of the minor in the kernel's own `dev_t`, which differs from that of `stat`.
pub const MINOR_BITS: u32 = 20;

/// Who a process is.
///
/// One path for each cgroup hierarchy follows it, but none for a root cgroup. A path is its names,
/// innermost first, each ended by a NUL, and then one more NUL. A last path without that was cut.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Description {
    /// The kernel's `comm`, padded with NULs.
    pub name: [u8; 16],
    pub paths_len: u32,
    /// Not 0 if a hierarchy was left out, for its depth or for want of room.
    pub partial: u32,
}
