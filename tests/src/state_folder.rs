//! The agent's `--state-dir`, read and changed through SQL by its documented schema.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags};
use serde_json::{Map, Value};

use crate::{PATIENCE, Record, Row, write};

/// A column, its field in an account's record and in a device's, and how many make the field's unit.
const FIGURES: [(&str, &str, &str, f64); 14] = [
    ("held", "gpu.workload.allocated.time", "", 1e9),
    ("unmeasured", "gpu.workload.unmeasured.time", "", 1e9),
    ("bridged", "gpu.workload.bridged.time", "", 1e9),
    (
        "busy",
        "gpu.workload.busy.time",
        "gpu.device.busy.time",
        1e9,
    ),
    ("apportioned", "gpu.workload.apportioned.time", "", 1e9),
    ("encoder", "gpu.workload.encoder.time", "", 1e9),
    ("decoder", "gpu.workload.decoder.time", "", 1e9),
    ("unrequested", "gpu.workload.unrequested.time", "", 1e9),
    ("energy", "gpu.workload.energy", "hw.energy", 1e3),
    ("memory_peak", "gpu.workload.memory.peak", "", 1.0),
    ("memory_time", "gpu.workload.memory.time", "", 1.0),
    ("device_memory", "gpu.device.memory.limit", "", 1.0),
    ("observed", "", "gpu.device.observed.time", 1e9),
    ("unallocated", "", "gpu.device.unallocated.time", 1e9),
];

pub struct StateFolder(pub PathBuf);

impl StateFolder {
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The value for `--state-dir`.
    pub fn flag(&self) -> &str {
        self.0.to_str().expect("it is UTF-8")
    }

    pub fn file(&self) -> PathBuf {
        self.0.join("ledger.db")
    }

    /// The size of all its files.
    pub fn bytes(&self) -> u64 {
        let entries = fs::read_dir(&self.0).expect("there is no state folder");
        let sizes = entries.flatten().flat_map(|entry| entry.metadata());
        sizes.map(|it| it.len()).sum()
    }

    /// A reader, which changes nothing, whether or not the agent runs.
    pub fn reader(&self) -> Connection {
        self.open(OpenFlags::SQLITE_OPEN_READ_ONLY)
    }

    /// Only while no agent runs.
    pub fn writer(&self) -> Connection {
        self.open(OpenFlags::SQLITE_OPEN_READ_WRITE)
    }

    fn open(&self, flags: OpenFlags) -> Connection {
        let file = Connection::open_with_flags(self.file(), flags).expect("can't open the ledger");
        file.busy_timeout(PATIENCE).expect("can't set a timeout");
        file
    }

    #[track_caller]
    pub fn change(&self, statements: &str) {
        let done = self.writer().execute_batch(statements);
        done.unwrap_or_else(|error| panic!("{error}: {statements}"));
    }

    /// The one value that a query gives.
    #[track_caller]
    pub fn value<T: rusqlite::types::FromSql>(&self, query: &str) -> T {
        let value = self.reader().query_row(query, [], |row| row.get(0));
        value.unwrap_or_else(|error| panic!("{error}: {query}"))
    }

    #[track_caller]
    pub fn count(&self, rows: &str) -> i64 {
        self.value(&format!("SELECT count(*) FROM {rows}"))
    }

    /// Makes a ledger of the first format that holds these records, which must be of one ledger.
    pub fn create(&self, records: &[Row]) {
        write(&self.file(), include_bytes!("../fixtures/ledger_1.db"));
        let mut file = self.writer();
        let made = file.transaction().and_then(|file| {
            file.execute_batch("DELETE FROM labels; DELETE FROM records; DELETE FROM open_records; DELETE FROM undelivered; DELETE FROM marks")?;
            records.iter().try_for_each(|record| insert(&file, record))?;
            let update = "UPDATE ledger SET id = ?, next_sequence = (SELECT max(sequence) + 1 FROM records)";
            file.execute(update, [records[0].text("gpu.ledger.id")])?;
            file.commit()
        });
        made.expect("can't make a ledger");
    }

    /// The closed records, by number.
    pub fn records(&self) -> Vec<Record> {
        let reader = self.reader();
        let query = "SELECT records.*, json, (SELECT id FROM ledger) AS ledger
            FROM records LEFT JOIN labels ON labels.id = records.labels ORDER BY sequence";
        let mut query = reader.prepare(query).expect("the schema is another");
        let records = query.query_map([], record).and_then(Iterator::collect);
        records.expect("can't read the records")
    }
}

fn insert(file: &Connection, record: &Row) -> rusqlite::Result<()> {
    let mut labels = record.0.clone();
    let mut take = |name: &str| labels.remove(name).unwrap_or_default();
    let sequence = take("gpu.record.sequence").as_i64();
    let times =
        ["gpu.usage.start", "gpu.usage.end"].map(|name| take(name).as_str().map(Record::millis));
    let figures = FIGURES.map(|(_, of_account, of_device, unit)| {
        let amount = take(of_account).as_f64().or(take(of_device).as_f64());
        amount.map(|amount| (amount * unit).round() as i64)
    });
    for name in ["event.name", "gpu.ledger.id", "log.record.uid"] {
        take(name);
    }
    if let Some(share) = labels
        .get_mut("gpu.device.share")
        .filter(|it| it.is_number())
    {
        *share = share.to_string().into();
    }
    file.execute(
        "INSERT INTO labels VALUES (?, ?)",
        (sequence, Value::from(labels).to_string()),
    )?;
    let (columns, places) = (
        FIGURES.map(|it| it.0).join(", "),
        FIGURES.map(|_| "?").join(", "),
    );
    let insert = format!(
        "INSERT INTO records (sequence, labels, start_time, end_time, {columns}) VALUES (?, ?, ?, ?, {places})"
    );
    let values = [sequence, sequence].into_iter().chain(times).chain(figures);
    file.execute(&insert, rusqlite::params_from_iter(values))
        .map(drop)
}

fn record(columns: &rusqlite::Row) -> rusqlite::Result<Record> {
    let labels = serde_json::from_str(&columns.get::<_, String>("json")?);
    let mut fields: Map<String, Value> = labels.expect("labels are a JSON object");
    let is_device = !fields.contains_key("gpu.owner.kind");
    let mut set = |name: &str, value: Value| fields.insert(name.into(), value);
    let kind = if is_device { "device" } else { "workload" };
    set("event.name", format!("gpu.{kind}.usage").into());
    set("gpu.ledger.id", columns.get::<_, String>("ledger")?.into());
    let sequence: i64 = columns.get("sequence")?;
    set("gpu.record.sequence", sequence.into());
    for (column, of_account, of_device, unit) in FIGURES {
        let name = if is_device { of_device } else { of_account };
        if let Some(amount) = columns.get::<_, Option<i64>>(column)? {
            assert!(!name.is_empty(), "record {sequence} has {column}");
            set(name, (amount as f64 / unit).into());
        }
    }
    Ok(Record {
        start: columns.get("start_time")?,
        end: columns.get("end_time")?,
        row: Row(fields),
    })
}
