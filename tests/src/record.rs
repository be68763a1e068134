//! A usage record of either kind, from stdout, `/records`, a collector or the ledger's file.

use std::collections::BTreeMap;
use std::ops::Deref;

use rusqlite::Connection;
use serde_json::Value;

use crate::otlp::Receiver;
use crate::{Agent, Row};

/// The fields under their published names.
#[derive(Clone, Debug)]
pub struct Record {
    /// Milliseconds since 1970.
    pub start: i64,
    pub end: i64,
    pub(crate) row: Row,
}

impl Deref for Record {
    type Target = Row;

    fn deref(&self) -> &Row {
        &self.row
    }
}

impl Record {
    /// `None` for a snapshot, and for an event of another kind.
    pub fn from_line(line: &str) -> Option<Self> {
        let row = serde_json::from_str(line);
        Self::from_event(row.unwrap_or_else(|error| panic!("a bad line ({error}): {line}")))
    }

    fn from_event(row: Row) -> Option<Self> {
        let is_record =
            ["gpu.workload.usage", "gpu.device.usage"].contains(&row.text("event.name"));
        is_record.then(|| Self {
            start: Self::millis(row.text("gpu.usage.start")),
            end: Self::millis(row.text("gpu.usage.end")),
            row,
        })
    }

    /// An RFC 3339 time as milliseconds since 1970.
    pub fn millis(time: &str) -> i64 {
        ask_sqlite(
            "CAST(round(unixepoch(?, 'subsec') * 1000) AS INTEGER)",
            time,
        )
    }

    /// The reverse.
    pub fn rfc3339(millis: i64) -> String {
        let expression = "strftime('%Y-%m-%dT%H:%M:%fZ', ? / 1000.0, 'unixepoch')";
        ask_sqlite(expression, millis)
    }

    pub fn ledger(&self) -> &str {
        self.text("gpu.ledger.id")
    }

    #[track_caller]
    pub fn sequence(&self) -> u64 {
        let sequence = self["gpu.record.sequence"].as_u64();
        sequence.unwrap_or_else(|| panic!("no sequence in {self:?}"))
    }

    pub fn is_open(&self) -> bool {
        self["gpu.record.open"] == true
    }

    pub fn is_device(&self) -> bool {
        self["event.name"] == "gpu.device.usage"
    }

    pub fn seconds(&self) -> f64 {
        (self.end - self.start) as f64 / 1000.0
    }

    /// Who and what it is about. A device's record has only the device.
    pub fn account(&self) -> String {
        let names = [
            "hw.id",
            "gpu.owner.kind",
            "k8s.pod.name",
            "k8s.pod.uid",
            "k8s.container.name",
            "systemd.unit",
            "slurm.job.id",
            "batch.job.id",
            "user.id",
        ];
        names.map(|name| self.text(name)).join(" ")
    }

    /// Its amounts, in millionths, so that the last bit of a parsed number doesn't matter.
    pub fn figures(&self) -> BTreeMap<&str, i128> {
        let is_amount = |name: &str| {
            let parts = [".time", ".energy", ".peak", ".limit"];
            parts.iter().any(|part| name.ends_with(part))
        };
        let fields = self.row.0.iter().filter(|(name, _)| is_amount(name));
        let millionths = |value: &Value| {
            let value = value.as_f64().expect("an amount is a number");
            (value * 1e6 + 0.123_45).floor() as i128
        };
        fields.map(|(name, it)| (&**name, millionths(it))).collect()
    }
}

/// SQLite knows the calendar, and shares no code for it with the agent.
fn ask_sqlite<T: rusqlite::types::FromSql>(expression: &str, value: impl rusqlite::ToSql) -> T {
    thread_local! {
        static SQLITE: Connection = Connection::open_in_memory().expect("can't start SQLite");
    }
    let answer = SQLITE.with(|sqlite| {
        let mut query = sqlite.prepare_cached(&format!("SELECT {expression}"))?;
        query.query_row([value], |row| row.get(0))
    });
    answer.expect("that is no time")
}

impl Agent {
    /// Every record printed so far. After a kill, the last line may be unfinished, and is left out.
    pub fn records(&self) -> Vec<Record> {
        let output = self.stdout();
        let mut lines: Vec<_> = output.lines().collect();
        lines.pop_if(|last| serde_json::from_str::<Value>(last).is_err());
        let lines = lines.into_iter().filter(|it| it.contains("gpu.usage.end"));
        lines.filter_map(Record::from_line).collect()
    }
}

impl Receiver {
    /// Every record accepted so far, with its repeats, in order of arrival.
    pub fn records(&self) -> Vec<Record> {
        let rows = self.logs().into_iter().map(|log| {
            let mut row = log.attributes;
            for (name, value) in log.resource {
                row.0.entry(name).or_insert(value.into());
            }
            row.0.insert("event.name".into(), log.event_name.into());
            row
        });
        rows.filter_map(Record::from_event).collect()
    }
}
