//! `gpuledger report`: records from anywhere go in, and a bill comes out. Only `command`, `rates`, `read` and `split` do I/O.

mod advice;
mod bill;
mod budgets;
mod capacity;
mod charges;
mod claims;
mod command;
mod coverage;
mod dates;
mod entry;
mod filters;
mod flags;
mod keys;
mod models;
mod money;
mod numbers;
mod overlaps;
mod places;
mod prices;
pub mod print;
mod query;
mod rates;
pub mod read;
mod sale;
mod sales;
mod sources;
mod split;
mod sums;
mod tally;
mod warnings;

pub use bill::Bill;
pub use command::report;
pub use flags::{EXAMPLES, Flags, Format};
pub use keys::Key;
pub use prices::{Prices, currency};
pub use query::{Basis, Query, View};
