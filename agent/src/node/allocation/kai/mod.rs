//! KAI and Run:ai: a reservation pod holds the GPU for workloads that the kubelet knows nothing of.
//! They share a group label with it, and annotations give each one's part.

mod requests;

use self::requests::{Amount, FRACTION, MEMORY, PER_CONTAINER};
use super::allocator::Allocator;
use super::node::Node;
use super::pod::Pod;
use super::reference::number;
use super::resolution::{Allocation, fit};
use crate::model::{Device, Minor, Sharing};

/// Where the reservation pods are, unless the scheduler is set otherwise.
const NAMESPACES: [&str; 2] = ["kai-resource-reservation", "runai-reservation"];
const GROUP: &str = "runai-gpu-group";
const RESERVES: &str = "run.ai/reserve_for_gpu_index";

pub struct Kai;

impl Allocator for Kai {
    fn keys(&self) -> &'static [&'static str] {
        &[GROUP, RESERVES, FRACTION, MEMORY, PER_CONTAINER]
    }

    fn settle(&self, _node: &Node, pods: &mut [Pod]) {
        let (mut reservations, mut workloads) = (Vec::new(), Vec::new());
        for pod in pods {
            let claims_to_reserve =
                !is_in_usual_namespace(pod) && groups(pod).len() == 1 && names_its_gpu(pod);
            pod.resolution.follows_use |= claims_to_reserve;
            // Any tenant can write the annotation. One that works on its GPU has it for itself.
            match is_in_usual_namespace(pod) || (claims_to_reserve && pod.view.uses.is_empty()) {
                true => reservations.push(pod),
                false => workloads.push(pod),
            }
        }
        // What the workloads ask of each reservation, with each one's position.
        let mut asked: Vec<Vec<(usize, Allocation)>> = vec![Vec::new(); reservations.len()];
        for (position, workload) in workloads.iter_mut().enumerate() {
            for (reservation, allocation) in allocations(workload, &reservations) {
                asked[reservation].push((position, allocation));
            }
        }
        for (reservation, mut asked) in reservations.iter_mut().zip(asked) {
            let allocations = &mut reservation.resolution.allocations;
            reservation.reserved = allocations.iter().map(|it| it.device.id.clone()).collect();
            for allocation in allocations.iter_mut() {
                allocation.is_reservation = true;
            }
            if let Some(reserved) = allocations.first_mut().filter(|_| !asked.is_empty()) {
                // The reservation is billed only for what is left.
                let shares = asked
                    .iter_mut()
                    .map(|(_, allocation)| &mut allocation.share);
                reserved.share = fit(shares, reserved.share);
                reserved.sharing = Sharing::Fraction;
            }
            for (position, allocation) in asked {
                workloads[position].allocate(allocation);
            }
        }
    }
}

fn is_in_usual_namespace(pod: &Pod) -> bool {
    NAMESPACES.contains(&&*pod.view.name.namespace)
}

/// Whether the kubelet gave it one whole GPU, and its annotation names that one.
fn names_its_gpu(pod: &Pod) -> bool {
    let (Some(named), [held]) = (
        pod.annotation(RESERVES).map(str::trim),
        &pod.resolution.allocations[..],
    ) else {
        return false;
    };
    let Device {
        id, index, minor, ..
    } = &*held.device;
    let is_numbered =
        number(named).is_some_and(|it| *index == Some(it) || *minor == Some(Minor(it)));
    held.sharing == Sharing::None && (id.0.eq_ignore_ascii_case(named) || is_numbered)
}

/// The allocations that a workload asks for, each with the position of the reservation behind it.
fn allocations(pod: &mut Pod, reservations: &[&mut Pod]) -> Vec<(usize, Allocation)> {
    // Other schedulers use `gpu-memory` too, so the group label must be there.
    let groups = groups(pod);
    let requests = if groups.is_empty() {
        Vec::new()
    } else {
        requests::of(pod)
    };
    let mut found = Vec::new();
    for (container, amount) in &requests {
        for group in &groups {
            let allocation = reservation_of(pod, group, reservations).and_then(|position| {
                let Allocation {
                    device, resource, ..
                } = reservations[position].resolution.allocations.first()?;
                let (fraction, limit) = match (*amount)? {
                    Amount::Fraction(fraction) => (
                        fraction,
                        device
                            .size()
                            .map(|it| (it as f64 * fraction).round() as u64),
                    ),
                    Amount::Bytes { request, limit } => {
                        (request as f64 / pod.size_of(device)? as f64, Some(limit))
                    }
                };
                Some((
                    position,
                    Allocation::fraction(container, resource, device.clone(), fraction, limit),
                ))
            });
            match allocation {
                Some(allocation) => found.push(allocation),
                None => pod.unresolved(container, &FRACTION.into(), 1),
            }
        }
    }
    // A container can ask in two ways, and its scheduler may heed either. So the larger counts.
    found.sort_by(|a, b| {
        (a.0, &a.1.container)
            .cmp(&(b.0, &b.1.container))
            .then(b.1.share.total_cmp(&a.1.share))
    });
    found.dedup_by(|a, b| (a.0, &a.1.container) == (b.0, &b.1.container));
    found
}

/// A tenant can copy a group's label onto a pod of its own, to have others pay for its GPU. So where
/// several claim a group, it is that of the one in the usual namespace, or else of the one whose GPU the workload uses.
fn reservation_of(workload: &mut Pod, group: &str, reservations: &[&mut Pod]) -> Option<usize> {
    let claiming: Vec<usize> = (0..reservations.len())
        .filter(|it| groups(reservations[*it]).contains(&group))
        .collect();
    if claiming.len() <= 1 {
        return claiming.first().copied();
    }
    workload.resolution.follows_use = true;
    let is_used = |pod: &Pod| {
        let mut held = pod.resolution.allocations.iter();
        held.any(|held| {
            workload
                .view
                .uses
                .iter()
                .any(|it| it.device == held.device.id)
        })
    };
    let first =
        |test: &dyn Fn(&Pod) -> bool| claiming.iter().copied().find(|it| test(reservations[*it]));
    first(&is_in_usual_namespace).or_else(|| first(&is_used))
}

/// A pod has one group for each GPU: `runai-gpu-group=<group>`, or several `runai-gpu-group/<group>`.
fn groups<'a>(pod: &Pod<'a>) -> Vec<&'a str> {
    let labels = pod.view.spec.into_iter().flat_map(|spec| &spec.labels);
    let mut groups: Vec<&str> = labels
        .filter_map(|(key, value)| match key.strip_prefix(GROUP)? {
            "" => Some(&**value),
            rest => rest.strip_prefix('/'),
        })
        .collect();
    groups.sort_unstable();
    groups.dedup();
    groups
}
