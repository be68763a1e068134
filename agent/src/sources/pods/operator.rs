//! Sees GPU Operator pause its own clients on this node.
//!
//! Before it replaces the driver or the MIG layout, it rewrites the node's `nvidia.com/gpu.deploy.*` labels
//! to `paused-for-driver-upgrade` or `paused-for-mig-change`, and waits until no process holds the
//! driver. Which of those labels a node has depends on the operator's mode, so any one counts.

use kube::Client;
use tokio::sync::mpsc::Sender;
use tracing::warn;

use super::metadata::Bare;
use super::watch::{Change, Watch};
use crate::model::ApiReport;

/// Reports each change. While the API server is away, the last report stands.
pub async fn follow(client: Client, node: &str, reports: &Sender<ApiReport>) {
    let mut watch = Watch::of_one(client, "/api/v1/nodes", node);
    let (mut was_paused, mut has_warned) = (false, false);
    loop {
        let is_paused = match watch.next().await {
            Ok(Change::Listed(nodes)) => nodes.iter().any(is_paused),
            Ok(Change::Applied(node)) => is_paused(&node),
            Ok(Change::Deleted(_) | Change::Resumed) => continue,
            Err(error) => {
                if error.http_status() == Some(403) && !std::mem::replace(&mut has_warned, true) {
                    warn!(
                        "may not watch this node, so the agent would block GPU Operator's driver upgrades and MIG \
                         changes. Let the role list and watch nodes, or set --ignore-gpu-operator"
                    );
                }
                continue;
            }
        };
        if std::mem::replace(&mut was_paused, is_paused) != is_paused {
            reports.send(ApiReport::OperatorPause(is_paused)).await.ok();
        }
    }
}

fn is_paused(node: &Bare) -> bool {
    let mut labels = node.metadata.labels.iter().flatten();
    labels.any(|(key, value)| {
        key.starts_with("nvidia.com/gpu.deploy.") && value.contains("paused-for-")
    })
}
