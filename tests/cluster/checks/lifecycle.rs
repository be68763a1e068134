//! Containers that end.

use anyhow::{Result, ensure};

use crate::books::{BUSY, HELD, SHARE};
use crate::cluster::Cluster;
use crate::hardware::TENTHS;
use crate::process::eventually;
use crate::workload::Workload;

pub fn pods_with_short_lives_start(cluster: &mut Cluster) -> Result<()> {
    let brief = |name| Workload::new(name, "vision", TENTHS).brief(0.2, 12);
    cluster.launch(&[
        ("Job", brief("batch")),
        ("Pod", brief("warmup").in_init_container()),
        ("Pod", brief("crasher")),
    ])
}

pub fn a_finished_job_stops_being_billed(cluster: &mut Cluster) -> Result<()> {
    eventually(|| cluster.kube.pod("app=batch", "Succeeded"))?;
    let account = [("k8s.job.name", "batch")];
    cluster.expect_true_busy_time("batch", &account)?;
    cluster.until(|books| books.expect(SHARE, &account, 0.0))?;
    let held = cluster.books.one(HELD, &account)?.last();
    // It ran for 12 s, at a share of a tenth. The kubelet is asked every 5 s.
    ensure!(
        held > 0.7,
        "it was billed for holding only {held} GPU-seconds"
    );
    cluster.pass_exports(4)?;
    cluster.books.expect(HELD, &account, held)?;
    cluster.books.expect_never_accused(&account)
}

pub fn an_init_container_is_billed_and_not_accused(cluster: &mut Cluster) -> Result<()> {
    let account = [("k8s.pod.name", "warmup"), ("k8s.container.name", "setup")];
    cluster.expect_true_busy_time("warmup", &account)?;
    // The kubelet keeps its replica for the pod, and doesn't list it.
    cluster.books.expect(SHARE, &account, 0.1)?;
    cluster.books.expect_never_accused(&account)
}

pub fn a_restarted_container_keeps_its_series(cluster: &mut Cluster) -> Result<()> {
    eventually(|| {
        let status = &cluster.kube.pod("app=crasher", "Running")?["status"]["containerStatuses"][0];
        ensure!(
            status["restartCount"].as_u64() >= Some(2),
            "too few restarts: {status}"
        );
        Ok(())
    })?;
    cluster
        .kube
        .delete("/api/v1/namespaces/vision-prod/pods/crasher")?;
    eventually(|| {
        ensure!(
            cluster.kube.pods("app=crasher")?.is_empty(),
            "the pod is still there"
        );
        Ok(())
    })?;
    let account = [("k8s.pod.name", "crasher")];
    cluster.expect_true_busy_time("crasher", &account)?;
    cluster.books.expect_unbroken(BUSY, &account)?;
    cluster.books.expect_unbroken(HELD, &account)?;
    cluster.books.expect_never_accused(&account)
}
