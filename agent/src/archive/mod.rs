//! `gpuledger archive`: keeps a copy of every agent's records, so that a bill outlives its nodes.

mod health;
mod hostlist;
mod pulling;
mod roll;
mod shelf;

pub use hostlist::Hostlist;
pub use pulling::{Puller, Settings};
pub use roll::Roll;
pub use shelf::{Listed, Shelf};
