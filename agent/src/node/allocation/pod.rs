//! The working state from which allocators build one pod's allocations.

use super::listing::Claim;
use super::resolution::{Allocation, Fault, PodResolution, PodView, fit, within_memory};
use super::tokens::{Batch, Tokens};
use crate::model::{Device, DeviceId, Sharing, Text};

/// A pod while allocators work on it.
pub struct Pod<'a> {
    pub view: PodView<'a>,
    pub resolution: PodResolution,
    /// Tokens that no allocator has placed yet, one entry for each container.
    pub tokens: Vec<Tokens>,
    /// The GPUs that it holds for other pods.
    pub reserved: Vec<DeviceId>,
    /// Claims of drivers that publish no NVIDIA GPU, each with its container.
    pub other_claims: Vec<(Text, Claim)>,
}

impl<'a> Pod<'a> {
    pub fn new(view: PodView<'a>) -> Self {
        Pod {
            view,
            resolution: PodResolution::default(),
            tokens: Vec::new(),
            reserved: Vec::new(),
            other_claims: Vec::new(),
        }
    }

    pub fn annotation(&self, key: &str) -> Option<&'a str> {
        self.view.spec?.annotations.get(key).map(AsRef::as_ref)
    }

    /// The kubelet lists the containers that run for the pod's whole life, and no other init container.
    pub fn is_listed(&self, container: &str) -> bool {
        self.view
            .listed
            .containers
            .iter()
            .any(|it| *it.name == *container)
    }

    /// A device's bytes, for turning an annotation into a share. It notes a GPU that NVML reads and has no size for.
    pub fn size_of(&mut self, device: &Device) -> Option<u64> {
        if device.size().is_none() && device.index.is_some() {
            self.resolution.sizeless.insert(device.id.clone());
        }
        device.size()
    }

    /// Adds an allocation, or enlarges the container's earlier one on that device.
    pub fn allocate(&mut self, allocation: Allocation) {
        let allocations = &mut self.resolution.allocations;
        let same = |old: &&mut Allocation| {
            old.container == allocation.container && old.device.id == allocation.device.id
        };
        let Some(old) = allocations.iter_mut().find(same) else {
            return allocations.push(allocation);
        };
        old.share = (old.share + allocation.share).min(old.device.share);
        if old.sharing == Sharing::Fraction {
            let limits = old.memory_limit.zip(allocation.memory_limit);
            old.memory_limit = limits.map(|(a, b)| within_memory(&old.device, a.saturating_add(b)));
        }
        old.resource = old.resource.clone().min(allocation.resource);
    }

    /// Makes the containers' fractions of each device add up to that device at most.
    pub fn fit_into_devices(&mut self) {
        let allocations = self.resolution.allocations.iter_mut();
        let mut fractions: Vec<_> = allocations
            .filter(|it| it.sharing == Sharing::Fraction)
            .collect();
        fractions.sort_by(|a, b| a.device.id.cmp(&b.device.id));
        for on_one in fractions.chunk_by_mut(|a, b| a.device.id == b.device.id) {
            let room = on_one[0].device.share;
            fit(
                on_one.iter_mut().map(|allocation| &mut allocation.share),
                room,
            );
        }
    }

    pub fn add_tokens(&mut self, container: &Text, batch: Batch) {
        match self.tokens.iter_mut().find(|it| it.container == *container) {
            Some(tokens) => tokens.batches.push(batch),
            None => self.tokens.push(Tokens {
                container: container.clone(),
                resource: batch.resource.clone(),
                batches: vec![batch],
            }),
        }
    }

    /// Notes `count` IDs or claims that should name a GPU and don't.
    pub fn unresolved(&mut self, container: &Text, resource: &Text, count: u32) {
        self.resolution.uncertain = true;
        *self
            .resolution
            .unresolved
            .entry((container.clone(), resource.clone()))
            .or_default() += u64::from(count);
    }

    pub fn malformed(&mut self, subject: String, value: &str) {
        let value = value.chars().take(200).collect();
        self.resolution.uncertain = true;
        self.resolution.faults.push(Fault {
            pod: self.view.name.clone(),
            subject,
            value,
        });
    }
}
