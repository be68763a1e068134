//! Where `ps` and `top` get their listings: from the agent that runs, or else from an engine of their own.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;

use super::asking;
use super::usage::check_sources;
use crate::commands::cli::{AgentArgs, SourceArgs};
use crate::engine::{self, Engine};
use crate::model::Listing;
use crate::sinks::scrape::Listen;
use gpuledger_bill::ps::{PROCESSES, parse};

/// That of the chart and the systemd unit.
const USUAL_PORT: u16 = 9400;
/// The least time that an agent gets for an answer.
pub const AGENT_TIMEOUT: Duration = Duration::from_secs(1);

pub enum Found {
    /// With its first listing.
    Agent(Listen, Listing),
    /// With a sentence, if the user would expect one.
    Nobody(Option<String>),
}

pub async fn find_agent(args: &AgentArgs, limit: Duration) -> Found {
    if args.local {
        return Found::Nobody(None);
    }
    let usual = Listen::At((Ipv4Addr::LOCALHOST, USUAL_PORT).into());
    let address = args.listen.unwrap_or(usual);
    match ask(address, limit).await {
        Ok(listing) => Found::Agent(address, listing),
        Err(error) => Found::Nobody(args.listen.map(|_| {
            format!(
                "The agent at {address} gives no list ({error:#}), so the node was read directly."
            )
        })),
    }
}

pub async fn ask(address: Listen, limit: Duration) -> Result<Listing> {
    parse(&asking::get(address, PROCESSES, limit.max(AGENT_TIMEOUT)).await?)
}

/// Starts an engine whose first figures cover the past second, and each later one `interval`.
pub fn start(sources: &SourceArgs, interval: Duration) -> Result<Engine> {
    check_sources(sources)?;
    Ok(Engine::start(engine::Settings {
        interactive: true,
        ..sources.engine(interval)
    })?)
}
