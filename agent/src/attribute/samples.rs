//! Process samples that aren't all 0 say who pays.

use super::{mps, split};
use crate::model::{Evidence, Figure, GpuEngine, Lifetime, OwnedSample, Posting, nanos};

/// `None` where the samples show no use of this engine. The postings may leave some time unowned.
pub fn divide(evidence: &Evidence, engine: GpuEngine) -> Option<Vec<Posting>> {
    // A process that has a sample for one engine alone has no part in another's rounding.
    let samples = evidence
        .samples
        .iter()
        .filter(|it| it.busy[engine] > 0 || it.busy.is_zero());
    let busy = evidence.busy[engine];
    let explains_nothing = || busy > evidence.rounding * samples.clone().count() as u64;
    if samples.clone().all(|sample| sample.busy[engine] == 0)
        && (explains_nothing() || evidence.samples.is_empty())
    {
        return None;
    }
    let (pooled, own): (Vec<&OwnedSample>, Vec<_>) =
        samples.partition(|it| mps::is_pooled(evidence, it));
    let mut claims: Vec<u64> = own.iter().map(|sample| sample.busy[engine]).collect();
    claims.extend(mps::claims(
        &pooled,
        engine,
        busy.saturating_sub(claims.iter().sum()),
    ));
    let mut amounts = split::by_claims(busy, &claims, evidence.rounding);
    let pool = amounts.split_off(own.len());

    let mut postings = Vec::new();
    for (sample, amount) in own.iter().zip(amounts) {
        // A PID that changed hands during the window is charged by the lifetimes.
        let spans: Vec<u64> = sample
            .processes
            .iter()
            .map(|process| nanos(process.span))
            .collect();
        let posting = |(process, amount): (&Lifetime, u64)| Posting {
            is_sampled: process.witness.is_some(),
            ..Posting::measured(
                evidence.device.account(process.owner),
                Figure::work(engine),
                amount,
            )
        };
        postings.extend(
            sample
                .processes
                .iter()
                .zip(split::divide(amount, &spans))
                .map(posting),
        );
    }
    postings.retain(|posting| posting.amount > 0);
    if !pool.is_empty() {
        postings.extend(mps::divide(evidence, engine, pool.iter().sum()));
    }
    Some(postings)
}
