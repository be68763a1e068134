//! The labels of devices and owners.

use std::borrow::Cow;
use std::sync::Arc;

use super::{Device, Info, Job, Owner, PodIdentity, Text};

pub type Label = (Cow<'static, str>, Text);

pub const NODE_NAME: &str = "k8s.node.name";
pub const OWNER_KIND: &str = "gpu.owner.kind";
pub const DEVICE_ID: &str = "hw.id";
pub const MODEL: &str = "hw.model";
pub const PARENT: &str = "hw.parent";
pub const MIG_PROFILE: &str = "gpu.mig.profile";
/// How much of a physical GPU an account's device is. Records show this label as a number.
pub const DEVICE_SHARE: &str = "gpu.device.share";
pub const RESERVATION: &str = "gpu.allocation.reservation";
pub const LEDGER_ID: &str = "gpu.ledger.id";
pub const NAMESPACE: &str = "k8s.namespace.name";
pub const POD_NAME: &str = "k8s.pod.name";
pub const POD_UID: &str = "k8s.pod.uid";
pub const CONTAINER_NAME: &str = "k8s.container.name";
pub const CONTAINER_ID: &str = "container.id";
pub const WORKLOAD_KIND: &str = "gpu.workload.kind";
pub const WORKLOAD_NAME: &str = "gpu.workload.name";
/// The name that Docker or Podman has for a container.
pub const RUNTIME_NAME: &str = "container.name";
pub const IMAGE: &str = "container.image.name";
pub const COMPOSE_PROJECT: &str = "container.label.com.docker.compose.project";
pub const USER_ID: &str = "user.id";
pub const USER_NAME: &str = "user.name";
pub const BATCH_JOB: &str = "batch.job.id";
pub const SLURM_ACCOUNT: &str = "slurm.account";
pub const SLURM_PARTITION: &str = "slurm.partition";
pub const RESOURCE: &str = "gpu.resource.name";
pub const SLURM_JOB: &str = "slurm.job.id";
pub const UNIT: &str = "systemd.unit";

pub fn device_labels(device: &Device) -> Vec<Label> {
    known([
        (DEVICE_ID, Some(&device.id.0)),
        (MODEL, device.model.as_ref()),
        (PARENT, device.parent.as_ref().map(|parent| &parent.0)),
        (MIG_PROFILE, device.mig().map(|mig| &mig.profile)),
    ])
    .collect()
}

/// The owner's kind and identity.
pub fn owner_labels(owner: &Owner) -> Vec<Label> {
    let mut labels = vec![(OWNER_KIND.into(), owner.kind().into())];
    let (user, job) = match owner {
        Owner::Pod {
            pod,
            container,
            job,
        } => {
            add_pod(&mut labels, pod, container.as_ref());
            (&None, job)
        }
        Owner::Container(id, names, by) => {
            labels.extend(known([
                (CONTAINER_ID, Some(&id.0)),
                (RUNTIME_NAME, names.name.as_ref()),
                (IMAGE, names.image.as_ref()),
                (COMPOSE_PROJECT, names.project.as_ref()),
            ]));
            (&by.user, &by.job)
        }
        Owner::Slurm(job) => {
            labels.extend(known([
                (SLURM_JOB, Some(&job.id)),
                (SLURM_ACCOUNT, job.account.as_ref()),
                (SLURM_PARTITION, job.partition.as_ref()),
            ]));
            (&job.user, &None)
        }
        Owner::Unit(unit, by) => {
            labels.extend(known([(UNIT, Some(unit))]));
            (&by.user, &by.job)
        }
        Owner::Host(by) => (&by.user, &by.job),
        Owner::Unattributed | Owner::Idle => (&None, &None),
    };
    if let Some(user) = user {
        labels.push((USER_ID.into(), user.id.to_string().into()));
        labels.extend(known([(USER_NAME, user.name.as_ref())]));
    }
    labels.extend(known(job.iter().map(|job| match job {
        Job::Slurm(id) => (SLURM_JOB, Some(id)),
        Job::Batch(id) => (BATCH_JOB, Some(id)),
    })));
    labels
}

fn add_pod(labels: &mut Vec<Label>, pod: &PodIdentity, container: Option<&Text>) {
    let (name, workload) = (pod.name.as_ref(), pod.workload.as_ref());
    labels.extend(known([
        (NAMESPACE, name.map(|name| &name.namespace)),
        (POD_NAME, name.map(|name| &name.name)),
        (POD_UID, pod.uid.as_ref().map(|uid| &uid.0)),
        (CONTAINER_NAME, container),
        (WORKLOAD_KIND, workload.map(|workload| &workload.kind)),
        (WORKLOAD_NAME, workload.map(|workload| &workload.name)),
    ]));
    let controllers = pod.controllers.iter();
    labels.extend(known(
        controllers.map(|(kind, name)| (kind.label(), Some(name))),
    ));
    for (of, chosen) in [("pod", &pod.labels), ("namespace", &pod.namespace_labels)] {
        labels.extend(known(
            chosen
                .iter()
                .map(|(key, value)| (format!("k8s.{of}.label.{key}"), Some(value))),
        ));
    }
}

/// Leaves out empty values too, as Prometheus does.
pub fn known<'a, Key: Into<Cow<'static, str>>>(
    labels: impl IntoIterator<Item = (Key, Option<&'a Text>)>,
) -> impl Iterator<Item = Label> {
    labels.into_iter().filter_map(|(key, value)| {
        let value = value.filter(|value| !value.is_empty())?;
        Some((key.into(), value.clone()))
    })
}

/// All labels of an account's record, or with no `owner` of a GPU's.
pub fn record_labels(
    node: &Text,
    device: &Device,
    owner: Option<&Owner>,
    info: Option<&Info>,
) -> Arc<[Label]> {
    let sharing: Option<Text> = info.map(|info| info.sharing.name().into());
    let resource = info.and_then(|info| info.resource.as_ref());
    let reservation = info.is_some_and(|info| info.is_reservation);
    let reservation: Option<Text> = reservation.then(|| "true".into());
    let share: Option<Text> =
        (owner.is_some() && device.share > 0.0).then(|| device.share.to_string().into());
    known([(NODE_NAME, Some(node))])
        .chain(device_labels(device))
        .chain(owner.into_iter().flat_map(owner_labels))
        .chain(known([
            ("gpu.sharing", sharing.as_ref()),
            (RESOURCE, resource),
            (RESERVATION, reservation.as_ref()),
            (DEVICE_SHARE, share.as_ref()),
        ]))
        .collect()
}

pub fn label<'a>(labels: &'a [Label], key: &str) -> Option<&'a Text> {
    labels
        .iter()
        .find(|label| label.0 == key)
        .map(|(_, value)| value)
}

/// Whether a label is one of [`owner_labels`].
pub fn names_owner(key: &str) -> bool {
    [OWNER_KIND, WORKLOAD_KIND, WORKLOAD_NAME].contains(&key)
        || !(key == NODE_NAME || key.starts_with("hw.") || key.starts_with("gpu."))
}
