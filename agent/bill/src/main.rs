//! The kubectl plugin. It has the commands of `gpuledger` that need no GPU node.

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use gpuledger_bill::cli::{self, Variables};
use gpuledger_bill::{ps, report};

/// Says who used which NVIDIA GPU of a cluster, and what that costs
#[derive(Parser)]
#[command(
    name = "kubectl-gpuledger",
    bin_name = "kubectl gpuledger",
    version,
    max_term_width = 120
)]
enum Command {
    /// Add up the records: the bill, or the waste
    #[command(after_help = report::EXAMPLES)]
    Report(Box<report::Flags>),
    /// List who has each GPU now
    #[command(after_help = ps::EXAMPLES)]
    Ps(ps::Flags),
}

fn main() -> ExitCode {
    let variables = Variables::from_environment();
    let matches = cli::parse(cli::as_plugin(Command::command()), &variables);
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    run(command).unwrap_or_else(|error| {
        let (line, status) = cli::failure(&error, &variables);
        eprint!("{line}");
        status
    })
}

fn run(command: Command) -> Result<ExitCode> {
    cli::block_on(async {
        match command {
            Command::Report(flags) => report::report(*flags).await,
            Command::Ps(flags) => ps::of_cluster(&flags).await,
        }
    })
}
