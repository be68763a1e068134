//! Reads a ledger, also while an agent writes it.

use std::collections::hash_map::Entry;
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags};
use uuid::Uuid;

use super::error::Error;
use super::rows::{self, Id, Labels, Unsigned, signed};
use super::{FILE_NAME, formats};
use crate::model::{Date, Label, Record, Run};

const PAGE: u64 = 256;
/// How many sets of labels a scan remembers.
const MAX_KNOWN: usize = 16_384;

pub struct Reader {
    connection: Connection,
    pub ledger: Uuid,
    /// The last sequence number that has been looked at. `None` once all is read.
    after: Option<u64>,
}

impl Reader {
    /// It changes no byte of the file, whatever that holds.
    pub fn open(folder: &Path) -> Result<Reader, Error> {
        Reader::open_file(&folder.join(FILE_NAME), OpenFlags::empty())
    }

    /// Opens a file of any name, even in a folder that can't be written.
    pub fn open_copy(file: &Path) -> Result<Reader, Error> {
        let file = std::fs::canonicalize(file)?;
        let mut log = file.clone().into_os_string();
        log.push("-wal");
        match Reader::open_file(&file, OpenFlags::empty()) {
            // SQLite makes a log even to read. That there is none shows that no agent has the file.
            Err(Error::Sqlite(_)) if !Path::new(&log).exists() => {
                let path = percent_encode(file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
                let uri = format!("file:{path}?immutable=1");
                Reader::open_file(Path::new(&uri), OpenFlags::SQLITE_OPEN_URI)
            }
            opened => opened,
        }
    }

    fn open_file(file: &Path, flags: OpenFlags) -> Result<Reader, Error> {
        let flags = flags | OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(file, flags)?;
        connection.execute_batch("PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY")?;
        formats::check(&connection)?;
        let Id(ledger) = connection.query_one("SELECT id FROM ledger", [], |row| row.get(0))?;
        Ok(Reader {
            connection,
            ledger,
            after: Some(0),
        })
    }

    /// Reads every page of the file.
    pub fn verify(&self) -> Result<(), Error> {
        let verdict: String = self
            .connection
            .query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict == "ok" {
            Ok(())
        } else {
            Err(Error::Damaged(verdict))
        }
    }

    /// How many records there are, and how many of them no collector has acknowledged.
    pub fn count(&self) -> Result<(u64, u64), Error> {
        let query = "SELECT (SELECT count(*) FROM records), (SELECT count(*) FROM undelivered)";
        let (Unsigned(all), Unsigned(undelivered)) =
            self.connection.query_one(query, [], |row| row.try_into())?;
        Ok((all, undelivered))
    }

    /// The next records that start in `period`, by their numbers. The last page ends with the open ones.
    ///
    /// Each page is a transaction of its own: a slow reader that held one would make the log grow.
    pub fn next_page(&mut self, period: &Range<Date>) -> Result<Option<Vec<Record>>, Error> {
        let Some(after) = self.after else {
            return Ok(None);
        };
        let (from, to) = (period.start.0, period.end.0);
        let within = "WHERE start_time >= ? AND start_time < ?";
        let next = format!("{within} AND sequence > ? ORDER BY sequence LIMIT ?");
        let transaction = self.connection.transaction()?;
        let mut records = rows::select(
            &transaction,
            Some(self.ledger),
            &next,
            [from, to, after, PAGE].map(signed),
        )?;
        let last = records
            .get(PAGE as usize - 1)
            .and_then(|record| record.number);
        self.after = last.map(|number| number.sequence);
        if self.after.is_none() {
            records.extend(rows::select(
                &transaction,
                None,
                within,
                [from, to].map(signed),
            )?);
        }
        Ok(Some(records))
    }

    /// The numbers of its closed records.
    pub fn numbers(&self) -> Result<Vec<Run>, Error> {
        let query = "SELECT sequence, start_time, end_time FROM records ORDER BY sequence";
        let (mut query, mut runs) = (self.connection.prepare(query)?, Vec::new());
        for row in query.query_map([], |row| row.try_into())? {
            let (Unsigned(sequence), Unsigned(start), Unsigned(end)) = row?;
            extend(&mut runs, Run::of(sequence, Date(start), Date(end)));
        }
        Ok(runs)
    }

    /// Gives `take` each record that starts or runs in `period`, in one transaction, and returns the numbers of all.
    ///
    /// For speed a record comes without its labels, and with what `describe` made of them.
    pub fn scan<T>(
        &mut self,
        period: &Range<Date>,
        mut describe: impl FnMut(&[Label]) -> T,
        mut take: impl FnMut(&T, Record) -> ControlFlow<()>,
    ) -> Result<Vec<Run>, Error> {
        let transaction = self.connection.transaction()?;
        let mut labels = transaction.prepare("SELECT json FROM labels WHERE id = ?")?;
        let (mut known, mut runs) = (HashMap::<i64, T>::default(), Vec::new());
        let columns = rows::columns(&transaction)?;
        let no_labels: Arc<[Label]> = Arc::new([]);
        for (sequence, table) in [
            ("sequence", "records ORDER BY sequence"),
            ("NULL", "open_records"),
        ] {
            let mut query =
                transaction.prepare(&format!("SELECT {sequence}, NULL, {columns} FROM {table}"))?;
            let mut rows = query.query([])?;
            while let Some(row) = rows.next()? {
                let record = rows::record_in(row, self.ledger, no_labels.clone())?;
                if let Some(number) = record.number {
                    extend(
                        &mut runs,
                        Run::of(number.sequence, record.start, record.end),
                    );
                }
                if record.start >= period.end || record.start.max(record.end) < period.start {
                    continue;
                }
                if known.len() > MAX_KNOWN {
                    known.clear();
                }
                let described = match known.entry(row.get(2)?) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        let Labels(labels) = labels.query_one([new.key()], |row| row.get(0))?;
                        new.insert(describe(&labels))
                    }
                };
                if take(described, record).is_break() {
                    return Ok(runs);
                }
            }
        }
        Ok(runs)
    }
}

/// `next` comes after all of `runs`.
fn extend(runs: &mut Vec<Run>, next: Run) {
    match runs.last_mut().filter(|run| run.last + 1 == next.first) {
        Some(run) => run.absorb(&next),
        None => runs.push(next),
    }
}
