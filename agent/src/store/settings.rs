//! Where the ledger is, and how much of it is kept.

use std::path::PathBuf;
use std::time::Duration;

use crate::model::Text;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Without a folder the ledger is in memory, and holds only what the collector has yet to get.
    pub folder: Option<PathBuf>,
    pub node: Text,
    pub retention: Duration,
    /// Bytes.
    pub limit: u64,
    /// The machine's boot ID. Downtime is billed only within one boot.
    pub boot: Option<String>,
    /// Whether a collector takes the records.
    pub delivers: bool,
}
