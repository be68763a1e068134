//! What is true now: the devices, the processes, who owns each, and who holds what.
//! Nothing here does I/O, reads a clock or holds a total.
//!
//! [`Node`] takes the observations. The functions beside it only read it.

pub mod allocation;
mod answers;
mod details;
mod devices;
mod directory;
mod evidence;
mod facts;
mod gauges;
mod holders;
mod host;
mod identity;
mod jobs;
mod listing;
mod mps;
mod occupancy;
mod owners;
mod process_rows;
mod processes;
mod questions;
mod rebinds;
mod sharers;
mod standing;
mod work;

pub use directory::LONGEST_WAIT;
pub use evidence::{conduct, evidence, tenure};
pub use facts::{Node, Requests, Settings};
pub use gauges::{
    account_gauges, device_gauges, final_gauges, info_of, owners_on, sources, unresolved,
};
pub use listing::listing;
pub use occupancy::Change;
pub use process_rows::process_rows;
