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
mod mps;
mod occupancy;
mod owners;
mod processes;
mod questions;
mod rebinds;
mod samples;
mod sharers;
mod standing;
mod verdict;

pub(crate) use devices::DeviceState;
pub use directory::LONGEST_WAIT;
pub use facts::{News, Node, Settings};
pub use gauges::{
    account_gauges, device_gauges, final_gauges, info_of, owners_on, sources, unresolved,
};
pub use occupancy::Change;
pub(crate) use processes::Process;
pub use samples::Sampled;
