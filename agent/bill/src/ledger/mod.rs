//! The ledger's file: its formats, its rows, and a reader for it.

mod error;
mod formats;
mod reader;
pub mod rows;
#[cfg(test)]
mod tests;

pub use error::Error;
pub use formats::migrate;
pub use reader::Reader;

pub const FILE_NAME: &str = "ledger.db";
