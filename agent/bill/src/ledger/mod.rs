//! The files of ledgers and archives: their formats, their rows, a reader for both, and their pages on the wire.

mod eras;
mod error;
mod formats;
mod page;
mod reader;
pub mod rows;
#[cfg(test)]
mod tests;

pub use eras::Eras;
pub use error::Error;
pub use formats::FileKind;
pub use page::{PAGES, Page, Stored};
pub use reader::Reader;

pub const FILE_NAME: &str = "ledger.db";
