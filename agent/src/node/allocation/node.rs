//! Matches references to the node's devices.

use std::collections::HashMap;
use std::sync::Arc;

use super::Resources;
use super::reference::{Reference, Target, Unit};
use crate::model::{ClaimName, ClaimedDevice, Device, DeviceId, DeviceKind, SliceDevice, Vfio};

/// A claim is missing while its first answer is awaited, and `None` if it can't be read.
pub type Claims = HashMap<ClaimName, Option<Vec<ClaimedDevice>>>;

/// What there is to hold.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub devices: &'a [Arc<Device>],
    pub advertised: &'a Resources,
    pub slices: &'a [SliceDevice],
    pub claims: &'a Claims,
}

/// The two things that a bare integer can be.
const NUMBERINGS: [fn(&Vfio) -> Option<u32>; 2] = [|vfio| vfio.iommu_group, |vfio| vfio.cdev];

impl Node<'_> {
    pub(super) fn matching(&self, test: impl Fn(&Device) -> bool) -> Vec<Arc<Device>> {
        self.devices
            .iter()
            .filter(|device| test(device))
            .cloned()
            .collect()
    }

    pub(super) fn by_id(&self, id: &DeviceId) -> Option<Arc<Device>> {
        self.devices.iter().find(|device| device.id == *id).cloned()
    }

    /// The devices that an ID of `resource` names. A GPU instance or an IOMMU group can be several.
    pub(super) fn find(&self, resource: &str, target: &Target) -> Vec<Arc<Device>> {
        match target {
            Target::Uuid(id) | Target::Mdev(id) => {
                self.matching(|device| device.id.0.eq_ignore_ascii_case(&id.0))
            }
            Target::Minor(minor) => {
                self.matching(|device| device.parent.is_none() && device.minor == Some(*minor))
            }
            Target::MinorOf(of, minor) if *of == resource => {
                self.find(resource, &Target::Minor(*minor))
            }
            Target::MinorOf(..) => Vec::new(),
            Target::Instance {
                gpu,
                gpu_instance,
                compute_instance,
            } => {
                let parents = self.find(resource, gpu);
                self.matching(|device| {
                    parents
                        .iter()
                        .any(|parent| device.parent.as_ref() == Some(&parent.id))
                        && device.mig().is_some_and(|mig| {
                            mig.gpu_instance == *gpu_instance
                                && compute_instance.is_none_or(|id| id == mig.compute_instance)
                        })
                })
            }
            Target::Placed { gpu, placement } => self.matching(|device| {
                device.minor == Some(*gpu)
                    && device
                        .mig()
                        .is_some_and(|mig| mig.placement == Some(*placement))
            }),
            Target::Function(address) => self.matching(|device| {
                let function = device.vfio.as_ref().and_then(|vfio| vfio.function.as_ref());
                function == Some(address)
                    || (device.kind == DeviceKind::Passthrough
                        && device.pci.as_ref() == Some(address))
            }),
            Target::Number(number) => match self.numbering(resource) {
                Some(numbering) => self
                    .matching(|device| device.vfio.as_ref().and_then(numbering) == Some(*number)),
                None => Vec::new(),
            },
        }
    }

    /// The reading of bare integers under which every ID that `resource` advertises is a GPU.
    /// RDMA plugins number their devices from 0, and some of those numbers are GPUs' by chance.
    fn numbering(&self, resource: &str) -> Option<fn(&Vfio) -> Option<u32>> {
        let tally = self
            .advertised
            .get(resource)
            .filter(|tally| tally.unread.is_none())?;
        NUMBERINGS.into_iter().find(|numbering| {
            tally.counts.keys().all(|reference| match reference.target {
                Target::Number(number) => self
                    .devices
                    .iter()
                    .any(|device| device.vfio.as_ref().and_then(numbering) == Some(number)),
                _ => false,
            })
        })
    }

    /// Whether `resource` advertises any GPU.
    pub(super) fn offers_gpus(&self, resource: &str) -> bool {
        let mut references = self
            .advertised
            .get(resource)
            .into_iter()
            .flat_map(|tally| tally.counts.keys());
        references.any(|reference| {
            reference.target.is_gpu() || !self.find(resource, &reference.target).is_empty()
        })
    }

    /// How many IDs like this one `resource` advertises.
    pub(super) fn offered(&self, resource: &str, reference: &Reference) -> Option<u32> {
        Some(self.advertised.get(resource)?.counts.get(reference)?.ids)
    }

    /// How many tokens of this unit `resource` advertises for a GPU.
    pub(super) fn tokens_offered(&self, resource: &str, gpu: &Device, unit: Unit) -> Option<u32> {
        let id = gpu.parent.as_ref().unwrap_or(&gpu.id);
        self.offered(
            resource,
            &Reference {
                target: Target::Uuid(id.clone()),
                unit,
            },
        )
    }
}
