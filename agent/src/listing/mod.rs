//! Who has each device now, for `ps` and `top`. It reads the node and the core's effects, and changes neither.

mod devices;
mod processes;
mod work;

pub use devices::listing;
pub use processes::process_rows;
pub use work::RecentWork;
