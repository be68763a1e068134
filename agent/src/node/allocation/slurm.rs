//! Slurm: a job holds whole GPUs, MIG devices, shards of either, or a part of a GPU under MPS.

use std::sync::Arc;

use super::node::Node;
use super::reference::Target;
use super::resolution::{Allocation, JobResolution};
use crate::model::{Device, GpuName, JobGpu, Part};

/// The resource, as `sacct` names it.
pub const GPU: &str = "gres/gpu";

pub fn resolve(node: &Node, gpus: &[JobGpu]) -> JobResolution {
    let mut job = JobResolution::default();
    for JobGpu { name, part } in gpus {
        job.uncertain |= matches!(name, GpuName::Index(_));
        let Some(device) = find(node, name) else {
            (job.unresolved, job.uncertain) = (job.unresolved + 1, true);
            continue;
        };
        let (resource, share) = match *part {
            Part::Whole => (GPU, 1.0),
            Part::Shards(share) => ("gres/shard", share),
            Part::Mps(share) => ("gres/mps", share),
        };
        if job.allocations.iter().all(|it| it.device.id != device.id) {
            let is_shared = *part != Part::Whole;
            job.allocations.push(Allocation::of(
                &"".into(),
                &resource.into(),
                device,
                share,
                is_shared,
            ));
        }
    }
    job
}

fn find(node: &Node, name: &GpuName) -> Option<Arc<Device>> {
    let target = match *name {
        GpuName::Uuid(ref id) => Target::Uuid(id.clone()),
        GpuName::Minor(minor) => Target::Minor(minor),
        GpuName::Instance {
            gpu,
            gpu_instance,
            compute_instance,
        } => Target::Instance {
            gpu: Box::new(Target::Minor(gpu)),
            gpu_instance,
            compute_instance: Some(compute_instance),
        },
        GpuName::Index(index) => {
            return node
                .matching(|it| it.parent.is_none() && it.index == Some(index))
                .pop();
        }
        GpuName::Unknown => return None,
    };
    node.find(GPU, &target).pop()
}
