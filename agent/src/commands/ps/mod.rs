//! `gpuledger ps`: who has each GPU now.

mod output;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tokio::time::{Instant, timeout, timeout_at};

use self::output::{document, table};
use super::glance;
use super::output::print;
use super::usage::WrongUsage;
use crate::commands::cli::TrackerChoice;
use crate::commands::cli::{Output, PsArgs, StateFilter};
use crate::model::{AllocationState, Device, Presence, ProcessRow, Source};
use crate::text::columns::device_name;
use crate::text::printable;

/// What may pass after `--wait`, to show allocations without the driver.
const LAST_CHANCE: Duration = Duration::from_millis(150);

pub async fn ps(mut args: PsArgs) -> Result<ExitCode> {
    let deadline = Instant::now() + args.wait;
    // Probes tell only of what happens later, and loading them takes time and memory.
    if args.sources.tracker == TrackerChoice::Auto {
        args.sources.tracker = TrackerChoice::Procfs;
    }
    args.sources.sample_interval = args.sources.sample_interval.min(Duration::from_millis(250));
    let mut engine = glance::start(&args.sources, Duration::from_secs(1))?;
    while !engine.is_warm()
        && Instant::now() < deadline
        && timeout_at(deadline, engine.step()).await.is_ok()
    {}

    let is_cut_short = !engine.is_warm();
    if is_cut_short {
        let _ = timeout(LAST_CHANCE, engine.stop_waiting_for_driver()).await;
    }

    let mut rows = engine.processes();
    let snapshot = engine.snapshot();
    let mut missing = glance::missing(&engine, &snapshot);
    if is_cut_short {
        missing.push("A longer --wait may show more.".to_owned());
    }
    for line in &missing {
        let _ = writeln!(std::io::stderr(), "note: {}", printable(line));
    }
    // An empty answer for a mistyped GPU would read as "nobody has it".
    let known = |gpu: &&String| {
        snapshot
            .devices
            .iter()
            .any(|row| is_named(&row.device, gpu))
    };
    if let Some(gpu) = args.gpu.iter().find(|gpu| !known(gpu)) {
        let has_driver = snapshot.agent.sources.contains(&(Source::Nvml, true));
        ensure!(
            has_driver || !is_cut_short,
            "can't tell which device --gpu {gpu} is, as the driver has not answered; raise --wait"
        );
        let names: Vec<_> = snapshot
            .devices
            .iter()
            .map(|row| device_name(&row.device))
            .collect();
        return Err(WrongUsage(anyhow!(
            "--gpu {gpu} is none of this node's devices: [{}]",
            names.join(", ")
        ))
        .into());
    }
    rows.retain(|row| is_wanted(row, &args));
    let place = snapshot.device_order();
    rows.sort_by_cached_key(|row| {
        (
            place(row.device.as_ref().map(|device| &device.id)),
            row.presence,
            row.owner.clone(),
            row.pid,
        )
    });
    print(&match args.output {
        Output::Table => table(&rows, false),
        Output::Wide => table(&rows, true),
        Output::Json => document(&rows, &snapshot, &missing),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn is_named(device: &Device, name: &str) -> bool {
    // A number is an index, though a vGPU's ID or a PCI address may start with the same digits.
    match name.parse::<u8>() {
        Ok(index) => device.index == Some(index.into()),
        Err(_) => {
            device_name(device) == name
                || std::iter::once(&device.id)
                    .chain(&device.parent)
                    .any(|id| id.0.to_lowercase().starts_with(&name.to_lowercase()))
        }
    }
}

fn is_wanted(row: &ProcessRow, args: &PsArgs) -> bool {
    fn any<T>(choices: &[T], test: impl FnMut(&T) -> bool) -> bool {
        choices.is_empty() || choices.iter().any(test)
    }
    let pod = row.owner.pod().and_then(|pod| pod.name.as_ref());
    any(&args.gpu, |gpu| {
        row.device
            .as_ref()
            .is_some_and(|device| is_named(device, gpu))
    }) && any(&args.namespace, |namespace| {
        pod.is_some_and(|pod| *pod.namespace == **namespace)
    }) && any(&args.state, |state| match state {
        StateFilter::Allocated => row.state == AllocationState::Allocated,
        StateFilter::Unrequested => row.state == AllocationState::Unrequested,
        StateFilter::Exempt => row.state == AllocationState::Exempt,
        StateFilter::Unknown => row.state == AllocationState::Unknown,
        StateFilter::Idle => row.presence == Presence::Idle,
        StateFilter::Open => row.presence == Presence::Open,
    })
}
