//! The table that the Collector's ClickHouse exporter writes logs to.

mod server;

pub use server::{PASSWORD, Server};

use std::io::BufReader;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::intake::Intake;
use super::lines;
use crate::model::{Date, MIG_PROFILE, PARENT, Run, Text};
use crate::report::entry::Subject;
use crate::report::query::{Basis, Query};
use crate::report::sums::{Peak, Sums};

/// Says whether the table has any record.
///
/// If it `is_alone`, ClickHouse drops the repeats and makes the sums. Beside other sources it sends
/// each record, as a sum doesn't tell which records it has.
pub async fn read(server: &Server, is_alone: bool, intake: &Arc<Intake>) -> Result<bool> {
    let table = Table { server, intake };
    let has_records = table.read(is_alone).await;
    has_records.with_context(|| format!("can't read ClickHouse at {}", server.address))
}

struct Table<'a> {
    server: &'a Server,
    intake: &'a Arc<Intake>,
}

impl Table<'_> {
    async fn read(&self, is_alone: bool) -> Result<bool> {
        let any = "SELECT 1 AS found FROM records LIMIT 1 FORMAT JSONEachRow";
        if self.rows(any, |_, _| Ok(())).await? == 0 {
            return Ok(false);
        }
        if is_alone {
            self.rows(include_str!("sums.sql"), add_sums).await?;
            self.rows(include_str!("gpus.sql"), add_gpu).await?;
        }
        self.rows(include_str!("numbers.sql"), add_numbers).await?;
        let wanted = if is_alone {
            "is_odd"
        } else {
            "(is_odd OR is_in_period)"
        };
        let query = format!(
            "SELECT toJSONString(fields) FROM records WHERE is_recent AND {wanted} FORMAT TSVRaw"
        );
        let (input, intake) = (self.ask(&query).await?, self.intake.clone());
        let outcome =
            spawn_blocking(move || lines::read(input, "ClickHouse's reply", &intake)).await??;
        outcome.broke.map_or(Ok(true), |error| Err(error.into()))
    }

    async fn ask(&self, select: &str) -> Result<Box<dyn std::io::Read + Send>> {
        let query = &self.intake.query;
        // A label's name has no quote: see `Key`.
        let labels = format!("['{}']", labels(query).join("','"));
        let values = [
            ("table", self.server.table.clone()),
            ("from", query.period().start.0.to_string()),
            ("to", query.period().end.0.to_string()),
            ("labels", labels),
            ("by_day", u8::from(query.needs_days()).to_string()),
            ("zone", query.zone.iana_name().unwrap_or("UTC").into()),
        ];
        let text = format!("{}{select}", include_str!("records.sql"));
        self.server.ask(text, &values).await
    }

    /// Hands each row to `take` as it arrives, and counts them.
    async fn rows(&self, select: &str, take: fn(&Row, &Intake) -> Result<()>) -> Result<u64> {
        let (input, intake) = (self.ask(select).await?, self.intake.clone());
        spawn_blocking(move || {
            let mut rows = serde_json::Deserializer::from_reader(BufReader::new(input)).into_iter();
            rows.try_fold(0, |count, row| {
                take(&Row(row.context("its reply is not JSON")?), &intake).map(|()| count + 1)
            })
        })
        .await?
    }
}

/// The labels that the sums are grouped by.
fn labels(query: &Query) -> Vec<String> {
    let mut labels = query.labels();
    labels.push(MIG_PROFILE.into());
    labels.push(PARENT.into());
    labels
}

struct Row(Value);

impl Row {
    /// The server's settings decide whether a large number is quoted.
    fn known<T: std::str::FromStr>(&self, column: &str) -> Result<Option<T>> {
        let text = match self.0.get(column) {
            Some(Value::Null) => return Ok(None),
            Some(Value::String(text)) => text.clone(),
            other => other.map(Value::to_string).unwrap_or_default(),
        };
        let number = text.parse().ok().map(Some);
        number.with_context(|| format!("its reply has no number in {column}"))
    }

    fn number<T: std::str::FromStr>(&self, column: &str) -> Result<T> {
        self.known(column)?
            .with_context(|| format!("its reply lacks {column}"))
    }

    fn date(&self, column: &str) -> Result<Date> {
        self.number(column).map(Date)
    }

    fn text(&self, column: &str) -> Option<Text> {
        self.0[column]
            .as_str()
            .filter(|it| !it.is_empty())
            .map(Text::from)
    }
}

fn add_sums(row: &Row, intake: &Intake) -> Result<()> {
    let names = labels(&intake.query);
    let label = |name: &str| {
        let value = &row.0["labels"][names.iter().position(|it| it == name)?];
        value.as_str().filter(|it| !it.is_empty())
    };
    let subject = Subject::new(&intake.query, &label);
    let Some(place) = &subject.place else {
        return Ok(());
    };
    let device = row.known("device_memory")?.or(subject.named_memory);
    let sums = Sums {
        held: row.number("held_sum")?,
        unmeasured: row.number("unmeasured_sum")?,
        idle: row.number("idle_sum")?,
        prepaid: row.number("prepaid_sum")?,
        idle_memory: row.number("idle_memory_sum")?,
        billed: match intake.query.basis {
            Basis::Held => row.number("held_sum")?,
            Basis::Busy => row.known("busy_sum")?.unwrap_or(0),
            Basis::Max => row.number("max_sum")?,
        },
        busy: row.known("busy_sum")?,
        energy: row.known("energy_sum")?,
        observed: row.known("observed_sum")?,
        unallocated: row.known("unallocated_sum")?,
        peak: row.known("peak")?.map(|used| Peak { used, device }),
    };
    let time = row.date("start")?..row.date("end")?;
    Ok(intake.tally().post(place, time, &sums)?)
}

fn add_gpu(row: &Row, intake: &Intake) -> Result<()> {
    let (gpu, time) = (
        row.text("gpu").unwrap_or_default(),
        row.date("start")?..row.date("end")?,
    );
    intake
        .tally()
        .ledger(&row.text("ledger"), &None)
        .note_gpu(&gpu, time);
    Ok(())
}

fn add_numbers(row: &Row, intake: &Intake) -> Result<()> {
    let run = Run {
        first: row.number("first")?,
        last: row.number("last")?,
        earliest_start: row.date("earliest_start")?,
        first_end: row.date("first_end")?,
        last_end: row.date("last_end")?,
    };
    let mut tally = intake.tally();
    tally
        .ledger(&row.text("ledger"), &row.text("any_node"))
        .note_numbers([run]);
    Ok(())
}
