//! `gpuledger report`: reads each source in turn, and prints the bill.

use std::convert::Infallible;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use jiff::Timestamp;
use tokio::task::spawn_blocking;

use super::bill::Bill;
use super::flags::{Flags, Format};
use super::keys::Key;
use super::prices::Prices;
use super::query::Query;
use super::read::{self, Intake, clickhouse};
use super::{dates, print};
use crate::cli::{WrongUsage, say};
use crate::client::cluster;

enum Source<'a> {
    /// The state folder, for want of any other.
    Local(PathBuf),
    Path(PathBuf),
    Stdin,
    Agent(String),
    Cluster(&'a cluster::Flags),
    ClickHouse(clickhouse::Server),
}

pub async fn report(flags: Flags) -> Result<ExitCode> {
    let query = query(&flags).map_err(WrongUsage)?;
    let prices = prices(&flags).map_err(WrongUsage)?;
    let sources = sources(&flags).map_err(WrongUsage)?;
    let intake = Arc::new(Intake::new(query.clone()));
    let outcome = tokio::select! {
        outcome = read_all(&sources, &intake) => outcome,
        never = show_progress(&intake) => match never {},
    };
    set_progress("");
    if outcome.is_err() {
        for (kind, message) in intake.warnings() {
            say(&format!("warning: {}: {message}", kind.name()));
        }
    }
    outcome?;

    let bill = Bill::new(intake.take(), query, prices, flags.waste)?;
    crate::cli::print(&match flags.output {
        Format::Table => print::table(&bill),
        Format::Csv => print::csv(&bill)?,
        Format::Json => print::json(&bill),
        Format::Focus => print::focus(&bill, &flags.issuer)?,
    })?;
    if bill.rows.is_empty() {
        let filters = if flags.filters.is_empty() {
            ""
        } else {
            " and passes --where"
        };
        say(&format!(
            "note: no owner has a record that starts in this period{filters}"
        ));
    }
    if flags.places.cluster.cluster {
        say(
            "note: a node that has left the cluster took its ledger with it, and is not in this bill",
        );
    }
    for (kind, message) in &bill.warnings {
        say(&format!("warning: {}: {message}", kind.name()));
    }
    Ok(u8::from(flags.strict && !bill.warnings.is_empty()).into())
}

fn query(flags: &Flags) -> Result<Query> {
    let now = Timestamp::now().to_zoned(flags.timezone.clone());
    let time = |flag: &str, text: &Option<String>| {
        let time = |text: &String| {
            dates::time(text, &now).map_err(|why| anyhow!("{flag} is {text:?}: {why}"))
        };
        text.as_ref().map(time).transpose()
    };
    let (mut from, mut to) = (time("--from", &flags.from)?, time("--to", &flags.to)?);
    if let Some(text) = &flags.month {
        ensure!(
            from.or(to).is_none(),
            "--month cannot be used with --from or --to"
        );
        let month =
            dates::month(text, &now).map_err(|why| anyhow!("--month is {text:?}: {why}"))?;
        (from, to) = (Some(month.start), Some(month.end));
    }
    if let Some((from, to)) = from.zip(to) {
        ensure!(
            from < to,
            "the period from {from} to {to} is empty: --to is excluded"
        );
    }
    let mut by = Vec::new();
    for key in match &flags.by[..] {
        // A workload's name is unique only in its namespace.
        [] if flags.waste => &[Key::Namespace, Key::Workload],
        [] => &[Key::Group][..],
        keys => keys,
    } {
        if !by.contains(key) {
            by.push(key.clone());
        }
    }
    Ok(Query {
        from,
        to,
        zone: flags.timezone.clone(),
        by,
        filters: flags.filters.clone(),
        basis: flags.bill,
    })
}

fn prices(flags: &Flags) -> Result<Prices> {
    let prices = Prices::new(flags.price.clone(), flags.price_kwh.clone(), flags.currency)?;
    if flags.output == Format::Focus {
        ensure!(
            prices.exist(),
            "-o focus needs --price: FOCUS has no charge without a cost"
        );
        ensure!(!flags.waste, "FOCUS has no columns for --waste: use -o csv");
    }
    Ok(prices)
}

fn sources(flags: &Flags) -> Result<Vec<Source<'_>>> {
    let places = &flags.places;
    let mut sources = Vec::new();
    for source in &flags.sources {
        let text = source.to_string_lossy();
        sources.push(match text.trim().split_once("://") {
            Some((scheme, rest)) => Source::Agent(format!("{}://{rest}", scheme.to_lowercase())),
            None if text == "-" => Source::Stdin,
            None => Source::Path(source.clone()),
        });
    }
    places.cluster.check()?;
    if places.cluster.cluster {
        sources.push(Source::Cluster(&places.cluster));
    }
    if let Some(url) = &places.clickhouse {
        let password = std::env::var(clickhouse::PASSWORD)
            .ok()
            .filter(|it| !it.is_empty());
        let server = clickhouse::Server::new(url, places.clickhouse_table.as_deref(), password)?;
        sources.push(Source::ClickHouse(server));
    }
    if sources.is_empty() {
        sources.push(Source::Local(places.state_dir.clone()));
    }
    Ok(sources)
}

async fn read_all(sources: &[Source<'_>], intake: &Arc<Intake>) -> Result<()> {
    let files = async |path: &Path| {
        let (path, intake) = (path.to_owned(), intake.clone());
        spawn_blocking(move || read::path(&path, &intake).map(Some)).await?
    };
    let mut has_answered = false;
    for source in sources {
        let (name, has_records) = match source {
            Source::Local(folder) if folder.try_exists().is_ok_and(|it| !it) => bail!(
                "{} does not exist: start the agent with --state-dir, or give a source such as a file or --cluster",
                folder.display()
            ),
            Source::Local(path) | Source::Path(path) => {
                (path.display().to_string(), files(path).await?)
            }
            Source::Stdin => {
                let intake = intake.clone();
                let has_records = spawn_blocking(move || read::stdin(&intake)).await??;
                ("standard input".into(), Some(has_records))
            }
            Source::Agent(url) => (url.clone(), read::url(url, intake).await?),
            Source::Cluster(flags) => ("the cluster".into(), read::cluster(flags, intake).await?),
            Source::ClickHouse(server) => {
                let has_records = clickhouse::read(server, sources.len() == 1, intake).await?;
                (
                    format!(
                        "{} at {}",
                        server.table.as_deref().unwrap_or("ClickHouse"),
                        server.address
                    ),
                    Some(has_records),
                )
            }
        };
        ensure!(has_records != Some(false), "{name} has no usage record");
        has_answered |= has_records.is_some();
    }
    ensure!(has_answered, "no agent gave its records");
    Ok(())
}

async fn show_progress(intake: &Intake) -> Infallible {
    for seconds in 1u64.. {
        tokio::time::sleep(Duration::from_secs(1)).await;
        set_progress(&format!(
            "Reading: {} records in {seconds} s",
            intake.count()
        ));
    }
    std::future::pending().await
}

/// Replaces the line that the cursor is on. A file or a pipe gets none of this.
fn set_progress(text: &str) {
    if io::stderr().is_terminal() {
        write!(io::stderr(), "\r{text}\x1b[K").ok();
    }
}
