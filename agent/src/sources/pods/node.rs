//! Follows this node's own object, for its chosen labels and for GPU Operator's pauses.

use kube::Client;
use tokio::sync::mpsc::Sender;
use tracing::warn;

use super::metadata::Bare;
use super::operator::pause;
use super::settings::Settings;
use super::watch::{Change, Watch};
use crate::model::name::cut;
use crate::model::{ApiReport, NODE_LABEL};

/// Reports each change. While the API server is away, the last report stands.
pub async fn follow(client: Client, settings: &Settings, reports: &Sender<ApiReport>) {
    let mut watch = Watch::<Bare>::of_one(client, "/api/v1/nodes", &settings.node);
    let (mut was_paused, mut has_warned, mut known) = (false, false, None);
    loop {
        let node = match watch.next().await {
            Ok(Change::Listed(mut nodes)) => nodes.pop(),
            Ok(Change::Applied(node)) => Some(node),
            Ok(Change::Deleted(_) | Change::Resumed) => continue,
            Err(error) => {
                if error.http_status() == Some(403) && !std::mem::replace(&mut has_warned, true) {
                    warn!(
                        "may not watch this node, so records lack its labels, and the agent would block GPU Operator's driver upgrades \
                         and MIG changes. Let the role list and watch nodes, or set --ignore-gpu-operator and no --node-labels"
                    );
                }
                continue;
            }
        };
        let pause = node
            .as_ref()
            .and_then(pause)
            .filter(|_| settings.heeds_operator);
        if std::mem::replace(&mut was_paused, pause.is_some()) != pause.is_some() {
            reports.send(ApiReport::OperatorPause(pause)).await.ok();
        }
        let Some(node) = node else { continue };
        let all = node.metadata.labels.iter().flatten();
        let chosen = all.filter(|(key, value)| {
            !value.is_empty() && settings.node_labels.iter().any(|it| **it == ***key)
        });
        let labels = Vec::from_iter(
            chosen.map(|(key, value)| (format!("{NODE_LABEL}{key}").into(), cut(value))),
        );
        if known.replace(labels.clone()).as_ref() != Some(&labels) {
            reports.send(ApiReport::NodeLabels(labels)).await.ok();
        }
    }
}
