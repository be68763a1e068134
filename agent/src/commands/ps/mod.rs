//! `gpuledger ps`: who has each GPU now.

mod json;
mod rows;
mod table;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, timeout, timeout_at};

use super::glance::{self, Found};
use super::output::print;
use super::usage::WrongUsage;
use crate::commands::cli::{Output, PsArgs, TrackerChoice};
use crate::model::{Condition, Listing};
use crate::report::read::cluster;
use crate::sinks::scrape::PROCESSES;
use crate::text::printable;

/// What may pass after `--wait`, to show allocations without the driver.
const LAST_CHANCE: Duration = Duration::from_millis(150);
/// The least time that an agent gets to answer through a port-forward.
const CLUSTER_PATIENCE: Duration = Duration::from_secs(10);

pub async fn ps(mut args: PsArgs) -> Result<ExitCode> {
    let (listings, missing, is_whole) = if args.cluster.cluster {
        list_cluster(&args).await?
    } else if args.cluster.context.is_some() || args.cluster.agent_namespace.is_some() {
        return Err(WrongUsage(anyhow!("--context and --agent-namespace need --cluster")).into());
    } else {
        let mut listing = list_node(&mut args).await?;
        let missing = std::mem::take(&mut listing.missing);
        (vec![listing], missing, true)
    };
    for line in &missing {
        let _ = writeln!(std::io::stderr(), "note: {}", printable(line));
    }
    rows::check_gpus(&listings, &args.gpu)?;
    let rows = rows::select(&listings, &args);
    print(&match args.output {
        Output::Json => json::document(&listings, &rows, &missing, &args),
        format => table::table(&rows, format == Output::Wide, args.cluster.cluster),
    })?;
    let mut devices = listings.iter().flat_map(|listing| &listing.devices);
    let has_silent = devices
        .any(|it| it.condition == Condition::Silent && rows::is_chosen(&it.device, &args.gpu));
    Ok(ExitCode::from(u8::from(has_silent || !is_whole)))
}

async fn list_node(args: &mut PsArgs) -> Result<Listing> {
    let deadline = Instant::now() + args.wait;
    let mut listing = match glance::find_agent(&args.agent, args.wait).await {
        Found::Agent(address, mut listing) => {
            while !listing.is_warm
                && let Ok(Ok(next)) = timeout_at(deadline, glance::ask(address, args.wait)).await
            {
                listing = next;
            }
            listing
        }
        Found::Nobody(sentence) => {
            let mut listing = read_node(args).await?;
            listing.missing.extend(sentence);
            listing
        }
    };
    let advice = (!listing.is_warm).then(|| "A longer --wait may show more.".to_owned());
    listing.missing.extend(advice);
    Ok(listing)
}

async fn read_node(args: &mut PsArgs) -> Result<Listing> {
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

    let is_warm = engine.is_warm();
    if !is_warm {
        let _ = timeout(LAST_CHANCE, engine.stop_waiting_for_driver()).await;
    }
    Ok(Listing {
        is_warm,
        ..engine.listing()
    })
}

/// The nodes' listings by name, what they lack, and whether every agent has answered.
async fn list_cluster(args: &PsArgs) -> Result<(Vec<Listing>, Vec<String>, bool)> {
    let settings = cluster::Settings {
        context: args.cluster.context.clone(),
        namespace: args.cluster.agent_namespace.clone(),
    };
    let mut replies =
        cluster::ask_all(&settings, PROCESSES, args.wait.max(CLUSTER_PATIENCE)).await?;
    replies.sort_by(|a, b| a.0.cmp(&b.0));
    let (mut listings, mut missing, mut is_whole) = (Vec::new(), Vec::new(), true);
    for (node, reply) in replies {
        match reply.and_then(|reply| glance::parse(&reply)) {
            Ok(listing) => {
                // A node without GPUs lacks a driver, and that is no news.
                let sentences = listing.missing.iter();
                let sentences =
                    sentences.filter(|_| listing.has_driver || !listing.devices.is_empty());
                missing.extend(sentences.map(|sentence| format!("{node}: {sentence}")));
                listings.push(Listing {
                    node: node.into(),
                    ..listing
                });
            }
            Err(error) => {
                missing.push(format!("{node} is left out: {error:#}"));
                is_whole = false;
            }
        }
    }
    Ok((listings, missing, is_whole))
}
