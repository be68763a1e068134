//! GPU memory over time.

use std::time::Duration;

use crate::model::{AccountKey, Figure, Posting};

/// A reading stands for the time `since` the previous one, but not for a pause in samples that come each `period`.
pub fn memory_time(account: AccountKey, bytes: u64, since: Duration, period: Duration) -> Posting {
    let span = if since > period * 3 { period } else { since };
    let amount = (bytes as f64 * span.as_secs_f64()).round() as u64;
    Posting::measured(account, Figure::MemoryTime, amount)
}
