//! The flags of `ps` and `top`.

use std::time::Duration;

use clap::Args;
use gpuledger_bill::cli::duration_between;
use gpuledger_bill::ps;

use super::sources::SourceArgs;
use crate::sinks::scrape::Listen;

#[derive(Args, Debug)]
pub struct PsArgs {
    #[command(flatten)]
    pub view: ps::Flags,
    #[command(flatten)]
    pub agent: AgentArgs,
    #[command(flatten)]
    pub sources: SourceArgs,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Agent")]
pub struct AgentArgs {
    /// Ask the agent that has this --listen [default: 127.0.0.1:9400, unless a source flag is set]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<Listen>,

    /// Ask no agent, and read the node directly
    #[arg(long)]
    pub local: bool,
}

#[derive(Args, Debug)]
pub struct TopArgs {
    /// How often to redraw, from 200ms to 1m
    #[arg(long, value_name = "DURATION", default_value = "1s")]
    #[arg(value_parser = duration_between(Duration::from_millis(200), Duration::from_secs(60)))]
    pub refresh: Duration,

    #[command(flatten)]
    pub agent: AgentArgs,
    #[command(flatten)]
    pub sources: SourceArgs,
}
