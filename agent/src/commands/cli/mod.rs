//! The command line.

mod archive;
mod sinks;
mod sources;
mod store;
#[cfg(test)]
mod tests;
mod tools;

pub use archive::ArchiveArgs;
pub use sinks::{ExportArgs, OtlpArgs};
pub use sources::{SourceArgs, TrackerChoice};
pub use store::RecordArgs;
pub use tools::{AgentArgs, PsArgs, TopArgs};

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use gpuledger_bill::cli::{self, Variables, duration_between};
use gpuledger_bill::report::read::clickhouse;
use gpuledger_bill::{ps, report};

use crate::system::logging::LogLevel;

const EXAMPLES: &str = "\
Examples:
  gpuledger doctor                                     Check this node
  gpuledger report --month last --price 2.50           The bill
  gpuledger ps                                         Who has which GPU now?
  gpuledger top                                        Watch it live
  gpuledger run                                        Print the books every 15 s
  gpuledger run --otlp-endpoint http://collector:4317  Push them to a Collector

Each flag is also a variable: --node-name is GPULEDGER_NODE_NAME.";

const RUN_EXAMPLES: &str = "\
Examples:
  gpuledger run --interval 2s
  gpuledger run --stdout json
  gpuledger run --state-dir /var/lib/gpuledger --listen :9400
  gpuledger run --otlp-endpoint https://collector:4318 --otlp-protocol http/protobuf
  gpuledger run --listen :9400 --kube-api --pod-labels team --dcgm-compat legacy

A flag outranks its variable, which outranks OTEL_*. Headers, certificates and gzip come from the
standard OTEL_EXPORTER_OTLP_* variables.

SIGTERM flushes and exits. SIGUSR1 releases the driver, and SIGUSR2 takes it again.";

const ARCHIVE_EXAMPLES: &str = "\
Examples:
  gpuledger archive --state-dir /var/lib/gpuledger-archive --agents 'gpu[01-64]:9400' --token-file /etc/gpuledger/token
  gpuledger report /var/lib/gpuledger-archive --month last --price 2.50

On Kubernetes the chart runs it.";

/// Under this name kubectl runs the binary as its plugin.
const PLUGIN: &str = "kubectl-gpuledger";

const TOP_KEYS: &str = "\
Keys:
  Up, Down   Select an owner      s, S   Next or previous sort column
  Enter      Show its processes   r      Reverse the order
  q          Quit";

const DOCTOR_EXAMPLES: &str = "\
Give it the flags that the agent gets. It exits with 1 if the agent can't do its main job.

Examples:
  sudo gpuledger doctor
  sudo gpuledger doctor --capture gpus.jsonl --capture-time 1m
  gpuledger doctor --listen :9400 --kube-api --otlp-endpoint http://collector:4317";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(gpuledger completions bash)
  gpuledger completions fish > ~/.config/fish/completions/gpuledger.fish";

/// Says who used which NVIDIA GPU, how much, and whether they asked for it
#[derive(Debug, Parser)]
#[command(name = "gpuledger", version, propagate_version = true, after_help = EXAMPLES, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// What to log on stderr [default: info for run and archive, warn for ps and top, error for doctor, off for report]
    #[arg(long, global = true, value_name = "LEVEL", help_heading = "Logs")]
    pub log_level: Option<LogLevel>,

    #[arg(skip)]
    pub variables: Variables,
    /// A sentence for each variable that means nothing.
    #[arg(skip)]
    pub ignored: Vec<String>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Keep the books and export them
    #[command(after_help = RUN_EXAMPLES)]
    Run(RunArgs),
    /// Keep a copy of every agent's records, so that a bill outlives its nodes
    #[command(after_help = ARCHIVE_EXAMPLES)]
    Archive(ArchiveArgs),
    /// Add up the records: the bill, or the waste
    #[command(after_help = report::EXAMPLES)]
    Report(Box<report::Flags>),
    /// List who has each GPU now
    #[command(after_help = ps::EXAMPLES)]
    Ps(PsArgs),
    /// Watch the GPUs and their owners
    #[command(after_help = TOP_KEYS)]
    Top(TopArgs),
    /// Check what the agent needs, and say how to mend what is missing
    #[command(after_help = DOCTOR_EXAMPLES)]
    Doctor(DoctorArgs),
    /// Print a shell's completions
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args, Debug)]
pub struct RunArgs {
    #[command(flatten)]
    pub exports: ExportArgs,
    #[command(flatten)]
    pub records: RecordArgs,
    #[command(flatten)]
    pub otlp: OtlpArgs,
    #[command(flatten)]
    pub sources: SourceArgs,
}

#[derive(Args, Debug)]
pub struct DoctorArgs {
    /// Record the driver's calls and answers here, for a bug report; no pod, user or program is named
    #[arg(long, value_name = "FILE")]
    pub capture: Option<PathBuf>,

    /// How long --capture records, from 1s to 10m
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = duration_between(Duration::from_secs(1), Duration::from_secs(600)))]
    pub capture_time: Duration,

    #[command(flatten)]
    pub run: RunArgs,
}

impl Cli {
    /// Parses the process's arguments and variables. Exits on wrong ones, and after `--help`.
    pub fn from_environment() -> Cli {
        let (variables, name) = (Variables::from_environment(), std::env::args_os().next());
        let command = match name.is_some_and(|it| Path::new(&it).ends_with(PLUGIN)) {
            true => cli::as_plugin(Cli::command()),
            false => Cli::command(),
        };
        Cli::read(&cli::parse(command, &variables), variables).unwrap_or_else(|error| error.exit())
    }

    fn read(matches: &ArgMatches, variables: Variables) -> Result<Cli, clap::Error> {
        let mut cli = Cli::from_arg_matches(matches)?;
        cli.ignored = variables.unknown(&Cli::command(), &[clickhouse::PASSWORD]);
        cli.variables = variables;
        let is_local = || sources_outrank_agent(matches, &cli.variables);
        match &mut cli.command {
            Command::Ps(args) => {
                args.view.cluster.cluster &= !args.agent.local;
                args.agent.local |= is_local();
            }
            Command::Top(args) => args.agent.local |= is_local(),
            _ => {}
        }
        Ok(cli)
    }
}

/// An agent answers by its own source flags. So `ps` and `top` ask none if one of theirs is set
/// more firmly than the agent's address: as a flag against a variable, or at all against the default.
fn sources_outrank_agent(matches: &ArgMatches, variables: &Variables) -> bool {
    let firmness = |long: &str| {
        let (matches, id) = (matches.subcommand()?.1, long.replace('-', "_"));
        let is_off = matches!(matches.try_get_one(&id), Ok(Some(false)));
        let is_typed = matches.value_source(&id) == Some(ValueSource::CommandLine);
        let is_set = is_typed || variables.behind(&format!("--{long}")).is_some();
        (is_set && !is_off).then_some(is_typed)
    };
    let sources = SourceArgs::augment_args(clap::Command::default());
    let mut longs = sources.get_arguments().filter_map(clap::Arg::get_long);
    longs.any(|long| firmness(long) > firmness("listen"))
}
