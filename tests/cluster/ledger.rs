//! The ledger's file, read by its documented schema, and what must be true of it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gpuledger_tests::Row;
use gpuledger_tests::otlp::Log;
use rusqlite::{Connection, OpenFlags};
use serde_json::Value;

pub const FOLDER: &str = "/var/lib/gpuledger";
pub const SEQUENCE: &str = "gpu.record.sequence";
pub const BRIDGED: &str = "gpu.workload.bridged.time";
pub const UNMEASURED: &str = "gpu.workload.unmeasured.time";

/// Each column, its field in an account's record and in a device's, and its units in one of the field's.
const FIGURES: [(&str, [&str; 2], f64); 14] = [
    ("held", ["gpu.workload.allocated.time", ""], 1e9),
    ("unmeasured", [UNMEASURED, ""], 1e9),
    ("bridged", [BRIDGED, ""], 1e9),
    (
        "busy",
        ["gpu.workload.busy.time", "gpu.device.busy.time"],
        1e9,
    ),
    ("apportioned", ["gpu.workload.apportioned.time", ""], 1e9),
    ("encoder", ["gpu.workload.encoder.time", ""], 1e9),
    ("decoder", ["gpu.workload.decoder.time", ""], 1e9),
    ("unrequested", ["gpu.workload.unrequested.time", ""], 1e9),
    ("energy", ["gpu.workload.energy", "hw.energy"], 1e3),
    ("memory_peak", ["gpu.workload.memory.peak", ""], 1.0),
    ("memory_time", ["gpu.workload.memory.time", ""], 1.0),
    ("device_memory", ["gpu.device.memory.limit", ""], 1.0),
    ("observed", ["", "gpu.device.observed.time"], 1e9),
    ("unallocated", ["", "gpu.device.unallocated.time"], 1e9),
];

/// Columns that are a part of another. A record has the part if it has the whole, and NULL is then 0.
const PARTS: [(&str, &str); 3] = [
    ("unmeasured", "held"),
    ("bridged", "held"),
    ("apportioned", "busy"),
];

pub struct Ledger {
    pub id: String,
    pub records: BTreeMap<i64, Stored>,
}

pub struct Stored {
    /// Milliseconds since 1970.
    pub start: i64,
    pub end: i64,
    /// Its labels, dates and figures, as a sink should show them.
    pub fields: Row,
}

impl Ledger {
    /// Fails unless SQLite finds the file sound, and the records' numbers run from 1 without a gap.
    pub fn read(folder: impl AsRef<Path>) -> Result<Self> {
        let path = folder.as_ref().join("ledger.db");
        let mut file = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let view = file.transaction()?;
        let verdict: String = view.query_row("PRAGMA integrity_check", [], |row| row.get(0))?;
        ensure!(verdict == "ok", "the ledger is damaged: {verdict}");
        let (id, next): (_, i64) =
            view.query_row("SELECT id, next_sequence FROM ledger", [], |row| {
                Ok((row.get(0)?, row.get(1)?))
            })?;
        let mut query = view.prepare(
            "SELECT records.*, json,
                strftime('%Y-%m-%dT%H:%M:%fZ', start_time / 1000.0, 'unixepoch') AS start_text,
                strftime('%Y-%m-%dT%H:%M:%fZ', end_time / 1000.0, 'unixepoch') AS end_text
             FROM records JOIN labels ON labels.id = records.labels",
        )?;
        let records = query
            .query_and_then([], |row| Ok((row.get("sequence")?, Stored::from_row(row)?)))?
            .collect::<Result<BTreeMap<_, _>>>()?;
        ensure!(
            records.keys().copied().eq(1..next),
            "the next number is {next}, and the ledger has {:?}",
            records.keys()
        );
        Ok(Self { id, records })
    }

    /// The ledger must have this record of a sink's, with the same labels, dates and figures.
    pub fn expect(&self, sent: &Row) -> Result<()> {
        ensure!(
            sent["gpu.ledger.id"] == self.id,
            "the ledger is {}, and this is of another: {sent:?}",
            self.id
        );
        let stored = sent[SEQUENCE].as_i64().and_then(|it| self.records.get(&it));
        let last = self.records.len();
        let stored =
            stored.with_context(|| format!("the ledger ends at {last}, without {sent:?}"))?;
        let figures = FIGURES.iter().flat_map(|figure| figure.1);
        for key in stored.fields.0.keys().map(String::as_str).chain(figures) {
            let is_same = match (stored.fields.get(key), sent.get(key)) {
                (Some(stored), Some(sent)) => (stored - sent).abs() <= 1e-12 * stored,
                _ => stored.fields[key] == sent[key],
            };
            ensure!(is_same, "{key} differs: {:?} and {sent:?}", stored.fields);
        }
        Ok(())
    }

    /// A pod's records by date, which must not overlap. Those for downtime can have later numbers than the next.
    pub fn of_pod(&self, uid: &str) -> Result<Vec<&Stored>> {
        let records = self.records.values();
        let mut records: Vec<_> = records
            .filter(|it| it.fields["k8s.pod.uid"] == uid)
            .collect();
        records.sort_by_key(|it| (it.start, it.end));
        for [one, next] in records.array_windows() {
            ensure!(
                one.end <= next.start,
                "{:?} overlaps {:?}",
                one.fields,
                next.fields
            );
        }
        Ok(records)
    }
}

impl Stored {
    fn from_row(row: &rusqlite::Row) -> Result<Self> {
        let mut fields: Row = serde_json::from_str(&row.get::<_, String>("json")?)?;
        let is_device = fields["gpu.owner.kind"].is_null();
        // The ledger keeps this number among the labels, which are text.
        if let Some(Value::String(text)) = fields.0.get("gpu.device.share") {
            let share: f64 = text.parse()?;
            fields.0.insert("gpu.device.share".into(), share.into());
        }
        for (column, key) in [
            ("start_text", "gpu.usage.start"),
            ("end_text", "gpu.usage.end"),
        ] {
            let text: String = row.get(column)?;
            fields.0.insert(key.into(), text.into());
        }
        for (column, keys, units) in FIGURES {
            let key = keys[usize::from(is_device)];
            let mut figure: Option<f64> = row.get(column)?;
            if let Some((_, whole)) = PARTS.iter().find(|part| part.0 == column) {
                figure = row.get::<_, Option<f64>>(*whole)?.and(figure.or(Some(0.0)));
            }
            // A record names the video engines only if they were used.
            let figure = figure.filter(|it| *it > 0.0 || !column.ends_with("coder"));
            if let Some(figure) = figure.filter(|_| !key.is_empty()) {
                fields.0.insert(key.into(), (figure / units).into());
            }
        }
        Ok(Self {
            start: row.get("start_time")?,
            end: row.get("end_time")?,
            fields,
        })
    }
}

/// The usage record that a log record is, if it is one, with its Resource's labels.
pub fn usage_record(log: Log) -> Option<Row> {
    let is_usage = ["gpu.workload.usage", "gpu.device.usage"].contains(&log.event_name.as_str());
    let labels = log.resource.into_iter();
    let labels = labels.map(|(key, text)| (key, Value::String(text)));
    is_usage.then(|| Row(labels.chain(log.attributes.0).collect()))
}
