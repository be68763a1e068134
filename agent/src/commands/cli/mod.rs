//! The command line.

mod reading;
mod report;
mod sinks;
mod sources;
mod store;
mod tools;
mod variables;

pub use report::{Format, ReportArgs};
pub use sinks::{ExportArgs, OtlpArgs};
pub use sources::{SourceArgs, TrackerChoice};
pub use store::RecordArgs;
pub use tools::{AgentArgs, Output, PsArgs, StateFilter, TopArgs};
pub use variables::Variables;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::sources::duration_between;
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

const REPORT_EXAMPLES: &str = "\
Examples:
  sudo gpuledger report --month last --price H100=2.50 --price 1.10
  sudo gpuledger report --from 7d --waste --price 2.50
  kubectl gpuledger report --month 2026-11 --by label:team -o csv
  gpuledger report --clickhouse http://clickhouse:8123/otel --by month,namespace
  gpuledger report collector-logs/ --price 2.50 -o focus --strict

Sources mix, and a record counts once however many of them have it.";

/// Under this name kubectl runs the binary as its plugin.
const PLUGIN: &str = "kubectl-gpuledger";

const PS_EXAMPLES: &str = "\
Examples:
  gpuledger ps --gpu 0
  gpuledger ps --state unrequested,idle
  gpuledger ps --namespace ml -o json
  kubectl gpuledger ps --state free

It exits with 1 if a GPU or an agent that it was asked about doesn't answer.";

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

    /// What to log on stderr [default: info for run, warn for ps and top, error for doctor, off for report]
    #[arg(
        long,
        global = true,
        env = "GPULEDGER_LOG_LEVEL",
        value_name = "LEVEL",
        help_heading = "Logs"
    )]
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
    /// Add up the records: the bill, or the waste
    #[command(after_help = REPORT_EXAMPLES)]
    Report(Box<ReportArgs>),
    /// List who has each GPU now
    #[command(after_help = PS_EXAMPLES)]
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
    #[arg(long, env = "GPULEDGER_CAPTURE", value_name = "FILE")]
    pub capture: Option<PathBuf>,

    /// How long --capture records, from 1s to 10m
    #[arg(
        long,
        env = "GPULEDGER_CAPTURE_TIME",
        value_name = "DURATION",
        default_value = "30s"
    )]
    #[arg(value_parser = duration_between(Duration::from_secs(1), Duration::from_secs(600)))]
    pub capture_time: Duration,

    #[command(flatten)]
    pub run: RunArgs,
}

impl Cli {
    /// Parses the process's arguments and variables. Exits on wrong ones, and after `--help`.
    pub fn from_environment() -> Cli {
        let words: Vec<_> = std::env::args_os().collect();
        Cli::read(&words, Variables::new(std::env::vars_os())).unwrap_or_else(|error| error.exit())
    }

    fn read(words: &[OsString], mut variables: Variables) -> Result<Cli, clap::Error> {
        let command = Cli::command();
        let ignored = variables.unknown(&command);
        let matches = reading::read(command, words, &mut variables)?;
        let mut cli = Cli::from_arg_matches(&matches)?;
        (cli.variables, cli.ignored) = (variables, ignored);
        let is_plugin = (words.first()).is_some_and(|it| Path::new(it).ends_with(PLUGIN));
        let is_local = || sources_outrank_agent(&matches, &cli.variables);
        match &mut cli.command {
            Command::Report(args) => args.places.cluster |= is_plugin,
            Command::Ps(args) => {
                args.cluster.cluster |= is_plugin && !args.agent.local;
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
        let source = matches.value_source(&id).filter(|_| !is_off);
        let is_typed = variables.behind(&format!("--{long}")).is_none();
        (source == Some(ValueSource::CommandLine)).then_some(is_typed)
    };
    let sources = SourceArgs::augment_args(clap::Command::default());
    let mut longs = sources.get_arguments().filter_map(clap::Arg::get_long);
    longs.any(|long| firmness(long) > firmness("listen"))
}
