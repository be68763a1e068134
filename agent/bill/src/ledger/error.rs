//! Why the store can't be used.

use std::io;

use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another agent has it")]
    Locked,
    #[error(
        "it was written by a newer version of gpuledger (format {0}), and is left untouched; run that version, or give another --state-dir"
    )]
    Newer(u32),
    #[error("{0}")]
    Damaged(String),
    #[error("it was moved or replaced")]
    Replaced,
    #[error("it has become shorter")]
    Shortened,
    #[error("the disk is full")]
    Full,
    #[error(transparent)]
    Sqlite(rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Error {
        use rusqlite::Error::*;
        match (error.sqlite_error_code(), &error) {
            (Some(ErrorCode::DiskFull), _) => Error::Full,
            (Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase), _)
            // The agent never writes such values, and never leaves such a row out.
            | (_, FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..) | Utf8Error(..) | QueryReturnedNoRows) => {
                Error::Damaged(error.to_string())
            }
            _ => Error::Sqlite(error),
        }
    }
}
