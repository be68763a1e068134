//! The words that cross between the other folders. Nothing here does I/O.

mod device;
mod engine;
mod event;
mod evidence;
mod exemption;
mod gauges;
mod host;
mod ids;
mod labels;
pub mod name;
mod owner;
mod pod;
mod posting;
mod process;
pub mod quantity;
mod record;
mod sample;
mod slurm;
mod snapshot;

pub use device::*;
pub use engine::*;
pub use event::*;
pub use evidence::*;
pub use exemption::*;
pub use gauges::*;
pub use host::*;
pub use ids::*;
pub use labels::*;
pub use owner::*;
pub use pod::*;
pub use posting::*;
pub use process::*;
pub use record::*;
pub use sample::*;
pub use slurm::*;
pub use snapshot::*;
