//! Whom an account belongs to, as its labels say.

use std::collections::BTreeMap;

use super::{ContainerId, PodUid, Text, Uid};

/// Bytes in a Kubernetes name. A longer one comes from a field that the API server doesn't check, and is no label.
pub const MAX_NAME_LENGTH: usize = 253;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Pod {
        pod: PodIdentity,
        container: Option<Text>,
        /// A job inside the container has an account for its use. What the pod holds is not in it.
        job: Option<Job>,
    },
    Container(ContainerId, ContainerNames, RunBy),
    Slurm(SlurmJob),
    Unit(Text, RunBy),
    Host(RunBy),
    /// What has no known owner.
    Unattributed,
    /// The energy that a GPU draws with nothing to do.
    Idle,
}

impl Owner {
    /// The value of `gpu.owner.kind`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Pod { .. } => "pod",
            Self::Container(..) => "container",
            Self::Slurm(_) => "slurm",
            Self::Unit(..) => "systemd",
            Self::Host(_) => "host",
            Self::Unattributed => "unattributed",
            Self::Idle => "idle",
        }
    }

    /// The owner that takes this one's use when the accounts are at their cap: its namespace or its user.
    pub fn folded(&self) -> Owner {
        match self {
            Self::Pod { pod, .. } => Self::Pod {
                pod: PodIdentity {
                    name: pod.name.as_ref().map(|name| PodName {
                        namespace: name.namespace.clone(),
                        name: Text::default(),
                    }),
                    namespace_labels: pod.namespace_labels.clone(),
                    ..PodIdentity::default()
                },
                container: None,
                job: None,
            },
            Self::Slurm(job) => Self::Slurm(SlurmJob {
                id: Text::default(),
                ..job.clone()
            }),
            Self::Container(_, _, by) | Self::Unit(_, by) | Self::Host(by) => Self::Host(RunBy {
                user: by.user.clone(),
                job: None,
            }),
            Self::Unattributed | Self::Idle => self.clone(),
        }
    }

    /// The namespace or the user, whose accounts count together against the cap.
    pub fn tenant(&self) -> (Option<&Text>, Option<Uid>) {
        let id = |user: &Option<User>| user.as_ref().map(|it| it.id);
        match self {
            Self::Pod { pod, .. } => (pod.name.as_ref().map(|name| &name.namespace), None),
            Self::Slurm(job) => (None, id(&job.user)),
            Self::Container(_, _, by) | Self::Unit(_, by) | Self::Host(by) => (None, id(&by.user)),
            Self::Unattributed | Self::Idle => (None, None),
        }
    }

    pub fn pod(&self) -> Option<&PodIdentity> {
        match self {
            Self::Pod { pod, .. } => Some(pod),
            _ => None,
        }
    }
}

/// Who is behind a container, a unit or the host's other processes, where the cgroup tells.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunBy {
    pub user: Option<User>,
    pub job: Option<Job>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct User {
    pub id: Uid,
    pub name: Option<Text>,
}

/// A scheduler's job, by its ID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Job {
    Slurm(Text),
    /// Of PBS, LSF or HTCondor.
    Batch(Text),
}

/// Without the prolog, only what its cgroup tells is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SlurmJob {
    pub id: Text,
    pub user: Option<User>,
    pub account: Option<Text>,
    pub partition: Option<Text>,
}

/// What Docker or Podman knows of a container.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContainerNames {
    pub name: Option<Text>,
    pub image: Option<Text>,
    /// Compose's.
    pub project: Option<Text>,
}

/// The controller at the top of a pod's owners. A bare pod is its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Workload {
    pub kind: Text,
    pub name: Text,
}

/// What is known of a pod. It has a UID, a name, or both.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodIdentity {
    pub name: Option<PodName>,
    pub uid: Option<PodUid>,
    /// What runs the pod. A CronJob's pod has its Job too.
    pub controllers: BTreeMap<ControllerKind, Text>,
    /// Those of `--pod-labels` that it has.
    pub labels: BTreeMap<Text, Text>,
    pub workload: Option<Workload>,
    /// Those of `--namespace-labels` that its namespace has.
    pub namespace_labels: BTreeMap<Text, Text>,
}

/// The name by which the kubelet knows a pod. A later pod can reuse it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodName {
    pub namespace: Text,
    pub name: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ControllerKind {
    Deployment,
    StatefulSet,
    DaemonSet,
    CronJob,
    Job,
    VirtualMachine,
}

impl ControllerKind {
    /// The label that carries the controller's name.
    pub fn label(self) -> &'static str {
        match self {
            Self::Deployment => "k8s.deployment.name",
            Self::StatefulSet => "k8s.statefulset.name",
            Self::DaemonSet => "k8s.daemonset.name",
            Self::CronJob => "k8s.cronjob.name",
            Self::Job => "k8s.job.name",
            Self::VirtualMachine => "kubevirt.vm.name",
        }
    }
}
