//! The agent with a list of capabilities, against what `docs/reference/deploy.md` says of it.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{accounts, store};
use crate::books::{BUSY, SHARE};
use crate::cluster::Cluster;
use crate::hardware::{self, QUARTERS, TENTHS};
use crate::ledger::FOLDER;
use crate::workload::Workload;

pub fn capabilities_with_nvidias_runtime_lose_nothing(cluster: &mut Cluster) -> Result<()> {
    cluster.kube.create(&json!({
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": { "name": "nvidia" },
        "handler": "nvidia",
    }))?;
    // The runtime makes it again, and open to all.
    fs::remove_dir_all(FOLDER)?;
    with_release(
        cluster,
        "--set security.privileged=false,runtimeClassName=nvidia",
        |cluster| {
            cluster.until(|books| books.expect_source("nvml", true))?;
            store::expect_a_private_ledger(cluster)?;
            // It is not root, and older than this agent.
            accounts::a_pod_older_than_the_agent_is_found(cluster)?;
            let sneak = Workload::new("sneak-2", "vision", TENTHS)
                .settling(0.3)
                .unrequested();
            cluster.launch(&[
                ("Pod", sneak),
                (
                    "Job",
                    Workload::new("short", "vision", QUARTERS).brief(0.8, 2),
                ),
            ])?;
            cluster.expect_true_busy_time("short", &[("k8s.job.name", "short")])?;
            let account = [
                ("k8s.pod.name", "sneak-2"),
                ("k8s.pod.label.team", "vision"),
            ];
            cluster.expect_true_busy_time("sneak-2", &account)?;
            cluster
                .books
                .info(&account)?
                .expect_labels(&[("gpu.allocation.state", "unrequested")])?;
            cluster
                .books
                .expect(SHARE, &[("k8s.pod.name", "notebook")], 0.25)?;
            accounts::ps_and_doctor_work_through_kubectl_exec(cluster)?;
            accounts::no_series_names_the_agents_pod(cluster)
        },
    )
}

pub fn capabilities_alone_lose_only_nvml(cluster: &mut Cluster) -> Result<()> {
    with_release(cluster, "--set security.privileged=false", |cluster| {
        let account = [
            ("k8s.pod.name", "notebook"),
            ("hw.id", &hardware::gpus()[QUARTERS.gpu].uuid),
        ];
        cluster.until(|books| books.expect(SHARE, &account, 0.25))?;
        cluster.pass_exports(2)?;
        cluster.books.expect_source("nvml", false)?;
        ensure!(
            cluster.books.select(BUSY, &[]).is_empty(),
            "use is reported without NVML"
        );
        // Only its descriptors show that this process, of another user, holds a device.
        let (elder, rows) = (cluster.identity("elder")?.0, cluster.processes()?);
        let is_holder = |row: &Value| row["k8s.pod.name"] == elder && row["process.pid"].is_u64();
        ensure!(
            rows.iter().any(is_holder),
            "no process of {elder} in {rows:?}"
        );
        Ok(())
    })
}

pub fn with_release(
    cluster: &mut Cluster,
    options: &str,
    test: fn(&mut Cluster) -> Result<()>,
) -> Result<()> {
    let result = cluster.install(options).and_then(|()| {
        cluster.until(|books| {
            books.expect("gpuledger.info", &[("tracker", "fexit")], 1.0)?;
            ["tracker", "kubelet", "kube_api"]
                .iter()
                .try_for_each(|it| books.expect_source(it, true))
        })?;
        test(cluster)
    });
    result.and(cluster.uninstall())
}
