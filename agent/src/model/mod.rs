//! The words that cross between the other folders. Nothing here does I/O.

mod effects;
mod event;
mod evidence;
mod exemption;
mod failure;
mod gauges;
mod host;
mod labels;
mod owner;
mod pod;
mod posting;
mod process;
pub mod quantity;
mod sample;
mod sensors;
mod slurm;
mod snapshot;

pub use effects::*;
pub use event::*;
pub use evidence::*;
pub use exemption::*;
pub use failure::*;
pub use gauges::*;
pub use gpuledger_bill::model::*;
pub use host::*;
pub use labels::*;
pub use owner::*;
pub use pod::*;
pub use posting::*;
pub use process::*;
pub use sample::*;
pub use sensors::*;
pub use slurm::*;
pub use snapshot::*;
