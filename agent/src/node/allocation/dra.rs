//! DRA: claims name devices, and several pods can share one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::allocator::Allocator;
use super::claims::{self, Taken};
use super::listing::Claim;
use super::node::Node;
use super::pod::Pod;
use super::reference::{Target, number};
use super::resolution::Allocation;
use crate::model::{ClaimedDevice, Device, DeviceId, Minor, Placement, Sharing, SliceDevice, Text};

pub const DRIVER: &str = "gpu.nvidia.com";
/// The capacity by which NVIDIA's driver limits how many claims a device takes.
const SHARES: &str = "shares";

pub struct Dra;

/// A device, or a stated part of one, and the containers that claim it, by their pod's position.
struct Portion {
    device: Arc<Device>,
    driver: Text,
    /// Of the device, and in bytes.
    fraction: Option<f64>,
    memory: Option<f64>,
    containers: BTreeMap<usize, BTreeSet<Text>>,
}

impl Allocator for Dra {
    fn settle(&self, node: &Node, pods: &mut [Pod]) {
        // All claims on a device that state no part have one portion between them.
        let mut portions: BTreeMap<(DeviceId, Option<claims::Source>), Portion> = BTreeMap::new();
        for (position, pod) in pods.iter_mut().enumerate() {
            for taken in claims::taken(node, pod, DRIVER) {
                let slice = slice_of(node, &taken.claim);
                if slice.is_none() && !is_nvidias(&taken.claim) {
                    pod.other_claims.push((taken.container, taken.claim));
                    continue;
                }
                let driver = slice.map_or(DRIVER.into(), |it| it.driver.clone());
                let devices = find(node, &taken.claim, slice);
                if devices.is_empty() {
                    pod.unresolved(&taken.container, &driver, 1);
                }
                for device in devices {
                    let fraction = fraction(&taken, slice, &device);
                    let source = taken
                        .consumed
                        .as_ref()
                        .filter(|_| fraction.is_some())
                        .map(|it| it.0.clone());
                    let portion = portions
                        .entry((device.id.clone(), source))
                        .or_insert(Portion {
                            device,
                            driver: driver.clone(),
                            fraction,
                            memory: fraction.and(taken.memory()),
                            containers: BTreeMap::new(),
                        });
                    portion
                        .containers
                        .entry(position)
                        .or_default()
                        .insert(taken.container.clone());
                }
            }
        }
        let portions: Vec<Portion> = portions.into_values().collect();
        for on_one in portions.chunk_by(|a, b| a.device.id == b.device.id) {
            // Claims that are large in different capacities can add up to more than the device.
            let stated: f64 = on_one.iter().filter_map(|it| it.fraction).sum();
            let rest = (1.0 - stated).max(0.0);
            for portion in on_one {
                let size = portion.fraction.map_or(rest, |it| it / stated.max(1.0));
                divide(portion, size, pods);
            }
        }
    }
}

/// Each pod has an equal part of a portion, and each of its containers an equal part of that.
fn divide(portion: &Portion, size: f64, pods: &mut [Pod]) {
    let Portion { device, driver, .. } = portion;
    for (position, containers) in &portion.containers {
        let parts = portion.containers.len() * containers.len();
        let fraction = size / parts as f64;
        for container in containers {
            let mut allocation =
                Allocation::of(container, driver, device.clone(), fraction, fraction < 1.0);
            if portion.fraction.is_some_and(|it| it < 1.0) && device.parent.is_none() {
                allocation.sharing = Sharing::Fraction;
                allocation.memory_limit = portion.memory.map(|bytes| bytes as u64);
            }
            pods[*position].allocate(allocation);
        }
    }
}

/// The part of a device that a claim consumes: the larger of its parts of the memory and of the shares, as either
/// can run out. Where it states neither, it is its largest part of any capacity.
fn fraction(taken: &Taken, slice: Option<&SliceDevice>, device: &Device) -> Option<f64> {
    let (_, consumed) = taken.consumed.as_ref()?;
    let capacity = |name: &str| slice?.capacity.get(name).copied();
    let size = capacity(claims::MEMORY).or(device.memory_total.map(|bytes| bytes as f64));
    let part = |amount: Option<f64>, all: Option<f64>| {
        Some(amount? / all?).filter(|it| it.is_finite() && *it > 0.0)
    };
    let others = consumed
        .iter()
        .filter_map(|(name, amount)| part(Some(*amount), capacity(name)));
    let shares = part(consumed.get(SHARES).copied(), capacity(SHARES));
    let scarce = part(taken.memory(), size).into_iter().chain(shares);
    let largest = scarce.reduce(f64::max).or(others.reduce(f64::max));
    Some(largest?.min(1.0))
}

fn is_nvidias(claim: &Claim) -> bool {
    match &*claim.driver {
        "" => {
            claim.cdi_names.is_empty()
                || claim
                    .cdi_names
                    .iter()
                    .any(|name| name.contains("nvidia.com"))
        }
        driver => driver == DRIVER,
    }
}

fn slice_of<'a>(node: &Node<'a>, claim: &Claim) -> Option<&'a SliceDevice> {
    let mut slices = node.slices.iter();
    slices
        .find(|it| (&it.driver, &it.pool, &it.name) == (&claim.driver, &claim.pool, &claim.device))
}

/// The ResourceSlice outranks the name, whose number was an index in early versions of the driver.
fn find(node: &Node, claim: &Claim, slice: Option<&SliceDevice>) -> Vec<Arc<Device>> {
    let uuid = slice
        .and_then(|device| device.uuid.clone())
        .map(Target::Uuid);
    // A GPU that is bound to vfio has lost its UUID, and is known by its address.
    let address = slice
        .and_then(|device| device.pci.clone())
        .map(Target::Function);
    let name = read_name(&claim.device).filter(|_| uuid.is_none());
    let mut found = [uuid, address, name]
        .into_iter()
        .flatten()
        .map(|target| node.find(DRIVER, &target));
    found
        .find(|devices| !devices.is_empty())
        .unwrap_or_default()
}

/// The physical GPU that a claimed device is, or is to be made from.
pub fn physical_gpu<'a>(
    claimed: &ClaimedDevice,
    slices: &[SliceDevice],
    inventory: &'a [Arc<Device>],
) -> Option<&'a Device> {
    let key = (&claimed.driver, &claimed.pool, &claimed.device);
    let slice = slices
        .iter()
        .find(|it| (&it.driver, &it.pool, &it.name) == key);
    let is_it = |gpu: &Device| match (read_name(&claimed.device), slice) {
        (Some(Target::Placed { gpu: minor, .. }), _) => gpu.minor == Some(minor),
        (_, Some(slice)) => {
            slice.uuid.as_ref() == Some(&gpu.id) || (slice.pci.is_some() && slice.pci == gpu.pci)
        }
        _ => false,
    };
    let mut gpus = inventory.iter().map(|it| &**it);
    gpus.find(|gpu| gpu.parent.is_none() && is_it(gpu))
}

/// `gpu-<minor>`, with `-mig-<profile>-<profile id>-<start>` or the older `-mig-<profile id>-<start>-<size>`.
fn read_name(name: &str) -> Option<Target> {
    let name = name.strip_prefix("gpu-")?;
    let Some((minor, instance)) = name.split_once("-mig-") else {
        return Some(Target::Minor(Minor(number(name)?)));
    };
    let fields: Vec<Option<u32>> = instance.split('-').map(number).collect();
    let (profile_id, start) = match fields[..] {
        [Some(profile_id), Some(start), Some(_)] | [None, .., Some(profile_id), Some(start)] => {
            (profile_id, start)
        }
        _ => return None,
    };
    Some(Target::Placed {
        gpu: Minor(number(minor)?),
        placement: Placement { profile_id, start },
    })
}
