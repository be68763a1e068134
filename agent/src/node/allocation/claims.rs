//! Which DRA devices a pod has: by its ResourceClaims where they can be read, and else by the kubelet's list.

use std::collections::BTreeMap;

use super::listing::Claim;
use super::node::Node;
use super::pod::Pod;
use crate::model::{ClaimedDevice, PodClaim, Text};

/// The name of that capacity in NVIDIA's driver and in HAMi's.
pub const MEMORY: &str = "memory";

/// A ResourceClaim's namespace and name, and a place in its list of devices. Pods that share the claim share that device's part.
pub type Source = (Text, Text, usize);

/// One device of one container.
pub struct Taken<'a> {
    pub container: Text,
    pub claim: Claim,
    pub consumed: Option<(Source, &'a BTreeMap<Text, f64>)>,
}

impl Taken<'_> {
    pub fn memory(&self) -> Option<f64> {
        self.consumed.as_ref()?.1.get(MEMORY).copied()
    }
}

/// Leaves out a monitor's access. Claims that can be seen in no way are noted as unresolved, under `driver`.
pub fn taken<'a>(node: &Node<'a>, pod: &mut Pod, driver: &str) -> Vec<Taken<'a>> {
    let (mut taken, mut read, mut unread) = (Vec::new(), Vec::<Claim>::new(), 0);
    let claims = pod.view.spec.map_or(&[][..], |spec| &spec.claims);
    for claim in claims {
        let (name, devices) = match claim
            .name
            .as_ref()
            .map(|name| (name, node.claims.get(name)))
        {
            Some((name, Some(Some(devices)))) => (name, devices),
            // The answer is on its way. It may say that the pod holds nothing.
            Some((_, None)) => {
                pod.resolution.uncertain = true;
                return Vec::new();
            }
            _ => {
                unread += 1;
                continue;
            }
        };
        for (place, device) in devices.iter().enumerate() {
            let as_listed = Claim {
                driver: device.driver.clone(),
                pool: device.pool.clone(),
                device: device.device.clone(),
                cdi_names: Vec::new(),
            };
            // A monitor did ask for the device, so it is never accused.
            pod.resolution.uncertain |= device.is_admin;
            let containers = containers(pod, claim, device)
                .into_iter()
                .filter(|_| !device.is_admin);
            taken.extend(containers.map(|container| Taken {
                container,
                claim: as_listed.clone(),
                consumed: Some((
                    (name.namespace.clone(), name.name.clone(), place),
                    &device.consumed,
                )),
            }));
            read.push(as_listed);
        }
    }
    let is_read = |claim: &Claim| match &*claim.driver {
        "" => unread == 0 && !claims.is_empty(),
        _ => read.iter().any(|it| {
            (&it.driver, &it.pool, &it.device) == (&claim.driver, &claim.pool, &claim.device)
        }),
    };
    let listed = &pod.view.listed.containers;
    for container in listed {
        taken.extend(
            container
                .claims
                .iter()
                .filter(|it| !is_read(it))
                .map(|claim| Taken {
                    container: container.name.clone(),
                    claim: claim.clone(),
                    consumed: None,
                }),
        );
    }
    // Up to Kubernetes 1.33 the kubelet hides claims, and any of them may be for a GPU.
    if let Some(first) = listed.first()
        && unread > 0
        && listed.iter().all(|it| it.claims.is_empty())
    {
        pod.unresolved(&first.name, &driver.into(), unread);
    }
    taken
}

/// The running containers that have a device. Where none has, the pod holds it all the same: as the
/// init container that had it, or else as its first.
fn containers(pod: &Pod, claim: &PodClaim, device: &ClaimedDevice) -> Vec<Text> {
    let asking = claim.containers.iter();
    let asking =
        asking.filter(|(_, request)| request.as_ref().is_none_or(|it| *it == device.request));
    let (running, others): (Vec<Text>, Vec<Text>) = asking
        .map(|it| it.0.clone())
        .partition(|it| pod.is_listed(it));
    if !running.is_empty() {
        return running;
    }
    let first = pod.view.listed.containers.first().map(|it| it.name.clone());
    others.into_iter().chain(first).take(1).collect()
}
