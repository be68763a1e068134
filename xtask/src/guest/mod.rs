//! A throwaway virtual machine with a stock kernel, NVIDIA's device numbers and no network.

mod architecture;
pub mod devices;
mod kernel;
pub mod script;
mod tree;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

pub use self::architecture::Architecture;
use self::kernel::Kernel;
pub use self::tree::Tree;
use crate::shell::{self, find, output};

/// KVM can be present and still hang, as under some nested hypervisors.
const KVM_BOOT_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Cgroups {
    V1,
    V2,
}

pub struct Guest {
    /// The root file system, which starts with busybox.
    pub tree: Tree,
    pub cgroups: Cgroups,
    /// How many of `/dev/nvidia0`, `/dev/nvidia1` and so on exist, beside `/dev/nvidiactl`.
    pub gpus: u8,
    pub memory_mib: u32,
    /// Whether the script's output is also printed as it comes.
    pub echo: bool,
    architecture: Architecture,
    lasting_disk: Option<NamedTempFile>,
    folder: PathBuf,
}

pub struct Outcome {
    /// The script's exit status.
    pub status: u8,
    /// Its standard output and standard error.
    pub output: String,
    /// The guest's `/out`, with the kernel's messages in `console.log`.
    pub out: PathBuf,
}

impl Guest {
    /// Stages a guest in `target/guest/<name>`.
    pub fn new(name: &str) -> Result<Self> {
        // A build may have replaced this program's file since it started.
        Self::of(Architecture::Amd64, name, Path::new("/proc/self/exe"))
    }

    /// The same for any architecture, given this program as built for it.
    pub fn of(architecture: Architecture, name: &str, xtask: &Path) -> Result<Self> {
        let folder = shell::target().join("guest").join(name);
        let tree = Tree::new(folder.join("root"), architecture)?;
        tree.busybox()?;
        fs::copy(xtask, folder.join("xtask"))?;
        tree.binary(&folder.join("xtask"), "/usr/local/bin/xtask")?;
        tree.write("/init", include_str!("init.sh"))?;
        tree.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\n")?;
        tree.write("/etc/group", "root:x:0:\n")?;
        tree.write("/etc/hosts", "127.0.0.1 localhost guest\n")?;
        Ok(Self {
            tree,
            cgroups: Cgroups::V2,
            gpus: 2,
            memory_mib: 1024,
            echo: true,
            architecture,
            lasting_disk: None,
            folder,
        })
    }

    /// Adds `/dev/vdb`, an ext4 with a journal, which keeps its files from one boot to the next.
    pub fn add_lasting_disk(&mut self) -> Result<()> {
        let disk = NamedTempFile::new_in(&self.folder)?;
        disk.as_file().set_len(1 << 30)?;
        output(Command::new(find("mkfs.ext4")?).arg("-qF").arg(disk.path()))?;
        self.lasting_disk = Some(disk);
        Ok(())
    }

    /// Boots from a fresh copy of the tree, and runs a shell script as root. It is an error if the
    /// script has not ended within `limit` of the boot.
    pub fn run(&self, script: &str, limit: Duration) -> Result<Outcome> {
        let ended = self.boot(script, limit, || false)?;
        let out = self.folder.join("out");
        let status = fs::read_to_string(out.join("status")).unwrap_or_default();
        match status.trim().parse() {
            Ok(status) => Ok(Outcome {
                status,
                output: String::from_utf8_lossy(&fs::read(out.join("output.log"))?).into_owned(),
                out,
            }),
            Err(_) if ended => bail!("the guest stopped early; see {}", out.display()),
            Err(_) => bail!("the guest ran past {limit:?}; see {}", out.display()),
        }
    }

    /// The same, but kills QEMU once the script has made the file `cue` in `/out`. What the guest has
    /// not written to its disks by then is lost, as in a power cut. Returns the guest's `/out`.
    pub fn run_until_cut(&self, script: &str, cue: &str, limit: Duration) -> Result<PathBuf> {
        let out = self.folder.join("out");
        let is_time = || out.join(cue).exists();
        self.boot(script, limit, is_time)?;
        ensure!(
            is_time() && !out.join("status").exists(),
            "the script did not run until its power was cut; see {}",
            out.display()
        );
        Ok(out)
    }

    /// Runs the guest until it stops or `is_done`. False at the limit.
    fn boot(&self, script: &str, limit: Duration, is_done: impl Fn() -> bool) -> Result<bool> {
        let kernel = Kernel::fetch(self.architecture)?;
        let initramfs = kernel.initramfs(&self.folder)?;
        self.tree.write("/script", script)?;
        let disk = NamedTempFile::new_in(&self.folder)?;
        disk.as_file().set_len(6 << 30)?;
        output(
            Command::new(find("mkfs.ext4")?)
                .args(["-q", "-F", "-O", "^has_journal", "-d"])
                .args([self.tree.root(), disk.path()]),
        )?;

        let out = self.folder.join("out");
        let boot = |accelerator| -> Result<Qemu> {
            fresh_folder(&out)?;
            let log = File::create(out.join("qemu.log"))?;
            let mut qemu = self.qemu(accelerator, disk.path(), limit)?;
            qemu.arg("-kernel").arg(kernel.image());
            qemu.arg("-initrd").arg(&initramfs);
            qemu.stdin(Stdio::null())
                .stdout(log.try_clone()?)
                .stderr(log);
            Ok(Qemu(qemu.spawn().context("can't start QEMU")?))
        };
        let log = out.join("output.log");
        let mut accelerated = None;
        if self.architecture == Architecture::Amd64 && kvm_is_offered() {
            let mut qemu = boot("kvm")?;
            qemu.wait_until(KVM_BOOT_LIMIT, || Ok(log.exists()))?;
            accelerated = log.exists().then_some(qemu);
        }
        let mut qemu = accelerated.map_or_else(|| boot("tcg,thread=multi"), Ok)?;

        let mut reader = None;
        qemu.wait_until(limit, || {
            if self.echo && reader.is_none() {
                reader = File::open(&log).ok();
            }
            if let Some(reader) = &mut reader {
                io::copy(reader, &mut io::stdout())?;
                io::stdout().flush()?;
            }
            Ok(is_done())
        })
    }

    fn qemu(&self, accelerator: &str, disk: &Path, limit: Duration) -> Result<Command> {
        let cgroups = match self.cgroups {
            Cgroups::V1 => "v1",
            Cgroups::V2 => "v2",
        };
        // An emulated processor is slow, and on a busy host its timers miss the kernel's checks.
        let kernel_arguments = format!(
            "console={} quiet panic=-1 mitigations=off no_timer_check tsc=reliable \
             nowatchdog CGROUPS={cgroups} GPUS={} LIMIT={}",
            self.architecture.console(),
            self.gpus,
            limit.as_secs()
        );
        let mut qemu = self.architecture.qemu(accelerator)?;
        qemu.current_dir(&self.folder)
            .args(["-nodefaults", "-no-reboot", "-display", "none"])
            .args(["-nic", "none", "-smp", "2"])
            .args(["-m", &self.memory_mib.to_string()])
            .args([
                "-append",
                &kernel_arguments,
                "-serial",
                "file:out/console.log",
            ])
            .args([
                "-virtfs",
                "local,path=out,mount_tag=out,security_model=none",
            ]);
        let lasting = self.lasting_disk.as_ref().map(NamedTempFile::path);
        for disk in [disk].into_iter().chain(lasting) {
            let disk = disk.file_name().unwrap_or_default().display();
            qemu.arg("-drive")
                .arg(format!("file={disk},format=raw,if=virtio,cache=unsafe"));
        }
        Ok(qemu)
    }
}

/// A running guest, which ends with this value.
struct Qemu(Child);

impl Qemu {
    /// Polls `done` until it holds or the guest stops, and once after that. False at the limit.
    fn wait_until(
        &mut self,
        limit: Duration,
        mut done: impl FnMut() -> Result<bool>,
    ) -> Result<bool> {
        let start = Instant::now();
        while start.elapsed() < limit {
            let stopped = self.0.try_wait()?.is_some();
            if done()? || stopped {
                return Ok(true);
            }
            thread::sleep(Duration::from_millis(200));
        }
        Ok(false)
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn kvm_is_offered() -> bool {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpu.split_whitespace()
        .any(|flag| ["vmx", "svm"].contains(&flag))
        && File::options()
            .read(true)
            .write(true)
            .open("/dev/kvm")
            .is_ok()
}

pub fn fresh_folder(path: &Path) -> Result<()> {
    if path.exists() {
        fs::remove_dir_all(path).with_context(|| format!("can't clear {}", path.display()))?;
    }
    fs::create_dir_all(path).with_context(|| format!("can't make {}", path.display()))
}
