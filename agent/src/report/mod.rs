//! `gpuledger report`: records from anywhere go in, and a bill comes out. Only `read` does I/O.

mod bill;
mod claims;
mod dates;
mod entry;
mod keys;
mod models;
mod money;
mod numbers;
mod overlaps;
mod prices;
pub mod print;
mod query;
pub mod read;
mod sale;
mod spans;
mod sums;
mod tally;
mod warnings;

pub use bill::Bill;
pub use dates::{month, time, zone};
pub use keys::{Filter, Key};
pub use prices::{Amount, ModelPrice, Prices, currency};
pub use query::{Basis, Query};
