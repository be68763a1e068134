//! The parts of gpuledger that run on any operating system: what a record is, the ledger's file, the
//! report, and the client that asks a cluster's agents.
//!
//! The interface is the command line. The Rust items are public only for the two binaries, the tests and the fuzzers.

pub mod cli;
pub mod client;
pub mod ledger;
pub mod model;
pub mod ps;
pub mod report;
pub mod text;
