//! The flags of `report`.

use std::path::PathBuf;
use std::str::FromStr;

use clap::{Args, ValueEnum};
use iso_currency::Currency;
use jiff::tz::TimeZone;

use super::dates;
use super::keys::{Filter, Key};
use super::prices::{Amount, ModelPrice, currency};
use super::query::Basis;
use crate::cli::Entry;
use crate::client::cluster;

pub const EXAMPLES: &str = "\
Examples:
  sudo gpuledger report --month last --price H100=2.50 --price 1.10
  sudo gpuledger report --from 7d --waste --price 2.50
  kubectl gpuledger report --month 2026-11 --by label:team -o csv
  gpuledger report --clickhouse http://clickhouse:8123/otel --by month,namespace
  gpuledger report collector-logs/ --price 2.50 -o focus --strict

Sources mix, and a record counts once however many of them have it.";

#[derive(Args, Debug)]
pub struct Flags {
    /// A state folder, ledger.db, a file or folder of logs, - or http://HOST:PORT [default: --state-dir]
    #[arg(value_name = "SOURCE")]
    pub sources: Vec<PathBuf>,

    /// One month, such as 2026-11, last or this [default: all records]
    #[arg(long, value_name = "MONTH")]
    pub month: Option<String>,

    /// Records that start at or after this date, time, or age such as 7d
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub from: Option<String>,

    /// Records that start before this
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub to: Option<String>,

    /// For months, days, and times without an offset
    #[arg(long, value_name = "ZONE", default_value = "UTC", value_parser = dates::zone)]
    pub timezone: TimeZone,

    /// A row for each value of these keys: group, namespace, workload, kind, pod, container, image, project, unit, user, job, account, partition, node, model, day, month, label:KEY, pod-label:KEY or namespace-label:KEY [default: group; with --waste, namespace,workload]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = Entry(Key::from_str))]
    pub by: Vec<Key>,

    /// Only records with this value; repeat it for more values or keys
    #[arg(long = "where", value_name = "KEY=VALUE", value_delimiter = ';')]
    #[arg(value_parser = Entry(Filter::from_str))]
    pub filters: Vec<Filter>,

    /// The price of a GPU-hour; repeat it for each model
    #[arg(
        long,
        value_name = "[MODEL=]AMOUNT",
        value_delimiter = ';',
        allow_negative_numbers = true
    )]
    #[arg(value_parser = Entry(ModelPrice::from_str))]
    pub price: Vec<ModelPrice>,

    /// The price of a kWh
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    pub price_kwh: Option<Amount>,

    /// That of the prices
    #[arg(long, value_name = "CODE", default_value = "USD", value_parser = currency)]
    pub currency: Currency,

    /// What --price applies to
    #[arg(long, value_name = "TIME", default_value = "max")]
    pub bill: Basis,

    /// Rank by idle time, with its cost, the peak memory and what would have fitted
    #[arg(long)]
    pub waste: bool,

    /// How to print
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    pub output: Format,

    /// Who sends the bill, for -o focus
    #[arg(long, value_name = "NAME", default_value = "gpuledger")]
    pub issuer: String,

    /// Exit with 1 if there is a warning
    #[arg(long)]
    pub strict: bool,

    #[command(flatten)]
    pub places: Places,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Where the records are")]
pub struct Places {
    /// What to read if no other source is given
    #[arg(long, value_name = "DIR", default_value = "/var/lib/gpuledger")]
    pub state_dir: PathBuf,

    #[command(flatten)]
    pub cluster: cluster::Flags,

    /// Read ClickHouse at http://USER@HOST:8123/DATABASE, with GPULEDGER_CLICKHOUSE_PASSWORD
    #[arg(long, value_name = "URL", hide_env_values = true)]
    pub clickhouse: Option<String>,

    /// The table, or DATABASE.TABLE [default: gpuledger_records and otel_logs, as far as they exist]
    #[arg(long, value_name = "NAME")]
    pub clickhouse_table: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    /// FinOps FOCUS 1.2, as CSV
    Focus,
}
