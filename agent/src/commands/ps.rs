//! `gpuledger ps`: who has each GPU now.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use gpuledger_bill::cli::WrongUsage;
use gpuledger_bill::ps::{of_cluster, show};
use tokio::time::{Instant, timeout, timeout_at};

use super::glance::{self, Found};
use crate::commands::cli::{PsArgs, TrackerChoice};
use crate::model::Listing;

/// What may pass after `--wait`, to show allocations without the driver.
const LAST_CHANCE: Duration = Duration::from_millis(150);

pub async fn ps(mut args: PsArgs) -> Result<ExitCode> {
    args.view.cluster.check().map_err(WrongUsage)?;
    if args.view.cluster.cluster {
        return of_cluster(&args.view).await;
    }
    let mut listing = list_node(&mut args).await?;
    let missing = std::mem::take(&mut listing.missing);
    show(&[listing], &missing, &args.view)
}

async fn list_node(args: &mut PsArgs) -> Result<Listing> {
    let deadline = Instant::now() + args.view.wait;
    let mut listing = match glance::find_agent(&args.agent, args.view.wait).await {
        Found::Agent(address, mut listing) => {
            while !listing.is_warm
                && let Ok(Ok(next)) =
                    timeout_at(deadline, glance::ask(address, args.view.wait)).await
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
    let deadline = Instant::now() + args.view.wait;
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
