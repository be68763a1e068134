//! The flags of `report`.

use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::EnumValueParser;
use clap::{Args, ValueEnum};
use jiff::tz::TimeZone;

use super::dates;
use super::filters::Filter;
use super::keys::Key;
use super::prices::{Amount, Currency, ModelPrice, currency};
use super::query::Basis;
use super::warnings::Kind;
use crate::cli::Entry;
use crate::client::cluster;

pub const EXAMPLES: &str = "\
Examples:
  sudo gpuledger report --month last --price H100=2.50 --price 1.10
  sudo gpuledger report --from 7d --waste --price 2.50
  kubectl gpuledger report --month 2026-11 --by label:team -o csv
  kubectl gpuledger report --month last --rates rates.yaml --by payer -o html --split statements/
  gpuledger report --clickhouse http://clickhouse:8123/otel --by month,namespace
  gpuledger report collector-logs/ --price 2.50 -o focus --strict

Sources mix, and a record counts once however many of them have it.";

#[derive(Args, Debug)]
pub struct Flags {
    /// A state folder, an archive's, ledger.db, a file or folder of logs, - or http://HOST:PORT [default: --state-dir]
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

    /// For months, days, and times without an offset [default: the rates file's, or UTC]
    #[arg(long, value_name = "ZONE", value_parser = dates::zone)]
    pub timezone: Option<TimeZone>,

    /// A row for each value of these keys: group, payer, namespace, workload, kind, pod, container, image, project, unit, user, job, account, partition, sharing, profile, cluster, node, spot, gpu, model, hour, day, month, label:KEY, pod-label:KEY, namespace-label:KEY or node-label:KEY [default: group; with --waste, namespace,workload]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = Entry(Key::from_str))]
    pub by: Vec<Key>,

    /// Only records with this value, or with != without it; * is any text; repeat it for more values or keys
    #[arg(long = "where", value_name = "KEY=VALUE", value_delimiter = ';')]
    #[arg(value_parser = Entry(Filter::from_str))]
    pub filters: Vec<Filter>,

    /// A YAML file of rates, payers and budgets
    #[arg(long, value_name = "FILE")]
    pub rates: Option<PathBuf>,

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

    /// That of the prices [default: the rates file's, or USD]
    #[arg(long, value_name = "CODE", value_parser = currency)]
    pub currency: Option<Currency>,

    /// What --price applies to
    #[arg(long, value_name = "TIME", default_value = "max")]
    pub bill: Basis,

    /// What to do with the cost of the capacity that nobody paid for
    #[arg(long, value_name = "HOW", default_value = "show")]
    pub unallocated: Unallocated,

    /// Rank by idle cost, and say what each could give back and save
    #[arg(long)]
    pub waste: bool,

    /// Print only the first rows [default: all; in a table of --waste, 20]
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,

    /// A row for each model: the GPUs there were, and those held and busy, on average and at the peak
    #[arg(long)]
    pub capacity: bool,

    /// How to print
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    pub output: Format,

    /// Write a file for each value of the first --by key into this folder, and an index
    #[arg(long, value_name = "DIR")]
    pub split: Option<PathBuf>,

    /// Who sends the bill, for -o focus and -o html [default: the rates file's, or gpuledger]
    #[arg(long, value_name = "NAME")]
    pub issuer: Option<String>,

    /// Exit with 1 if there is a warning
    #[arg(long)]
    pub strict: bool,

    /// Kinds of warning that pass --strict, such as unwatched,unclosed; they are still shown
    #[arg(
        long,
        value_name = "KIND,KIND",
        value_delimiter = ',',
        hide_possible_values = true
    )]
    #[arg(value_parser = Entry(EnumValueParser::<Kind>::new()))]
    pub accept: Vec<Kind>,

    /// Exit with 3 if a payer's cost or forecast is over its budget
    #[arg(long)]
    pub check_budgets: bool,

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
    /// A statement to mail or print
    Html,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Unallocated {
    /// Show it beside the bill
    Show,
    /// Add it to the rows, by their billed time on each model
    Spread,
}
