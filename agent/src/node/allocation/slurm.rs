//! Slurm: a job holds whole GPUs, MIG devices, or shards of either.

use std::sync::Arc;

use super::node::Node;
use super::reference::Target;
use super::resolution::{Allocation, JobResolution};
use crate::model::{Device, GpuName, JobGpu, Text};

/// The resources, as `sacct` names them.
pub const GPU: &str = "gres/gpu";
const SHARD: &str = "gres/shard";

pub fn resolve(node: &Node, gpus: &[JobGpu]) -> JobResolution {
    let mut job = JobResolution::default();
    for JobGpu { name, shards } in gpus {
        let Some(device) = find(node, name) else {
            job.unresolved += 1;
            continue;
        };
        if job.allocations.iter().all(|it| it.device.id != device.id) {
            let resource = Text::from(shards.map_or(GPU, |_| SHARD));
            let share = shards.unwrap_or(1.0);
            job.allocations.push(Allocation::of(
                &"".into(),
                &resource,
                device,
                share,
                shards.is_some(),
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
