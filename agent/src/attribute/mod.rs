//! The rules of billing, as pure functions from facts to postings. Each file is one rule.
//!
//! Time is in whole nanoseconds and energy in whole millijoules, and every division hands out its
//! remainder, so the postings add up to the device's figure to the last unit.

mod energy;
mod held;
mod memory;
mod mps;
mod samples;
mod sharers;
mod split;
#[cfg(test)]
mod tests;
mod work;

pub use energy::{Jumped, Meter, divide_energy, drawn};
pub use held::{accrue, bridge, cover, opening, share_of};
pub use memory::memory_time;
pub use work::divide_work;
