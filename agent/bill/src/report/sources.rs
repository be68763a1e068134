//! Finds the sources that the flags name, and reads each in turn.

use std::convert::Infallible;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::task::spawn_blocking;

use super::flags::Flags;
use super::read::{self, Intake, clickhouse};
use crate::client::cluster;

pub enum Source<'a> {
    /// The state folder, for want of any other.
    Local(PathBuf),
    Path(PathBuf),
    Stdin,
    Agent(String),
    Cluster(&'a cluster::Flags),
    ClickHouse(clickhouse::Server),
}

/// Returns the sources' names.
pub async fn read(sources: &[Source<'_>], intake: &Arc<Intake>) -> Result<Vec<String>> {
    let outcome = tokio::select! {
        outcome = read_all(sources, intake) => outcome,
        never = show_progress(intake) => match never {},
    };
    set_progress("");
    outcome
}

pub fn find(flags: &Flags) -> Result<Vec<Source<'_>>> {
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

async fn read_all(sources: &[Source<'_>], intake: &Arc<Intake>) -> Result<Vec<String>> {
    let files = async |path: &Path| {
        let (path, intake) = (path.to_owned(), intake.clone());
        spawn_blocking(move || read::path(&path, &intake).map(Some)).await?
    };
    let (mut has_answered, mut names) = (false, Vec::new());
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
        names.push(name);
    }
    ensure!(has_answered, "no agent gave its records");
    Ok(names)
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
