//! The one place that reads the time that the books are kept in.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::model::{Moment, Time};

/// The time since boot.
pub fn now() -> Moment {
    let time = clock_gettime(ClockId::Boottime);
    Moment(Duration::try_from(time).unwrap_or_default())
}

pub fn time() -> Time {
    Time {
        now: now(),
        wall: std::time::SystemTime::now(),
    }
}
