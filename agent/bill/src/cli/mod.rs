//! What the command lines of both binaries share.

mod output;
mod parsing;
mod variables;

pub use output::{WrongUsage, block_on, failure, print, print_with, say};
pub use parsing::{Entry, as_plugin, duration_between, parse, try_parse};
pub use variables::{Variables, variable};
