//! Sells the GPUs one by one, and adds up what their owners got and what nobody did.

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::advice::Habits;
use super::claims::{Claim, Gpu, Kind};
use super::keys::Key;
use super::places::Values;
use super::query::{Basis, Query};
use super::sale::{Sale, gpu_time, sell, sum};
use super::sums::{Known, Sums};
use super::warnings::{self, Warnings};
use crate::model::{Date, Text, divide};

/// The smallest part of a bill: what has one value for every key, one model and one rate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cell {
    pub values: Values,
    /// The start of its hour, day or month, whichever is the shortest that the query has.
    pub time: Date,
    /// The number of its model, and of the file's rate.
    pub model: u16,
    pub rate: Option<u16>,
    /// For advice, its number in [`Sales::choices`].
    pub choice: u32,
    /// A cell that a filter leaves out exists only so that advice can name it.
    pub is_shown: bool,
}

/// The cell that a shown record without an owner has.
pub const CAPACITY: u32 = u32::MAX;

#[derive(Default)]
pub struct Sales {
    pub cells: IndexSet<Cell, RandomState>,
    /// For each cell.
    pub sums: Vec<Sums>,
    /// The models in the period's records, before any filter.
    pub models: IndexSet<Option<Text>, RandomState>,
    pub fleets: BTreeMap<u16, Fleet>,
    pub habits: Habits,
    /// The rates that could fit some records on another profile, in their order.
    pub choices: IndexSet<Vec<u16>, RandomState>,
    /// Of the shown records: the time that `--bill max` prices, and the billed time whose energy is unknown.
    pub sold: u128,
    pub unmetered: u128,
    /// Of the shown GPUs, and their accounts `idle` and `unattributed`.
    pub observed: Known,
    pub unallocated: Known,
    pub unowned_busy: Known,
    pub unowned_energy: Known,
    /// Before any filter.
    pub gpus: u64,
    pub watched: u128,
}

/// By [`Query::spread_time`] and by rate.
pub type Unpaid = BTreeMap<(Date, Option<u16>), u128>;

/// The GPUs of one model. Times are nanoseconds.
#[derive(Default)]
pub struct Fleet {
    /// Before any filter: by month the billed time, if cost is spread, and the watched time that nobody paid for.
    pub billed: BTreeMap<Date, u128>,
    pub unpaid: Unpaid,
    /// The rest is of the GPUs that pass the filters.
    pub shown_unpaid: Unpaid,
    pub hours: BTreeMap<Date, Load>,
}

#[derive(Clone, Copy, Default)]
pub struct Load {
    pub present: u128,
    pub held: u128,
    pub busy: u128,
}

impl Sales {
    pub fn model(&self, number: u16) -> Option<&str> {
        self.models[usize::from(number)].as_deref()
    }

    /// Takes all claims on one GPU.
    pub fn sell(
        &mut self,
        gpu: &Gpu,
        mut claims: Vec<Claim>,
        query: &Query,
        warnings: &mut Warnings,
    ) {
        self.sums.resize(self.cells.len(), Sums::default());
        claims.sort_unstable_by_key(|it| (it.start, it.length, it.account, it.held, it.busy));
        let mut all_time = 0;
        for hour in claims.chunk_by(|one, next| Date(one.start).hour() == Date(next.start).hour()) {
            let time = gpu_time(hour, |_| true);
            let sales = sell(hour, if gpu.id.is_some() { time } else { u64::MAX });
            let billed = sum(sales.iter().map(|sale| self.post(gpu, sale, query)));
            self.post_capacity(gpu, hour, time, billed, query);
            if query.advises {
                let price = |cell: &Cell| {
                    query
                        .prices
                        .of(self.models[usize::from(cell.model)].as_deref(), cell.rate)
                        .ok()
                        .flatten()
                };
                self.habits
                    .note(gpu, hour, &sales, &self.cells, query, price);
            }
            all_time += u128::from(time);
        }
        self.gpus += u64::from(gpu.id.is_some());
        warn_of_unattributed(gpu, &claims, all_time, warnings);
    }

    /// Returns the billed time.
    fn post(&mut self, gpu: &Gpu, sale: &Sale, query: &Query) -> u64 {
        let mut all = 0u64;
        for (place, (claim, usage)) in sale.records.iter().enumerate() {
            let billed = billed(sale, place, query.basis);
            all = all.saturating_add(billed);
            if query.spreads {
                let fleet = self.fleets.entry(gpu.model).or_default();
                *fleet
                    .billed
                    .entry(Key::Month.span(Date(claim.start), &query.zone).start)
                    .or_default() += u128::from(billed);
            }
            let Some(number) = claim
                .cell
                .map(|it| it as usize)
                .filter(|it| self.cells[*it].is_shown)
            else {
                continue;
            };
            let rate = self.cells[number]
                .rate
                .map(|it| &query.prices.rates[usize::from(it)]);
            let device = usage
                .part
                .filter(|_| rate.is_some_and(|it| it.is_per_device()));
            let sums = &mut self.sums[number];
            sums.held += u128::from(claim.held);
            sums.unmeasured += u128::from(claim.unmeasured);
            sums.idle += u128::from(sale.idle[place]);
            sums.idle_memory += u128::from(if sale.totals.held > 0 {
                0
            } else {
                usage.idle_memory
            });
            sums.billed += u128::from(billed);
            // A share is no exact fraction, so a device's time is rounded to the microsecond.
            sums.priced += device.map_or(billed.into(), |it| {
                u128::from((billed as f64 / it.share / 1e3).round() as u64) * 1000
            });
            sums.busy.add(claim.busy);
            sums.energy.add(claim.energy);
            self.sold += u128::from(sale.sold[place]);
            self.unmetered += u128::from(if claim.energy.is_some() { 0 } else { billed });
        }
        all
    }

    fn post_capacity(&mut self, gpu: &Gpu, hour: &[Claim], time: u64, billed: u64, query: &Query) {
        let fleet = self.fleets.entry(gpu.model).or_default();

        let watched = gpu_time(hour, |it| it.observed() > 0 || it.bridged > 0);
        self.watched += u128::from(watched);
        let own = Vec::from_iter(hour.iter().filter(|it| matches!(it.kind, Kind::Gpu { .. })));
        let weights = Vec::from_iter(own.iter().map(|it| it.observed().max(it.length)));
        for (claim, unpaid) in own
            .iter()
            .zip(divide(watched.saturating_sub(billed), &weights))
        {
            if let Kind::Gpu {
                observed,
                unallocated,
                rate,
                ..
            } = claim.kind
            {
                let key = (query.spread_time(Date(claim.start)), rate);
                *fleet.unpaid.entry(key).or_default() += u128::from(unpaid);
                if claim.cell.is_some() {
                    *fleet.shown_unpaid.entry(key).or_default() += u128::from(unpaid);
                    self.observed.add(observed);
                    self.unallocated.add(unallocated);
                }
            }
        }
        for claim in hour.iter().filter(|it| it.cell == Some(CAPACITY)) {
            self.unowned_busy.add(claim.busy);
            self.unowned_energy.add(claim.energy);
        }
        let is_shown = |it: &Claim| {
            it.cell
                .is_some_and(|it| it == CAPACITY || self.cells[it as usize].is_shown)
        };
        if hour.iter().any(is_shown) {
            let present = if own.is_empty() { time } else { watched };
            let within =
                |amount: fn(&Claim) -> u64| u128::from(sum(hour.iter().map(amount)).min(time));
            let load = fleet.hours.entry(Date(hour[0].start).hour()).or_default();
            load.present += u128::from(present);
            load.held += within(|it| it.held);
            load.busy += within(Claim::used);
        }
    }
}

/// The time that is billed for one record of a sale.
pub fn billed(sale: &Sale, place: usize, basis: Basis) -> u64 {
    match basis {
        Basis::Held => sale.records[place].0.held,
        Basis::Busy => sale.records[place].0.busy.unwrap_or(0),
        Basis::Max => sale.sold[place],
    }
}

fn warn_of_unattributed(gpu: &Gpu, claims: &[Claim], time: u128, warnings: &mut Warnings) {
    let nobody = || {
        claims
            .iter()
            .filter(|it| matches!(it.kind, Kind::Unattributed))
    };
    let unresolved = |it: &Claim| {
        if let Kind::Gpu { unresolved, .. } = it.kind {
            unresolved
        } else {
            0
        }
    };
    let (id, node) = (
        gpu.id.as_deref().unwrap_or("a GPU"),
        gpu.node.as_deref().unwrap_or("a node"),
    );
    for (amount, percent, what) in [
        (
            sum(nobody().map(|it| it.held)),
            1,
            "was held by no known owner",
        ),
        (
            sum(nobody().map(Claim::used)),
            5,
            "worked for no known owner",
        ),
    ] {
        if u128::from(amount) * 100 > time * percent {
            let message = format!(
                "{id} on {node} {what} for {}, which nobody pays for",
                warnings::gpu_time(amount / 1_000_000)
            );
            warnings.add(warnings::Kind::Unattributed, 0, message);
        }
    }
    // A claim that is resolved within a minute only waited for the API server.
    if let amount @ 60_000.. = sum(claims.iter().map(unresolved)) / 1_000_000 {
        let message = format!(
            "an allocation on {node} named no known GPU for {}, and is not billed",
            warnings::length(amount)
        );
        warnings.add(warnings::Kind::Unattributed, 0, message);
    }
}
