//! What the engine asks of the node. Nothing here changes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::directory::Api;
use super::facts::Node;
use super::gauges::sources;
use super::holders;
use super::occupancy::Occupancy;
use super::owners::OriginId;
use crate::model::{
    AccountKey, AgentRow, AllocationState, Coverage, Device, DeviceId, DeviceKey, HostQuery,
    Moment, NameQuery, Owner, OwnerKey, ProcessId, Source, Tenure, Text,
};

impl Node {
    /// The physical GPUs that are there now.
    pub fn gpus(&self) -> Vec<(DeviceKey, &Device)> {
        let states = self.devices.states.iter();
        let present = states.filter(|(_, it)| it.device.parent.is_none() && it.retired.is_none());
        present.map(|(key, state)| (*key, &*state.device)).collect()
    }

    /// The physical GPU that a device is, or is a part of.
    pub fn gpu_of(&self, device: DeviceKey) -> DeviceKey {
        let parent = self.device(device).and_then(|it| it.parent.as_ref());
        parent.and_then(|id| self.devices.key(id)).unwrap_or(device)
    }

    /// Whether the kubelet and Slurm's folder have been tried.
    pub fn has_asked_allocators(&self) -> bool {
        self.answers.up.is_some() && self.directory.jobs.has_reported()
    }

    /// Whether whoever is not known to hold a device holds none.
    pub fn knows_allocations(&self) -> bool {
        sources(self)
            .iter()
            .all(|(source, is_up)| *is_up || ![Source::Kubelet, Source::Slurm].contains(source))
    }

    /// The origin whose owner pays for another's use of a device.
    pub(crate) fn payer(&self, device: DeviceKey, origin: OriginId) -> OriginId {
        holders::payer(origin, self.holders.on(device), &self.owners)
    }

    /// Since when a job has held a device that the prolog has only now named. Its user has paid for any
    /// work from outside the job meanwhile, so the time begins after that work.
    pub(super) fn waited_since(&self, held: &holders::Holder) -> Option<Moment> {
        let since = *self.directory.jobs.waiting.get(held.job.as_ref()?)?;
        let is_users =
            |origin| origin != held.origin && self.payer(held.device, origin) == held.origin;
        let outside = self.occupancies_on(held.device).filter(|(_, it)| {
            let mut processes = it.processes.keys().filter_map(|id| self.processes.get(*id));
            processes.any(|process| is_users(process.origin))
        });
        outside.filter_map(|(_, it)| it.used).chain([since]).max()
    }

    pub fn device_key(&self, id: &DeviceId) -> Option<DeviceKey> {
        self.devices.key(id)
    }

    pub fn labels(&self, owner: OwnerKey) -> Option<&Arc<Owner>> {
        self.owners.labels(owner)
    }

    pub fn process_name(&self, id: ProcessId) -> Option<&Text> {
        self.processes.get(id).map(|process| &process.name)
    }

    /// Adds the node's own counts to the agent's health.
    pub fn describe(&self, agent: &mut AgentRow) {
        agent.sources = sources(self);
        agent.caps_exceeded +=
            self.refused_processes + self.directory.refused + self.devices.refused;
        agent.allocations_malformed = self.answers.malformed;
        agent.allocations_overlapping = self.holders.overlaps;
    }

    pub fn key_of(&self, owner: &Owner) -> OwnerKey {
        self.owners.key_of(owner)
    }

    pub fn occupancy(&self, key: AccountKey) -> Option<&Occupancy> {
        self.occupancies.all.get(&key)
    }

    pub fn occupancies_on(
        &self,
        device: DeviceKey,
    ) -> impl Iterator<Item = (&AccountKey, &Occupancy)> {
        self.occupancies.all.range(device.accounts())
    }

    /// What each owner holds and does now.
    pub fn tenures(&self, now: Moment) -> impl Iterator<Item = (AccountKey, Tenure)> {
        self.occupancies().map(move |(key, occupancy)| {
            let state = self.devices.states.get(&key.device);
            let tenure = Tenure {
                share: occupancy.share(),
                // The state outlasts the owner by the wait for its last ticks, and that wait isn't counted.
                is_unrequested: occupancy.state == AllocationState::Unrequested
                    && (occupancy.is_using || occupancy.contexts > 0),
                coverage: state.map_or(Coverage::Unmeasured, |it| it.coverage(now)),
            };
            (key, tenure)
        })
    }

    /// Whether some allocation names no known GPU.
    pub fn has_unresolved(&self) -> bool {
        let resolution = &self.answers.resolution;
        resolution.pods.values().any(|it| !it.unresolved.is_empty())
            || resolution.jobs.values().any(|it| it.unresolved > 0)
    }

    /// For each physical GPU, how many owners hold or use it. While the allocators are silent, any may be held.
    pub fn owners_by_gpu(&self) -> BTreeMap<DeviceKey, u64> {
        let mut counts = BTreeMap::from_iter(self.gpus().into_iter().map(|it| (it.0, 0)));
        for (key, occupancy) in self.occupancies().filter(|it| it.0.owner.is_real()) {
            let is_there = occupancy.share() > 0.0
                || (occupancy.is_using && occupancy.state != AllocationState::Exempt);
            *counts.entry(self.gpu_of(key.device)).or_default() += u64::from(is_there);
        }
        let least = u64::from(!self.knows_allocations());
        counts
            .into_iter()
            .map(|(gpu, count)| (gpu, count.max(least)))
            .collect()
    }

    /// Whether a DRA claim waits for the agent to let go of the driver.
    pub fn awaits_rebind(&self) -> bool {
        self.rebinds.is_awaited
    }

    pub fn awaits_names(&self) -> bool {
        self.owners.any_waiting()
    }

    /// Allocations are resolved only once this holds.
    pub fn knows_devices(&self) -> bool {
        self.devices.up.is_some()
    }

    /// Whether each source has been tried, each GPU that can give a window has, and no names are awaited.
    pub fn is_warm(&self) -> bool {
        let tried = self.has_asked_allocators()
            && self.directory.api != Api::Untried
            && !self.directory.details.awaits_answers();
        tried && self.devices.have_been_measured() && !self.awaits_names()
    }

    pub fn name_query(&self, now: Moment) -> NameQuery {
        let mut query = NameQuery {
            asked: now,
            ..self.owners.name_query(&self.directory)
        };
        self.answers.add_to_query(&mut query, &self.directory);
        query
    }

    /// `None` if no user or container waits for its name.
    pub fn host_query(&self, now: Moment) -> Option<HostQuery> {
        let query = self
            .awaits_names()
            .then(|| self.owners.host_query(&self.directory))?;
        (query != HostQuery::default()).then_some(HostQuery {
            asked: now,
            ..query
        })
    }
}
