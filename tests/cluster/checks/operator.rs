//! A driver upgrade, in the steps that GPU Operator takes. The operator itself doesn't run here.

use anyhow::{Result, ensure};

use super::install::mount_operators_driver;
use crate::books::{HELD, SHARE};
use crate::cluster::{AGENT_LIMIT, Cluster};
use crate::hardware::{self, TENTHS};
use crate::kubernetes::NODE;
use crate::process::{sh, within};

/// The workloads don't load the simulated library, so any process that has it is the agent's.
fn is_driver_loaded() -> Result<bool> {
    Ok(!sh("grep -ls libnvidia-ml /proc/[0-9]*/maps || true")?.is_empty())
}

pub fn the_driver_can_be_replaced_during_each_modes_pause(cluster: &mut Cluster) -> Result<()> {
    let model = &hardware::gpus()[TENTHS.gpu].model;
    let account = [("k8s.daemonset.name", "elder"), ("hw.model", model)];
    for (client, pause) in [
        ("device-plugin", "paused-for-driver-upgrade"),
        ("dcgm-exporter-dra", "paused-for-mig-change"),
    ] {
        let label = |value: &str| {
            sh(&format!(
                "kubectl label --overwrite node {NODE} nvidia.com/gpu.deploy.{client}={value}"
            ))
        };
        cluster.until(|books| books.expect_source("nvml", true))?;
        ensure!(is_driver_loaded()?, "the agent did not have the driver");

        label(pause)?;
        within(AGENT_LIMIT, || {
            ensure!(!is_driver_loaded()?, "the agent still has the driver");
            sh("umount /run/nvidia/driver")
        })?;
        cluster.until(|books| books.expect_source("nvml", false))?;
        let held = cluster.books.one(HELD, &account)?.last();
        cluster.pass_exports(2)?;
        ensure!(
            cluster.books.one(HELD, &account)?.last() > held,
            "held time stood still"
        );
        cluster.books.expect(SHARE, &account, 0.1)?;

        mount_operators_driver()?;
        label("true")?;
        cluster.until(|books| books.expect_source("nvml", true))?;
    }
    cluster.books.expect_unbroken(HELD, &account)
}
