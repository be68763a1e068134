//! All of NVML, behind the trait [`Nvml`].

mod call;
mod fields;
mod library;
mod recorder;
mod rows;

pub use call::*;
pub use fields::{FieldId, FieldValue};
pub use library::Library;
pub use recorder::{Exchange, Recorder};
