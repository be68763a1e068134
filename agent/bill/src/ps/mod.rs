//! Shows listings as `ps` does, and gathers those of a cluster.

mod flags;
mod json;
mod rows;
mod table;

pub use flags::{EXAMPLES, Flags};

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};

use self::flags::Output;
use crate::cli::{print, say};
use crate::client::cluster::{Cluster, Server};
use crate::client::http::whole;
use crate::model::{Condition, Listing};

/// The path at which an agent serves its listing.
pub const PROCESSES: &str = "/processes";
/// The least time that an agent gets to answer through a port-forward.
const PORT_FORWARD_TIMEOUT: Duration = Duration::from_secs(10);

pub fn parse(reply: &[u8]) -> Result<Listing> {
    serde_json::from_slice(reply).context("its answer is not that of this version of gpuledger")
}

/// `missing` has a sentence for each thing that the listings lack.
pub fn show(listings: &[Listing], missing: &[String], flags: &Flags) -> Result<ExitCode> {
    missing
        .iter()
        .for_each(|line| say(&format!("note: {line}")));
    rows::check_gpus(listings, &flags.gpu)?;
    let rows = rows::select(listings, flags);
    print(&match flags.output {
        Output::Json => json::document(listings, &rows, missing, flags),
        format => table::table(&rows, format == Output::Wide, flags.cluster.cluster),
    })?;
    let mut devices = listings.iter().flat_map(|listing| &listing.devices);
    let has_silent = devices
        .any(|it| it.condition == Condition::Silent && rows::is_chosen(&it.device, &flags.gpu));
    Ok(u8::from(has_silent).into())
}

pub async fn of_cluster(flags: &Flags) -> Result<ExitCode> {
    let limit = flags.wait.max(PORT_FORWARD_TIMEOUT);
    let ask = async |agent: Server| {
        (
            agent.node().to_owned(),
            whole(agent.get(PROCESSES), limit).await,
        )
    };
    let mut replies = Vec::new();
    let contexts = &flags.cluster.context;
    for (place, cluster) in Cluster::find_all(&flags.cluster, false)
        .await?
        .iter()
        .enumerate()
    {
        // Two clusters can have nodes of one name.
        let prefix = contexts
            .get(place)
            .filter(|_| contexts.len() > 1)
            .map(|it| format!("{it}/"))
            .unwrap_or_default();
        let answers = cluster.ask_agents(|_| true, &ask).await;
        replies.extend(
            answers
                .into_iter()
                .map(|(node, reply)| (format!("{prefix}{node}"), reply)),
        );
    }
    replies.sort_by(|a, b| a.0.cmp(&b.0));
    let (mut listings, mut missing, agents) = (Vec::new(), Vec::new(), replies.len());
    for (node, reply) in replies {
        match reply.and_then(|reply| parse(&reply)) {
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
            Err(error) => missing.push(format!("{node} is left out: {error:#}")),
        }
    }
    let status = show(&listings, &missing, flags)?;
    Ok(if listings.len() < agents {
        ExitCode::FAILURE
    } else {
        status
    })
}
