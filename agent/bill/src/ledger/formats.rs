//! The formats that a ledger's file and an archive's have had. `docs/reference/records.md` explains the tables.

use rusqlite::Connection;

use super::error::Error;

/// These come after each kind's own formats. Both kinds have `records` and `open_records`, so a new
/// figure takes one entry here. A released entry never changes.
const MIGRATIONS: &[&str] = &[
    #[cfg(test)]
    "ALTER TABLE records ADD carbon INTEGER; ALTER TABLE open_records ADD carbon INTEGER",
];

/// The values are SQLite's application IDs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    Ledger = 0x4750_4c47,
    Archive = 0x4750_4c41,
}

impl FileKind {
    pub fn file_name(self) -> &'static str {
        match self {
            FileKind::Ledger => super::FILE_NAME,
            FileKind::Archive => "archive.db",
        }
    }

    /// The statements at place N turn format N into format N + 1. Format 0 is an empty database.
    fn formats(self) -> Vec<&'static str> {
        let own: &[&str] = match self {
            FileKind::Ledger => &[include_str!("format_1.sql"), include_str!("format_2.sql")],
            FileKind::Archive => &[include_str!("archive_1.sql")],
        };
        [own, MIGRATIONS].concat()
    }

    /// Brings a file of this kind, or an empty database, to today's format. Each step is one transaction.
    pub fn migrate(self, connection: &mut Connection) -> Result<(), Error> {
        let done = header(connection)?.1 as usize;
        if done > 0 && check(connection)?.0 != self {
            return Err(Error::Damaged(format!("it is no {}", self.file_name())));
        }
        for (version, statements) in (1..).zip(self.formats()).skip(done) {
            let transaction = connection.transaction()?;
            transaction.execute_batch(statements)?;
            transaction.pragma_update(None, "application_id", self as i32)?;
            transaction.pragma_update(None, "user_version", version)?;
            transaction.commit()?;
        }
        Ok(())
    }
}

/// The database's kind and format. It fails unless this version can read that.
pub fn check(connection: &Connection) -> Result<(FileKind, u32), Error> {
    let (id, version) = header(connection)?;
    let mut kinds = [FileKind::Ledger, FileKind::Archive].into_iter();
    match kinds.find(|it| *it as i32 == id && version > 0) {
        Some(kind) if version as usize > kind.formats().len() => Err(Error::Newer(version)),
        Some(kind) => Ok((kind, version)),
        None => Err(Error::Damaged("it holds no ledger".into())),
    }
}

fn header(connection: &Connection) -> rusqlite::Result<(i32, u32)> {
    let query =
        "SELECT application_id, user_version FROM pragma_application_id, pragma_user_version";
    connection.query_one(query, [], |row| row.try_into())
}
