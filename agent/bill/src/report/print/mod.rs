//! A bill as text.

mod data;
mod focus;
mod table;

pub use data::{csv, json};
pub use focus::focus;
pub use table::table;
