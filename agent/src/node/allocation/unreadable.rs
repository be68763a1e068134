//! Ways of asking for a GPU that no allocator here can read: another plugin's IDs, another DRA
//! driver's claims, and extended resources that a scheduler hands out by itself.
//!
//! Most such requests are for other hardware, so one is unresolved only once its pod uses a GPU.

use std::collections::BTreeMap;

use super::node::Node;
use super::pod::Pod;
use crate::model::{DeviceId, Text};

/// Words that mark a resource or a driver as other hardware, unless its name has `gpu` too.
const OTHER_HARDWARE: [&str; 12] = [
    "rdma", "sriov", "iov", "hca", "mellanox", "efa", "eni", "kvm", "tun", "vhost", "fuse", "cpu",
];
/// The starts of other names that never give a GPU: the drivers for NICs and for IMEX channels,
/// and the resources in which HAMi takes the size of a slot.
const NO_GPU: [&str; 6] = [
    "dra.net",
    "sriovnetwork",
    "compute-domain.nvidia.com",
    "nvidia.com/gpumem",
    "nvidia.com/gpucores",
    "nvidia.com/priority",
];

/// Call once the pod has all the allocations that can be read.
pub fn settle(node: &Node, pod: &mut Pod) {
    let requests = requests(node, pod);
    if requests.is_empty() {
        return;
    }
    pod.resolution.uncertain = true;
    pod.resolution.follows_use = true;
    if pod.view.uses.iter().any(|it| !holds(node, pod, &it.device)) {
        for ((container, resource), count) in requests {
            pod.unresolved(&container, &resource, count);
        }
    }
}

/// How many of each resource each container asked for, of those that may be GPUs and gave none.
fn requests(node: &Node, pod: &Pod) -> BTreeMap<(Text, Text), u32> {
    let mut requests = BTreeMap::<_, u32>::new();
    let mut note = |container: &Text, resource: &Text, count: u32| {
        let key = (container.clone(), resource.clone());
        if count > 0 && may_be_gpu(resource) && !pod.resolution.unresolved.contains_key(&key) {
            *requests.entry(key).or_default() += count;
        }
    };
    for container in &pod.view.listed.containers {
        for (resource, tally) in &container.resources {
            let unmatched = tally.counts.iter().filter(|(reference, _)| {
                !reference.target.is_gpu() && node.find(resource, &reference.target).is_empty()
            });
            let unmatched: u32 = unmatched.map(|(_, count)| count.ids).sum();
            let unread = tally.unread.as_ref().map_or(0, |(count, _)| *count);
            note(&container.name, resource, unmatched + unread);
        }
    }
    for (container, claim) in &pod.other_claims {
        // An old kubelet gives no driver, only names like `vendor.com/class=device`.
        let class = || Some(claim.cdi_names.first()?.split('=').next()?.into());
        let driver = Some(claim.driver.clone()).filter(|driver| !driver.is_empty());
        if let Some(driver) = driver.or_else(class) {
            note(container, &driver, 1);
        }
    }
    for container in pod.view.spec.iter().flat_map(|spec| &spec.containers) {
        for resource in container.resources.keys() {
            let mut listed = pod.view.listed.containers.iter();
            if !listed.any(|it| it.resources.contains_key(resource)) {
                note(&container.name, resource, 1);
            }
        }
    }
    requests
}

fn may_be_gpu(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    let is_other = !name.contains("gpu") && words.any(|word| OTHER_HARDWARE.contains(&word));
    !is_other && !NO_GPU.iter().any(|start| name.starts_with(start))
}

/// Whether the pod has an allocation on this device, on a part of it, or on its parent.
fn holds(node: &Node, pod: &Pod, device: &DeviceId) -> bool {
    let parent = node.by_id(device).and_then(|device| device.parent.clone());
    let mut held = pod
        .resolution
        .allocations
        .iter()
        .map(|allocation| &allocation.device);
    held.any(|held| {
        held.id == *device
            || held.parent.as_ref() == Some(device)
            || Some(&held.id) == parent.as_ref()
    })
}
