//! The formats that a ledger's file has had. `docs/records.md` explains the tables.

use rusqlite::Connection;

use super::error::Error;

const APPLICATION_ID: i32 = 0x4750_4c47;

/// The statements at place N turn format N into format N + 1. Format 0 is an empty database.
/// A released entry never changes.
const MIGRATIONS: &[&str] = &[
    include_str!("format_1.sql"),
    #[cfg(test)]
    "ALTER TABLE records ADD carbon INTEGER; ALTER TABLE open_records ADD carbon INTEGER",
];

/// Fails unless the database is a ledger that this version can read.
pub fn check(connection: &Connection) -> Result<(), Error> {
    match version(connection)? {
        (_, version) if version as usize > MIGRATIONS.len() => Err(Error::Newer(version)),
        (APPLICATION_ID, 1..) => Ok(()),
        _ => Err(Error::Damaged("it holds no ledger".into())),
    }
}

/// Brings a ledger, or an empty database, to today's format. Each step is one transaction.
pub fn migrate(connection: &mut Connection) -> Result<(), Error> {
    let done = version(connection)?.1 as usize;
    for (version, statements) in (1..).zip(MIGRATIONS).skip(done) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(statements)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    check(connection)
}

fn version(connection: &Connection) -> rusqlite::Result<(i32, u32)> {
    let query =
        "SELECT application_id, user_version FROM pragma_application_id, pragma_user_version";
    connection.query_one(query, [], |row| row.try_into())
}
