//! What the log directories, the cgroup tree and the API server say of pods.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use super::{
    ContainerId, ControllerKind, DeviceId, Moment, Pause, PciAddress, PodName, PodUid, Text,
    Workload,
};

/// What the ledger wants to know from the node's folders.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NameQuery {
    /// It covers the owners that had come by then.
    pub asked: Moment,
    /// Pods that lack a name.
    pub uids: BTreeSet<PodUid>,
    /// Names whose newest pod is wanted.
    pub names: BTreeSet<PodName>,
    /// Containers that lack a name, each with its pod where the cgroup gave one.
    pub containers: BTreeMap<ContainerId, Option<PodUid>>,
    /// Pods whose cgroups should be found and watched, so that their going is noticed.
    pub cgroups: BTreeSet<PodUid>,
    /// The same by name, for pods whose UIDs only this look-up will tell.
    pub holders: BTreeSet<PodName>,
}

/// The answer to a [`NameQuery`]. It may leave out what an earlier one said.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Names {
    /// As in the query.
    pub asked: Moment,
    pub pods: Vec<LoggedPod>,
    pub containers: Vec<LoggedContainer>,
    /// Pods whose cgroup has been seen, and whether it is still there.
    pub cgroups: Vec<(PodUid, bool)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoggedPod {
    pub uid: PodUid,
    pub name: PodName,
    pub created: SystemTime,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoggedContainer {
    pub id: ContainerId,
    pub pod: PodName,
    pub name: Text,
}

/// What the node wants from the API server, beyond its pods and ResourceSlices.
pub type ApiQuery = BTreeSet<Wanted>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wanted {
    Workload(Controller),
    Namespace(Text),
    Claim(ClaimName),
}

/// An object that owns a pod, or owns another controller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Controller {
    pub api_version: Text,
    pub kind: Text,
    pub namespace: Text,
    pub name: Text,
    pub uid: Text,
}

impl Controller {
    /// The workload, if this is at its top.
    pub fn workload(&self) -> Workload {
        Workload {
            kind: self.kind.clone(),
            name: self.name.clone(),
        }
    }
}

/// A ResourceClaim as one pod has it. For the next pod it may be allocated anew.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimName {
    pub pod: PodUid,
    pub namespace: Text,
    pub name: Text,
}

/// One device that a claim was allocated.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimedDevice {
    /// Which of the claim's requests it answers.
    pub request: Text,
    pub driver: Text,
    pub pool: Text,
    pub device: Text,
    /// Whether this is a monitor's access to a device that others may hold.
    pub is_admin: bool,
    /// What it takes of a device that several claims share, by the capacity's name.
    pub consumed: BTreeMap<Text, f64>,
}

/// One report from the API server. An answer to an [`ApiQuery`] is `None` if it can't be had now.
#[derive(Clone, Debug, PartialEq)]
pub enum ApiReport {
    /// All of this node's pods: any other has been deleted.
    Pods(Vec<ApiPod>),
    Changed(Box<ApiPod>),
    Deleted(PodUid),
    /// The GPUs in all of this node's ResourceSlices.
    Slices(Vec<SliceDevice>),
    /// What is at the top of this controller's owners.
    Workload(Controller, Option<Workload>),
    /// A namespace's labels, of those that `--namespace-labels` lists.
    Namespace(Text, Option<BTreeMap<Text, Text>>),
    Claim(ClaimName, Option<Vec<ClaimedDevice>>),
    /// Whether GPU Operator has paused its clients on this node, and needs the driver to be let go.
    OperatorPause(Option<Pause>),
    /// Those of the node's labels that `--node-labels` lists, as records name them.
    NodeLabels(Vec<super::Label>),
    Up(bool),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ApiPod {
    /// As the cgroup has it: a static pod's is its hash, not its mirror's UID.
    pub uid: PodUid,
    pub name: PodName,
    pub created: SystemTime,
    /// Whether this only mirrors a static pod, which runs on when the mirror is deleted.
    pub mirror: bool,
    pub finished: bool,
    pub controllers: BTreeMap<ControllerKind, Text>,
    /// The one that made it, and its workload as far as the pod itself tells.
    pub controller: Option<Controller>,
    pub workload: Workload,
    /// Those that `--pod-labels` lists.
    pub exported_labels: BTreeMap<Text, Text>,
    pub spec: PodSpec,
    pub container_ids: Vec<(ContainerId, Text)>,
}

/// The part of a pod that allocators read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodSpec {
    /// Only the labels and annotations that some allocator asks for.
    pub labels: BTreeMap<Text, Text>,
    pub annotations: BTreeMap<Text, Text>,
    /// Init containers first.
    pub containers: Vec<ContainerSpec>,
    pub claims: Vec<PodClaim>,
}

/// One of a pod's DRA claims.
#[derive(Clone, Debug, PartialEq)]
pub struct PodClaim {
    /// `None` until its ResourceClaim has been made.
    pub name: Option<ClaimName>,
    /// The containers that use it, each with the one request that it takes, or `None` for all.
    pub containers: Vec<(Text, Option<Text>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerSpec {
    pub name: Text,
    pub init: bool,
    /// How many it asks for of each extended resource.
    pub resources: BTreeMap<Text, u32>,
}

/// A GPU that a DRA driver publishes.
#[derive(Clone, Debug, PartialEq)]
pub struct SliceDevice {
    pub driver: Text,
    pub pool: Text,
    pub name: Text,
    pub uuid: Option<DeviceId>,
    pub pci: Option<PciAddress>,
    pub capacity: BTreeMap<Text, f64>,
}
