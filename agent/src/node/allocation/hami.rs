//! HAMi: the kubelet sees slots, `GPU-<uuid>-<slot>`, and an annotation says which GPU and how much.

use std::sync::Arc;

use super::allocator::Allocator;
use super::guess;
use super::node::Node;
use super::pod::Pod;
use super::reference::{Reference, Unit, is_gpu_uuid, number};
use super::resolution::Allocation;
use super::tokens::Tokens;
use crate::model::{Device, DeviceId, DeviceKind};

const ANNOTATION: &str = "hami.io/vgpu-devices-allocated";
/// JSON that has the UUIDs of the MIG devices made for the pod.
const MIG_ANNOTATION: &str = "hami.io/vgpu-mig-allocations";

pub struct Hami;

impl Allocator for Hami {
    fn read_id(&self, id: &str) -> Option<Reference> {
        Reference::token(id, "-", Unit::Slot)
    }

    fn keys(&self) -> &'static [&'static str] {
        &[ANNOTATION, MIG_ANNOTATION]
    }

    fn settle(&self, node: &Node, pods: &mut [Pod]) {
        for pod in pods {
            place(node, pod, ANNOTATION, |_| 1);
        }
    }
}

/// One device of one container.
#[derive(Debug, PartialEq)]
struct Entry<'a> {
    uuid: &'a str,
    memory: u32,
}

/// Reads `uuid,type,memory,cores:` for each device and `;` for each container, leaving out
/// containers without a device. Dynamic MIG appends `[template-slot]` to the UUID.
fn parse(annotation: &str) -> Option<Vec<Vec<Entry<'_>>>> {
    let mut containers = Vec::new();
    for container in annotation.split(';') {
        let mut entries = Vec::new();
        for device in container
            .split(':')
            .map(str::trim)
            .filter(|device| !device.is_empty())
        {
            let mut fields = device.split(',');
            let (uuid, _model, memory, _cores) = (
                fields.next()?,
                fields.next()?,
                fields.next()?,
                fields.next()?,
            );
            let uuid = uuid.split_once('[').map_or(uuid, |(uuid, _)| uuid);
            if !uuid.is_empty() {
                entries.push(Entry {
                    uuid,
                    memory: number(memory)?,
                });
            }
        }
        if !entries.is_empty() {
            containers.push(entries);
        }
    }
    Some(containers)
}

/// Places a pod's tokens as the annotation `key` says. Its memory is in units of `mebibytes`.
pub fn place(node: &Node, pod: &mut Pod, key: &str, mebibytes: impl Fn(&Device) -> u64) {
    let Some(annotation) = pod.annotation(key).filter(|_| !pod.tokens.is_empty()) else {
        return;
    };
    let allocations = parse(annotation).and_then(|containers| {
        let mut allocations = Vec::new();
        for (position, tokens) in pod.tokens.iter().enumerate() {
            let entries = &containers[entry_of(pod, position, containers.len())?];
            // A pod can edit its own annotations, but it has only one slot for each GPU.
            if entries.len() > tokens.count(Unit::Slot).max(1) as usize {
                return None;
            }
            for entry in entries {
                let device = device_of(node, pod, tokens, entry.uuid, &allocations)?;
                let limit = u64::from(entry.memory)
                    .saturating_mul(mebibytes(&device))
                    .saturating_mul(1 << 20);
                allocations.push(match device.size().filter(|_| limit > 0) {
                    Some(total) => Allocation::fraction(
                        &tokens.container,
                        &tokens.resource,
                        device,
                        limit as f64 / total as f64,
                        Some(limit),
                    ),
                    None => Allocation {
                        memory_limit: Some(limit).filter(|limit| *limit > 0),
                        ..tokens.allocate(node, device, 1)?
                    },
                });
            }
        }
        Some(allocations)
    });
    let Some(allocations) = allocations else {
        // The tokens stay, and are billed as if there were no annotation.
        return pod.malformed(format!("annotation {key}"), annotation);
    };
    pod.tokens.clear();
    for allocation in allocations {
        if allocation.memory_limit.is_some() {
            pod.size_of(&allocation.device);
        }
        // A GPU that is unknown, or whose MIG device is, may be other than it seems.
        let divided = allocation.device.kind == DeviceKind::Divided;
        pod.resolution.uncertain |= divided || node.by_id(&allocation.device.id).is_none();
        pod.resolution.follows_use |= divided || allocation.device.parent.is_some();
        pod.allocate(allocation);
    }
}

/// Which of the annotation's `entries` is for the container with the tokens at `position`. From v2.9
/// init containers have entries too, before the others, but the kubelet lists only sidecars among them.
fn entry_of(pod: &Pod, position: usize, entries: usize) -> Option<usize> {
    let tokens = &pod.tokens[position];
    let specs = pod.view.spec.into_iter().flat_map(|spec| &spec.containers);
    let asking: Vec<_> = specs
        .filter(|spec| {
            tokens
                .batches
                .iter()
                .any(|batch| spec.resources.contains_key(&batch.resource))
        })
        .collect();
    let by_spec = asking
        .iter()
        .position(|spec| spec.name == tokens.container)
        .filter(|_| asking.len() == entries);
    by_spec.or(entries
        .checked_sub(pod.tokens.len())
        .map(|first| first + position))
}

/// The device that an entry names. Under dynamic MIG that is the part which the pod was given, where that can be told.
fn device_of(
    node: &Node,
    pod: &Pod,
    tokens: &Tokens,
    uuid: &str,
    taken: &[Allocation],
) -> Option<Arc<Device>> {
    let id = DeviceId(uuid.into());
    let Some(gpu) = node.by_id(&id) else {
        return is_gpu_uuid(uuid).then(|| Arc::new(Device::gpu(id)));
    };
    let mut parts = guess::used(node, pod, &tokens.container);
    let mut made = node.matching(|part| part.mig().is_some());
    let annotation = pod.annotation(MIG_ANNOTATION).unwrap_or_default();
    made.retain(|part| annotation.contains(&*part.id.0));
    made.sort_by_key(|part| annotation.find(&*part.id.0));
    parts.append(&mut made);
    let free = |part: &Arc<Device>| {
        part.parent.as_ref() == Some(&id)
            && taken
                .iter()
                .all(|allocation| allocation.device.id != part.id)
    };
    Some(parts.into_iter().find(free).unwrap_or(gpu))
}
