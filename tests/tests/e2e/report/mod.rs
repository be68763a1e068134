//! `gpuledger report`, on records that the tests write and on a real agent's.

pub mod clickhouse;
pub mod command;
mod files;
mod formats;
mod live;
mod money;
mod payers;
mod rule;
mod same_rows;
mod usage;
mod warnings;
