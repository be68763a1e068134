//! Turns what the kubelet lists into shares of devices. Nothing here does I/O.
//!
//! Each allocator is one file that implements [`Allocator`], and one line in [`ALLOCATORS`].

mod aliyun;
mod allocator;
mod claims;
mod dra;
mod gke;
mod guess;
mod hami;
mod init;
mod kai;
mod kubevirt;
mod listing;
mod node;
mod nvidia;
mod plugins;
mod pod;
mod reference;
mod resolution;
mod slurm;
#[cfg(test)]
mod tests;
mod tokens;
mod unreadable;
mod volcano;

pub use dra::DRIVER as DRA_DRIVER;
pub use resolution::{Allocation, Fault, PodResolution, PodView, Resolution, Use};

pub use dra::physical_gpu as dra_device;
pub use listing::{
    Answer, Claim, ListedContainer, ListedPod, Listing, Resources, Tally, readvertise,
};
pub use node::{Claims, Node};
pub use slurm::GPU as SLURM_GPU;

use allocator::Allocator;
use pod::Pod;

use crate::model::RunningJob;

/// The first to read an ID has it, so longer shapes come before the plain UUID.
const ALLOCATORS: &[&dyn Allocator] = &[
    &hami::Hami,
    &volcano::Volcano,
    &aliyun::Aliyun,
    &nvidia::DevicePlugin,
    &gke::Gke,
    &kubevirt::KubeVirt,
    &dra::Dra,
    &kai::Kai,
    &init::InitContainers,
];

impl Tally {
    /// Counts the IDs of one resource, as the allocators read them.
    pub fn of(ids: Vec<&[u8]>) -> Tally {
        Tally::count(ids, |id| ALLOCATORS.iter().find_map(|it| it.read_id(id)))
    }
}

/// Whether some allocator reads this label or annotation.
pub fn reads_key(key: &str) -> bool {
    let mut prefixes = ALLOCATORS.iter().flat_map(|allocator| allocator.keys());
    prefixes.any(|prefix| key.starts_with(prefix))
}

/// Says who holds what.
pub fn resolve<'a>(
    node: &Node,
    pods: impl IntoIterator<Item = PodView<'a>>,
    jobs: impl IntoIterator<Item = &'a RunningJob>,
) -> Resolution {
    let mut pods: Vec<Pod> = pods.into_iter().map(Pod::new).collect();
    plugins::settle(node, &mut pods);
    for allocator in ALLOCATORS {
        allocator.settle(node, &mut pods);
    }
    for pod in &mut pods {
        guess::place_tokens(node, pod);
        pod.fit_into_devices();
        unreadable::settle(node, pod);
    }
    let mut resolution = Resolution::default();
    for pod in pods {
        resolution.reserved.extend(pod.reserved);
        resolution
            .pods
            .insert(pod.view.name.clone(), pod.resolution);
    }
    let known = jobs
        .into_iter()
        .filter_map(|it| Some((it.job.id.clone(), it.gpus.as_ref()?)));
    resolution.jobs = known
        .map(|(id, gpus)| (id, slurm::resolve(node, gpus)))
        .collect();
    resolution
}
