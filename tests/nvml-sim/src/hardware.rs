//! What is installed on the simulated node.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const MIB: u64 = 1 << 20;
/// What a fully busy GPU sends and receives each second, over PCIe and over all its NVLinks.
pub const PCIE_MIB: [f64; 2] = [1000.0, 4000.0];
pub const NVLINK_KIB: [f64; 2] = [20e6, 30e6];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Driver {
    /// Decides the ring's size, which calls exist, the size of `_v3` records and whose PIDs are used.
    pub version: String,
    /// Held open from init to shutdown, with each `nvidia<minor>` that is beside it.
    pub control: PathBuf,
    pub callers: Namespace,
    /// A file to which each call appends its name and, where it names one, its GPU's index.
    pub call_log: Option<PathBuf>,
    /// A file from `gpuledger doctor --capture`. Its answers take the place of the simulated ones.
    pub replay: Option<PathBuf>,
}

/// The PID namespace that callers of the library are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Namespace {
    /// Nested, if it isn't that of the process which created the simulation.
    Detect,
    Host,
    Nested,
}

impl Default for Driver {
    fn default() -> Self {
        Self {
            version: "580.82.07".into(),
            control: "/dev/nvidiactl".into(),
            callers: Namespace::Detect,
            call_log: None,
            replay: None,
        }
    }
}

impl Driver {
    /// The first two numbers of the version.
    pub(crate) fn release(&self) -> (u32, u32) {
        let mut numbers = self.version.split('.').map(|n| n.parse().unwrap_or(0));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }

    /// The calls that this version's library does not export.
    pub(crate) fn missing_calls(&self) -> Vec<&'static str> {
        let release = self.release();
        let mut calls = Vec::new();
        if release.0 < 550 {
            calls.push("nvmlDeviceGetProcessesUtilizationInfo");
            calls.push("nvmlDeviceGetVgpuInstancesUtilizationInfo");
        }
        if release.0 < 510 || release == (535, 98) {
            calls.push("nvmlDeviceGetComputeRunningProcesses_v3");
            calls.push("nvmlDeviceGetGraphicsRunningProcesses_v3");
            calls.push("nvmlDeviceGetMPSComputeRunningProcesses_v3");
        }
        calls
    }
}

/// A physical GPU. Its NVML index is its place in the list.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gpu {
    pub uuid: String,
    pub model: String,
    pub minor: u32,
    /// The address is `0000:<bus>:00.0`.
    pub bus: u8,
    pub memory_mib: u64,
    /// The part of it that the driver keeps.
    pub reserved_mib: u64,
    /// Whether its memory has a temperature and spare rows, as HBM does.
    pub hbm: bool,
    pub nvlink: bool,
    /// `Some` in a VM whose vGPU needs a licence.
    pub licensed: Option<bool>,
    pub tick_us: u64,
    pub clock: Clock,
    /// After so many idle ticks in a row, the ring gets no more until there is work.
    pub ticks_while_idle: Option<u32>,
    pub idle_watts: f64,
    pub busy_watts: f64,
    /// Whether it has GPM, as Hopper and later do.
    pub gpm: bool,
    /// Its compute slices under MIG, or 0 if it has no MIG.
    pub mig_slots: u32,
    /// `Some` in MIG mode.
    pub mig: Option<Vec<MigDevice>>,
    /// `Some` on a vGPU host.
    pub vgpus: Option<Vec<Vgpu>>,
}

/// The free-running clock by which a GPU stamps its ticks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    /// So many seconds ahead of the wall clock as it stood when the simulation began.
    Ahead(f64),
    SinceBoot,
}

impl Clock {
    /// Offsets of the sizes that real machines show. GPUs take them in turn.
    pub const SEEN: [Clock; 5] = [
        Clock::Ahead(2.3),
        Clock::Ahead(-9.4),
        Clock::Ahead(47.0),
        Clock::SinceBoot,
        Clock::Ahead(-31.0),
    ];
}

impl Default for Gpu {
    fn default() -> Self {
        Self::h100(0)
    }
}

impl Gpu {
    /// An H100 whose minor is `n`, and whose UUID, address and clock follow from it.
    pub fn h100(n: u32) -> Self {
        Self {
            uuid: format!("GPU-{:08x}-51a0-4d2e-9c1b-{n:012x}", 0x6b1f_3a00 + n),
            model: "NVIDIA H100 80GB HBM3".into(),
            minor: n,
            bus: (0x1a + n) as u8,
            memory_mib: 81_559,
            reserved_mib: 0,
            hbm: true,
            nvlink: true,
            licensed: None,
            tick_us: 200_000,
            clock: Clock::SEEN[n as usize % Clock::SEEN.len()],
            ticks_while_idle: None,
            idle_watts: 70.0,
            busy_watts: 670.0,
            gpm: true,
            mig_slots: 7,
            mig: None,
            vgpus: None,
        }
    }

    /// The same for an A100, which has no GPM.
    pub fn a100(n: u32) -> Self {
        Self {
            model: "NVIDIA A100-SXM4-80GB".into(),
            memory_mib: 81_920,
            idle_watts: 60.0,
            busy_watts: 400.0,
            gpm: false,
            ..Self::h100(n)
        }
    }

    /// The same for a T4, which has no GPM, MIG, HBM or NVLink.
    pub fn t4(n: u32) -> Self {
        Self {
            model: "Tesla T4".into(),
            memory_mib: 15_360,
            hbm: false,
            nvlink: false,
            idle_watts: 10.0,
            busy_watts: 70.0,
            mig_slots: 0,
            ..Self::a100(n)
        }
    }

    pub fn minor(self, minor: u32) -> Self {
        Self { minor, ..self }
    }

    pub fn tick(self, tick: Duration) -> Self {
        let tick_us = tick.as_micros() as u64;
        Self { tick_us, ..self }
    }

    pub fn clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    pub fn ticks_while_idle(self, ticks: u32) -> Self {
        Self {
            ticks_while_idle: Some(ticks),
            ..self
        }
    }

    /// Turns MIG on. A device without a UUID gets one from its GPU, instance and profile.
    pub fn mig(mut self, devices: impl IntoIterator<Item = MigDevice>) -> Self {
        let named = devices.into_iter().map(|mut device| {
            if device.uuid.is_empty() {
                device.uuid = format!(
                    "MIG-{:08x}-{:04x}-5{:03x}-8{:03x}-{:012x}",
                    0x3c9d_7e00 + u32::from(self.bus),
                    device.gpu_instance,
                    device.compute_instance,
                    device.compute_slices,
                    device.memory_mib,
                );
            }
            device
        });
        self.mig = Some(named.collect());
        self
    }

    /// Gives the MIG devices the UUIDs of drivers before R470.
    pub fn legacy_mig_uuids(mut self) -> Self {
        for device in self.mig.iter_mut().flatten() {
            let (gi, ci) = (device.gpu_instance, device.compute_instance);
            device.uuid = format!("MIG-{}/{gi}/{ci}", self.uuid);
        }
        self
    }

    pub fn vgpus(self, vgpus: impl IntoIterator<Item = Vgpu>) -> Self {
        let vgpus = Some(vgpus.into_iter().collect());
        Self { vgpus, ..self }
    }

    /// The address as sysfs spells it.
    pub fn pci(&self) -> String {
        format!("0000:{:02x}:00.0", self.bus)
    }

    pub fn mig_devices(&self) -> &[MigDevice] {
        self.mig.as_deref().unwrap_or_default()
    }
}

/// One compute instance.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MigDevice {
    /// The index that `nvmlDeviceGetMigDeviceHandleByIndex` takes.
    pub slot: u32,
    pub uuid: String,
    pub gpu_instance: u32,
    pub compute_instance: u32,
    pub gpu_slices: u32,
    pub compute_slices: u32,
    /// The whole GPU instance's.
    pub memory_mib: u64,
    pub profile: String,
    pub profile_id: u32,
    /// The first memory slice.
    pub start: u32,
}

impl MigDevice {
    /// Takes the slices from a profile such as `1g.10gb+me` or `2c.3g.71gb`, and the profile ID from an A100.
    pub fn new(slot: u32, gpu_instance: u32, profile: &str, memory_mib: u64) -> Self {
        let count = |unit| {
            let mut parts = profile.split('.');
            parts.find_map(|part| part.strip_suffix(unit)?.parse().ok())
        };
        let gpu_slices = count('g').unwrap_or(1);
        let mut device = Self {
            slot,
            gpu_instance,
            gpu_slices,
            compute_slices: count('c').unwrap_or(gpu_slices),
            memory_mib,
            profile: profile.into(),
            ..Self::default()
        };
        device.profile_id = match device.profile_index() {
            0 => 19,
            1 => 14,
            2 => 9,
            3 => 5,
            4 => 0,
            other => 13 + other,
        };
        device
    }

    pub fn compute_instance(self, compute_instance: u32) -> Self {
        Self {
            compute_instance,
            ..self
        }
    }

    pub fn start(self, start: u32) -> Self {
        Self { start, ..self }
    }

    /// Which `NVML_GPU_INSTANCE_PROFILE_*` its GPU instance has.
    pub(crate) fn profile_index(&self) -> u32 {
        let suffix = self.profile.split_once("gb").map_or("", |(_, rest)| rest);
        match (suffix, self.gpu_slices) {
            ("+me", slices) => 6 + slices,
            ("+gfx", slices) => 10 + slices / 2,
            ("-me", slices) => 12 + slices,
            ("+me.all", slices) => 14 + slices,
            (_, slices @ 1..=4) => slices - 1,
            (_, 6) => 6,
            (_, 8) => 5,
            _ => 4,
        }
    }
}

/// A vGPU whose VM is running.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Vgpu {
    /// Its `nvmlVgpuInstance_t`: not 0, and unique on the node.
    pub id: u32,
    /// `None` on Ada and Hopper, which have no mdev.
    pub mdev: Option<String>,
    /// The virtual function's address, as sysfs spells it.
    pub function: Option<String>,
    /// Such as `GRID P4-1Q`.
    pub kind: String,
    /// The number of that kind, which a virtual function shows in `nvidia/current_vgpu_type`.
    pub type_id: u32,
    /// Its place in the GPU's memory, which a virtual function shows in `nvidia/placement_id`.
    pub placement: Option<u32>,
    pub memory_mib: u64,
}

impl Vgpu {
    /// What `nvmlVgpuInstanceGetUUID` returns, which is not the mdev's UUID.
    pub fn uuid(&self) -> String {
        format!("9e0c51d4-7b22-11ee-a3f0-{:012x}", self.id)
    }

    pub fn vm_uuid(&self) -> String {
        format!("5d1c0a7e-44f0-4b8a-b6d2-{:012x}", self.id)
    }
}
