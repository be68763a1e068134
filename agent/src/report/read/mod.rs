//! The sources of records. Each adds what it has to one [`Intake`].

mod agent;
pub mod clickhouse;
pub mod cluster;
mod fields;
mod files;
pub mod http;
mod intake;
mod json;
mod lines;
mod store;

pub use agent::url;
pub use files::{path, stdin};
pub use intake::Intake;
