//! The check of the agent that runs.

use anyhow::{Context, Result, anyhow, ensure};

use super::modes::warn_of_tracepoint;
use super::pause::check_pause;
use super::verdicts::{CHECK_TIMEOUT, Check, Report, line, patiently};
use crate::commands::{asking, glance};
use crate::model::TrackerMode;
use crate::sinks::scrape::{Listen, PULLED, SERVER_NAME};
use http::header::SERVER;

/// An archive that has not pulled for more seconds than this has stopped.
const LONGEST_SILENCE: u64 = 600;

pub async fn check_agent(
    report: &mut Report,
    address: Option<Listen>,
    expects_archive: bool,
) -> Result<()> {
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
    check_archive(report, address, expects_archive).await?;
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

async fn check_archive(report: &mut Report, address: Listen, is_expected: bool) -> Result<()> {
    let check = Check {
        name: "archive",
        vital: false,
        lost: "this node's records, if the node goes before they are pulled.",
        mend: "see that the archive runs and can reach this --listen. Its log names what fails.",
    };
    let reply = match patiently(asking::send(address, "/healthz")).await {
        Ok(reply) => reply,
        Err(error) => return report.add(check, Err(error)),
    };
    let age = reply
        .headers()
        .get(PULLED)
        .and_then(|it| it.to_str().ok()?.parse().ok());
    let outcome = match age {
        None if !is_expected => {
            return line(
                "off",
                check.name,
                "`gpuledger archive` would keep the records after this node has gone",
            );
        }
        None => Err(anyhow!("has not pulled since the agent started")),
        Some(age @ ..=LONGEST_SILENCE) => Ok(format!("pulled {age} s ago")),
        Some(age) => Err(anyhow!("has not pulled for {age} s")),
    };
    report.add(check, outcome)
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
