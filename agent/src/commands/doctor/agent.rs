//! The check of the agent that runs.

use anyhow::{Context, Result, ensure};

use super::modes::warn_of_tracepoint;
use super::pause::check_pause;
use super::verdicts::{Check, PATIENCE, Report, line, patiently};
use crate::commands::{asking, glance};
use crate::model::TrackerMode;
use crate::sinks::scrape::{Listen, ROUTES};
use gpuledger_bill::client::http::whole;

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
    let Ok(listing) = glance::ask(address, PATIENCE).await else {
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
    let get = |path| asking::get(address, path, PATIENCE);
    // The list of routes in its 404 tells an agent from dcgm-exporter, which has the same port.
    let reply = patiently(asking::send(address, "/")).await;
    let reply = reply.with_context(|| format!("nothing answers at {address}"))?;
    let refusal = whole(async { Ok(reply) }, PATIENCE).await;
    ensure!(
        refusal.is_err_and(|error| error.to_string().contains(ROUTES)),
        "another program than gpuledger answers at {address}"
    );
    for path in ["/healthz", "/readyz"] {
        get(path)
            .await
            .with_context(|| format!("{address}{path}"))?;
    }
    Ok(format!("is ready at {address}"))
}
