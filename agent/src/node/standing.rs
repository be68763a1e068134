//! Whether an owner holds a device, does not, or may in a way that can't be read.

use super::allocation::Tally;
use super::answers::Answers;
use super::directory::{Api, Directory};
use crate::model::{Device, Owner, PodIdentity, Standing, Text};

impl Answers {
    pub fn standing(&self, owner: &Owner, device: &Device, directory: &Directory) -> Standing {
        let standing = match owner {
            Owner::Pod { pod, container, .. } => {
                self.pod_standing(pod, container.as_ref(), device, directory)
            }
            Owner::Slurm(job) if directory.jobs.is_up().is_some() => {
                self.job_standing(&job.id, device)
            }
            Owner::Unattributed | Owner::Idle => Standing::Unlisted,
            _ => Standing::DoesNotHold,
        };
        let reserved = self.resolution.reserved.contains(&device.id);
        if reserved && standing != Standing::Holds {
            Standing::Uncertain
        } else {
            standing
        }
    }

    fn job_standing(&self, id: &Text, device: &Device) -> Standing {
        match self.resolution.jobs.get(id) {
            Some(job) if job.allocations.iter().any(|it| it.covers(device)) => Standing::Holds,
            Some(job) if job.uncertain => Standing::Uncertain,
            Some(_) => Standing::DoesNotHold,
            None => Standing::Unlisted,
        }
    }

    fn pod_standing(
        &self,
        pod: &PodIdentity,
        container: Option<&Text>,
        device: &Device,
        directory: &Directory,
    ) -> Standing {
        let Some(name) = &pod.name else {
            return Standing::Unlisted;
        };
        let (newest, known) = directory.newest(name).unzip();
        let resolution = self
            .resolution
            .pods
            .get(name)
            .filter(|_| newest == pod.uid.as_ref());
        let Some((resolution, listed)) = resolution.zip(self.listing.get(name)) else {
            return Standing::Unlisted;
        };
        if resolution.allocations.iter().any(|it| it.covers(device)) {
            return Standing::Holds;
        }
        // Only the API server shows the claims that an old kubelet hides. Where a device plugin
        // hands out the GPUs, DRA doesn't.
        let unread = known.is_none_or(|pod| pod.spec.is_none());
        let has_plugin =
            || directory.slices.is_empty() && self.advertised.values().any(Tally::names_gpus);
        let may_claim = match directory.api {
            Api::Off => false,
            Api::Down => unread && !has_plugin(),
            Api::Untried | Api::Up => unread,
        };
        if resolution.uncertain || may_claim {
            Standing::Uncertain
        } else if listed
            .containers
            .iter()
            .any(|listed| Some(&listed.name) == container)
        {
            Standing::DoesNotHold
        } else {
            Standing::Unlisted
        }
    }
}
