//! The ledger on the node's disk: an update, an uninstall, and folders that can't be used.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use gpuledger_tests::{Row, scrape};
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};

use crate::books::{HELD, SHARE};
use crate::cluster::{AGENT, AGENT_LIMIT, Cluster, text};
use crate::hardware::TENTHS;
use crate::ledger::{BRIDGED, FOLDER, Ledger, SEQUENCE, UNMEASURED};
use crate::process::{Daemon, sh, within};
use crate::workload::Workload;

const RECORD_INTERVAL_MS: i64 = 5000;
/// Pods that run throughout, and the shares that their device plugins gave them.
const HOLDERS: [(&str, f64); 4] = [
    ("grinder", 0.1),
    ("elder", 0.1),
    ("train", 0.25),
    ("notebook", 0.25),
];

pub fn with_its_parent_mounted_the_agent_starts_where_no_folder_can_be_made(
    cluster: &mut Cluster,
) -> Result<()> {
    fs::remove_dir_all(FOLDER)?;
    let grinder = Workload::new("grinder", "vision", TENTHS).steady(0.6);
    cluster.kube.create(&grinder.object("Pod"))?;
    set_immutable("/var/lib", true)?;
    ensure!(fs::create_dir(FOLDER).is_err(), "/var/lib can be written");
    cluster.install(&format!(
        "--set ledger.mountParent=true,recordInterval={}s",
        RECORD_INTERVAL_MS / 1000
    ))?;
    expect_metrics_without_a_ledger(cluster)
}

pub fn the_ledger_begins_once_its_folder_can_be_made(cluster: &mut Cluster) -> Result<()> {
    set_immutable("/var/lib", false)?;
    expect_a_private_ledger(cluster)
}

pub fn a_rolling_update_under_load_loses_no_held_time(cluster: &mut Cluster) -> Result<()> {
    await_allocations(cluster)?;
    let from = next_boundary()?;
    await_records_until(cluster, from)?;
    cluster.replace_agent("kubectl --namespace gpuledger rollout restart daemonset/gpuledger")?;
    await_allocations(cluster)?;
    let to = next_boundary()?;
    let ledger = await_records_until(cluster, to)?;

    for (workload, share) in HOLDERS {
        let uid = cluster.identity(workload)?.1;
        let mut records = ledger.of_pod(&uid)?;
        records.retain(|it| (from..to).contains(&it.start));
        // In seconds of the clock, so that one tolerance fits every share.
        let seconds = |key| {
            let figures = records.iter().filter_map(|it| it.fields.get(key));
            let sum = figures.reduce(|sum, figure| sum + figure);
            anyhow::Ok(sum.with_context(|| format!("{workload} has no {key}"))? / share)
        };
        let (held, bridged) = (seconds(HELD)?, seconds(BRIDGED)?);
        let truth = (to - from) as f64 / 1000.0;
        let report = format!(
            "{workload} was billed {held:.2} s for {truth} s, with {bridged:.2} s of downtime"
        );
        ensure!((held - truth).abs() < 0.25, report);
        // Or the tolerance could hide a downtime that was not billed.
        ensure!(
            bridged > 1.0 && bridged <= seconds(UNMEASURED)? + 1e-6,
            report
        );
        println!("       {report}");
    }

    cluster.until(|books| {
        let sent = books.records().iter();
        let mut missing: Vec<_> = ledger.records.keys().collect();
        for record in sent.filter(|it| it["gpu.ledger.id"] == ledger.id) {
            missing.retain(|number| record[SEQUENCE] != **number);
        }
        ensure!(missing.is_empty(), "never delivered: {missing:?}");
        Ok(())
    })?;
    let ledger = Ledger::read(FOLDER)?;
    let sent = cluster.books.records().iter();
    sent.filter(|it| it["gpu.ledger.id"] == ledger.id)
        .try_for_each(|it| ledger.expect(it))
}

pub fn records_are_served_only_through_a_port_forward(cluster: &mut Cluster) -> Result<()> {
    let address = text(&cluster.kube.pod(AGENT, "Running")?["status"]["podIP"])?;
    let reply = scrape::request(format!("{address}:9400").parse()?, "GET", "/records");
    let status = reply.context("no answer")?.0;
    ensure!(status == 403, "the pod's address answers {status}");

    let before = Ledger::read(FOLDER)?.records.len();
    let forward = Daemon::start("kubectl -n gpuledger port-forward daemonset/gpuledger 9400")?;
    let page = within(AGENT_LIMIT, || {
        sh("wget -q -O - http://127.0.0.1:9400/records")
    });
    forward.stop()?;
    let (page, ledger) = (page?, Ledger::read(FOLDER)?);
    let closed = page.lines().filter(|line| line.contains(SEQUENCE));
    let closed: Vec<Row> = closed.map(serde_json::from_str).collect::<Result<_, _>>()?;
    ensure!(
        before > 0 && closed.len() >= before,
        "{} of {before} records were served",
        closed.len()
    );
    closed.iter().try_for_each(|it| ledger.expect(it))
}

pub fn an_uninstall_closes_the_records_and_keeps_them(cluster: &mut Cluster) -> Result<()> {
    let (uid, asked) = (cluster.identity("grinder")?.1, now()?);
    cluster.uninstall()?;
    cluster
        .kube
        .delete("/api/v1/namespaces/vision-prod/pods/grinder")?;
    let ledger = Ledger::read(FOLDER)?;
    let last = ledger.of_pod(&uid)?.last().map(|it| it.end);
    ensure!(
        last > Some(asked),
        "the records end at {last:?}, before {asked}"
    );
    Ok(())
}

pub fn a_folder_that_cant_be_written_stops_no_metrics(cluster: &mut Cluster) -> Result<()> {
    sh(&format!("mount -t tmpfs -o ro none {FOLDER}"))?;
    let result = cluster
        .install("--set recordInterval=5s")
        .and_then(|()| expect_metrics_without_a_ledger(cluster))
        .and(cluster.uninstall());
    result.and(sh(&format!("umount {FOLDER}")).map(drop))
}

pub fn expect_a_private_ledger(cluster: &mut Cluster) -> Result<()> {
    cluster.until(|books| books.expect_source("store", true))?;
    Ledger::read(FOLDER)?;
    let mode = fs::metadata(FOLDER)?.permissions().mode() & 0o777;
    ensure!(mode == 0o700, "the folder's mode is {mode:o}");
    Ok(())
}

/// The agent says that its store is down, and its counters arrive all the same.
fn expect_metrics_without_a_ledger(cluster: &mut Cluster) -> Result<()> {
    cluster.until(|books| {
        books.expect_source("store", false)?;
        let held = books.select(HELD, &[("k8s.pod.name", "notebook")]);
        ensure!(
            held.iter().any(|it| it.last() > 0.0),
            "notebook is not billed"
        );
        Ok(())
    })
}

/// Not even root can add to an immutable folder. Unlike a read-only mount, this spares the kubelet's
/// and the runtime's folders inside it.
fn set_immutable(path: &str, is_immutable: bool) -> Result<()> {
    let folder = File::open(path)?;
    let mut flags = ioctl_getflags(&folder)?;
    flags.set(IFlags::IMMUTABLE, is_immutable);
    Ok(ioctl_setflags(&folder, flags)?)
}

fn now() -> Result<i64> {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH)?;
    Ok(since_1970.as_millis().try_into()?)
}

fn next_boundary() -> Result<i64> {
    Ok((now()? / RECORD_INTERVAL_MS + 1) * RECORD_INTERVAL_MS)
}

fn await_allocations(cluster: &mut Cluster) -> Result<()> {
    for (workload, share) in HOLDERS {
        let uid = cluster.identity(workload)?.1;
        // If the API server is slow to answer a new agent, a pod first has a series without its labels.
        cluster.until(|books| {
            let series = books.select(SHARE, &[("k8s.pod.uid", &uid)]);
            let held: f64 = series.iter().map(|it| it.last()).sum();
            ensure!((held - share).abs() < 1e-6, "{workload} holds {held}");
            Ok(())
        })?;
    }
    Ok(())
}

fn await_records_until(cluster: &Cluster, time: i64) -> Result<Ledger> {
    let uids = HOLDERS.iter().map(|it| Ok(cluster.identity(it.0)?.1));
    let uids = uids.collect::<Result<Vec<_>>>()?;
    within(AGENT_LIMIT, || {
        let ledger = Ledger::read(FOLDER)?;
        for uid in &uids {
            let last = ledger.of_pod(uid)?.last().map(|it| it.end);
            ensure!(last >= Some(time), "{uid} has records until {last:?}");
        }
        Ok(ledger)
    })
}
