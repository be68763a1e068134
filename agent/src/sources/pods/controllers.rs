//! What a pod itself tells of the controllers above it, and where the API server has those.

use std::collections::BTreeMap;

use super::metadata::{OwnerReference, Strings};
use crate::model::name::cut;
use crate::model::{Controller, ControllerKind, MAX_NAME_LENGTH, Text, Workload};

/// Controllers that run their pods through a Job or a StatefulSet, and the label that they put on those pods.
const MARKS: [(&str, &str, &str); 3] = [
    ("Job", "jobset.sigs.k8s.io/jobset-name", "JobSet"),
    ("StatefulSet", "notebook-name", "Notebook"),
    (
        "StatefulSet",
        "leaderworkerset.sigs.k8s.io/name",
        "LeaderWorkerSet",
    ),
];

/// The workload of a pod whose controller can't be read. `known` is from [`controllers`].
pub fn guess(
    controller: &Controller,
    known: &BTreeMap<ControllerKind, Text>,
    labels: &Strings,
) -> Workload {
    let marked = MARKS.iter().find_map(|(through, key, kind)| {
        let name = labels
            .get(*key)
            .filter(|it| !it.is_empty() && **through == *controller.kind)?;
        Some((*kind, name))
    });
    let above = || match &*controller.kind {
        "ReplicaSet" => Some(("Deployment", known.get(&ControllerKind::Deployment)?)),
        "Job" => Some(("CronJob", known.get(&ControllerKind::CronJob)?)),
        _ => None,
    };
    marked
        .or_else(above)
        .map_or(controller.workload(), |(kind, name)| Workload {
            kind: kind.into(),
            name: cut(name),
        })
}

/// The collection that has a controller. `None` unless its words are fit for a URL: whoever makes a pod writes them.
pub fn path(controller: &Controller) -> Option<String> {
    let Controller {
        api_version,
        kind,
        namespace,
        name,
        ..
    } = controller;
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
    };
    let (root, words) = match api_version.split_once('/') {
        Some((group, version)) => ("apis", [group, version]),
        None => ("api", [&**api_version; 2]),
    };
    // Kubernetes' own rule for a kind's plural. A kind that has another is not found, and so taken for the top.
    let kind = kind.to_ascii_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    let is_safe = words
        .into_iter()
        .chain([&*kind, namespace, name])
        .all(is_word);
    is_safe.then(|| format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"))
}

/// A ReplicaSet is `<deployment>-<template hash>` and a CronJob's Job `<cronjob>-<minutes since 1970>`,
/// so neither needs a watch of its own.
pub fn controllers(
    owners: &[OwnerReference],
    labels: &Strings,
    annotations: &Strings,
) -> BTreeMap<ControllerKind, Text> {
    let mut controllers = BTreeMap::new();
    if let Some(vm) = annotations.get("kubevirt.io/domain") {
        controllers.insert(ControllerKind::VirtualMachine, vm.clone());
    }
    for owner in owners {
        let (stem, suffix) = owner.name.rsplit_once('-').unwrap_or_default();
        let (kind, name) = match &*owner.kind {
            "ReplicaSet"
                if labels
                    .get("pod-template-hash")
                    .is_some_and(|hash| **hash == *suffix) =>
            {
                (ControllerKind::Deployment, stem.into())
            }
            "StatefulSet" => (ControllerKind::StatefulSet, owner.name.clone()),
            "DaemonSet" => (ControllerKind::DaemonSet, owner.name.clone()),
            "VirtualMachineInstance" => (ControllerKind::VirtualMachine, owner.name.clone()),
            "Job" => (ControllerKind::Job, owner.name.clone()),
            _ => continue,
        };
        controllers.insert(kind, name);
    }
    controllers.retain(|_, name| (1..=MAX_NAME_LENGTH).contains(&name.len()));
    if let Some(cron_job) = controllers
        .get(&ControllerKind::Job)
        .and_then(|job| cron_job_of(job))
    {
        controllers.insert(ControllerKind::CronJob, cron_job);
    }
    controllers
}

fn cron_job_of(job: &str) -> Option<Text> {
    // The years 2017 to 2084. A date such as 20261225 is below them, and a time in seconds above.
    const MINUTES: std::ops::Range<u32> = 25_000_000..60_000_000;
    let (name, minutes) = job.rsplit_once('-')?;
    let is_time = minutes.parse().is_ok_and(|it| MINUTES.contains(&it));
    (is_time && !name.is_empty()).then(|| name.into())
}
