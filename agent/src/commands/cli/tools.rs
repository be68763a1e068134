//! The flags of `ps` and `top`.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};

use super::sources::{SourceArgs, duration_between};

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
    pub sources: SourceArgs,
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
    /// Allocations without a process
    Idle,
    /// Processes that only hold a device open
    Open,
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
    pub sources: SourceArgs,
}
