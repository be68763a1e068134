//! The labels of owners, and of their records.

use std::sync::Arc;

use gpuledger_bill::model::*;
use gpuledger_bill::text::owner_name_in;

use super::{Info, Job, Owner, PodIdentity};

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
            (SHARING, sharing.as_ref()),
            (RESOURCE, resource),
            (RESERVATION, reservation.as_ref()),
            (DEVICE_SHARE, share.as_ref()),
        ]))
        .collect()
}

/// An owner in a few words, as [`owner_name_in`] gives them.
pub fn owner_name(owner: &Owner) -> String {
    owner_name_in(&owner_labels(owner))
}

/// Whose OTLP Resource something belongs to: an owner's labels without its container's name, sorted. The node's has none.
pub type Subject = Vec<Label>;

/// The subject of a row or an event that has these labels.
pub fn subject(mut labels: Vec<Label>) -> Subject {
    let nobody = [Owner::Idle, Owner::Unattributed].map(|owner| owner.kind());
    let is_owned = label(&labels, OWNER_KIND).is_some_and(|kind| !nobody.contains(&&**kind));
    labels.retain(|(key, _)| is_owned && names_owner(key) && key != CONTAINER_NAME);
    labels.sort();
    labels
}
