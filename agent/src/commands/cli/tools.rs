//! The flags of `ps` and `top`.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};

use super::sources::{SourceArgs, duration_between};
use crate::sinks::scrape::Listen;

#[derive(Args, Debug)]
pub struct PsArgs {
    /// How to print
    #[arg(
        short,
        long,
        env = "GPULEDGER_OUTPUT",
        value_name = "FORMAT",
        default_value = "table"
    )]
    pub output: Output,

    /// Only these GPUs with their parts, by index or the start of an ID
    #[arg(
        short,
        long,
        env = "GPULEDGER_GPU",
        value_name = "A,B",
        value_delimiter = ','
    )]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub gpu: Vec<String>,

    /// Only pods in these namespaces
    #[arg(
        short,
        long,
        env = "GPULEDGER_NAMESPACE",
        value_name = "A,B",
        value_delimiter = ','
    )]
    #[arg(value_parser = namespace)]
    pub namespace: Vec<String>,

    /// Only these states
    #[arg(
        short,
        long,
        env = "GPULEDGER_STATE",
        value_name = "A,B",
        value_delimiter = ','
    )]
    pub state: Vec<StateFilter>,

    /// How long to wait for a slow source before answering without it
    #[arg(
        long,
        env = "GPULEDGER_WAIT",
        value_name = "DURATION",
        default_value = "1500ms"
    )]
    #[arg(value_parser = duration_between(Duration::ZERO, Duration::from_secs(600)))]
    pub wait: Duration,

    #[command(flatten)]
    pub cluster: ClusterArgs,
    #[command(flatten)]
    pub agent: AgentArgs,
    #[command(flatten)]
    pub sources: SourceArgs,
}

#[derive(Args, Debug)]
pub struct ClusterArgs {
    /// Ask every agent of the kubeconfig's cluster, as `kubectl gpuledger ps` does
    #[arg(long, env = "GPULEDGER_CLUSTER")]
    pub cluster: bool,

    /// The kubeconfig's context [default: the current one]
    #[arg(long, env = "GPULEDGER_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,

    /// Where the chart is installed [default: gpuledger, or else the one namespace with agents]
    #[arg(long, env = "GPULEDGER_AGENT_NAMESPACE", value_name = "NAME")]
    pub agent_namespace: Option<String>,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Agent")]
pub struct AgentArgs {
    /// Ask the agent that has this --listen [default: 127.0.0.1:9400, unless a source flag is set]
    #[arg(long, env = "GPULEDGER_LISTEN", value_name = "ADDR")]
    pub listen: Option<Listen>,

    /// Ask no agent, and read the node directly
    #[arg(long, env = "GPULEDGER_LOCAL")]
    pub local: bool,
}

/// Refuses a name that no namespace can have, as an empty answer would read as "it has no GPU".
fn namespace(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
    (!text.is_empty() && text.chars().all(allowed))
        .then(|| text.to_lowercase())
        .ok_or("a namespace has only letters, digits and -; part several with commas")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Table,
    /// Adds the share held, the device nodes that are open, and IDs
    Wide,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum StateFilter {
    Allocated,
    Unrequested,
    Exempt,
    Unknown,
    /// Owners that hold an allocation or memory, and do no work
    Idle,
    /// Processes that only hold a device open
    Open,
    /// Devices that nobody holds or uses
    Free,
}

#[derive(Args, Debug)]
pub struct TopArgs {
    /// How often to redraw, from 200ms to 1m
    #[arg(
        long,
        env = "GPULEDGER_REFRESH",
        value_name = "DURATION",
        default_value = "1s"
    )]
    #[arg(value_parser = duration_between(Duration::from_millis(200), Duration::from_secs(60)))]
    pub refresh: Duration,

    #[command(flatten)]
    pub agent: AgentArgs,
    #[command(flatten)]
    pub sources: SourceArgs,
}
