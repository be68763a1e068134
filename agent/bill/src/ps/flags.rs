//! The flags of `ps` that say what to show.

use std::time::Duration;

use clap::builder::{EnumValueParser, NonEmptyStringValueParser};
use clap::{Args, ValueEnum};

use crate::cli::{Entry, duration_between};
use crate::client::cluster;

pub const EXAMPLES: &str = "\
Examples:
  gpuledger ps --gpu 0
  gpuledger ps --state unrequested,idle
  gpuledger ps --namespace ml -o json
  kubectl gpuledger ps --state free

It exits with 1 if a GPU or an agent that it was asked about doesn't answer.";

#[derive(Args, Debug)]
pub struct Flags {
    /// How to print
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    pub output: Output,

    /// Only these GPUs with their parts, by index or the start of an ID
    #[arg(short, long, value_name = "A,B", value_delimiter = ',')]
    #[arg(value_parser = Entry(NonEmptyStringValueParser::new()))]
    pub gpu: Vec<String>,

    /// Only pods in these namespaces
    #[arg(short, long, value_name = "A,B", value_delimiter = ',')]
    #[arg(value_parser = Entry(namespace))]
    pub namespace: Vec<String>,

    /// Only these states
    #[arg(short, long, value_name = "A,B", value_delimiter = ',')]
    #[arg(value_parser = Entry(EnumValueParser::<StateFilter>::new()))]
    pub state: Vec<StateFilter>,

    /// How long to wait for a slow source before answering without it
    #[arg(long, value_name = "DURATION", default_value = "1500ms")]
    #[arg(value_parser = duration_between(Duration::ZERO, Duration::from_secs(600)))]
    pub wait: Duration,

    #[command(flatten)]
    pub cluster: cluster::Flags,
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
