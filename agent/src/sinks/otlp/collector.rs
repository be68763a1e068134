//! What the two signals must agree on when they go to the same collector.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::turns::Turns;

/// A wrong `Retry-After` must not silence the agent for days.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub struct Collector {
    paused_until: Cell<Option<Instant>>,
    pub turns: Turns,
}

impl Collector {
    /// The collector has asked for no requests for so long.
    pub fn pause(&self, delay: Duration) {
        let until = Instant::now() + delay.min(LONGEST_PAUSE);
        self.paused_until.update(|known| known.max(Some(until)));
    }

    pub fn is_paused_at(&self, time: Instant) -> bool {
        self.paused_until.get() > Some(time)
    }

    /// Both signals wake at once, so one that is throttled every time doesn't starve the other.
    pub async fn wait_out_pause(&self) {
        while let Some(until) = self.paused_until.get().filter(|&it| it > Instant::now()) {
            sleep_until(until).await;
        }
    }
}
