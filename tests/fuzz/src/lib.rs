//! What each fuzzer does with its bytes.
//!
//! The parsers are included by path, under the names that they have in the agent. That reaches the
//! private ones, and spares instrumenting the agent's network libraries.

#![expect(
    dead_code,
    unused_imports,
    reason = "only the parsers of each module are called"
)]

#[path = "../../../agent/src/model/mod.rs"]
mod model;

#[path = "../../../agent/src/node"]
mod node {
    pub mod allocation;
}

#[path = "../../../agent/src/sources"]
mod sources {
    pub mod cgroup;
    pub mod links;

    pub mod gpu {
        #[path = "survey/information.rs"]
        pub mod information;
        #[path = "survey/pci_ids.rs"]
        pub mod pci_ids;
        #[path = "worker/profile.rs"]
        pub mod profile;
    }

    pub mod pods {
        pub mod claims;
        pub mod controllers;
        pub mod logs;
        pub mod metadata;
        pub mod objects;
    }

    pub mod slurm {
        pub mod gres;
        pub mod job;
    }

    pub mod tracker {
        #[path = "probes/btf.rs"]
        pub mod btf;
        #[path = "probes/event.rs"]
        pub mod event;
        pub mod majors;
        pub mod process;
    }
}

use gpuledger_bill::text;

mod allocators;
mod files;
mod records;

pub use allocators::*;
pub use files::*;
pub use records::*;
