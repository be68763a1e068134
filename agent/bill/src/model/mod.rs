//! The types that records, ledgers and listings are made of. Nothing here does I/O.

mod device;
mod division;
mod engine;
mod figures;
mod ids;
mod label_values;
mod labels;
mod listing;
pub mod name;
mod outline;
mod record;
mod spans;

pub use device::*;
pub use division::*;
pub use engine::*;
pub use figures::*;
pub use ids::*;
pub use label_values::*;
pub use labels::*;
pub use listing::*;
pub use outline::*;
pub use record::*;
pub use spans::*;
