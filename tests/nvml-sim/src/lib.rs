//! A simulated `libnvidia-ml.so.1` that knows the true usage.
//!
//! The driver's state is a journal of timestamped [`Change`]s, in a file beside the library. Each
//! process that loads the library replays it, and ticks follow from it and the clock alone. So all
//! of them agree, none writes, and there is no server to keep running. A test writes the journal
//! through [`Sim`], and a guest through `nvml-simctl`.

mod abi;
mod card;
mod change;
mod context;
mod hardware;
mod journal;
mod ring;
mod sim;
mod truth;
mod world;

pub use change::{Change, Fault, Oddity, Throttle, Wear, code};
pub use context::{Context, List};
pub use hardware::{Clock, Driver, Gpu, MIB, MigDevice, NVLINK_KIB, Namespace, PCIE_MIB, Vgpu};
pub use sim::{LIBRARY_NAME, Sim};
pub use truth::Truth;
