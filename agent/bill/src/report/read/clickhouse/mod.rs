//! The table that the Collector's ClickHouse exporter writes logs to.

mod server;

pub use server::{PASSWORD, Server};

use std::io::{BufRead, BufReader};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::task::spawn_blocking;

use super::fields::{Fields, uid};
use super::intake::Intake;
use super::payload::read_line;
use crate::model::{Date, Figure, Outline, Overview, Run, Text, Totals};
use crate::report::entry::{Entry, Id, Subject};
use crate::report::warnings::Kind;

/// The table of `deploy/collector-clickhouse.yaml`, and the exporter's default.
const USUAL_TABLES: &str = "merge(currentDatabase(), '^(gpuledger_records|otel_logs)$')";
const ANY: &str = "SELECT 1 FROM records LIMIT 1";
const DAMAGED: &str = "SELECT toJSONString(fields) FROM records WHERE is_recent AND is_damaged";

/// A line of `figures.sql`: the labels, the ID of a record without a number, and the records.
type Account = (Vec<String>, String, Vec<Packed>);
/// A record's number, start and end, and then its figures.
type Packed = [i64; 3 + Figure::ALL.len()];
/// A line of `numbers.sql`: the ledger, its node, and a run of its numbers.
type Numbers = (Text, Text, [u64; 5]);

/// Says whether the table has any record.
///
/// If it `is_alone`, each GPU is sold as soon as its records have come, so that the report never
/// holds more than one GPU's.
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
        if self.rows(ANY, |_: u8, _| Ok(())).await? == 0 {
            return Ok(false);
        }
        let is_alone = is_alone
            && self
                .rows(include_str!("conflicts.sql"), |_: u8, _| Ok(()))
                .await?
                == 0;
        let names = Subject::labels(&self.intake.places);
        let mut last_gpu = None;
        let add = move |(values, uid, records): Account, intake: &Intake| {
            let label = |name: &str| {
                let value = values.get(names.iter().position(|it| it == name)?);
                value.map(String::as_str).filter(|it| !it.is_empty())
            };
            let subject = Arc::new(Subject::new(&intake.places, &label));
            let finished = last_gpu.replace(subject.gpu_hash);
            if let Some(gpu) = finished.filter(|it| is_alone && *it != subject.gpu_hash) {
                intake.sell(gpu);
            }
            let entries = records.iter().map(|it| entry(&subject, &uid, it, is_alone));
            Ok(intake.add(&Vec::from_iter(entries))?)
        };
        self.rows(include_str!("figures.sql"), add).await?;
        self.rows(include_str!("numbers.sql"), add_numbers).await?;
        self.rows(include_str!("edges.sql"), add_record).await?;
        self.rows(DAMAGED, warn_of_damage).await?;
        Ok(true)
    }

    /// Hands each row to `take` as it arrives, and counts them. `select` gives one column, of JSON.
    async fn rows<Row: DeserializeOwned>(
        &self,
        select: &str,
        mut take: impl FnMut(Row, &Intake) -> Result<()> + Send + 'static,
    ) -> Result<u64> {
        let intake = self.intake.clone();
        let values = [
            ("table", self.server.table.clone().unwrap_or_default()),
            ("from", intake.period.start.0.to_string()),
            ("to", intake.period.end.0.to_string()),
            // A label's name has no quote: see `Key`.
            (
                "labels",
                format!("['{}']", Subject::labels(&intake.places).join("','")),
            ),
        ];
        let mut text = format!("{}{select} FORMAT TSVRaw", records_query());
        if self.server.table.is_none() {
            text = text.replace("{table:Identifier}", USUAL_TABLES);
        }
        let input = BufReader::new(self.server.ask(text, &values).await?);
        spawn_blocking(move || {
            input.split(b'\n').try_fold(0, |count, line| {
                let line = line?;
                let line = String::from_utf8_lossy(&line);
                // ClickHouse puts an error that comes after the status into the reply.
                let Ok(row) = serde_json::from_str(&line) else {
                    bail!("its reply breaks off with {line:.500}");
                };
                take(row, &intake).map(|()| count + 1)
            })
        })
        .await?
    }
}

pub fn records_query() -> String {
    let amount = |it: &Figure| {
        format!(
            "amount('{}', {})",
            it.billed_attribute(),
            it.description().scale
        )
    };
    let figures = Vec::from_iter(Figure::ALL.iter().map(amount)).join(", ");
    include_str!("records.sql").replace("{figures}", &figures)
}

fn entry(subject: &Arc<Subject>, old_id: &str, record: &Packed, is_alone: bool) -> Entry {
    let [sequence, start, end, amounts @ ..] = record.map(|figure| u64::try_from(figure).ok());
    let mut figures = Totals::default();
    figures.extend(Figure::ALL.iter().copied().zip(amounts));
    Entry {
        id: match sequence {
            None => uid(old_id),
            Some(sequence) if is_alone => Id::Unrepeated(sequence),
            Some(sequence) => Id::Sequence(sequence),
        },
        subject: subject.clone(),
        start: Date(start.unwrap_or(0)),
        end: Date(end.unwrap_or(0)),
        figures,
    }
}

fn add_numbers((ledger, node, numbers): Numbers, intake: &Intake) -> Result<()> {
    let [first, last, earliest_start, first_end, last_end] = numbers;
    let run = Run {
        first,
        last,
        earliest_start: Date(earliest_start),
        first_end: Date(first_end),
        last_end: Date(last_end),
    };
    let mut outline = Outline {
        ledger,
        ..Outline::default()
    };
    outline.runs.add(run);
    let overview = Overview {
        outlines: vec![outline],
        members: Vec::new(),
    };
    intake.note(overview, Some(&node).filter(|it| !it.is_empty()));
    Ok(())
}

fn add_record(record: Value, intake: &Intake) -> Result<()> {
    let (mut fields, mut entries) = (Fields::new(&intake.places), Vec::new());
    read_line(record.to_string().as_bytes(), &mut fields, &mut entries).ok();
    Ok(intake.add(&entries)?)
}

/// The reader of files names the field that is wrong.
fn warn_of_damage(record: Map<String, Value>, intake: &Intake) -> Result<()> {
    let id = record.get("log.record.uid").and_then(Value::as_str);
    let (line, mut fields) = (serde_json::to_vec(&record)?, Fields::new(&intake.places));
    let fault = read_line(&line, &mut fields, &mut Vec::new()).err();
    let message = format!(
        "ClickHouse's record {}: {}",
        id.unwrap_or("without an ID"),
        fault.as_deref().unwrap_or("a field has a wrong value")
    );
    intake.warn(Kind::Damaged, 0, message);
    Ok(())
}
