//! What the device plugins advertise. It is asked beside the listing, which never depends on it.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, timeout};
use tonic::transport::Channel;
use tracing::warn;

use super::call::{self, CallError};
use crate::node::allocation::{ListedPod, Listing, Resources};
use crate::text::printable;

/// What is advertised rarely changes, and can be a token for each MiB.
const READVERTISE: Duration = Duration::from_secs(60);
/// How long a listing waits for the reply, so that a replica's share is right from its first second.
const CALL_WAIT: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(10);

type Outcome = Result<Result<(Resources, usize), CallError>, Elapsed>;

pub struct Advertised {
    resources: Resources,
    /// Whether `resources` has yet to go out with an answer.
    is_news: bool,
    call: Option<BoxFuture<'static, Outcome>>,
    /// Whether the latest call failed, so that the next isn't worth waiting for.
    is_failing: bool,
    /// When asking is due, and before when it isn't worth its cost.
    ask_by: Instant,
    ask_after: Instant,
}

impl Advertised {
    pub fn new() -> Advertised {
        Advertised {
            resources: Resources::new(),
            is_news: false,
            call: None,
            is_failing: false,
            ask_by: Instant::now(),
            ask_after: Instant::now(),
        }
    }

    /// Asks if that is due, and returns a reply that has not been returned before.
    pub async fn news(
        &mut self,
        channel: &Channel,
        pods: &Listing,
        changed: bool,
    ) -> Option<Resources> {
        let mut held = pods.values().flat_map(ListedPod::resources);
        let wanted =
            changed || held.any(|(resource, tally)| !tally.is_within(self.resources.get(resource)));
        let now = Instant::now();
        let due = now >= self.ask_by || (wanted && now >= self.ask_after);
        if due && self.call.is_none() && !self.is_news {
            let call = call::get_allocatable(channel.clone());
            self.call = Some(Box::pin(timeout(DEADLINE, call)));
            if !self.is_failing {
                timeout(CALL_WAIT, self.finish_call()).await.ok();
            }
        }
        std::mem::take(&mut self.is_news).then(|| self.resources.clone())
    }

    /// Waits for the call that is under way, and says whether there is news. It is safe to cancel.
    pub async fn finish_call(&mut self) -> bool {
        let Some(call) = &mut self.call else {
            return false;
        };
        let outcome = call.await;
        self.call = None;
        let now = Instant::now();
        let fault = match outcome {
            Ok(Ok((resources, ids))) => {
                (self.resources, self.is_news, self.is_failing) = (resources, true, false);
                // At most 2,000 IDs a second, however often pods come and go.
                self.ask_after = now + Duration::from_millis(ids as u64 / 2);
                self.ask_by = self.ask_after + READVERTISE;
                return true;
            }
            // Old kubelets lack the call.
            Ok(Err(error)) if error.is_unimplemented() => return false,
            Ok(Err(error @ CallError::Refused(_))) => {
                (self.ask_after, self.ask_by) = (now + READVERTISE, now + READVERTISE);
                error.to_string()
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("had no reply in {} s", DEADLINE.as_secs()),
        };
        if !std::mem::replace(&mut self.is_failing, true) {
            warn!(
                "the kubelet's GetAllocatableResources {}. Allocations are still billed, but the shares of replicas \
                 and tokens may be wrong; retrying",
                printable(&fault)
            );
        }
        false
    }
}
