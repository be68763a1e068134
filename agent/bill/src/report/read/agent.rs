//! An agent's `/records`.

use std::io::{BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use tokio::task::spawn_blocking;

use super::intake::Intake;
use super::lines;
use crate::client::cluster;
use crate::client::http::{SILENCE_TIMEOUT, body, send};
use crate::model::{Numbers, ONLY_USER_HEADER};
use crate::report::warnings::Kind;

/// Room for 100,000 gaps.
const MAX_NUMBERS_BYTES: u64 = 16 << 20;

/// Says whether the agent at this address has any record. `None` if it could not be asked.
pub async fn url(url: &str, intake: &Arc<Intake>) -> Result<Option<bool>> {
    let base = url.trim_end_matches('/').trim_end_matches("/records");
    let parsed: Uri = base.parse().with_context(|| format!("{url} is no URL"))?;
    ensure!(
        parsed.query().is_none(),
        "{url} has parameters: give the period with --from and --to"
    );
    let get = async |path: &str| {
        send(Request::get(format!("{base}{path}")).body(Default::default())?).await
    };
    read(get, base, intake).await
}

/// Says whether any agent of a cluster has a record. `None` if none could be asked.
pub async fn cluster(flags: &cluster::Flags, intake: &Arc<Intake>) -> Result<Option<bool>> {
    let ask = async |agent: cluster::Agent| {
        read(async |path| agent.get(path).await, &agent.name(), intake).await
    };
    let mut answers = cluster::ask_all(flags, ask).await?.into_iter();
    answers.try_fold(None, |all, one| Ok(one?.max(all)))
}

/// Reads one agent, by any way of reaching it. `get` takes a path.
async fn read(
    get: impl AsyncFn(&str) -> Result<Response<Incoming>>,
    name: &str,
    intake: &Arc<Intake>,
) -> Result<Option<bool>> {
    let edges = [("from", intake.query.from), ("to", intake.query.to)];
    let edges: Vec<_> = (edges.iter())
        .filter_map(|(edge, date)| Some(format!("{edge}={}", (*date)?)))
        .collect();
    let path = format!("/records?{}", edges.join("&"));
    let mut is_partial = false;
    let reply = async {
        let reply = get(path.trim_end_matches('?')).await?;
        is_partial = reply.headers().contains_key(ONLY_USER_HEADER);
        Ok(reply)
    };
    let input = match body(reply, SILENCE_TIMEOUT).await {
        Ok(input) => input,
        Err(error) => {
            intake.warn(Kind::Unreachable, 0, format!("{name}: {error:#}"));
            return Ok(None);
        }
    };
    let (shared, source) = (intake.clone(), name.to_owned());
    let outcome = spawn_blocking(move || lines::read(input, &source, &shared)).await??;
    if let Some(error) = outcome.broke {
        let message = format!("{name} stopped after {} records: {error}", outcome.records);
        intake.warn(Kind::Unreachable, 0, message);
        return Ok((outcome.records > 0).then_some(true));
    }
    if is_partial {
        let message = format!(
            "{name} gave only your own records, so time that you shared with others may cost too much here: use sudo for all"
        );
        intake.warn(Kind::Unreachable, 0, message);
    }
    // The records of other periods and users are missing from that reply, and must not pass for gaps.
    // If the agent won't say which those are, they do.
    let mut has_records = outcome.records > 0;
    if (is_partial || !edges.is_empty())
        && let Ok(input) = body(get("/records/numbers"), SILENCE_TIMEOUT).await
        && let input = BufReader::new(input.take(MAX_NUMBERS_BYTES))
        && let Ok(Numbers { ledger, runs }) =
            spawn_blocking(|| serde_json::from_reader(input)).await?
    {
        has_records |= !runs.is_empty();
        intake
            .tally()
            .ledger(&Some(ledger), &None)
            .note_numbers(runs);
    }
    Ok(Some(has_records))
}
