//! Sends a round of requests, and knows when to give up on it.

use std::cell::Cell;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::model::Failure;

const MAX_IN_FLIGHT: usize = 8;
/// After so many refusals in a row, the collector is taken to refuse everything.
const MAX_REFUSALS: usize = 16;

/// Runs `requests` in order, and returns the failure that ended the round, or else the last. Each is made
/// only when its turn comes, and the first goes alone: a collector that is down costs one request a round.
pub async fn send(
    mut requests: impl Iterator<Item = impl Future<Output = Result<(), Failure>>>,
    acknowledged: &Cell<u64>,
) -> Result<(), Failure> {
    let mut in_flight: FuturesUnordered<_> = requests.next().into_iter().collect();
    let (mut outcome, mut refusals, mut given_up) = (Ok(()), 0, false);
    while let Some(result) = in_flight.next().await {
        match result {
            Ok(()) => {
                acknowledged.update(|count| count + 1);
                refusals = 0;
            }
            Err(failure) => {
                refusals += 1;
                let is_outage = !failure.kind.concerns_the_request();
                if is_outage || !given_up {
                    outcome = Err(failure);
                }
                given_up |= is_outage || refusals >= MAX_REFUSALS;
            }
        }
        if !given_up {
            let room = MAX_IN_FLIGHT - in_flight.len();
            in_flight.extend(requests.by_ref().take(room));
        }
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::FailureKind;

    /// Returns how many of 100 requests were made, and how many acknowledged.
    async fn check(answer: impl Fn(usize) -> Option<FailureKind>) -> (usize, u64) {
        let (made, acknowledged) = (Cell::new(0), Cell::new(0));
        let requests = (0..100).map(|number| {
            made.update(|count| count + 1);
            let failure = answer(number).map(|kind| Failure::new(kind, "no"));
            std::future::ready(failure.map_or(Ok(()), Err))
        });
        let outcome = send(requests, &acknowledged).await;
        assert_eq!(outcome.is_ok(), acknowledged.get() == 100);
        (made.get(), acknowledged.get())
    }

    #[tokio::test]
    async fn a_round_goes_past_some_refusals_but_not_past_an_outage() {
        assert_eq!(check(|_| None).await, (100, 100));
        assert_eq!(check(|_| Some(FailureKind::Unavailable)).await, (1, 0));
        assert_eq!(
            check(|number| (number % 2 == 0).then_some(FailureKind::Refused)).await,
            (100, 50)
        );
        assert!(check(|_| Some(FailureKind::Refused)).await.0 < MAX_REFUSALS + MAX_IN_FLIGHT);
    }
}
