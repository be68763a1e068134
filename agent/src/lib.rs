//! The gpuledger agent: sources observe the node, rules post to the books, and sinks publish them.
//!
//! This library is the inside of the `gpuledger` binary. Its interface is the command line and
//! the metrics; the Rust items are public only for the binary, the tests and the fuzzers.

pub mod archive;
pub mod attribute;
pub mod books;
pub mod commands;
pub mod engine;
pub mod listing;
pub mod model;
pub mod node;
pub mod outbox;
pub mod sinks;
pub mod sources;
pub mod store;
pub mod system;

use gpuledger_bill::text;
