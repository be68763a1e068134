//! `gpuledger report`, on records that the tests write and on a real agent's.

mod advice;
pub mod clickhouse;
mod close;
pub mod command;
mod coverage;
mod files;
mod formats;
mod live;
mod money;
mod payers;
mod rates;
mod rule;
pub mod same_rows;
mod statements;
pub mod usage;
mod warnings;
