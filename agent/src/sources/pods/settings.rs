//! Where pods' names are looked for.

use std::path::PathBuf;

use crate::model::Text;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The folder that holds the kubelet's `pods` and `containers`.
    pub log_root: PathBuf,
    pub sys_root: PathBuf,
    /// This node's name in Kubernetes.
    pub node: Text,
    /// The keys of the pod labels that become part of an owner.
    pub labels: Vec<String>,
    pub namespace_labels: Vec<String>,
    pub node_labels: Vec<String>,
    /// Whether to watch for GPU Operator's pauses.
    pub heeds_operator: bool,
}
