//! The checks that the labels to export are on something.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc;

use super::verdicts::{Check, Report, patiently};
use crate::commands::cli::SourceArgs;
use crate::model::{ApiReport, Text, Wanted};
use crate::sources::pods::ApiSource;

/// The chosen labels that one object has.
type Labels = BTreeMap<Text, Text>;

pub async fn check_labels(report: &mut Report, sources: &SourceArgs) -> Result<()> {
    let read = async |keys: &[String], of_namespaces| match keys {
        [] => Ok(Vec::new()),
        _ => patiently(read_labels(sources, of_namespaces)).await,
    };
    let pods = read(&sources.pod_labels, false).await;
    let namespaces = read(&sources.namespace_labels, true).await;
    // `label:KEY` reads both, so a key that is exported from both needs to be on only one.
    let objects = [&pods, &namespaces].into_iter().flatten().flatten();
    let found: BTreeSet<Text> = objects.flat_map(Labels::keys).cloned().collect();
    let lost = "the split of this node's bill by that label.";
    if !sources.pod_labels.is_empty() {
        let check = Check {
            name: "pod labels",
            vital: true,
            lost,
            mend: "spell --pod-labels as `kubectl get pods --show-labels` does, or label the pods. A controller's own labels don't count.",
        };
        let keys = &sources.pod_labels;
        report.add(check, pods.and_then(|it| count(keys, &it, &found, "pods")))?;
    }
    if !sources.namespace_labels.is_empty() {
        let check = Check {
            name: "namespace labels",
            // The chart asks for `team` by default, also in a cluster that bills by another label.
            vital: sources.namespace_labels != ["team"] || sources.pod_labels.is_empty(),
            lost,
            mend: "spell --namespace-labels as `kubectl get namespaces --show-labels` does, and let the role list and watch namespaces.",
        };
        let keys = &sources.namespace_labels;
        report.add(
            check,
            namespaces.and_then(|it| count(keys, &it, &found, "namespaces")),
        )?;
    }
    Ok(())
}

/// Those of each pod on this node, or of each namespace that has a pod here.
async fn read_labels(sources: &SourceArgs, of_namespaces: bool) -> Result<Vec<Labels>> {
    let (sender, mut reports) = mpsc::channel(1);
    let api = ApiSource::start(sources.into(), sender);
    let mut next = async || reports.recv().await.context("the watch has ended");
    let pods = loop {
        if let ApiReport::Pods(pods) = next().await? {
            break pods.into_iter();
        }
    };
    if !of_namespaces {
        return Ok(pods.map(|pod| pod.exported_labels).collect());
    }
    let wanted: BTreeSet<_> = pods
        .map(|pod| Wanted::Namespace(pod.name.namespace))
        .collect();
    api.ask(wanted.clone());
    let mut found = BTreeMap::new();
    while found.len() < wanted.len() {
        if let ApiReport::Namespace(name, labels) = next().await? {
            let labels = labels.with_context(|| format!("can't read the namespace {name}"))?;
            found.insert(name, labels);
        }
    }
    Ok(found.into_values().collect())
}

fn count(
    keys: &[String],
    objects: &[Labels],
    found: &BTreeSet<Text>,
    noun: &str,
) -> Result<String> {
    let (total, mut counts, mut absent) = (objects.len(), Vec::new(), Vec::new());
    for key in keys {
        match objects.iter().filter(|it| it.contains_key(&**key)).count() {
            0 if !found.contains(&**key) => absent.push(&**key),
            count => counts.push(format!("{count} have {key}")),
        }
    }
    let absent = absent.join(", or ");
    ensure!(
        absent.is_empty(),
        "none of this node's {total} {noun} has the label {absent}"
    );
    Ok(format!("of {total} {noun}, {}", counts.join(", ")))
}
