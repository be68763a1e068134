//! `gpuledger report`: records from anywhere go in, and a bill comes out. Only `command` and `read` do I/O.

mod bill;
mod claims;
mod command;
mod dates;
mod entry;
mod flags;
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
pub use command::report;
pub use flags::{EXAMPLES, Flags};
pub use keys::Key;
pub use prices::{Prices, currency};
pub use query::{Basis, Query};
