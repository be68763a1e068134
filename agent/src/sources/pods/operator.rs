//! Sees GPU Operator pause its own clients on this node.
//!
//! Before it replaces the driver or the MIG layout, it rewrites the node's `nvidia.com/gpu.deploy.*` labels
//! to `paused-for-driver-upgrade` or `paused-for-mig-change`, and waits until no process holds the
//! driver. Which of those labels a node has depends on the operator's mode, so any one counts.

use std::time::SystemTime;

use kube::Client;

use super::metadata::Bare;
use super::watch::{Change, Watch};
use crate::model::Pause;

/// No real pause sets this label alone, and GPU Operator up to 25.3 can leave it paused for good.
const STICKY_LABEL: &str = "nvidia.com/gpu.deploy.nvsm";

/// The pause that the node is in now.
pub async fn read(client: Client, node: &str) -> anyhow::Result<Option<Pause>> {
    match Watch::of_one(client, "/api/v1/nodes", node).next().await? {
        Change::Listed(nodes) => Ok(nodes.iter().find_map(pause)),
        _ => anyhow::bail!("the API server gave no list of nodes"),
    }
}

pub fn pause(node: &Bare) -> Option<Pause> {
    let labels = node.metadata.labels.iter().flatten();
    let paused = labels.filter(|(key, value)| {
        key.starts_with("nvidia.com/gpu.deploy.")
            && &***key != STICKY_LABEL
            && value.contains("paused-for-")
    });
    let now = SystemTime::now();
    let pauses = paused.map(|(key, value)| Pause {
        cause: format!("the node's label {key} is {value}"),
        age: (node
            .metadata
            .label_set_by(key)
            .and_then(|it| now.duration_since(it).ok()))
        .unwrap_or_default(),
    });
    pauses.min_by_key(|pause| pause.age)
}
