//! A device plugin's GPU that only an init container asked for. The kubelet keeps it for the pod's
//! whole life, and doesn't list it. The spec says how many there are, but not which.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::allocator::Allocator;
use super::guess;
use super::node::Node;
use super::pod::Pod;
use super::reference::{Reference, Unit};
use super::resolution::Allocation;
use crate::model::{Device, Text};

pub struct InitContainers;

impl Allocator for InitContainers {
    fn settle(&self, node: &Node, pods: &mut [Pod]) {
        for resource in node.advertised.keys() {
            let mut asking: Vec<_> = (0..pods.len())
                .filter_map(|it| Some((it, unlisted(&pods[it], resource)?)))
                .collect();
            // Use tells which GPU a pod has, so those who have only a guess choose last.
            asking.sort_by_key(|(position, _)| pods[*position].view.uses.is_empty());
            let mut free = if asking.is_empty() {
                Vec::new()
            } else {
                free(node, pods, resource)
            };
            for (position, (container, count)) in asking {
                place(
                    node,
                    &mut pods[position],
                    (&container, resource),
                    count,
                    &mut free,
                );
            }
        }
    }
}

/// How many IDs of a resource a pod has beyond those that are listed, and the init container that asked for them.
/// Later containers take over an init container's IDs, so only the excess counts.
fn unlisted(pod: &Pod, resource: &Text) -> Option<(Text, u32)> {
    let (mut running, mut most) = (0_u32, None::<(u32, &Text)>);
    for container in &pod.view.spec?.containers {
        let count = container.resources.get(resource).copied().unwrap_or(0);
        match container.init && !pod.is_listed(&container.name) {
            true if count > 0 => {
                most = most.max(Some((running.saturating_add(count), &container.name)))
            }
            true => {}
            false => running = running.saturating_add(count),
        }
    }
    let (most, container) = most?;
    (most > running).then(|| (container.clone(), most - running))
}

/// The IDs of one device that no listed container has.
struct Free {
    device: Arc<Device>,
    ids: u32,
    offered: u32,
}

fn free(node: &Node, pods: &[Pod], resource: &Text) -> Vec<Free> {
    let mut held: BTreeMap<&Reference, u32> = BTreeMap::new();
    let listed = pods.iter().flat_map(|pod| pod.view.listed.resources());
    for (reference, count) in listed
        .filter(|it| it.0 == resource)
        .flat_map(|it| &it.1.counts)
    {
        *held.entry(reference).or_default() += count.ids;
    }
    let advertised = node
        .advertised
        .get(resource)
        .into_iter()
        .flat_map(|tally| &tally.counts);
    let devices = advertised.filter(|(it, _)| matches!(it.unit, Unit::Whole | Unit::Replica));
    let free = devices.filter_map(|(reference, count)| {
        Some(Free {
            device: node.find(resource, &reference.target).pop()?,
            ids: count
                .ids
                .saturating_sub(held.get(reference).copied().unwrap_or(0)),
            offered: count.ids,
        })
    });
    free.collect()
}

fn place(
    node: &Node,
    pod: &mut Pod,
    (container, resource): (&Text, &Text),
    mut count: u32,
    free: &mut [Free],
) {
    let used = guess::used(node, pod, container);
    free.sort_by_key(|it| (!used.contains(&it.device), it.device.id.clone()));
    for Free {
        device,
        ids,
        offered,
    } in free.iter_mut().filter(|it| it.ids > 0)
    {
        let taken = count.min(*ids);
        if taken == 0 {
            break;
        }
        (count, *ids) = (count - taken, *ids - taken);
        let fraction = f64::from(taken) / f64::from(*offered);
        pod.allocate(Allocation::of(
            container,
            resource,
            device.clone(),
            fraction,
            *offered > 1,
        ));
        (pod.resolution.uncertain, pod.resolution.follows_use) = (true, true);
    }
}
