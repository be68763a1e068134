//! The chart: its mounts, its role, and what it leaves behind.

use anyhow::{Context, Result, ensure};
use aya::programs::loaded_programs;
use serde_json::json;

use crate::cluster::{AGENT, AGENT_LIMIT, Cluster};
use crate::hardware::{self, DRIVER_FOLDER, DRIVER_ROOT, TENTHS};
use crate::process::{eventually, sh, within};
use crate::workload::Workload;

/// Also starts `elder`, a pod that must be there before the agent.
pub fn the_agent_is_ready_on_a_node_without_a_driver(cluster: &mut Cluster) -> Result<()> {
    let elder = Workload::new("elder", "speech", TENTHS).steady(0.2);
    cluster.launch(&[("DaemonSet", elder.without_root())])?;
    eventually(|| {
        ensure!(cluster.sim.ticks("elder") > 0, "elder has not begun");
        Ok(())
    })?;
    cluster.install("")?;
    cluster.until(|books| {
        books.expect("gpuledger.info", &[("tracker", "fexit")], 1.0)?;
        books.expect_source("nvml", false)?;
        ["tracker", "kubelet", "kube_api", "store"]
            .iter()
            .try_for_each(|it| books.expect_source(it, true))
    })
}

/// GPU Operator mounts the driver container's root once the modules are loaded.
pub fn a_driver_that_comes_late_is_found(cluster: &mut Cluster) -> Result<()> {
    mount_operators_driver()?;
    cluster.until(|books| {
        books.expect_source("nvml", true)?;
        let mut gpus = hardware::gpus().into_iter();
        gpus.try_for_each(|gpu| books.one("hw.power", &[("hw.id", &gpu.uuid)]).map(drop))
    })
}

pub fn the_driver_is_found_in_each_platforms_folder(cluster: &mut Cluster) -> Result<()> {
    // Only the driver knows a GPU's model. On a starved machine, `ps` can give up on the driver.
    let find_driver = || {
        let listing = cluster.exec("ps --local -o json --wait 30s")?;
        ensure!(
            listing.contains(r#""hw.model":""#),
            "no driver in {listing}"
        );
        Ok(())
    };
    let try_folders = || {
        let note = cluster.exec("ps --local --wait 30s 2>&1")?;
        ensure!(
            note.contains("No driver answers"),
            "with no driver, ps says: {note}"
        );
        for folder in [
            "/usr/lib/x86_64-linux-gnu",
            "/usr/lib/nvidia/tesla",
            "/usr/local/glibc/lib",
            "/usr/local/glibc/usr/lib",
            "/home/kubernetes/bin/nvidia/lib64",
        ] {
            sh(&format!(
                "mkdir -p {folder} && mount --bind {DRIVER_FOLDER} {folder}"
            ))?;
            let found = within(AGENT_LIMIT, find_driver);
            sh(&format!("umount -l {folder}"))?;
            found.context(folder)?;
        }
        Ok(())
    };
    sh("umount -l /run/nvidia/driver")?;
    let result = try_folders();
    mount_operators_driver().and(result)
}

pub fn mount_operators_driver() -> Result<()> {
    sh(&format!(
        "mkdir -p /run/nvidia/driver && mount --bind {DRIVER_ROOT} /run/nvidia/driver"
    ))
    .map(drop)
}

pub fn the_role_allows_only_what_the_agent_reads(_: &mut Cluster) -> Result<()> {
    let rights = |account| {
        sh(&format!(
            "kubectl auth can-i --list --as system:serviceaccount:gpuledger:{account}"
        ))
    };
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let everyones: Vec<_> = rights("default")?.lines().map(words).collect();
    let mut own: Vec<_> = rights("gpuledger")?.lines().map(words).collect();
    own.retain(|right| !everyones.contains(right));
    own.sort();
    let expected = [
        "deployments.apps [] [] [get]",
        "jobs.batch [] [] [get]",
        "namespaces [] [] [list watch]",
        "nodes [] [] [list watch]",
        "pods [] [] [list watch]",
        "replicasets.apps [] [] [get]",
        "resourceclaims.resource.k8s.io [] [] [get]",
        "resourceslices.resource.k8s.io [] [] [list watch]",
        "statefulsets.apps [] [] [get]",
    ];
    ensure!(own == expected, "the agent may: {own:?}");
    Ok(())
}

/// The API server has GKE's rule, from `node/admission.yaml`.
pub fn only_the_charts_quota_admits_its_priority_class(cluster: &mut Cluster) -> Result<()> {
    let class = &cluster.kube.pod(AGENT, "Running")?["spec"]["priorityClassName"];
    ensure!(class == "system-node-critical", "the agent has {class}");
    let pod = json!({ "spec": { "priorityClassName": class } });
    let answer = sh(&format!(
        "kubectl run other --image none --dry-run=server --overrides '{pod}' 2>&1 || true"
    ))?;
    ensure!(
        answer.contains("insufficient quota"),
        "without a quota: {answer}"
    );
    Ok(())
}

pub fn fargate_and_virtual_nodes_get_no_agent(cluster: &mut Cluster) -> Result<()> {
    // These nodes have no room, so a pod stays unscheduled, and only its affinity says where it belongs.
    const MEANT_FOR: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
        /nodeSelectorTerms/0/matchFields/0/values/0";
    let nodes = [
        ("fargate", "eks.amazonaws.com/compute-type", "fargate"),
        ("virtual", "type", "virtual-kubelet"),
        // It comes last, so its pod shows that the others have been passed over.
        ("machine", "type", "gpu"),
    ];
    for (name, key, value) in nodes {
        let metadata =
            json!({ "name": name, "labels": { "kubernetes.io/os": "linux", key: value } });
        cluster
            .kube
            .create(&json!({ "apiVersion": "v1", "kind": "Node", "metadata": metadata }))?;
    }
    let placed = eventually(|| {
        let pods = cluster.kube.pods(AGENT)?;
        let placed = Vec::from_iter(pods.iter().map(|pod| pod.pointer(MEANT_FOR).cloned()));
        ensure!(
            placed.contains(&Some(json!("machine"))),
            "agents are on {placed:?}"
        );
        Ok(placed)
    });
    sh("kubectl delete node fargate virtual machine")?;
    // The controller would take minutes to remove the pods of a node that has gone.
    eventually(|| {
        sh("kubectl delete pod --all-namespaces --field-selector status.phase=Pending")?;
        for daemon in [AGENT, "app=elder"] {
            ensure!(
                cluster.kube.pods(daemon)?.len() == 1,
                "others of {daemon} remain"
            );
        }
        Ok(())
    })?;
    let placed = placed?;
    ensure!(placed.len() == 2, "agents were on {placed:?}");
    Ok(())
}

pub fn the_plain_manifest_is_accepted(_: &mut Cluster) -> Result<()> {
    sh("kubectl apply --dry-run=server --validate=strict --filename /deploy/kubernetes.yaml")
        .map(drop)
}

pub fn deleting_the_daemonset_leaves_no_ebpf_program(cluster: &mut Cluster) -> Result<()> {
    ensure!(!probes()?.is_empty(), "the agent has loaded no program");
    cluster.uninstall()?;
    eventually(|| {
        let left = probes()?;
        ensure!(left.is_empty(), "still loaded: {left:?}");
        Ok(())
    })
}

/// The loaded programs, but for runc's filter of each container's devices.
fn probes() -> Result<Vec<String>> {
    let programs = loaded_programs().map(|program| {
        let program = program.context("can't list the eBPF programs")?;
        Ok(format!(
            "{:?} {}",
            program.program_type(),
            program.name_as_str().unwrap_or_default()
        ))
    });
    let mut programs = programs.collect::<Result<Vec<_>>>()?;
    programs.retain(|program| {
        !program
            .to_lowercase()
            .replace('_', "")
            .contains("cgroupdevice")
    });
    Ok(programs)
}
