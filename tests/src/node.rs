//! The node: its files, its servers, and the agent's view of them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use tempfile::TempDir;

use crate::cgroups::Cgroups;
use crate::process::Running;
use crate::sysfs::vfio_stand_in;
use crate::{
    Agent, ApiServer, Driver, Function, Gpu, Kubelet, Sim, Sysfs, binaries, link, make_folder,
    skip, write,
};

pub const NODE_NAME: &str = "test-node";

/// The devices of major 1 that anyone can open, the rarely used ones first. The node's `devices`
/// file calls that major `nvidia`, so each stands for the GPU with its minor.
const STAND_INS: [(u32, &str); 5] = [
    (7, "/dev/full"),
    (8, "/dev/random"),
    (5, "/dev/zero"),
    (9, "/dev/urandom"),
    (3, "/dev/null"),
];

/// H100s with ticks of 50 ms. No minor is its GPU's index, and the first five have device nodes.
pub fn gpus(count: u32) -> Vec<Gpu> {
    let minor = |n: u32| STAND_INS.get(n as usize).map_or(n + 10, |it| it.0);
    let gpu = |n| Gpu::h100(n).minor(minor(n));
    let tick = Duration::from_millis(50);
    (0..count).map(|n| gpu(n).tick(tick)).collect()
}

/// A shared handle. The last one to go ends the node's processes and removes its files.
#[derive(Clone)]
pub struct Node(Arc<Parts>);

pub struct Parts {
    pub sim: Sim,
    pub kubelet: Kubelet,
    pub api: ApiServer,
    pub sysfs: Sysfs,
    pub(crate) processes: Mutex<BTreeMap<u32, Running>>,
    /// `Some` on a node with real processes. They must be dropped first.
    pub(crate) cgroups: Option<Cgroups>,
    serial: AtomicU32,
    folder: TempDir,
}

impl Deref for Node {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Node {
    /// A node that needs no privilege. Its processes exist only in a fake procfs.
    pub fn new(gpus: &[Gpu]) -> Self {
        Self::assemble(gpus, temporary_folder(), None)
    }

    /// A node with real processes in real cgroups, which open real device nodes. Without root, the
    /// test is skipped. The agent also sees other programs that hold those nodes, as mere holders.
    pub fn real(gpus: &[Gpu]) -> Option<Self> {
        let node = Self::try_real(gpus);
        node.inspect_err(|why| skip(why)).ok()
    }

    fn try_real(gpus: &[Gpu]) -> Result<Self, String> {
        if !rustix::process::geteuid().is_root() {
            return Err("needs root".into());
        }
        let folder = temporary_folder();
        let name = folder.path().file_name().unwrap_or_default();
        let cgroups = Cgroups::create(&name.to_string_lossy())
            .map_err(|error| format!("needs cgroups that it can write: {error}"))?;
        let probe = folder.path().join("probe");
        make_device(&probe, 1, 3)
            .and_then(|()| File::open(&probe))
            .map_err(|error| format!("needs device nodes to work in TMPDIR: {error}"))?;
        Ok(Self::assemble(gpus, folder, Some(cgroups)))
    }

    fn assemble(gpus: &[Gpu], folder: TempDir, cgroups: Option<Cgroups>) -> Self {
        let root = folder.path();
        let driver = Driver {
            control: root.join("dev/nvidiactl"),
            ..Driver::default()
        };
        make_folder(&root.join("dev"));
        let made = match cgroups.is_some() && has_major_195() {
            true => make_device(&driver.control, 195, 255),
            false => fs::write(&driver.control, ""),
        };
        made.expect("can't make nvidiactl");
        let sim = Sim::create(&root.join("usr/lib64"), driver, gpus).expect("can't simulate");
        let installed = sim.install(&binaries::library(), &[]);
        installed.expect("can't install the simulated library");
        let node = Self(Arc::new(Parts {
            sim,
            kubelet: Kubelet::new(root.join("var/lib/kubelet/pod-resources/kubelet.sock")),
            api: ApiServer::new(),
            sysfs: Sysfs::new(root.join("sys")),
            processes: Mutex::default(),
            cgroups,
            serial: AtomicU32::new(1),
            folder,
        }));
        write(&node.path("kubeconfig"), node.api.kubeconfig());
        make_folder(&node.path("var/log/pods"));
        make_folder(&node.path("var/log/containers"));
        let devices = format!("  1 nvidia\n  {} vfio\n", vfio_stand_in().1);
        let devices = format!("Character devices:\n{devices}\nBlock devices:\n  7 loop\n");
        write(&node.path("proc/devices"), devices);
        if node.is_real() {
            for name in ["btf", "tracing", "debug", "security"] {
                let path = format!("sys/kernel/{name}");
                link(format!("/{path}"), &node.path(&path));
            }
        }
        gpus.iter().for_each(|gpu| node.describe(gpu));
        node
    }

    /// Shows a GPU in sysfs and procfs, and gives it a device node.
    fn describe(&self, gpu: &Gpu) {
        self.sysfs.add(&Function::gpu(&gpu.pci()));
        let Gpu {
            model, uuid, minor, ..
        } = gpu;
        write(
            &self.path(&format!(
                "proc/driver/nvidia/gpus/{}/information",
                gpu.pci()
            )),
            format!("Model: \t\t {model}\nGPU UUID: \t {uuid}\nDevice Minor: \t {minor}\n"),
        );
        self.make_device_node(&format!("dev/nvidia{minor}"), *minor);
    }

    /// Makes a device node for a GPU under any name. It is `None` if that minor can't be opened.
    pub fn make_device_node(&self, path: &str, minor: u32) -> Option<PathBuf> {
        let path = self.path(path);
        let stand_in = STAND_INS.iter().find(|it| it.0 == minor);
        make_folder(path.parent()?);
        let made = match self.is_real() {
            true if has_major_195() => make_device(&path, 195, minor),
            true => make_device(&path, 1, stand_in?.0),
            false => std::os::unix::fs::symlink(stand_in?.1, &path),
        };
        made.unwrap_or_else(|error| panic!("can't make {path:?}: {error}"));
        Some(path)
    }

    /// The device node of the GPU with this index, if it has one.
    pub fn device_node(&self, gpu: usize) -> Option<PathBuf> {
        let path = self.path(&format!("dev/nvidia{}", self.sim.gpus()[gpu].minor));
        path.exists().then_some(path)
    }

    /// A path under the node's root, which is the agent's `--host-root`.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// The UUID of the GPU with this index.
    pub fn uuid(&self, gpu: usize) -> String {
        self.sim.gpus()[gpu].uuid.clone()
    }

    /// Makes it a machine that has never had Kubernetes.
    pub fn remove_kubernetes(&self) {
        self.kubelet.stop();
        for folder in ["var/lib/kubelet", "var/log"] {
            fs::remove_dir_all(self.path(folder)).expect("it has Kubernetes");
        }
    }

    /// Makes it a node on which the driver was never installed.
    pub fn remove_library(&self) {
        fs::remove_file(self.sim.library()).expect("the library is installed");
    }

    /// Installs the library again, without these calls.
    pub fn install_library(&self, missing: &[&str]) {
        let installed = self.sim.install(&binaries::library(), missing);
        installed.expect("can't install the simulated library");
    }

    pub fn is_real(&self) -> bool {
        self.cgroups.is_some()
    }

    pub(crate) fn next_serial(&self) -> u32 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    /// `gpuledger <args>`, pointed at this node by an otherwise empty environment, which any flag outranks.
    pub fn command(&self, args: &[&str]) -> Command {
        self.command_under(&[], args)
    }

    /// The same, started through a program such as `setpriv`.
    pub fn command_under(&self, launcher: &[&str], args: &[&str]) -> Command {
        let text = |path: PathBuf| path.to_string_lossy().into_owned();
        let (devices, agent) = (text(self.path("proc/devices")), text(binaries::agent()));
        let mut words = Vec::new();
        if self.is_real() && !has_major_195() {
            let script = r#"mount --bind "$0" /proc/devices && exec "$@""#;
            words.extend(["unshare", "--mount", "sh", "-c", script, &devices]);
        }
        words.extend([launcher, &[&agent], args].concat());
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).env_clear();
        command
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("KUBECONFIG", self.path("kubeconfig"))
            .env("GPULEDGER_NODE_NAME", NODE_NAME)
            .env("GPULEDGER_HOST_ROOT", self.folder.path())
            .env("GPULEDGER_SYS_ROOT", self.sysfs.root())
            .env("GPULEDGER_LOG_ROOT", self.path("var/log"));
        if !self.is_real() {
            command.env("GPULEDGER_PROC_ROOT", self.path("proc"));
            command.env("GPULEDGER_TRACKER", "procfs");
        } else if let Some(mode) = std::env::var_os("GPULEDGER_TEST_TRACKER") {
            command.env("GPULEDGER_TRACKER", mode);
        }
        command
    }

    /// `gpuledger run <args>`, by default sampling every 130 ms and printing JSON every 250 ms.
    pub fn run_command(&self, args: &[&str]) -> Command {
        let mut command = self.command(&[&["run"], args].concat());
        command.envs(Agent::QUICK);
        command
    }

    /// Starts the agent, and waits until it is sampling: all use from then on must be billed.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Agent {
        let agent = Agent::spawn(self.run_command(args));
        agent.wait_until_sampling();
        agent
    }
}

/// Whether this is a guest in which nodes with NVIDIA's major can be opened.
fn has_major_195() -> bool {
    std::env::var_os("GPULEDGER_TEST_MAJOR_195").is_some_and(|it| it == "1")
}

fn temporary_folder() -> TempDir {
    TempDir::with_prefix("gpuledger-test-").expect("can't make a temporary folder")
}

fn make_device(path: &Path, major: u32, minor: u32) -> std::io::Result<()> {
    let (kind, mode) = (FileType::CharacterDevice, Mode::from(0o666));
    Ok(mknodat(CWD, path, kind, mode, makedev(major, minor))?)
}
