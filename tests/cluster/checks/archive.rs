//! The archive, as the chart installs it wherever there is a default StorageClass.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::report::expect_true_bill;
use crate::cluster::{AGENT, AGENT_LIMIT, Cluster, text};
use crate::hardware::TENTHS;
use crate::kubernetes::NODE;
use crate::ledger::FOLDER;
use crate::process::{eventually, sh, within};
use crate::workload::Workload;

const ARCHIVE: &str = "app.kubernetes.io/name=gpuledger-archive";
const VOLUME: &str = "/var/lib/volume";

fn expect_bill(cluster: &Cluster) -> Result<()> {
    within(AGENT_LIMIT, || {
        let bill = sh("kubectl gpuledger report --by namespace,workload --strict -o json")?;
        ensure!(!bill.contains("has no archive"), "{bill}");
        expect_true_bill(cluster, &bill, &[("vision-prod", "archived")])
    })
}

fn archive(cluster: &Cluster, restarts: u64) -> Result<Value> {
    eventually(|| {
        let pod = cluster.kube.pod(ARCHIVE, "Running")?;
        let status = &pod["status"]["containerStatuses"][0];
        ensure!(
            status["ready"] == true && status["restartCount"] == restarts,
            "the archive is {status}"
        );
        Ok(pod)
    })
}

pub fn with_a_default_storage_class_the_chart_has_an_archive(cluster: &mut Cluster) -> Result<()> {
    fs::remove_dir_all(FOLDER)?;
    fs::create_dir(VOLUME)?;
    let metadata = json!({"name": "local", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    cluster.kube.create(&json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata, "provisioner": "kubernetes.io/no-provisioner"}))?;
    let node = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}]});
    cluster.kube.create(&json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "local"},
        "spec": {
            "storageClassName": "local", "capacity": {"storage": "20Gi"}, "accessModes": ["ReadWriteOnce"],
            "local": {"path": VOLUME}, "nodeAffinity": {"required": {"nodeSelectorTerms": [node]}},
        },
    }))?;
    // The guest's one node stands for an ordinary one too.
    sh(&format!(
        "kubectl taint node {NODE} nvidia.com/gpu- && kubectl label node {NODE} karpenter.sh/capacity-type=spot"
    ))?;
    cluster.install("")?;
    let pod = json!({"spec": archive(cluster, 0)?["spec"], "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "copy"}});
    fs::write("/run/copy.json", pod.to_string())?;
    sh(
        "kubectl label namespace gpuledger pod-security.kubernetes.io/warn=restricted && \
        kubectl -n gpuledger create --dry-run=server --warnings-as-errors --filename /run/copy.json",
    )?;
    cluster.launch(&[(
        "Pod",
        Workload::new("archived", "vision", TENTHS).settling(0.3),
    )])?;
    cluster.expect_true_busy_time("archived", &[("k8s.pod.name", "archived")])?;
    expect_bill(cluster)
}

pub fn a_tenant_can_read_neither_and_cant_pose_as_the_archive(cluster: &mut Cluster) -> Result<()> {
    let [agent, archive] =
        [AGENT, ARCHIVE].map(|it| text(&cluster.kube.pod(it, "Running")?["status"]["podIP"]));
    let (agent, archive) = (agent?, archive?);
    for (address, path, account, is_admitted) in [
        (&archive, "records", "-n vision-prod default", false),
        (&agent, "records", "-n vision-prod default", false),
        (
            &agent,
            "records/pull",
            "-n vision-prod default --audience gpuledger",
            false,
        ),
        (
            &agent,
            "records/pull",
            "-n gpuledger gpuledger-archive",
            false,
        ),
        (
            &agent,
            "records/pull",
            "-n gpuledger gpuledger-archive --audience gpuledger",
            true,
        ),
    ] {
        let token = sh(&format!("kubectl create token {account}"))?;
        let answer = sh(&format!(
            "kubectl -n vision-prod exec notebook -- wget -S -O /dev/null --header 'Authorization: Bearer {}' http://{address}:9400/{path} 2>&1 || true",
            token.trim()
        ))?;
        ensure!(
            answer.contains(if is_admitted {
                "200 OK"
            } else {
                "403 Forbidden"
            }),
            "{path} with the token of {account}: {answer}"
        );
    }
    Ok(())
}

pub fn nobody_asks_a_tenant_that_poses_as_an_agent_or_the_archive(
    cluster: &mut Cluster,
) -> Result<()> {
    let poses = [
        ("gpuledger", "DaemonSet", 9501),
        ("gpuledger-archive", "Pod", 9502),
    ];
    for (name, kind, port) in poses {
        let mut workload =
            Workload::new(name, "vision", TENTHS).script(format!("exec httpd -f -vv -p {port}"));
        workload.template["metadata"]["labels"]["app.kubernetes.io/name"] = json!(name);
        workload.template["spec"]["containers"][0]["ports"] =
            json!([{"name": "metrics", "containerPort": port}]);
        cluster.launch(&[(kind, workload)])?;
    }
    std::thread::sleep(Duration::from_secs(35));
    let outcome = expect_bill(cluster).and_then(|()| {
        poses.iter().try_for_each(|(name, _, port)| {
            sh(&format!(
                "wget -q -O - http://127.0.0.1:{port}/control || true"
            ))?;
            let log = sh(&format!(
                "kubectl -n vision-prod logs --tail 100 -l app={name}"
            ))?;
            ensure!(
                log.contains("/control") && !log.contains("/records"),
                "{name} was asked: {log}"
            );
            Ok(())
        })
    });
    sh(
        "kubectl -n vision-prod delete --cascade=foreground --grace-period 1 daemonset/gpuledger pod/gpuledger-archive",
    )?;
    outcome
}

pub fn the_bill_outlives_the_agent_its_folder_and_a_kill_of_the_archive(
    cluster: &mut Cluster,
) -> Result<()> {
    let id = text(&archive(cluster, 0)?["status"]["containerStatuses"][0]["containerID"])?;
    sh(&format!(
        "ctr -n k8s.io tasks kill --signal KILL {}",
        id.rsplit('/').next().context("no ID")?
    ))?;
    archive(cluster, 1)?;
    cluster.save_evidence();
    sh("kubectl -n gpuledger delete --cascade=foreground daemonset/gpuledger")?;
    fs::remove_dir_all(FOLDER)?;
    expect_bill(cluster)?;
    let spot = sh("kubectl gpuledger report --by namespace,workload --where spot=true -o json")?;
    expect_true_bill(cluster, &spot, &[("vision-prod", "archived")])
}

pub fn an_uninstall_keeps_the_archives_volume(cluster: &mut Cluster) -> Result<()> {
    sh("helm uninstall gpuledger --namespace gpuledger && kubectl delete storageclass local")?;
    eventually(|| {
        ensure!(
            cluster.kube.pods(ARCHIVE)?.is_empty(),
            "the archive still runs"
        );
        Ok(())
    })?;
    cluster.install("")?;
    let outcome = archive(cluster, 0).and_then(|_| expect_bill(cluster));
    cluster.uninstall()?;
    sh(
        "kubectl -n vision-prod delete pod archived --grace-period 1 && kubectl -n gpuledger delete pvc gpuledger-archive",
    )?;
    outcome
}
