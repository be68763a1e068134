//! Each pod's allocations, and what they are worked out from.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use super::ListedPod;
use crate::model::{Device, DeviceId, DeviceKind, PodName, PodSpec, Sharing, Text};

/// All that is known of one listed pod.
#[derive(Clone, Copy)]
pub struct PodView<'a> {
    pub name: &'a PodName,
    pub listed: &'a ListedPod,
    /// From the API server.
    pub spec: Option<&'a PodSpec>,
    /// What it has been seen to use.
    pub uses: &'a [Use],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Use {
    pub container: Option<Text>,
    pub device: DeviceId,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resolution {
    pub pods: HashMap<PodName, PodResolution>,
    /// Slurm's, by ID. A job whose GPUs are not known yet is missing.
    pub jobs: BTreeMap<Text, JobResolution>,
    /// GPUs that a reservation pod holds on behalf of pods which the kubelet knows nothing of.
    pub reserved: BTreeSet<DeviceId>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodResolution {
    /// At most one for each container and device.
    pub allocations: Vec<Allocation>,
    /// Whether the pod may hold more than `allocations`, so that nothing it does is `unrequested`.
    pub uncertain: bool,
    /// Whether its allocations follow what it is seen to use.
    pub follows_use: bool,
    /// How many IDs or claims named no device, by container and resource.
    pub unresolved: BTreeMap<(Text, Text), u64>,
    pub faults: Vec<Fault>,
    /// The GPUs on which its annotations can't be used, for want of their size.
    pub sizeless: BTreeSet<DeviceId>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobResolution {
    pub allocations: Vec<Allocation>,
    /// How many of its GPUs match no device.
    pub unresolved: u64,
    /// Whether it may hold another GPU than `allocations` say.
    pub uncertain: bool,
}

/// One allocation: a container's or a job's share of one device.
#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    /// Empty for a job.
    pub container: Text,
    pub device: Arc<Device>,
    pub resource: Text,
    /// Of a physical GPU.
    pub share: f64,
    /// Bytes.
    pub memory_limit: Option<u64>,
    pub sharing: Sharing,
    /// Whether a pod of KAI or Run:ai holds it only on behalf of other pods.
    pub is_reservation: bool,
}

/// An ID or annotation that can't be read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    pub pod: PodName,
    /// What it is, such as `annotation gpu-fraction`.
    pub subject: String,
    pub value: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Fault {
            pod: PodName { namespace, name },
            subject,
            value,
        } = self;
        write!(
            formatter,
            "pod {namespace}/{name} has a malformed {subject}: {value:?}"
        )
    }
}

impl Allocation {
    /// Whether it is of this device, or of the GPU that this is a part of.
    pub fn covers(&self, device: &Device) -> bool {
        self.device.id == device.id || Some(&self.device.id) == device.parent.as_ref()
    }

    /// `fraction` of a device, with nothing that limits its memory but the device itself.
    pub(super) fn of(
        container: &Text,
        resource: &Text,
        device: Arc<Device>,
        fraction: f64,
        shared: bool,
    ) -> Allocation {
        let sharing = match device.kind {
            DeviceKind::Mig(_) => Sharing::Mig,
            DeviceKind::Vgpu => Sharing::Vgpu,
            DeviceKind::Passthrough => Sharing::Passthrough,
            DeviceKind::Gpu | DeviceKind::Divided if shared => Sharing::Replica,
            DeviceKind::Gpu | DeviceKind::Divided => Sharing::None,
        };
        Allocation {
            container: container.clone(),
            resource: resource.clone(),
            share: device.share * fraction.min(1.0),
            memory_limit: device.parent.as_ref().and(device.memory_total),
            sharing,
            is_reservation: false,
            device,
        }
    }

    /// `fraction` of a GPU's memory. However much an annotation says, that is the GPU at most. A part of a GPU is held whole.
    pub(super) fn fraction(
        container: &Text,
        resource: &Text,
        device: Arc<Device>,
        fraction: f64,
        limit: Option<u64>,
    ) -> Allocation {
        let whole = Allocation::of(container, resource, device, 1.0, false);
        if whole.device.parent.is_some() {
            return whole;
        }
        Allocation {
            share: fraction.min(whole.share),
            memory_limit: limit.map(|limit| within_memory(&whole.device, limit)),
            sharing: Sharing::Fraction,
            ..whole
        }
    }
}

pub(super) fn within_memory(device: &Device, bytes: u64) -> u64 {
    device.size().map_or(bytes, |total| bytes.min(total))
}

/// Cuts shares until they add up to `room` at most, and returns what is left of it. The largest
/// are cut first, so that an absurd annotation doesn't change a modest neighbour's bill.
pub(super) fn fit<'a>(shares: impl Iterator<Item = &'a mut f64>, mut room: f64) -> f64 {
    /// Decimal fractions that fill a device can pass it by this much through rounding.
    const ROUNDING: f64 = 1e-9;
    let mut shares: Vec<_> = shares.collect();
    shares.sort_by(|a, b| b.total_cmp(a));
    while let Some(smallest) = shares.pop() {
        let equal_part = room / (shares.len() + 1) as f64;
        if *smallest > equal_part + ROUNDING {
            *smallest = equal_part;
        }
        room = (room - *smallest).max(0.0);
    }
    if room > ROUNDING { room } else { 0.0 }
}
