//! The things that can be held and used.

use serde::{Deserialize, Serialize};

use super::{DeviceId, Minor, PciAddress, Text};

/// A GPU, a MIG device, a vGPU or a passed-through GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub id: DeviceId,
    /// A part has its parent's model.
    pub model: Option<Text>,
    pub kind: DeviceKind,
    /// The physical GPU of a MIG device or vGPU. It is in the same inventory.
    pub parent: Option<DeviceId>,
    /// How much of a physical GPU this is, from 0 to 1: compute slices for MIG, memory for a vGPU.
    /// 0 is unknown.
    pub share: f64,
    /// Bytes. Compute instances divide their GPU instance's by slices.
    pub memory_total: Option<u64>,
    /// The bytes of that total which the driver keeps for itself, and which don't count as used.
    pub memory_reserved: Option<u64>,
    /// The version of the driver, once NVML has read the GPU.
    pub driver: Option<Text>,
    /// The physical GPU's NVML index, minor and address; a part repeats its parent's.
    pub index: Option<u32>,
    pub minor: Option<Minor>,
    pub pci: Option<PciAddress>,
    /// How a VM reaches this device.
    pub vfio: Option<Vfio>,
}

impl Device {
    /// A whole GPU of which only the ID is known.
    pub fn gpu(id: DeviceId) -> Device {
        Device {
            id,
            model: None,
            kind: DeviceKind::Gpu,
            parent: None,
            share: 1.0,
            memory_total: None,
            memory_reserved: None,
            driver: None,
            index: None,
            minor: None,
            pci: None,
            vfio: None,
        }
    }

    /// How much of a physical GPU works while this device is busy. A vGPU has all of it, in turns.
    pub fn capacity(&self) -> f64 {
        self.mig().map_or(1.0, |_| self.share)
    }

    /// Its bytes of memory. Some GPUs report 0 for a size that they don't know.
    pub fn size(&self) -> Option<u64> {
        self.memory_total.filter(|total| *total > 0)
    }

    pub fn mig(&self) -> Option<&Mig> {
        match &self.kind {
            DeviceKind::Mig(mig) => Some(mig),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DeviceKind {
    /// A physical GPU that processes use directly.
    Gpu,
    /// A physical GPU in MIG mode or hosting vGPUs. Use is counted on its parts, energy on it.
    Divided,
    Mig(Mig),
    Vgpu,
    /// A physical GPU bound to vfio-pci, which NVML can't see.
    Passthrough,
}

/// One compute instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mig {
    /// Such as `1g.10gb` or `2c.3g.71gb`.
    pub profile: Text,
    pub gpu_instance: u32,
    pub compute_instance: u32,
    /// Whether this is smaller than its GPU instance, so that its figures are a division by slices.
    pub split: bool,
    /// The GPU instance's profile ID and first memory slice, by which DRA names it.
    pub placement: Option<Placement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Placement {
    pub profile_id: u32,
    pub start: u32,
}

/// The names by which device plugins and VMs know a passed-through GPU or a vGPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vfio {
    /// The PCI function that the VM gets: the GPU itself, or a vGPU's virtual function.
    pub function: Option<PciAddress>,
    pub iommu_group: Option<u32>,
    /// The N of `/dev/vfio/devices/vfioN`.
    pub cdev: Option<u32>,
    /// The character devices of that group and cdev. Holding one open is holding the device.
    pub nodes: Vec<DeviceNumber>,
}

/// A character device, whatever its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeviceNumber {
    pub major: u32,
    pub minor: u32,
}

/// The compute instance's and the GPU instance's slices: 2 and 3 for `2c.3g.71gb`.
pub fn mig_slices(profile: &str) -> Option<(u32, u32)> {
    let (counts, _) = profile.split_once("g.")?;
    let (compute, gpu) = counts.split_once("c.").unwrap_or((counts, counts));
    Some((compute.parse().ok()?, gpu.parse().ok()?))
}

/// A device node that matters, told by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum DeviceNode {
    /// `/dev/nvidiaN`.
    Gpu(Minor),
    /// `nvidiactl`, modeset, UVM or caps: the driver, but no one GPU.
    Driver,
    /// A vfio group or cdev.
    Vfio(DeviceNumber),
}
