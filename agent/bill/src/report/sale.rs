//! Sells each second of a GPU once. `docs/billing.md` states the rule.
//!
//! Every division is exact, and goes in an order that only the records decide. So neither the order
//! of the sources nor `--by` moves a nanosecond.

use super::claims::{Claim, Usage};
use crate::model::divide;

/// An owner's record.
pub type Owned<'a> = (&'a Claim, &'a Usage);

/// What the rule gives the records of one pod, job or other owner, on one device in one hour. Times are nanoseconds.
pub struct Sale<'a> {
    pub records: Vec<Owned<'a>>,
    pub totals: Totals,
    /// For each record.
    pub sold: Vec<u64>,
    pub idle: Vec<u64>,
}

/// Takes all claims on one physical GPU in one hour, and the time that it had to sell.
pub fn sell(hour: &[Claim], gpu_time: u64) -> Vec<Sale<'_>> {
    let mut owned: Vec<Owned> = hour
        .iter()
        .filter_map(|it| Some((it, it.usage()?)))
        .collect();
    owned.sort_by_key(|it| (device(it), it.1.group, it.0.account));
    let groups: Vec<_> = owned
        .chunk_by(|one, next| (device(one), one.1.group) == (device(next), next.1.group))
        .collect();
    let sale = |(group, sold): (&&[Owned<'_>], u64)| {
        let totals = Totals::of(group);
        (
            among_records(group, sold, Totals::claim),
            among_records(group, totals.idle(), Totals::idle),
            totals,
        )
    };
    let amounts = groups.iter().zip(among_groups(&groups, gpu_time)).map(sale);
    groups
        .iter()
        .zip(amounts)
        .map(|(group, (sold, idle, totals))| Sale {
            records: group.to_vec(),
            totals,
            sold,
            idle,
        })
        .collect()
}

/// `None` is the GPU itself.
pub fn device(record: &Owned) -> Option<u64> {
    record.1.part.map(|part| part.id)
}

/// The time that a GPU had, by those of its claims that `count`. `claims` are sorted by their starts.
pub fn gpu_time(claims: &[Claim], count: impl Fn(&Claim) -> bool) -> u64 {
    // The dates show bridged time that fits in them, and show it once however many held the GPU.
    let proven = |it: &Claim| {
        it.observed()
            .max(if it.bridged / 1_000_000 > it.length + 1000 {
                it.bridged
            } else {
                0
            })
    };
    let claims = || claims.iter().filter(|it| count(it));
    let dated = span(claims());
    // While the dates run slow after a step of the clock, more time is observed than they span.
    let unproven = dated - span(claims().filter(|it| proven(it) > 0));
    dated.max(sum(claims().map(proven).chain([unproven])))
}

/// The nanoseconds that any of the claims' dates cover. They are sorted by their starts.
pub fn span<'a>(claims: impl Iterator<Item = &'a Claim>) -> u64 {
    let (mut covered, mut until) = (0u64, 0);
    for claim in claims {
        let end = claim.start + claim.length;
        covered += end.saturating_sub(claim.start.max(until));
        until = end.max(until);
    }
    covered.saturating_mul(1_000_000)
}

/// Gives each group its time. The groups on one device are adjacent.
fn among_groups(groups: &[&[Owned]], gpu_time: u64) -> Vec<u64> {
    let mut times = Vec::with_capacity(groups.len());
    for sharers in groups.chunk_by(|one, next| device(&one[0]) == device(&next[0])) {
        let parts = sharers.iter().copied().flatten().filter_map(|it| it.1.part);
        let share = parts.map(|part| part.share).reduce(f64::max);
        let limit = share.map_or(u64::MAX, |it| (gpu_time as f64 * it).ceil() as u64);
        let claims = sharers.iter().map(|group| Totals::of(group).claim());
        times.extend(fit(sharers, claims.collect(), limit));
    }
    fit(groups, times, gpu_time)
}

/// Scales the groups' claims down to `limit`. Reservations get only what the others leave.
fn fit(groups: &[&[Owned]], mut claims: Vec<u64>, limit: u64) -> Vec<u64> {
    if sum(claims.iter().copied()) <= limit {
        return claims;
    }
    let mut left = limit;
    for is_reservation in [false, true] {
        let has_turn =
            |it: &usize| groups[*it].iter().any(|it| it.1.is_reservation) == is_reservation;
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
fn among_records(group: &[Owned], amount: u64, weight: fn(&Totals) -> u64) -> Vec<u64> {
    if group.len() == 1 {
        return vec![amount];
    }
    let weigh = |records: &[Owned]| weight(&Totals::of(records));
    let accounts = group.chunk_by(|one, next| one.0.account == next.0.account);
    let parts = divide(amount, &Vec::from_iter(accounts.clone().map(weigh)));
    let of_account = |(records, part): (&[Owned], u64)| {
        divide(part, &Vec::from_iter(records.chunks(1).map(weigh)))
    };
    accounts.zip(parts).flat_map(of_account).collect()
}

/// The sums of some records' figures.
pub struct Totals {
    pub held: u64,
    pub unmeasured: u64,
    /// The time on the busiest engine.
    pub used: u64,
    memory: u64,
}

impl Totals {
    fn of(records: &[Owned]) -> Totals {
        let on_engine = |engine: usize| sum(records.iter().map(|it| it.0.work()[engine]));
        Totals {
            held: sum(records.iter().map(|it| it.0.held)),
            unmeasured: sum(records.iter().map(|it| it.0.unmeasured)),
            used: (0..3).map(on_engine).max().unwrap_or(0),
            memory: sum(records.iter().map(|it| it.1.memory)),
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

pub fn sum(amounts: impl Iterator<Item = u64>) -> u64 {
    amounts.fold(0, u64::saturating_add)
}
