//! The totals of accounts and devices. Postings go in; snapshots and records come out.
//! The books don't know how a figure came about, but they refuse one that doesn't balance.

mod account;
mod calendar;
mod device;
mod gpus;
mod peak;
mod period;
mod table;
#[cfg(test)]
mod tests;

pub use calendar::{Calendar, Cut};
pub use gpus::GpuRecords;
pub use table::{Books, Settings};
