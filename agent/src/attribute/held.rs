//! Held time, the part of it in which use could not be measured, and time spent unrequested.
//!
//! A sample comes after the time that it covers. So held time is *pending* at first: a value that
//! the caller keeps for each account, until a window covers it or none can.

use std::time::Duration;

use crate::model::{AccountKey, Coverage, Figure, LONGEST_TICK, Posting, RING, Tenure, nanos};

/// The zeros with which an owner's account starts. A device of unknown size has no held time.
pub fn opening(account: AccountKey, has_size: bool) -> impl Iterator<Item = Posting> {
    let known = [(Figure::Unrequested, true), (Figure::Held, has_size)];
    let known = known
        .into_iter()
        .filter(move |(_, is_known)| *is_known && account.owner.is_real());
    known.map(move |(figure, _)| Posting::measured(account, figure, 0))
}

/// The postings for `elapsed`, and what is pending afterwards.
pub fn accrue(
    account: AccountKey,
    tenure: Tenure,
    elapsed: Duration,
    pending: u64,
) -> (impl Iterator<Item = Posting>, u64) {
    let held = share_of(elapsed, tenure.share);
    let pending = pending.saturating_add(held);
    let unmeasured = match tenure.coverage {
        Coverage::Measured | Coverage::Awaited => 0,
        // What an owner leaves pending waits for the next window, or for the end of its account.
        Coverage::Interrupted if tenure.share == 0.0 => 0,
        Coverage::Interrupted => pending.saturating_sub(share_of(RING, tenure.share)),
        Coverage::Unmeasured => pending,
    };
    let amounts = [
        (Figure::Held, held),
        (Figure::Unmeasured, unmeasured),
        (
            Figure::Unrequested,
            if tenure.is_unrequested {
                nanos(elapsed)
            } else {
                0
            },
        ),
    ];
    let amounts = amounts.into_iter().filter(|(_, amount)| *amount > 0);
    (
        amounts.map(move |(figure, amount)| Posting::measured(account, figure, amount)),
        pending - unmeasured,
    )
}

/// A window of `length` has come, and nothing is pending any more. What it can't have covered was unmeasured.
pub fn cover(account: AccountKey, share: f64, length: Duration, pending: u64) -> Option<Posting> {
    // A window is booked up to a tick and a few calls after it ends.
    let has_gap = pending > share_of(length + LONGEST_TICK * 2, share);
    has_gap.then(|| {
        Posting::measured(
            account,
            Figure::Unmeasured,
            pending - share_of(length, share),
        )
    })
}

/// Held nanoseconds in which the agent was down.
pub fn bridge(account: AccountKey, held: u64) -> [Posting; 3] {
    [Figure::Held, Figure::Unmeasured, Figure::Bridged]
        .map(|figure| Posting::measured(account, figure, held))
}

/// Nanoseconds of a physical GPU.
pub fn share_of(span: Duration, share: f64) -> u64 {
    (nanos(span) as f64 * share).round() as u64
}
