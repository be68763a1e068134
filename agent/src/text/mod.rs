//! Words, figures and tables for people.

pub mod columns;
mod names;
pub mod typed;

pub use names::{json_text, obeyed, owner_name, owner_name_in, printable, timestamp};
