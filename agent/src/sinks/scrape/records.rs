//! `/records`: the stored records as JSON lines.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use jiff::{Timestamp, civil, tz::Offset};
use percent_encoding::percent_decode_str;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;

use super::access::{Access, View};
use crate::model::{Date, Numbers};
use crate::sinks::json;
use crate::text::printable;
use gpuledger_bill::ledger::Reader;

pub const NUMBERS: &str = "/records/numbers";
/// Each takes a thread.
const MAX_READERS: usize = 4;

#[derive(Debug)]
pub struct Records {
    /// The state folder.
    folder: Option<PathBuf>,
    pub(super) access: Access,
    readers: Arc<Semaphore>,
}

/// The first page, and those that follow. An error must end the reply as incomplete.
pub type Pages = (Bytes, mpsc::Receiver<Result<Bytes, String>>);

impl Records {
    pub fn new(folder: Option<PathBuf>, access: Access) -> Records {
        let readers = Semaphore::new(MAX_READERS).into();
        Records {
            folder,
            access,
            readers,
        }
    }

    /// `path` is `/records` or [`NUMBERS`].
    pub async fn read(
        &self,
        view: View,
        path: &str,
        query: &str,
    ) -> Result<Pages, (StatusCode, String)> {
        let refuse = |status: StatusCode, why: &str| (status, format!("{}\n", printable(why)));
        let folder = self.folder.clone();
        let folder = folder.ok_or_else(|| {
            refuse(
                StatusCode::NOT_FOUND,
                "this agent keeps no records: give it --state-dir",
            )
        })?;
        let period = period(query).map_err(|why| refuse(StatusCode::BAD_REQUEST, &why))?;
        let turn = self.readers.clone().try_acquire_owned();
        let turn = turn.map_err(|_| {
            refuse(
                StatusCode::TOO_MANY_REQUESTS,
                "others are reading the records: try again",
            )
        })?;
        let wants_numbers = path == NUMBERS;
        let (sender, mut pages) = mpsc::channel(1);
        spawn_blocking(move || {
            let _turn = turn;
            let sent = Reader::open(&folder).and_then(|mut reader| {
                if wants_numbers {
                    let (ledger, runs) = (reader.ledger.to_string().into(), reader.numbers()?);
                    let line = format!("{}\n", serde_json::json!(Numbers { ledger, runs }));
                    sender.blocking_send(Ok(line.into())).ok();
                    return Ok(());
                }
                while let Some(records) = reader.next_page(&period)? {
                    let lines = records
                        .into_iter()
                        .filter(|record| view.shows(&record.labels))
                        .map(|record| json::record_line(record, reader.ledger));
                    if sender
                        .blocking_send(Ok(lines.collect::<String>().into()))
                        .is_err()
                    {
                        break;
                    }
                }
                Ok(())
            });
            if let Err(error) = sent {
                sender
                    .blocking_send(Err(format!("can't read the ledger: {error}")))
                    .ok();
            }
        });
        let first = pages.recv().await.unwrap_or(Ok(Bytes::new()));
        Ok((
            first.map_err(|why| refuse(StatusCode::SERVICE_UNAVAILABLE, &why))?,
            pages,
        ))
    }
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
