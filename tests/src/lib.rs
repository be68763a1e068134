//! A simulated GPU node on which tests drive the real agent.
//!
//! ```no_run
//! use gpuledger_tests::{Context, Node, gpus};
//!
//! let node = Node::new(&gpus(1));
//! let pod = node.pod("ml", "train").holds("nvidia.com/gpu", [node.uuid(0)]).start();
//! let agent = node.run(&[]);
//! pod.run(Context::on(0).duty(0.6));
//! agent.until("train is billed", |books| books.pod("train").is_some_and(|row| row.busy() > 1.0));
//! ```
//!
//! A failure here is a failed test, so this library panics and returns no errors.

mod agent;
mod api_server;
pub mod binaries;
mod books;
mod cgroups;
mod dice;
mod disk;
mod holder;
mod kubelet;
mod month;
mod node;
pub mod otlp;
mod pod;
mod port_forward;
mod process;
mod record;
pub mod scrape;
mod server;
mod skip;
mod state_folder;
mod sysfs;
mod terminal;
mod wait;

pub use agent::Agent;
pub use api_server::ApiServer;
pub use books::{Books, Row};
pub use dice::Dice;
pub use disk::Disk;
pub use holder::Holder;
pub use kubelet::{Kubelet, replicas};
pub use month::made_up_month;
pub use node::{NODE_NAME, Node, gpus};
pub use nvml_sim::{
    self, Change, Clock, Context, Driver, Fault, Gpu, List, MIB, MigDevice, Oddity, Sim, Truth,
    Vgpu, code,
};
pub use pod::{Pod, PodSpec};
pub use process::Process;
pub use record::Record;
pub use rustix::process::Signal;
pub use server::Port;
pub use skip::{skip, skip_impossible};
pub use state_folder::StateFolder;
pub use sysfs::{Function, Sysfs};
pub use terminal::Terminal;
pub use wait::{PATIENCE, wait_for, wait_until};

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex even if a test has panicked while holding it, so that cleaning up still works.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes a file, with the folders above it.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) {
    make_folder(path.parent().unwrap_or(path));
    std::fs::write(path, contents).unwrap_or_else(|error| panic!("can't write {path:?}: {error}"));
}

/// Makes or replaces a symbolic link, with the folders above it.
pub fn link(target: impl AsRef<Path>, path: &Path) {
    make_folder(path.parent().unwrap_or(path));
    std::fs::remove_file(path).ok();
    std::os::unix::fs::symlink(target, path)
        .unwrap_or_else(|error| panic!("can't link {path:?}: {error}"));
}

fn make_folder(path: &Path) {
    std::fs::create_dir_all(path).unwrap_or_else(|error| panic!("can't make {path:?}: {error}"));
}
