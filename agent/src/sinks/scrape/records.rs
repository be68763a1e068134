//! `/records` of an agent or an archive: the stored records as JSON lines, or an archive's as pages.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use gpuledger_bill::ledger::{Error, FileKind, PAGES, Page, Reader};
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use jiff::{Timestamp, civil, tz::Offset};
use percent_encoding::percent_decode_str;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::access::{Access, View};
use super::connections::{Body, Connection, plain, response};
use crate::model::{Date, Figure};
use crate::sinks::json;

const NUMBERS: &str = "/records/numbers";
/// So many pages are read at once, each on a thread. A reader that pauses holds none.
const MAX_THREADS: usize = 4;
const LINES_PER_PAGE: usize = 256;
/// Larger pages compress better.
const RECORDS_PER_PAGE: usize = 8192;

#[derive(Clone)]
pub struct Records {
    /// The ledger's or the archive's.
    file: Option<PathBuf>,
    pub(super) access: Access,
    threads: Arc<Semaphore>,
}

/// A reply that is being read.
struct Reading {
    reader: Reader,
    period: Range<Date>,
    view: View,
    has_pages: bool,
}

impl Records {
    pub fn new(file: Option<PathBuf>, access: Access) -> Records {
        Records {
            file,
            access,
            threads: Semaphore::new(MAX_THREADS).into(),
        }
    }

    pub fn serves(path: &str) -> bool {
        ["/records", NUMBERS].contains(&path)
    }

    /// Runs `read` on a thread. The error is the text for a reply.
    async fn on_thread<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, String> {
        let turn = self.threads.clone().acquire_owned().await;
        let outcome = spawn_blocking(move || (read(), turn).0)
            .await
            .map_err(|it| it.to_string())?;
        outcome.map_err(|error| format!("can't read the ledger: {error}"))
    }

    /// Opens the file, and gives it to `read`.
    pub(super) async fn open<T: Send + 'static>(
        &self,
        read: impl FnOnce(Reader) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Box<Response<Body>>> {
        let file = self.file.clone().ok_or_else(|| {
            plain(
                StatusCode::NOT_FOUND,
                "this agent keeps no records: give it --state-dir",
            )
        })?;
        let outcome = self.on_thread(move || read(Reader::open(&file)?)).await;
        Ok(outcome.map_err(|why| plain(StatusCode::SERVICE_UNAVAILABLE, &why))?)
    }

    pub async fn answer(
        &self,
        request: &Request<Incoming>,
        connection: &Connection,
    ) -> Response<Body> {
        let answer = async |view| {
            connection.is_reader.set(true);
            self.read(request, view)
                .await
                .unwrap_or_else(|refusal| *refusal)
        };
        self.access.guard(connection.ends, answer).await
    }

    async fn read(
        &self,
        request: &Request<Incoming>,
        view: View,
    ) -> Result<Response<Body>, Box<Response<Body>>> {
        let period = period(request.uri().query().unwrap_or_default())
            .map_err(|why| plain(StatusCode::BAD_REQUEST, &why))?;
        if request.uri().path() == NUMBERS {
            let outlines = self.open(Reader::overview).await?.outlines;
            let lines = outlines
                .iter()
                .map(|it| format!("{}\n", serde_json::json!(it)));
            return Ok(response(
                StatusCode::OK,
                "application/x-ndjson",
                lines.collect::<String>().into(),
            ));
        }
        let takes_pages = request
            .headers()
            .get(header::ACCEPT)
            .is_some_and(|it| it == PAGES);
        let begin = move |reader: Reader| {
            let has_pages = takes_pages && reader.kind == FileKind::Archive;
            Ok((
                has_pages,
                Reading {
                    reader,
                    period,
                    view,
                    has_pages,
                }
                .next()?,
            ))
        };
        let (has_pages, (first, reading)) = self.open(begin).await?;
        // An error ends the reply as incomplete.
        let rest = stream::try_unfold((self.clone(), reading), async |(records, reading)| {
            let Some(reading) = reading else {
                return Ok(None);
            };
            let (bytes, reading) = records.on_thread(move || reading.next()).await?;
            Ok(Some((bytes, (records, reading))))
        });
        let frames = stream::iter([Ok(first)])
            .chain(rest)
            .map(|page| page.map(Frame::data));
        let reply = response(
            StatusCode::OK,
            if has_pages {
                PAGES
            } else {
                "application/x-ndjson"
            },
            Bytes::new(),
        );
        Ok(reply.map(|_| StreamBody::new(frames).boxed_unsync()))
    }
}

impl Reading {
    /// The next part of the reply, and the reading unless that was the last.
    fn next(mut self) -> Result<(Bytes, Option<Reading>), Error> {
        let mut page = self.reader.next_page(
            &self.period,
            if self.has_pages {
                RECORDS_PER_PAGE
            } else {
                LINES_PER_PAGE
            },
        )?;
        page.records.retain(|it| self.view.shows(&it.record.labels));
        let is_last = page.is_last;
        let bytes = match self.has_pages {
            true => zstd::encode_all(&for_bill(page).encode()[..], 3)?,
            false => {
                let records = page
                    .records
                    .into_iter()
                    .filter(|it| self.period.contains(&it.record.start));
                records
                    .map(|it| json::record_line(it.record, it.ledger))
                    .collect::<String>()
                    .into()
            }
        };
        Ok((bytes.into(), (!is_last).then_some(self)))
    }
}

/// A GPU's own busy time and energy only repeat its accounts', and would be a quarter of the reply.
fn for_bill(mut page: Page) -> Page {
    for record in page
        .records
        .iter_mut()
        .map(|it| &mut it.record)
        .filter(|it| it.gained.get(Figure::Observed).is_some())
    {
        record.gained.take_off(Figure::Busy, Some(u64::MAX));
        record.gained.take_off(Figure::Energy, Some(u64::MAX));
    }
    page
}

fn period(query: &str) -> Result<Range<Date>, String> {
    let mut period = Date(0)..Date(u64::MAX);
    for part in query.split('&').filter(|part| !part.is_empty()) {
        let (key, value) = part.split_once('=').unwrap_or((part, ""));
        let edge = match key {
            "from" => &mut period.start,
            "to" => &mut period.end,
            _ => return Err(format!("{key:?} is unknown: give from and to")),
        };
        let value = percent_decode_str(value).decode_utf8_lossy();
        if !value.trim().is_empty() {
            *edge = date(value.trim()).ok_or_else(|| {
                format!("{key} is {value:?}: write it like 2026-11-01 or 2026-11-01T09:00:00Z")
            })?;
        }
    }
    if period.start > period.end {
        return Err("from is after to".into());
    }
    Ok(period)
}

/// Without an offset it is in UTC.
fn date(text: &str) -> Option<Date> {
    let bare = || Offset::UTC.to_timestamp(text.parse::<civil::DateTime>()?);
    let time = text.parse::<Timestamp>().or_else(|_| bare()).ok()?;
    Some(time.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_is_read_as_people_write_it() {
        let day = Date(86_400_000);
        for from in [
            "1970-01-02",
            "19700102",
            "1970-01-02t00:00:00z",
            "1970-01-02%2000:00",
            "1970-01-02T02:00:00+02:00",
            "1970-01-02T02%3A00%3A00%2B02%3A00",
        ] {
            assert_eq!(
                period(&format!("from={from}&to=")),
                Ok(day..Date(u64::MAX)),
                "{from}"
            );
        }
        assert_eq!(period("to=1970-01-02"), Ok(Date(0)..day));
        for (query, cause) in [
            ("form=1", "\"form\" is unknown"),
            ("to=01/02/1970", "to is \"01/02/1970\""),
            ("from=1971-01-01&to=1970-01-01", "after"),
        ] {
            assert!(period(query).unwrap_err().contains(cause), "{query}");
        }
    }
}
