//! `gpuledger doctor`: tries each thing that the agent needs, once.

mod agent;
mod kubernetes;
mod labels;
mod modes;
mod pause;
mod verdicts;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use self::agent::check_agent;
use self::kubernetes::check_kubernetes;
use self::modes::check_tracker;
use self::verdicts::{CHECK_TIMEOUT, Check, Report, line, patiently};
use super::usage::check_run;
use crate::commands::cli::{DoctorArgs, SourceArgs};
use crate::sinks::otlp::{self, Settings};
use crate::sources::{gpu, tracker};
use crate::store;
use gpuledger_bill::cli::{WrongUsage, print};

pub async fn doctor(args: DoctorArgs, mut ignored: Vec<String>) -> Result<ExitCode> {
    let (run, sources) = (&args.run, &args.run.sources);
    let (interval, settings) = check_run(run, &mut ignored)?;
    let mut report = Report::default();
    check_variables(&mut report, &ignored)?;
    check_driver(&mut report, &args, interval).await?;
    check_tracker(&mut report, sources)?;
    check_processes(&mut report, sources)?;
    check_kubernetes(&mut report, sources).await?;
    check_collector(&mut report, settings).await?;
    check_store(
        &mut report,
        run.records.state_dir.clone(),
        sources.node().to_string(),
    )
    .await?;
    check_agent(
        &mut report,
        run.exports.listen,
        run.records.token_file.is_some() || run.records.archive_account.is_some(),
    )
    .await?;

    print(&match (&report.failures[..], report.warnings) {
        ([], 0) => "\nThe agent can do its job.\n".to_owned(),
        ([], _) => "\nThe agent can do its main job, without what the warnings name.\n".to_owned(),
        (failures, _) => format!(
            "\nThe agent can't do its main job. Mend: {}.\n",
            failures.join(", ")
        ),
    })?;
    Ok(if report.failures.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn check_variables(report: &mut Report, ignored: &[String]) -> Result<()> {
    ignored.iter().try_for_each(|sentence| {
        let check = Check {
            name: "variables",
            vital: false,
            lost: "what that variable was meant to set.",
            mend: "correct it, or unset it.",
        };
        report.add(check, Err(anyhow!("{sentence}")))
    })
}

async fn check_store(report: &mut Report, folder: Option<PathBuf>, node: String) -> Result<()> {
    let Some(folder) = folder else {
        return line(
            "skip",
            "store",
            "no --state-dir: a crash loses the usage since the last records",
        );
    };
    let check = Check {
        name: "store",
        vital: true,
        lost: "the ledger, and with it the records that a crash or an outage catches.",
        mend: "give --state-dir a folder on a local disk with room, which this user may write.",
    };
    let look = move || {
        let disk = store::Disk::of(&folder);
        (store::check(&disk.folder_for(&folder, &node)), disk.risk())
    };
    let (outcome, risk) = match timeout(CHECK_TIMEOUT, spawn_blocking(look)).await {
        Ok(joined) => joined?,
        Err(_) => (Err(anyhow!("the disk doesn't answer")), None),
    };
    report.add(check, outcome)?;
    let check = Check {
        name: "store's disk",
        vital: false,
        lost: "the records that no archive or collector has yet, if that happens.",
        mend: "give --state-dir a folder on a local disk, or run `gpuledger archive`.",
    };
    risk.map_or(Ok(()), |risk| {
        report.add(check, Err(anyhow!("the ledger {risk}")))
    })
}

async fn check_driver(report: &mut Report, args: &DoctorArgs, interval: Duration) -> Result<()> {
    let create = |path: &PathBuf| {
        fs::File::create(path).with_context(|| format!("can't write --capture {}", path.display()))
    };
    let file = args
        .capture
        .as_ref()
        .map(create)
        .transpose()
        .map_err(WrongUsage)?;
    if file.is_some() {
        let span = humantime::format_duration(args.capture_time);
        line(
            "",
            "",
            &format!("Recording for {span}; run the load that shows the fault now."),
        )?;
    }
    let settings = args.run.sources.gpu(interval);
    let examination = gpu::examine(&settings, file.map(|file| (file, args.capture_time))).await;
    let driver = Check {
        name: "driver",
        vital: true,
        lost: "all use, memory and energy.",
        mend: "see that nvidia-smi works, and that --nvml-lib or --host-root leads to libnvidia-ml.so.1.",
    };
    report.add(driver, examination.summary)?;
    for finding in examination.findings {
        let verdict = match finding.verdict {
            gpu::Verdict::Holds => "ok",
            gpu::Verdict::Differs => "warn",
            gpu::Verdict::Unchecked => "skip",
        };
        report.warnings += usize::from(finding.verdict == gpu::Verdict::Differs);
        let mut lines = finding.text.lines();
        line(verdict, &finding.subject, lines.next().unwrap_or_default())?;
        lines.try_for_each(|text| line("", "", text))?;
    }
    let Some(path) = args.capture.as_ref().map(|path| path.display()) else {
        return Ok(());
    };
    let capture = Check {
        name: "capture",
        vital: true,
        lost: "the capture.",
        mend: "give --capture a file on a disk that has room.",
    };
    let captured = examination
        .captured
        .with_context(|| format!("can't write {path}"));
    report.add(
        capture,
        captured.map(|calls| format!("{calls} calls are in {path}")),
    )
}

fn check_processes(report: &mut Report, sources: &SourceArgs) -> Result<()> {
    let host_pid = Check {
        name: "hostPID",
        vital: !tracker::is_on_nested_node(sources),
        lost: "the owners of processes outside the agent's PID namespace; their use is unattributed.",
        mend: "set hostPID: true, or --pid=host under Docker.",
    };
    report.add(host_pid, tracker::check_pid_namespace(sources))?;
    let cgroups = Check {
        name: "cgroups",
        vital: true,
        lost: "all owners.",
        mend: "point --proc-root at the host's procfs, mounted without hidepid.",
    };
    report.add(cgroups, tracker::check_cgroups(sources))?;
    let tree = Check {
        name: "cgroup tree",
        vital: false,
        lost: "the end of pods while the kubelet is away, and of jobs whose epilog is missed; they are billed on.",
        mend: "mount the host's /sys/fs/cgroup under --sys-root.",
    };
    let path = sources.sys_root.join("fs/cgroup");
    let listed = fs::read_dir(&path).with_context(|| format!("can't list {}", path.display()));
    report.add(tree, listed.map(|_| path.display().to_string()))
}

async fn check_collector(report: &mut Report, settings: Settings) -> Result<()> {
    let metrics = Check {
        name: "collector",
        vital: true,
        lost: "every push. The agent keeps the usage until the collector takes it.",
        mend: "check --otlp-endpoint, --otlp-protocol (gRPC is usually on 4317, HTTP on 4318), and the headers and certificates in OTEL_EXPORTER_OTLP_*.",
    };
    let reachable = if let Some(destination) = settings.metrics {
        let url = destination.url.to_string();
        let outcome = patiently(otlp::check_metrics(destination)).await;
        let reachable = outcome.is_ok();
        report.add(
            metrics,
            outcome
                .map(|()| format!("{url} takes metrics"))
                .context(url),
        )?;
        reachable
    } else {
        line("off", metrics.name, "--otlp-endpoint would push to one")?;
        true
    };
    let events = Check {
        name: "collector events",
        vital: false,
        lost: "usage records, and events for unrequested use and XIDs.",
        mend: "give the collector a logs pipeline, or set OTEL_LOGS_EXPORTER=none.",
    };
    if let Some(destination) = settings.events.filter(|_| reachable) {
        let url = destination.url.to_string();
        let outcome = patiently(otlp::check_events(destination)).await;
        report.add(
            events,
            outcome.map(|()| format!("{url} takes logs")).context(url),
        )?;
    }
    Ok(())
}
