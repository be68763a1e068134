//! The checks of the kubelet, the pods' names and the API server.

use anyhow::Result;

use super::labels::check_labels;
use super::pause::check_pause;
use super::verdicts::{Check, Report, line, patiently};
use crate::commands::cli::SourceArgs;
use crate::sources::{kubelet, pods};

pub async fn check_kubernetes(report: &mut Report, sources: &SourceArgs) -> Result<()> {
    let settings = kubelet::Settings::from(sources);
    if !settings.is_expected() {
        return line(
            "off",
            "kubelet",
            "this machine has no Kubernetes, or else --kubelet-socket would name it",
        );
    }
    let kubelet = Check {
        name: "kubelet",
        vital: settings.is_declared,
        lost: "allocations, held time, and whether use was requested.",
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
    if is_listed && !sources.ignore_gpu_operator {
        let pause = patiently(pods::read_pause(sources)).await;
        check_pause(report, "operator's pause", pause.ok().flatten())?;
    }
    if is_listed {
        return check_labels(report, sources).await;
    }
    match sources.pod_labels.is_empty() && sources.namespace_labels.is_empty() {
        true => Ok(()),
        false => line("skip", "labels", "only the API server knows them"),
    }
}
