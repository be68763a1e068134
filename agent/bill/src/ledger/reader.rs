//! Reads a ledger or an archive, also while it is written.
//!
//! Each page is a transaction of its own, because a slow reader that held one would make SQLite's log grow.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags, Row};
use tempfile::TempDir;
use uuid::Uuid;

use super::rows::{self, Id, Unsigned, signed};
use super::{Eras, Error, FileKind, Page, Stored, formats};
use crate::model::{DAY_MS, Date, Member, Number, Outline, Overview, Record};

pub struct Reader {
    connection: Connection,
    pub kind: FileKind,
    pub version: u32,
    pub eras: Eras,
    /// Whether SQLite's log of the latest changes should lie beside the file, and doesn't.
    pub lacks_log: bool,
    /// The key of the last row that has been read. A ledger's has only its first part.
    after: [i64; 4],
    /// An archive's open records and overview. They are read first, so that no record can close unseen.
    last_page: Option<Page>,
    _scratch: Option<TempDir>,
}

impl Reader {
    /// Opens the file that an agent or an archive has in its folder. It changes no byte of it.
    pub fn open(file: &Path) -> Result<Reader, Error> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        Reader::new(Connection::open_with_flags(file, flags)?)
    }

    /// Opens a file of any name, even in a folder that can't be written, and leaves nothing beside it.
    pub fn open_copy(file: &Path) -> Result<Reader, Error> {
        let file = fs::canonicalize(file)?;
        let beside = |file: &Path, suffix: &str| {
            let mut name = file.as_os_str().to_owned();
            name.push(suffix);
            PathBuf::from(name)
        };
        if !beside(&file, "-wal").exists() {
            // Nothing has the file open. SQLite would make a log even to read it, unless it is told so.
            let path = percent_encode(file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
                | OpenFlags::SQLITE_OPEN_URI
                | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let reader = Reader::new(Connection::open_with_flags(
                format!("file:{path}?immutable=1"),
                flags,
            )?)?;
            let mut header = [0; 19];
            std::io::Read::read_exact(&mut fs::File::open(&file)?, &mut header)?;
            return Ok(Reader {
                lacks_log: header[18] == 2,
                ..reader
            });
        }
        if beside(&file, "-shm").exists() {
            return Reader::open(&file);
        }
        // SQLite would make the log's index beside the file.
        let scratch = TempDir::new()?;
        let copy = scratch.path().join("copy");
        for suffix in ["", "-wal"] {
            fs::copy(beside(&file, suffix), beside(&copy, suffix))?;
        }
        Ok(Reader {
            _scratch: Some(scratch),
            ..Reader::open(&copy)?
        })
    }

    fn new(connection: Connection) -> Result<Reader, Error> {
        connection.execute_batch("PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY")?;
        let (kind, version) = formats::check(&connection)?;
        let eras = match kind {
            FileKind::Ledger => Eras::read(&connection, version)?,
            FileKind::Archive => Eras::default(),
        };
        Ok(Reader {
            connection,
            kind,
            version,
            eras,
            lacks_log: false,
            after: [i64::MIN; 4],
            last_page: None,
            _scratch: None,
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

    /// How many records a ledger has, and how many of them no collector has acknowledged.
    pub fn count(&self) -> Result<(u64, u64), Error> {
        let query = "SELECT (SELECT count(*) FROM records), (SELECT count(*) FROM undelivered)";
        let (Unsigned(all), Unsigned(undelivered)) =
            self.connection.query_one(query, [], |row| row.try_into())?;
        Ok((all, undelivered))
    }

    /// Has a ledger's next page begin after the record with this number, if it has that and the digest is the same.
    pub fn resume_after(&mut self, number: Number, digest: u64) -> Result<(), Error> {
        let key = self.eras.key(number).unwrap_or(i64::MIN);
        let found = rows::closed(&self.connection, &self.eras, "WHERE sequence = ?", [key])?.pop();
        let is_same = found.is_some_and(|record| {
            Stored {
                ledger: number.ledger,
                record,
            }
            .digest()
                == digest
        });
        if is_same {
            self.after[0] = key;
        }
        Ok(())
    }

    /// Up to `most` more closed records that start in `period`. The last page ends with the open records of any period.
    pub fn next_page(&mut self, period: &Range<Date>, most: usize) -> Result<Page, Error> {
        let [from, to, limit] = [period.start.0, period.end.0, most as u64].map(signed);
        let transaction = self.connection.unchecked_transaction()?;
        let (mut records, last_page);
        if self.kind == FileKind::Ledger {
            let next = "WHERE start_time >= ? AND start_time < ? AND sequence > ? ORDER BY sequence LIMIT ?";
            let closed = rows::closed(
                &transaction,
                &self.eras,
                next,
                [from, to, self.after[0], limit],
            )?;
            self.after[0] = closed
                .last()
                .and_then(|it| self.eras.key(it.number?))
                .unwrap_or(self.after[0]);
            let present = self.eras.present();
            let store = |record: Record| Stored {
                ledger: record.number.map_or(present, |it| it.ledger),
                record,
            };
            records = Vec::from_iter(closed.into_iter().map(store));
            last_page = match records.len() < most {
                true => Some(Page {
                    records: rows::open(&transaction)?.into_iter().map(store).collect(),
                    ..Page::default()
                }),
                false => None,
            };
        } else {
            let mut ledgers =
                transaction.prepare_cached("SELECT uuid FROM ledgers WHERE id = ?")?;
            let mut known = (0, Uuid::nil());
            let mut ledger = |id: i64| {
                if known.0 != id {
                    known = (id, ledgers.query_one([id], |row| row.get::<_, Id>(0))?.0);
                }
                Ok::<_, rusqlite::Error>(known.1)
            };
            if self.last_page.is_none() {
                let open = |row: &Row, record| {
                    Ok(Stored {
                        ledger: ledger(row.get(0)?)?,
                        record,
                    })
                };
                let records = rows::select(&transaction, ("ledger,", "open_records"), [], open)?;
                self.last_page = Some(Page {
                    records,
                    overview: overview_of_archive(&transaction)?,
                    ..Page::default()
                });
                self.after[0] = from / DAY_MS as i64;
            }
            let next = "records WHERE (day, ledger, sequence, digest) > (?, ?, ?, ?) AND day <= ? AND start_time >= ? AND start_time < ?
                ORDER BY day, ledger, sequence, digest LIMIT ?";
            let values = [&self.after[..], &[to / DAY_MS as i64, from, to, limit]].concat();
            let closed = |row: &Row, record: Record| {
                self.after = [row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?];
                let number = Number {
                    ledger: ledger(self.after[1])?,
                    sequence: self.after[2] as u64,
                };
                Ok(Stored {
                    ledger: number.ledger,
                    record: Record {
                        number: Some(number),
                        ..record
                    },
                })
            };
            let keys = "day, ledger, sequence, digest,";
            records = rows::select(
                &transaction,
                (keys, next),
                rusqlite::params_from_iter(values),
                closed,
            )?;
            last_page = self.last_page.take_if(|_| records.len() < most);
        }
        let is_last = last_page.is_some();
        let mut page = last_page.unwrap_or_default();
        records.append(&mut page.records);
        Ok(Page {
            records,
            is_last,
            ..page
        })
    }

    /// For a ledger this reads every record, so it must come before any page is read.
    pub fn overview(mut self) -> Result<Overview, Error> {
        if self.kind == FileKind::Archive {
            return Ok(overview_of_archive(&self.connection)?);
        }
        let mut outlines = BTreeMap::from([(self.eras.present(), Outline::default())]);
        loop {
            let page = self.next_page(&Date::ALL, 1024)?;
            for Stored { ledger, record } in &page.records {
                outlines.entry(*ledger).or_default().add(record);
            }
            if page.is_last {
                break;
            }
        }
        let mut outlines = Vec::from_iter(outlines);
        outlines.sort_by_key(|it| it.0 != self.eras.present());
        let name = |(id, outline): (Uuid, Outline)| Outline {
            ledger: id.to_string().into(),
            ..outline
        };
        Ok(Overview {
            outlines: outlines.into_iter().map(name).collect(),
            members: Vec::new(),
        })
    }
}

fn overview_of_archive(connection: &Connection) -> rusqlite::Result<Overview> {
    let outline = |row: &Row| row.get(0).map(|rows::Json(outline)| outline);
    let member = |row: &Row| {
        let date = |column| {
            row.get(column)
                .map(|it: Option<Unsigned>| it.map(|it| Date(it.0)))
        };
        Ok(Member {
            node: row.get(0)?,
            since: date(1)?.unwrap_or_default(),
            heard: date(2)?,
            gone: date(3)?,
            refused: date(4)?,
        })
    };
    let mut outlines = connection.prepare("SELECT outline FROM ledgers")?;
    let mut members =
        connection.prepare("SELECT node, since, heard, gone, refused FROM members")?;
    Ok(Overview {
        outlines: outlines.query_map([], outline)?.collect::<Result<_, _>>()?,
        members: members.query_map([], member)?.collect::<Result<_, _>>()?,
    })
}
