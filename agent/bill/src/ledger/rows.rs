//! Records, marks and labels as rows, and back.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, Value, ValueRef};
use rusqlite::{Connection, Params, Result, Row, params, params_from_iter};
use uuid::Uuid;

use super::Eras;
use crate::model::{
    Date, Figure, Label, Mark, Marked, Millijoules, Moment, Record, Text, Time, Totals, nanos,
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
                let mut insert =
                    connection.prepare_cached("INSERT INTO labels (json) VALUES (?)")?;
                insert.insert([labels_json(labels)])?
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

pub fn labels_json(labels: &[Label]) -> String {
    let object = labels.iter().map(|(key, value)| (&**key, &**value));
    serde_json::Value::from_iter(object).to_string()
}

/// The values for the [`columns`], given the row of the record's labels.
pub fn values(labels: i64, record: &Record) -> impl Iterator<Item = Value> {
    let dates = [Some(record.start.0), Some(record.end.0)].into_iter();
    let amounts = dates.chain(record.figures().map(|(.., amount)| amount));
    [labels.into()]
        .into_iter()
        .chain(amounts.map(|amount| amount.map(signed).into()))
}

/// A statement that inserts the values of `keys`, which are columns with a comma after each, and then the [`values`].
pub fn insert(connection: &Connection, table: &str, keys: &str) -> Result<String> {
    let places = vec!["?"; keys.matches(',').count() + 3 + Figure::ALL.len()].join(", ");
    Ok(format!(
        "INSERT OR IGNORE INTO {table} ({keys} {}) VALUES ({places})",
        columns(connection)?
    ))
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

pub struct Json<T>(pub T);

impl<T: serde::de::DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Json<T>> {
        serde_json::from_str(value.as_str()?)
            .map(Json)
            .map_err(FromSqlError::other)
    }
}

pub struct Labels(pub Arc<[Label]>);

impl FromSql for Labels {
    fn column_result(value: ValueRef) -> FromSqlResult<Labels> {
        let Json::<BTreeMap<String, Text>>(object) = Json::column_result(value)?;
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
    let mut closed = connection.prepare_cached(&insert(connection, "records", "sequence,")?)?;
    let mut open = connection.prepare_cached(&insert(connection, "open_records", "")?)?;
    let mut undelivered =
        connection.prepare_cached("INSERT OR IGNORE INTO undelivered VALUES (?)")?;
    for record in records {
        let values = values(ids.get(connection, &record.labels)?, record);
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

/// Gives `take` each record that a query picks, still without its number, and the row that it came from.
///
/// `keys` are the row's first columns, each with a comma after it. `rest` is the statement from the table's name on.
pub fn select<T>(
    connection: &Connection,
    (keys, rest): (&str, &str),
    values: impl Params,
    mut take: impl FnMut(&Row, Record) -> Result<T>,
) -> Result<Vec<T>> {
    let first = keys.matches(',').count();
    let mut query = connection.prepare_cached(&format!(
        "SELECT {keys} {} FROM {rest}",
        columns(connection)?
    ))?;
    let mut find_labels = connection.prepare_cached("SELECT json FROM labels WHERE id = ?")?;
    let mut known = foldhash::HashMap::<i64, Arc<[Label]>>::default();
    let record = |row: &Row| {
        let labels = match known.entry(row.get(first)?) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let Labels(labels) = find_labels.query_one([new.key()], |row| row.get(0))?;
                new.insert(labels).clone()
            }
        };
        let [start, end] =
            [1, 2].map(|column| row.get(first + column).map(|Unsigned(date)| Date(date)));
        let mut gained = Totals::default();
        for (column, &figure) in (first + 3..).zip(Figure::ALL) {
            if let Some(Unsigned(amount)) = row.get(column)? {
                gained.add(figure, amount);
            }
        }
        take(
            row,
            Record {
                number: None,
                labels,
                start: start?,
                end: end?,
                gained,
            },
        )
    };
    query.query_map(values, record)?.collect()
}

/// A ledger's closed records. `rest` is the statement from `WHERE` on.
pub fn closed(
    connection: &Connection,
    eras: &Eras,
    rest: &str,
    values: impl Params,
) -> Result<Vec<Record>> {
    select(
        connection,
        ("sequence,", &format!("records {rest}")),
        values,
        |row, record| {
            Ok(Record {
                number: Some(eras.number(row.get(0)?)),
                ..record
            })
        },
    )
}

pub fn open(connection: &Connection) -> Result<Vec<Record>> {
    select(connection, ("", "open_records"), [], |_, record| Ok(record))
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
