//! A tracker in this process, and what it has reported.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gpuledger::model::{Cgroup, DeviceNode, Minor, ProcessId, ProcessReport, TrackerMode};
use gpuledger::sources::tracker::{Settings, Tracker, check};
use gpuledger_tests::{Node, PATIENCE, gpus, skip_impossible, write};
use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use tokio::runtime::Runtime;

/// The test node's devices have one major or the other.
const DEVICES: &str = "1 nvidia\n195 nvidia\n";

/// A real node with one GPU, and a mode.
pub struct Setting {
    pub node: Node,
    pub device: PathBuf,
    pub gpu: DeviceNode,
    settings: Settings,
}

pub struct Watch {
    pub tracker: Tracker,
    reports: Vec<ProcessReport>,
    runtime: Runtime,
}

impl Setting {
    /// `None` if the test is skipped.
    pub fn new(mode: &str) -> Option<Self> {
        let node = Node::real(&gpus(1))?;
        let modes = [
            TrackerMode::Fexit,
            TrackerMode::Kprobe,
            TrackerMode::Tracepoint,
            TrackerMode::Procfs,
        ];
        let named = modes.into_iter().find(|it| it.name() == mode);
        let setting = Self {
            device: node.device_node(0)?,
            gpu: DeviceNode::Gpu(Minor(node.sim.gpus()[0].minor)),
            settings: Settings {
                proc_root: "/proc".into(),
                mode: Some(named.expect("it is a mode")),
                least_rest: Duration::from_millis(50),
            },
            node,
        };
        if let Some(why) = refusal(&setting.settings) {
            skip_impossible(why);
            return None;
        }
        let devices = setting.node.path("devices");
        write(&devices, DEVICES);
        own_mounts();
        mount_bind(devices, "/proc/devices").expect("can't replace /proc/devices");
        Some(setting)
    }

    /// Adds a line to `/proc/devices`, as a module does when it loads.
    pub fn load_module(&self, line: &str) {
        write(&self.node.path("devices"), format!("{DEVICES}{line}\n"));
    }

    /// Starts the tracker, and waits for its first scan.
    pub fn watch(&self) -> Watch {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().unwrap();
        let tracker = runtime.block_on(async { Tracker::start(&self.settings) });
        let mut watch = Watch {
            tracker: tracker.unwrap_or_else(|error| panic!("{error}")),
            reports: Vec::new(),
            runtime,
        };
        watch.until("the first scan", |watch| watch.tracker.has_scanned());
        watch
    }
}

/// Some kernels forbid fexit by policy, and some have no kprobes. Any other failure is left to fail the test.
fn refusal(settings: &Settings) -> Option<&'static str> {
    static FEXIT: std::sync::OnceLock<Option<String>> = std::sync::OnceLock::new();
    match settings.mode? {
        TrackerMode::Fexit => {
            let refusal = FEXIT.get_or_init(|| {
                let error = check(settings.clone(), TrackerMode::Fexit).err()?;
                Some(error.to_string()).filter(|why| !why.contains("verifier"))
            });
            refusal.as_deref()
        }
        TrackerMode::Kprobe if !Path::new("/sys/bus/event_source/devices/kprobe").exists() => {
            Some("needs a kernel with kprobes")
        }
        _ => None,
    }
}

/// Gives this thread, and those that it starts, mounts that no other sees.
#[expect(
    unsafe_code,
    reason = "rustix has no safe call for one thread's mounts"
)]
fn own_mounts() {
    // SAFETY: only unsharing the table of descriptors is unsafe, and this leaves it shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.expect("can't make a mount namespace");
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change("/", private).expect("can't make the mounts private");
}

impl Watch {
    pub fn drain(&mut self) -> &mut Self {
        self.tracker.drain(&mut self.reports);
        self
    }

    pub fn recheck_holders(&mut self) -> &mut Self {
        self.tracker.recheck_holders();
        self.drain()
    }

    /// Drains whenever the tracker says that it is ready.
    #[track_caller]
    pub fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !holds(self) {
            assert!(start.elapsed() < PATIENCE, "gave up waiting: {what}");
            self.runtime.block_on(self.tracker.ready());
            self.drain();
        }
    }

    /// The reports about the process with this PID. Others on the machine are reported too.
    pub fn about(&self, pid: u32) -> impl Iterator<Item = &ProcessReport> {
        let is_about = move |report: &&ProcessReport| subject(report).pid.0 == pid;
        self.reports.iter().filter(is_about)
    }

    pub fn id(&self, pid: u32) -> Option<ProcessId> {
        self.about(pid).next().map(subject)
    }

    /// The name and owner in its latest `Seen`.
    pub fn identity(&self, pid: u32) -> Option<(&str, &Cgroup)> {
        let identities = self.about(pid).filter_map(|report| match report {
            ProcessReport::Seen { name, cgroup, .. } => Some((&**name, cgroup)),
            _ => None,
        });
        identities.last()
    }

    pub fn opens(&self, pid: u32, wanted: DeviceNode) -> usize {
        let is_open =
            |report: &&_| matches!(report, ProcessReport::Opened { node, .. } if *node == wanted);
        self.about(pid).filter(is_open).count()
    }

    pub fn exits(&self, pid: u32) -> usize {
        let is_exit = |report: &&_| matches!(report, ProcessReport::Exited { .. });
        self.about(pid).filter(is_exit).count()
    }

    #[track_caller]
    pub fn until_open(&mut self, pid: u32, node: DeviceNode) {
        self.until("the open is reported", |watch| watch.opens(pid, node) > 0);
    }
}

fn subject(report: &ProcessReport) -> ProcessId {
    let (ProcessReport::Seen { process, .. }
    | ProcessReport::Opened { process, .. }
    | ProcessReport::Holds { process, .. }
    | ProcessReport::Exited { process, .. }) = report;
    *process
}
