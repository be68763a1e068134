//! Carries out the outbox's requests on the ledger, in SQLite. Nothing here computes a figure.

mod check;
mod database;
mod folder;
mod machine;
mod pruning;
mod settings;
#[cfg(test)]
mod tests;
mod writer;

pub use check::check;
pub use folder::{Folder, LedgerFile};
pub use machine::Disk;
pub use settings::Settings;
pub use writer::Writer;
