//! The reasons for which the agent lets go of the driver.

use tracing::{info, warn};

use crate::model::{Moment, Pause};
use crate::text::printable;

#[derive(Default)]
pub struct Pauses {
    /// Whether SIGUSR1 has asked for it.
    pub by_signal: bool,
    /// GPU Operator's pause, and when it was reported.
    by_operator: Option<(Pause, Moment)>,
    by_claim: bool,
    has_warned: bool,
}

impl Pauses {
    pub fn wants_driver(&self) -> bool {
        !self.by_signal && !self.by_claim && self.by_operator.is_none()
    }

    pub fn heed_operator(&mut self, pause: Option<Pause>, now: Moment) {
        match pause {
            Some(_) => info!(
                "GPU Operator has paused its clients on this node, so the driver is let go. Allocations are billed on"
            ),
            None => info!("GPU Operator's pause is over"),
        }
        self.by_operator = pause.map(|pause| (pause, now));
        self.has_warned = false;
    }

    pub fn heed_claims(&mut self, is_preparing: bool) {
        if is_preparing && !self.by_claim {
            info!(
                "a DRA claim needs a GPU to be rebound or divided, so the driver is let go for that. Allocations are billed on"
            );
        }
        self.by_claim = is_preparing;
    }

    /// GPU Operator's pause, which is the only one that can last unnoticed.
    pub fn current(&self, now: Moment) -> Option<Pause> {
        let (pause, reported) = self.by_operator.clone()?;
        Some(Pause {
            age: pause.age + now.since(reported),
            ..pause
        })
    }

    pub fn warn_if_overdue(&mut self, now: Moment) {
        if let Some(pause) = self.current(now).filter(Pause::is_overdue)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            warn!(
                "no use has been measured for over 30 minutes, because {}. If GPU Operator is stuck, set that label to true",
                printable(&pause.cause)
            );
        }
    }
}
