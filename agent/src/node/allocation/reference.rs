//! What a device ID says, before it is matched to a device.

use crate::model::{DeviceId, Minor, PciAddress, Placement};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub target: Target,
    pub unit: Unit,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// A GPU or MIG device by its UUID.
    Uuid(DeviceId),
    Minor(Minor),
    /// A GPU instance of that GPU, or one compute instance of it.
    Instance {
        gpu: Box<Target>,
        gpu_instance: u32,
        compute_instance: Option<u32>,
    },
    Placed {
        gpu: Minor,
        placement: Placement,
    },
    /// The remaining shapes name other hardware too, so one that matches no GPU is no fault.
    /// This one is a minor only under the given resource.
    MinorOf(&'static str, Minor),
    Function(PciAddress),
    Mdev(DeviceId),
    Number(u32),
}

impl Target {
    /// Whether only a GPU is ever named this way.
    pub fn is_gpu(&self) -> bool {
        !matches!(
            self,
            Self::MinorOf(..) | Self::Function(_) | Self::Mdev(_) | Self::Number(_)
        )
    }
}

/// How much of the target one ID stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Whole,
    Replica,
    /// The rest are tokens: they say how many, and not reliably of which GPU.
    Slot,
    Memory,
    Core,
}

impl Reference {
    pub fn whole(target: Target) -> Reference {
        Reference {
            target,
            unit: Unit::Whole,
        }
    }

    /// Reads `GPU-<uuid><separator><number>`.
    pub fn token(id: &str, separator: &str, unit: Unit) -> Option<Reference> {
        let (gpu, rest) = id.split_at_checked("GPU-".len() + UUID_LENGTH)?;
        number(rest.strip_prefix(separator)?)?;
        is_gpu_uuid(gpu).then(|| Reference {
            target: Target::Uuid(DeviceId(gpu.into())),
            unit,
        })
    }
}

const UUID_LENGTH: usize = 36;

pub fn is_uuid(text: &str) -> bool {
    text.len() == UUID_LENGTH && uuid::Uuid::try_parse(text).is_ok()
}

pub fn is_gpu_uuid(text: &str) -> bool {
    text.strip_prefix("GPU-").is_some_and(is_uuid)
}

/// Digits only: `str::parse` would take a sign too.
pub fn number(text: &str) -> Option<u32> {
    text.bytes()
        .all(|byte| byte.is_ascii_digit())
        .then(|| text.parse().ok())?
}
