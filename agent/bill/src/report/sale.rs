//! Sells each second of a GPU once. `docs/billing.md` states the rule.
//!
//! Every division is exact, and goes in an order that only the records decide. So neither the order
//! of the sources nor `--by` moves a nanosecond.

use super::claims::{Claim, Usage};
use crate::model::HOUR_MS;
use crate::model::divide;

/// What the rule gives one record, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Sale {
    pub sold: u64,
    pub idle: u64,
    /// The record's own idle memory, or 0 if its group holds the device.
    pub idle_memory: u64,
}

/// Takes all claims on one physical GPU, and calls `post` for each owner's record.
pub fn sell(mut claims: Vec<Claim>, mut post: impl FnMut(&Usage, Sale)) {
    claims.sort_unstable_by_key(|it| (it.start, it.length));
    for hour in claims.chunk_by(|one, next| one.start / HOUR_MS == next.start / HOUR_MS) {
        let mut usages: Vec<_> = hour.iter().filter_map(|it| it.usage.as_ref()).collect();
        usages.sort_by_key(|it| (device(it), it.group, it.account));
        let groups: Vec<_> = usages
            .chunk_by(|one, next| (device(one), one.group) == (device(next), next.group))
            .collect();
        for (group, sold) in groups.iter().zip(among_groups(&groups, gpu_time(hour))) {
            let totals = Totals::of(group);
            let sold = among_records(group, sold, Totals::claim);
            let idle = among_records(group, totals.idle(), Totals::idle);
            for ((usage, sold), idle) in group.iter().zip(sold).zip(idle) {
                let idle_memory = if totals.held > 0 {
                    0
                } else {
                    usage.idle_memory
                };
                let sale = Sale {
                    sold,
                    idle,
                    idle_memory,
                };
                post(usage, sale);
            }
        }
    }
}

/// `None` is the GPU itself.
fn device(usage: &Usage) -> Option<u64> {
    usage.part.map(|part| part.id)
}

/// The time that the GPU had to sell. `claims` are sorted by their starts.
fn gpu_time(claims: &[Claim]) -> u64 {
    let dated = span(claims.iter());
    // While the dates run slow after a step of the clock, more time is observed than they span.
    let unproven = dated - span(claims.iter().filter(|it| it.proven > 0));
    dated.max(sum(claims.iter().map(|it| it.proven).chain([unproven])))
}

/// The nanoseconds that any of the claims' dates cover.
fn span<'a>(claims: impl Iterator<Item = &'a Claim>) -> u64 {
    let (mut covered, mut until) = (0u64, 0);
    for claim in claims {
        let end = claim.start + claim.length;
        covered += end.saturating_sub(claim.start.max(until));
        until = end.max(until);
    }
    covered.saturating_mul(1_000_000)
}

/// Gives each group its time. The groups on one device are adjacent.
fn among_groups(groups: &[&[&Usage]], gpu_time: u64) -> Vec<u64> {
    let mut times = Vec::with_capacity(groups.len());
    for sharers in groups.chunk_by(|one, next| device(one[0]) == device(next[0])) {
        let parts = sharers.iter().copied().flatten().filter_map(|it| it.part);
        let share = parts.map(|part| part.share).reduce(f64::max);
        let limit = share.map_or(u64::MAX, |it| (gpu_time as f64 * it).ceil() as u64);
        let claims = sharers.iter().map(|group| Totals::of(group).claim());
        times.extend(fit(sharers, claims.collect(), limit));
    }
    fit(groups, times, gpu_time)
}

/// Scales the groups' claims down to `limit`. Reservations get only what the others leave.
fn fit(groups: &[&[&Usage]], mut claims: Vec<u64>, limit: u64) -> Vec<u64> {
    if sum(claims.iter().copied()) <= limit {
        return claims;
    }
    let mut left = limit;
    for is_reservation in [false, true] {
        let has_turn =
            |it: &usize| groups[*it].iter().any(|it| it.is_reservation) == is_reservation;
        let turn: Vec<_> = (0..groups.len()).filter(has_turn).collect();
        let wanted: Vec<_> = turn.iter().map(|&group| claims[group]).collect();
        let given = sum(wanted.iter().copied()).min(left);
        for (group, time) in turn.into_iter().zip(divide(given, &wanted)) {
            claims[group] = time;
        }
        left -= given;
    }
    claims
}

/// Divides a group's `amount` among its accounts, and each account's part among its records.
fn among_records(group: &[&Usage], amount: u64, weight: fn(&Totals) -> u64) -> Vec<u64> {
    if group.len() == 1 {
        return vec![amount];
    }
    let weigh = |records: &[&Usage]| weight(&Totals::of(records));
    let accounts = group.chunk_by(|one, next| one.account == next.account);
    let parts = divide(amount, &Vec::from_iter(accounts.clone().map(weigh)));
    let of_account = |(records, part): (&[&Usage], u64)| {
        divide(part, &Vec::from_iter(records.chunks(1).map(weigh)))
    };
    accounts.zip(parts).flat_map(of_account).collect()
}

/// The sums of some records' figures.
struct Totals {
    held: u64,
    unmeasured: u64,
    /// The time on the busiest engine.
    used: u64,
    memory: u64,
}

impl Totals {
    fn of(records: &[&Usage]) -> Totals {
        let on_engine = |engine: usize| sum(records.iter().map(|it| it.work[engine]));
        Totals {
            held: sum(records.iter().map(|it| it.held)),
            unmeasured: sum(records.iter().map(|it| it.unmeasured)),
            used: (0..3).map(on_engine).max().unwrap_or(0),
            memory: sum(records.iter().map(|it| it.memory)),
        }
    }

    fn claim(&self) -> u64 {
        self.held.max(self.used).max(self.memory)
    }

    fn idle(&self) -> u64 {
        let measured = self.held.saturating_sub(self.unmeasured);
        measured.saturating_sub(self.used)
    }
}

fn sum(amounts: impl Iterator<Item = u64>) -> u64 {
    amounts.fold(0, u64::saturating_add)
}
