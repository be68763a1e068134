//! The labels of devices and owners.

use std::borrow::Cow;

use super::{Device, Text};

pub type Label = (Cow<'static, str>, Text);

pub const NODE_NAME: &str = "k8s.node.name";
pub const CLUSTER_NAME: &str = "k8s.cluster.name";
/// A node label's key follows this.
pub const NODE_LABEL: &str = "k8s.node.label.";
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
pub const SHARING: &str = "gpu.sharing";

/// Two records of one ledger are of the same account if they agree in all these labels.
pub const ACCOUNT: [&str; 11] = [
    DEVICE_ID,
    OWNER_KIND,
    NAMESPACE,
    POD_NAME,
    POD_UID,
    CONTAINER_NAME,
    CONTAINER_ID,
    SLURM_JOB,
    UNIT,
    USER_ID,
    BATCH_JOB,
];

pub fn device_labels(device: &Device) -> Vec<Label> {
    known([
        (DEVICE_ID, Some(&device.id.0)),
        (MODEL, device.model.as_ref()),
        (PARENT, device.parent.as_ref().map(|parent| &parent.0)),
        (MIG_PROFILE, device.mig().map(|mig| &mig.profile)),
    ])
    .collect()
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

pub fn label<'a>(labels: &'a [Label], key: &str) -> Option<&'a Text> {
    labels
        .iter()
        .find(|label| label.0 == key)
        .map(|(_, value)| value)
}

/// Whether a label is one of those that name an owner.
pub fn names_owner(key: &str) -> bool {
    [OWNER_KIND, WORKLOAD_KIND, WORKLOAD_NAME].contains(&key)
        || !(key == NODE_NAME
            || names_site(key)
            || key.starts_with("hw.")
            || key.starts_with("gpu."))
}

/// Whether a label is the cluster's name or a node's label. Only records have those.
pub fn names_site(key: &str) -> bool {
    key == CLUSTER_NAME || key.starts_with(NODE_LABEL)
}
