//! This process's dealings with the operating system: its clock, its memory, its signals and its output streams.

pub mod clock;
pub mod heap;
pub mod logging;
pub mod pipe;
pub mod stop;
