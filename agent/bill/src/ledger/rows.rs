//! Records, marks and labels as rows, and back.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, Value, ValueRef};
use rusqlite::{Connection, Params, Result, Row, params, params_from_iter};
use uuid::Uuid;

use crate::model::{
    Date, Figure, Label, Mark, Marked, Millijoules, Moment, Number, Record, Text, Time, Totals,
    nanos,
};

/// A record's columns. In a ledger of an earlier format, NULL stands for each figure that it lacks.
pub fn columns(connection: &Connection) -> Result<String> {
    let mut query = connection.prepare_cached("SELECT name FROM pragma_table_info('records')")?;
    let present: Vec<String> = query
        .query_map([], |row| row.get(0))?
        .collect::<Result<_>>()?;
    let figures = Figure::ALL.iter().map(|figure| {
        let column = present.iter().find(|it| *it == figure.description().column);
        column.map_or("NULL", String::as_str)
    });
    Ok(format!(
        "labels, start_time, end_time, {}",
        Vec::from_iter(figures).join(", ")
    ))
}

/// The rows in `labels` of the accounts that are open, so that each is written once.
#[derive(Default)]
pub struct LabelIds {
    earlier: HashMap<Arc<[Label]>, i64>,
    current: HashMap<Arc<[Label]>, i64>,
}

impl LabelIds {
    pub fn get(&mut self, connection: &Connection, labels: &Arc<[Label]>) -> Result<i64> {
        if let Some(&id) = self.current.get(labels) {
            return Ok(id);
        }
        let id = match self.earlier.remove(labels) {
            Some(id) => id,
            None => {
                let object: serde_json::Value = labels
                    .iter()
                    .map(|(key, value)| (&**key, &**value))
                    .collect();
                let mut insert =
                    connection.prepare_cached("INSERT INTO labels (json) VALUES (?)")?;
                insert.insert([object.to_string()])?
            }
        };
        self.current.insert(labels.clone(), id);
        Ok(id)
    }

    /// Forgets the labels that have not been asked for since this was last called.
    pub fn age(&mut self) {
        self.earlier = std::mem::take(&mut self.current);
    }

    /// The rows that it still refers to, as a JSON array.
    pub fn in_use(&self) -> String {
        let ids = self.earlier.values().chain(self.current.values());
        ids.copied().collect::<serde_json::Value>().to_string()
    }
}

/// SQLite's integers are signed.
pub fn signed(amount: u64) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

/// A column that is never negative.
pub struct Unsigned(pub u64);

impl FromSql for Unsigned {
    fn column_result(value: ValueRef) -> FromSqlResult<Unsigned> {
        let value = value.as_i64()?;
        value
            .try_into()
            .map(Unsigned)
            .or(Err(FromSqlError::OutOfRange(value)))
    }
}

pub struct Id(pub Uuid);

impl FromSql for Id {
    fn column_result(value: ValueRef) -> FromSqlResult<Id> {
        value.as_str()?.parse().map(Id).map_err(FromSqlError::other)
    }
}

pub struct Labels(pub Arc<[Label]>);

impl FromSql for Labels {
    fn column_result(value: ValueRef) -> FromSqlResult<Labels> {
        let object: BTreeMap<String, Text> =
            serde_json::from_str(value.as_str()?).map_err(FromSqlError::other)?;
        Ok(Labels(
            object
                .into_iter()
                .map(|(key, value)| (key.into(), value))
                .collect(),
        ))
    }
}

/// A record with a number goes to `records`, and one without to `open_records`. A number that is there
/// already is passed over: a commit that seemed to fail may have reached the disk.
pub fn insert_records(
    connection: &Connection,
    ids: &mut LabelIds,
    records: &[Record],
) -> Result<()> {
    let columns = columns(connection)?;
    let places = ["?"; 3 + Figure::ALL.len()].join(", ");
    let mut closed = connection.prepare_cached(&format!(
        "INSERT OR IGNORE INTO records (sequence, {columns}) VALUES (?, {places})"
    ))?;
    let mut open = connection.prepare_cached(&format!(
        "INSERT INTO open_records ({columns}) VALUES ({places})"
    ))?;
    let mut undelivered =
        connection.prepare_cached("INSERT OR IGNORE INTO undelivered VALUES (?)")?;
    for record in records {
        let dates = [Some(record.start.0), Some(record.end.0)].into_iter();
        let amounts = dates.chain(record.figures().map(|(.., amount)| amount));
        let values = [Value::from(ids.get(connection, &record.labels)?)]
            .into_iter()
            .chain(amounts.map(|amount| amount.map(signed).into()));
        match record.number.map(|number| signed(number.sequence)) {
            Some(sequence) => {
                closed.execute(params_from_iter(
                    [sequence.into()].into_iter().chain(values),
                ))?;
                undelivered.execute([sequence])?
            }
            None => open.execute(params_from_iter(values))?,
        };
    }
    Ok(())
}

/// The closed records of a `ledger`, or else the open ones. `rest` is the statement from `WHERE` on.
pub fn select(
    connection: &Connection,
    ledger: Option<Uuid>,
    rest: &str,
    values: impl Params,
) -> Result<Vec<Record>> {
    let (sequence, table) = ledger.map_or(("NULL", "open_records"), |_| ("sequence", "records"));
    let columns = columns(connection)?;
    let query = format!(
        "SELECT {sequence}, json, {columns} FROM {table} LEFT JOIN labels ON labels.id = labels {rest}"
    );
    let mut known: HashMap<i64, Arc<[Label]>> = HashMap::new();
    let record = |row: &Row| {
        let labels = match known.get(&row.get(2)?) {
            Some(labels) => labels.clone(),
            None => row.get::<_, Labels>(1)?.0,
        };
        known.insert(row.get(2)?, labels.clone());
        record_in(row, ledger.unwrap_or_default(), labels)
    };
    connection
        .prepare_cached(&query)?
        .query_map(values, record)?
        .collect()
}

/// The row has the sequence, any one column, and the [`columns`].
pub fn record_in(row: &Row, ledger: Uuid, labels: Arc<[Label]>) -> Result<Record> {
    let amount = |column: usize| {
        row.get(column)
            .map(|it: Option<Unsigned>| it.map(|it| it.0))
    };
    let mut record = Record {
        number: amount(0)?.map(|sequence| Number { ledger, sequence }),
        labels,
        start: Date(row.get::<_, Unsigned>(3)?.0),
        end: Date(row.get::<_, Unsigned>(4)?.0),
        gained: Totals::default(),
    };
    for (column, &figure) in (5..).zip(Figure::ALL) {
        record.gained.extend([(figure, amount(column)?)]);
    }
    Ok(record)
}

pub fn insert_marks(connection: &Connection, ids: &mut LabelIds, marks: &[Mark]) -> Result<()> {
    let mut insert = connection.prepare_cached("INSERT INTO marks VALUES (?, ?, ?, ?, ?)")?;
    for Mark {
        labels,
        time,
        state,
    } in marks
    {
        let (share, counter) = match *state {
            Marked::Share(share) => (Some(share), None),
            Marked::Counter(counter) => (None, Some(signed(counter.0))),
        };
        let (date, uptime) = (signed(Date::from(time.wall).0), signed(nanos(time.now.0)));
        insert.execute(params![
            ids.get(connection, labels)?,
            date,
            uptime,
            share,
            counter
        ])?;
    }
    Ok(())
}

pub fn marks(connection: &Connection) -> Result<Vec<Mark>> {
    let query = "SELECT json, time, uptime, share, millijoules FROM marks LEFT JOIN labels ON labels.id = labels";
    let mark = |row: &Row| {
        let (Labels(labels), Unsigned(date), Unsigned(uptime)) =
            (row.get(0)?, row.get(1)?, row.get(2)?);
        let time = Time {
            now: Moment(Duration::from_nanos(uptime)),
            wall: Date(date).into(),
        };
        let state = match row.get(3)? {
            Some(share) => Marked::Share(share),
            None => Marked::Counter(Millijoules(row.get::<_, Unsigned>(4)?.0)),
        };
        Ok(Mark {
            labels,
            time,
            state,
        })
    };
    connection.prepare(query)?.query_map([], mark)?.collect()
}
