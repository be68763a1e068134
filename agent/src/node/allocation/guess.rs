//! Which device tokens stand for, where no annotation gives its UUID.

use std::sync::Arc;

use super::node::Node;
use super::pod::Pod;
use super::reference::{Unit, number};
use crate::model::{Device, Minor, Text};

/// The devices that a container has been seen to use, in the order in which it began.
pub fn used(node: &Node, pod: &Pod, container: &Text) -> Vec<Arc<Device>> {
    let uses = pod
        .view
        .uses
        .iter()
        .filter(|seen| seen.container.as_ref().is_none_or(|name| name == container));
    uses.filter_map(|seen| node.by_id(&seen.device)).collect()
}

/// Places the tokens that no annotation did: on what the container uses, else on what the IDs name.
pub fn place_tokens(node: &Node, pod: &mut Pod) {
    for tokens in std::mem::take(&mut pod.tokens) {
        pod.resolution.uncertain = true;
        pod.resolution.follows_use = true;
        let mut named: Vec<Arc<Device>> = tokens
            .of_unit(Unit::Slot)
            .flat_map(|batch| std::iter::repeat_n(batch.device.clone(), batch.count as usize))
            .collect();
        if named.is_empty() {
            let most = tokens
                .batches
                .iter()
                .max_by_key(|batch| (batch.unit == Unit::Memory, batch.count));
            named.extend(most.map(|batch| batch.device.clone()));
        }
        // Each slot is one GPU. Each GPU in use takes a slot, its own if an ID names it.
        let mut placed = used(node, pod, &tokens.container);
        placed.dedup_by(|a, b| a.id == b.id);
        placed.truncate(named.len());
        for device in &placed {
            let own = named.iter().position(|other| other.id == device.id);
            let spare = || {
                named
                    .iter()
                    .position(|other| placed.iter().all(|used| used.id != other.id))
            };
            named.remove(own.or_else(spare).unwrap_or(0));
        }
        placed.append(&mut named);
        placed.sort_by(|a, b| a.id.cmp(&b.id));
        for slots in placed.chunk_by(|a, b| a.id == b.id) {
            let count = u32::try_from(slots.len()).unwrap_or(u32::MAX);
            if let Some(allocation) = tokens.allocate(node, slots[0].clone(), count) {
                pod.allocate(allocation);
            }
        }
    }
}

/// Places a pod's tokens on the GPU that the annotation `key` numbers. The number may be an index or a
/// minor. Where those are different GPUs, use decides, else the index.
pub fn place_by_number(node: &Node, pod: &mut Pod, key: &str) {
    let Some(annotation) = pod.annotation(key).filter(|_| !pod.tokens.is_empty()) else {
        return;
    };
    let Some(number) = number(annotation.trim()) else {
        return pod.malformed(format!("annotation {key}"), annotation);
    };
    let mut candidates = node.matching(|gpu| {
        gpu.parent.is_none() && (gpu.index == Some(number) || gpu.minor == Some(Minor(number)))
    });
    candidates.sort_by_key(|gpu| gpu.index != Some(number));
    let Some(first) = candidates.first() else {
        return;
    };
    pod.resolution.uncertain |= candidates.len() > 1;
    pod.resolution.follows_use |= candidates.len() > 1;
    for tokens in std::mem::take(&mut pod.tokens) {
        let in_use = used(node, pod, &tokens.container)
            .into_iter()
            .find(|gpu| candidates.contains(gpu));
        if let Some(allocation) = tokens.allocate(node, in_use.unwrap_or(first.clone()), 1) {
            pod.allocate(allocation);
        }
    }
}
