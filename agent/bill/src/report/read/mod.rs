//! The sources of records. Each adds what it has to one [`Intake`].

mod agent;
pub mod clickhouse;
mod fields;
mod files;
mod intake;
mod json;
mod ledger;
pub mod lines;
mod payload;

pub use agent::{cluster, url};
pub use files::{path, stdin};
pub use intake::Intake;
#[cfg(test)]
pub use payload::tests::entries_in;
