//! Turns the outside into observations. No source knows another, the flags or the books.

pub mod cgroup;
pub mod gpu;
pub mod host;
pub mod kubelet;
mod links;
pub mod pods;
pub mod slurm;
pub mod tracker;
