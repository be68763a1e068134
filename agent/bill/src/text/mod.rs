//! Words, figures and tables for people.

pub mod columns;
mod names;
pub mod typed;

pub use names::{json_text, labelled, obeyed, owner_name_in, printable, timestamp};
