//! The flags of `archive`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use gpuledger_bill::cli::duration_between;

use crate::archive::Hostlist;
use crate::sinks::scrape::{Access, Listen};

#[derive(Args, Debug)]
#[command(next_help_heading = "Archive")]
pub struct ArchiveArgs {
    /// Keep the archive in DIR/archive.db
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,

    /// Serve /records, /metrics, /healthz and /readyz, at IP:PORT or :PORT
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<Listen>,

    /// Pull from these agents, such as gpu[01-64]:9400,dgx1:9400; repeats
    #[arg(long, value_name = "HOSTS")]
    pub agents: Vec<Hostlist>,

    /// A secret that the agents have too; neither side sends it
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,

    /// Pull from the pods of --daemon-set in this pod's own namespace
    #[arg(long)]
    pub kube_api: bool,

    /// The name of the agents' DaemonSet
    #[arg(long, value_name = "NAME", default_value = "gpuledger")]
    pub daemon_set: String,

    /// With --kube-api, the service account's token for the audience gpuledger
    #[arg(
        long,
        value_name = "FILE",
        default_value = "/var/run/secrets/gpuledger/token"
    )]
    pub account_token_file: PathBuf,

    /// How often to pull, from 50ms to 1h. A stopping agent waits 20 s for a last pull
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = duration_between(Duration::from_millis(50), Duration::from_secs(3600)))]
    pub pull_interval: Duration,

    /// Who may read /records on --listen
    #[arg(long, value_name = "WHO", default_value = "loopback")]
    pub records_access: Access,
}
