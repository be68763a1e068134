//! The `/records` of an agent or of an archive.

use std::collections::BTreeSet;
use std::io::{BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use tokio::task::spawn_blocking;

use super::intake::Intake;
use super::lines;
use crate::client::cluster::{self, Cluster, Server};
use crate::client::http::{SILENCE_TIMEOUT, body, send};
use crate::ledger::{PAGES, Page};
use crate::model::{Date, Member, ONLY_USER_HEADER, Overview};
use crate::report::tally::TooManyRows;
use crate::report::warnings::Kind;

/// Room for 100,000 gaps.
const MAX_OUTLINE_BYTES: u64 = 32 << 20;
/// An agent that its archive has not heard for so many milliseconds is asked itself.
const LATELY: u64 = 60_000;

/// What a server has given.
#[derive(Default)]
struct Answer {
    /// Whether it has any record. `None` if it could not be asked.
    has_records: Option<bool>,
    /// Those of an archive whose reply was whole.
    members: Vec<Member>,
}

/// Says whether the server at this address has any record. `None` if it could not be asked.
pub async fn url(url: &str, intake: &Arc<Intake>) -> Result<Option<bool>> {
    let base = url.trim_end_matches('/').trim_end_matches("/records");
    let parsed: Uri = base.parse().with_context(|| format!("{url} is no URL"))?;
    ensure!(
        parsed.query().is_none(),
        "{url} has parameters: give the period with --from and --to"
    );
    let get = async |path: &str| {
        let request = Request::get(format!("{base}{path}")).header(ACCEPT, PAGES);
        send(request.body(Default::default())?).await
    };
    Ok(read(get, base, intake).await?.has_records)
}

/// Reads each cluster's archive, and the agents that it has not heard lately. Says whether any has a record.
pub async fn cluster(flags: &cluster::Flags, intake: &Arc<Intake>) -> Result<Option<bool>> {
    let ask = async |server: Server| {
        read(async |path| server.get(path).await, &server.name(), intake).await
    };
    let mut has_records = None;
    for cluster in Cluster::find_all(flags, true).await? {
        let mut answers = Vec::new();
        match cluster.archive() {
            Some(archive) => answers.push(ask(archive).await?),
            None => intake.add_note(format!(
                "{} has no archive, so a node that has left it took its ledger along, and is not in this bill",
                cluster.name
            )),
        }
        let members = answers.iter().flat_map(|it| &it.members);
        let is_fresh = |it: &&Member| {
            it.gone.is_none()
                && it
                    .heard
                    .is_some_and(|heard| heard.0 + LATELY > intake.places.query.now.0)
        };
        let heard = BTreeSet::from_iter(members.filter(is_fresh).map(|it| it.node.to_string()));
        for answer in cluster.ask_agents(|node| !heard.contains(node), &ask).await {
            answers.push(answer?);
        }
        has_records = answers
            .iter()
            .fold(has_records, |all, it| all.max(it.has_records));
    }
    Ok(has_records)
}

/// Reads one server, by any way of reaching it. `get` takes a path.
async fn read(
    get: impl AsyncFn(&str) -> Result<Response<Incoming>>,
    name: &str,
    intake: &Arc<Intake>,
) -> Result<Answer> {
    let edges = [
        ("from", intake.period.start, Date::ALL.start),
        ("to", intake.period.end, Date::ALL.end),
    ];
    let edges = Vec::from_iter(
        edges
            .iter()
            .filter(|it| it.1 != it.2)
            .map(|(edge, date, _)| format!("{edge}={date}")),
    );
    let path = format!("/records?{}", edges.join("&"));
    let (mut is_partial, mut has_pages) = (false, false);
    let reply = async {
        let reply = get(path.trim_end_matches('?')).await?;
        is_partial = reply.headers().contains_key(ONLY_USER_HEADER);
        has_pages = reply
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|it| it == PAGES);
        Ok(reply)
    };
    let input = match body(reply, SILENCE_TIMEOUT).await {
        Ok(input) => input,
        Err(error) => {
            intake.warn(Kind::Unreachable, 0, format!("{name}: {error:#}"));
            return Ok(Answer::default());
        }
    };
    if is_partial {
        let message = format!(
            "{name} gave only your own records, so time that you shared with others may cost too much here: use sudo for all"
        );
        intake.warn(Kind::Unreachable, 0, message);
    }
    let (shared, source) = (intake.clone(), name.to_owned());
    if has_pages {
        return spawn_blocking(move || read_pages(input, &source, &shared)).await?;
    }
    let outcome = spawn_blocking(move || lines::read(input, &source, &shared)).await??;
    let mut has_records = outcome.records > 0;
    if let Some(error) = outcome.broke {
        intake.cut_short(format!(
            "{name} stopped after {} records: {error}",
            outcome.records
        ));
        return Ok(Answer {
            has_records: has_records.then_some(true),
            ..Answer::default()
        });
    }
    // The records of other periods and users are missing from that reply, and must not pass for gaps.
    // If the agent won't say which those are, they do.
    if (is_partial || !edges.is_empty())
        && let Ok(input) = body(get("/records/numbers"), SILENCE_TIMEOUT).await
    {
        let lines =
            serde_json::Deserializer::from_reader(BufReader::new(input.take(MAX_OUTLINE_BYTES)));
        let outlines: Vec<_> =
            spawn_blocking(|| lines.into_iter().map_while(Result::ok).collect()).await?;
        let overview = Overview {
            outlines,
            members: Vec::new(),
        };
        has_records |= overview
            .outlines
            .iter()
            .any(|it| it.runs.iter().next().is_some());
        intake.note(overview, None);
    }
    Ok(Answer {
        has_records: Some(has_records),
        ..Answer::default()
    })
}

fn read_pages(input: impl Read, name: &str, intake: &Intake) -> Result<Answer> {
    let (mut input, mut count) = (zstd::Decoder::new(input)?, 0);
    let mut next = || {
        let page = Page::read(&mut input)?;
        count += page.records.len();
        let answer = page.is_last.then(|| Answer {
            has_records: Some(count > 0 || !page.overview.outlines.is_empty()),
            members: page.overview.members.clone(),
        });
        intake.add_page(page)?;
        anyhow::Ok(answer)
    };
    let error = loop {
        match next() {
            Ok(Some(answer)) => return Ok(answer),
            Ok(None) => {}
            Err(error) if error.is::<TooManyRows>() => return Err(error),
            Err(error) => break error,
        }
    };
    intake.cut_short(format!("{name} stopped after {count} records: {error:#}"));
    Ok(Answer {
        has_records: (count > 0).then_some(true),
        ..Answer::default()
    })
}
