//! Who holds each device, by the kubelet's answer and Slurm's prolog.

use std::collections::{BTreeSet, HashSet};

use super::allocation::{Allocation, Resolution};
use super::identity::Origin;
use super::owners::{OriginId, Owners};
use crate::model::{DeviceId, DeviceKey, Moment, Owner, Sharing, Text};

/// An allocation, with its owner and its device as the node numbers them.
pub struct Holder {
    pub origin: OriginId,
    pub device: DeviceKey,
    pub allocation: Allocation,
    /// The ID of the Slurm job that has it.
    pub job: Option<Text>,
}

/// Who pays for an origin's use of the device that these `holders` hold. Work that a job's user
/// starts outside the job's cgroup, as over ssh, is the job's.
pub fn payer(origin: OriginId, holders: &[Holder], owners: &Owners) -> OriginId {
    let Some(user) = owners.outside_user(origin) else {
        return origin;
    };
    let is_users_job = |held: &OriginId| match owners.labels(owners.key(*held)).map(|it| &**it) {
        Some(Owner::Slurm(job)) => job.user.as_ref().is_some_and(|it| it.id == user),
        _ => false,
    };
    let mut origins = holders.iter().map(|held| held.origin);
    origins.find(is_users_job).unwrap_or(origin)
}

#[derive(Default)]
pub struct Holders {
    /// Sorted by device.
    pub all: Vec<Holder>,
    /// The origins that hold a device, or an ID that names none.
    pub listed: HashSet<OriginId>,
    /// The devices that are held more than once over, and how often that has begun.
    overlapping: BTreeSet<DeviceKey>,
    pub overlaps: u64,
}

impl Holders {
    pub fn on(&self, device: DeviceKey) -> &[Holder] {
        let first = self.all.partition_point(|held| held.device < device);
        &self.all[first..self.all.partition_point(|held| held.device <= device)]
    }

    /// Who holds all of a device, if no other holds any.
    pub fn sole(&self, device: DeviceKey) -> Option<OriginId> {
        let [holder] = self.on(device) else {
            return None;
        };
        let allocation = &holder.allocation;
        (allocation.share >= allocation.device.share * 0.999).then_some(holder.origin)
    }

    /// Returns whether any of the owners is new.
    pub fn list(
        &mut self,
        resolution: &Resolution,
        device_key: impl Fn(&DeviceId) -> Option<DeviceKey>,
        owners: &mut Owners,
        now: Moment,
    ) -> bool {
        let mut any_is_new = false;
        self.listed.clear();
        self.all.clear();
        let mut admit = |origin: Origin, job: Option<&Text>, allocation: Option<&Allocation>| {
            let (origin, is_new) = owners.admit(origin, now);
            any_is_new |= is_new;
            self.listed.insert(origin);
            self.all.extend(allocation.and_then(|allocation| {
                Some(Holder {
                    origin,
                    device: device_key(&allocation.device.id)?,
                    allocation: allocation.clone(),
                    job: job.cloned(),
                })
            }));
        };
        for (pod, resolution) in &resolution.pods {
            let unresolved = resolution
                .unresolved
                .keys()
                .map(|(container, _)| (container, None));
            let held = resolution
                .allocations
                .iter()
                .map(|it| (&it.container, Some(it)));
            for (container, allocation) in unresolved.chain(held) {
                let (pod, container) = (pod.clone(), container.clone());
                admit(Origin::Listed { pod, container }, None, allocation);
            }
        }
        for (id, job) in &resolution.jobs {
            let unresolved = (job.unresolved > 0).then_some(None);
            for allocation in job.allocations.iter().map(Some).chain(unresolved) {
                admit(Origin::of_job(id), Some(id), allocation);
            }
        }
        self.all.sort_by_key(|held| (held.device, held.origin));
        owners.release(&self.listed);
        any_is_new
    }

    /// A warning for each device that has come to be held more than once over.
    /// Allocators that hand out fractions may overcommit on purpose. No other does.
    pub fn find_overlaps(&mut self) -> Vec<String> {
        let mut warnings = Vec::new();
        let earlier = std::mem::take(&mut self.overlapping);
        for held in self.all.chunk_by(|a, b| a.device == b.device) {
            let allocations = held.iter().map(|held| &held.allocation);
            let shares = allocations
                .filter(|it| it.sharing != Sharing::Fraction)
                .map(|it| it.share);
            let device = &held[0].allocation.device;
            if shares.sum::<f64>() > device.share * 1.001
                && self.overlapping.insert(held[0].device)
                && !earlier.contains(&held[0].device)
            {
                self.overlaps += 1;
                warnings.push(format!(
                    "{} is given to {} containers or jobs at once, which hold more than all of it. Each has its \
                     full held time. Check for a second device plugin or scheduler, or a finished pod that is still listed",
                    device.id,
                    held.len()
                ));
            }
        }
        warnings
    }
}
