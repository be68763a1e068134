//! The checks of the kubelet, the pods' names and the API server.

use anyhow::{Result, bail, ensure};
use tokio::sync::mpsc;

use super::verdicts::{Check, Report, line, patiently};
use crate::commands::cli::SourceArgs;
use crate::model::ApiReport;
use crate::sources::{kubelet, pods};

pub async fn check_kubernetes(report: &mut Report, sources: &SourceArgs) -> Result<()> {
    let expected = sources.kubelet_socket.is_some()
        || sources.kube_api
        || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty());
    let kubelet = Check {
        name: "kubelet",
        vital: expected,
        lost: "allocations, held time, and whether use was requested. Without Kubernetes there are none.",
        mend: "run as root, and mount the kubelet's pod-resources folder or name its socket in --kubelet-socket.",
    };
    let answer = patiently(kubelet::check(sources)).await;
    let has_pods = answer.as_ref().is_ok_and(|(pods, _)| *pods > 0);
    report.add(kubelet, answer.map(|(_, summary)| summary))?;
    let watched = match sources.kube_api {
        true => Some(patiently(pods::check_api(sources)).await),
        false => None,
    };
    let names = Check {
        name: "pod names",
        vital: has_pods && !matches!(watched, Some(Ok(_))),
        lost: "unless --kube-api works, the names of pods, and so the link between their use and their allocations.",
        mend: "mount the host's /var/log/pods and /var/log/containers under --log-root.",
    };
    report.add(names, pods::check_names(sources, has_pods))?;
    let api = Check {
        name: "API server",
        vital: false,
        lost: "workload names, --pod-labels, allocators' annotations, claims, and the end of finished pods.",
        mend: "let the agent's service account list and watch pods and resourceslices, and check --node-name.",
    };
    let Some(outcome) = watched else {
        return line(
            "off",
            api.name,
            "--kube-api would add workload names, labels, annotations and claims",
        );
    };
    let is_listed = outcome.is_ok();
    report.add(api, outcome)?;
    let labels = Check {
        name: "pod labels",
        vital: true,
        lost: "the split of this node's bill by that label.",
        mend: "spell --pod-labels as `kubectl get pods --show-labels` does, or label the pods. A controller's own labels don't count.",
    };
    match (sources.pod_labels.is_empty(), is_listed) {
        (true, _) => Ok(()),
        (false, true) => report.add(labels, patiently(find_pod_labels(sources)).await),
        (false, false) => line("skip", labels.name, "only the API server knows them"),
    }
}

async fn find_pod_labels(sources: &SourceArgs) -> Result<String> {
    let (sender, mut reports) = mpsc::channel(1);
    let _watch = pods::ApiSource::start(sources.into(), sender);
    let pods = loop {
        match reports.recv().await {
            Some(ApiReport::Pods(pods)) => break pods,
            Some(_) => {}
            None => bail!("can't list pods"),
        }
    };
    let count = |key: &str| {
        let labelled = pods
            .iter()
            .filter(|it| it.exported_labels.contains_key(key));
        labelled.count()
    };
    let keys = || sources.pod_labels.iter();
    let absent: Vec<_> = keys().filter(|key| count(key) == 0).cloned().collect();
    ensure!(
        absent.is_empty(),
        "none of this node's {} pods has the label {}",
        pods.len(),
        absent.join(", or ")
    );
    let counts: Vec<_> = keys()
        .map(|key| format!("{} have {key}", count(key)))
        .collect();
    Ok(format!("of {} pods, {}", pods.len(), counts.join(", ")))
}
