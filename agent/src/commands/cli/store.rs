//! The flags for records and their store.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;

use gpuledger_bill::cli::duration_between;

use crate::sinks::scrape::Access;

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Records")]
pub struct RecordArgs {
    /// Cut records at each multiple of this in the UTC hour; from 1s, and it must divide an hour
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = record_interval)]
    pub record_interval: Duration,

    /// Keep the ledger in DIR/ledger.db [default: keep none]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,

    /// How long stored records are kept
    #[arg(long, value_name = "DURATION", default_value = "400d")]
    #[arg(value_parser = retention)]
    pub retention: Duration,

    /// Past this size the oldest records go, delivered ones first; from 1MiB
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = state_limit)]
    pub state_limit: u64,

    /// Who may read /records and /processes on --listen
    #[arg(long, value_name = "WHO", default_value = "loopback")]
    pub records_access: Access,

    /// Admit the archive that has this secret too; neither side sends it
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,

    /// Admit the archive that runs as this service account
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = service_account)]
    pub archive_account: Option<String>,

    /// Put this in records as k8s.cluster.name
    #[arg(long, value_name = "NAME")]
    pub cluster_name: Option<String>,
}

/// Gives the account's user name.
fn service_account(text: &str) -> Result<String, &'static str> {
    let parts = text
        .split_once('/')
        .filter(|it| !it.0.is_empty() && !it.1.is_empty());
    let (namespace, name) = parts.ok_or("write it like gpuledger/gpuledger-archive")?;
    Ok(format!("system:serviceaccount:{namespace}:{name}"))
}

fn record_interval(text: &str) -> Result<Duration, String> {
    let interval = duration_between(Duration::from_secs(1), HOUR)(text)?;
    let divides = HOUR.as_nanos().is_multiple_of(interval.as_nanos())
        && interval.subsec_nanos().is_multiple_of(1_000_000);
    divides
        .then_some(interval)
        .ok_or_else(|| "it must divide an hour, as 30s, 5m and 15m do".to_owned())
}

/// A wrong guess here would erase records, so an `m` that may mean months or minutes is refused.
fn retention(text: &str) -> Result<Duration, String> {
    let read = duration_between(Duration::from_secs(1), HOUR * 24 * 36_525);
    let mut units = text.split(|c: char| !c.is_alphabetic());
    if units.any(|unit| unit.eq_ignore_ascii_case("m")) {
        return Err(
            "m is ambiguous, as it can mean months or minutes: write 12months or 12min".into(),
        );
    }
    read(text).map_err(|_| "write it like 400d, 12months or 2y, from 1s to 100y".into())
}

fn state_limit(text: &str) -> Result<u64, String> {
    match text.parse::<ByteSize>() {
        Ok(size) if size >= ByteSize::mib(1) => Ok(size.as_u64()),
        Ok(_) => Err("it must be at least 1MiB".into()),
        Err(_) => Err("write it like 512MiB or 2GB".into()),
    }
}
