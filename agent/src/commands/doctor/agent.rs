//! The check of the agent that runs.

use anyhow::{Context, Result, ensure};

use super::modes::warn_of_tracepoint;
use super::pause::check_pause;
use super::verdicts::{CHECK_TIMEOUT, Check, Report, line, patiently};
use crate::commands::{asking, glance};
use crate::model::TrackerMode;
use crate::sinks::scrape::{Listen, SERVER_NAME};
use http::header::SERVER;

pub async fn check_agent(report: &mut Report, address: Option<Listen>) -> Result<()> {
    let check = Check {
        name: "agent",
        vital: true,
        lost: "every scrape, and while no agent runs, all use.",
        mend: "start the agent, read its log, and see that it has this --listen. Before the first start, leave --listen out here.",
    };
    let Some(address) = address else {
        return line("off", check.name, "--listen would ask the one that runs");
    };
    let outcome = probe(address).await;
    let is_ready = outcome.is_ok();
    report.add(check, outcome)?;
    if !is_ready {
        return Ok(());
    }
    let Ok(listing) = glance::ask(address, CHECK_TIMEOUT).await else {
        return Ok(());
    };
    check_pause(report, "agent's pause", listing.pause)?;
    // It may have less privilege than this program, and so another mode.
    if *listing.tracker == *TrackerMode::Tracepoint.name() {
        warn_of_tracepoint(
            report,
            "agent's tracker",
            "the agent runs in tracepoint mode",
        )?;
    }
    Ok(())
}

/// It leaves `/metrics` alone: a scrape would take the leading zeros that are meant for Prometheus.
async fn probe(address: Listen) -> Result<String> {
    let get = |path| asking::get(address, path, CHECK_TIMEOUT);
    // dcgm-exporter has the same port.
    let reply = patiently(asking::send(address, "/healthz")).await;
    let reply = reply.with_context(|| format!("nothing answers at {address}"))?;
    ensure!(
        reply
            .headers()
            .get(SERVER)
            .is_some_and(|it| it == SERVER_NAME),
        "another program than this version of gpuledger answers at {address}"
    );
    for path in ["/healthz", "/readyz"] {
        get(path)
            .await
            .with_context(|| format!("{address}{path}"))?;
    }
    Ok(format!("is ready at {address}"))
}
