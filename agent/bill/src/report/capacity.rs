//! How many GPUs of each model there were, and how many of them were held and busy.

use std::ops::Range;

use super::bill::Bill;
use super::money::{Cost, apportion};
use super::sales::Load;
use crate::model::{Date, HOUR_MS};

/// Numbers of GPUs.
#[derive(Clone, Copy, Default)]
pub struct Gpus {
    pub present: f64,
    pub held: f64,
    pub busy: f64,
}

#[derive(Default)]
pub struct Capacity<'a> {
    pub model: Option<&'a str>,
    pub average: Gpus,
    /// Each is that of its own fullest hour.
    pub peak: Gpus,
    pub hours: Vec<(Date, Gpus)>,
    /// The time that the GPUs were there, in nanoseconds.
    pub present: u128,
    /// The watched time that nobody paid for, in nanoseconds, and what it would have cost, in coins.
    pub unpaid: u128,
    pub unpaid_cost: Option<u128>,
}

impl Bill {
    /// The part of the period that has passed.
    pub fn elapsed(&self) -> Range<Date> {
        let (start, end) = (
            self.period.start.unwrap_or_default(),
            self.period.end.unwrap_or_default(),
        );
        let last = self
            .sales
            .fleets
            .values()
            .filter_map(|it| it.hours.keys().last())
            .max();
        let has_later_records = last.is_some_and(|it| *it > self.query().now);
        start..if has_later_records {
            end
        } else {
            end.min(self.query().now).max(start)
        }
    }

    pub fn capacities(&self) -> Vec<Capacity<'_>> {
        let elapsed = self.elapsed();
        let gpus = |load: Load, dates: Range<u64>| {
            let length = dates
                .end
                .min(elapsed.end.0)
                .saturating_sub(dates.start.max(elapsed.start.0));
            let count = |time: u128| time as f64 / 1e6 / length.max(1) as f64;
            Gpus {
                present: count(load.present),
                held: count(load.held),
                busy: count(load.busy),
            }
        };
        let (mut capacities, mut costs) = (Vec::new(), Vec::new());
        for (&model, fleet) in self.sales.fleets.iter().filter(|it| !it.1.hours.is_empty()) {
            let hours = fleet
                .hours
                .iter()
                .map(|(hour, load)| (*hour, gpus(*load, hour.0..hour.0 + HOUR_MS)));
            let hours = Vec::from_iter(hours);
            let all = |of: fn(&Load) -> u128| fleet.hours.values().map(of).sum();
            let most = |of: fn(&Gpus) -> f64| hours.iter().map(|it| of(&it.1)).fold(0.0, f64::max);
            let load = Load {
                present: all(|it| it.present),
                held: all(|it| it.held),
                busy: all(|it| it.busy),
            };
            let cost = self
                .unpaid_costs(model, &fleet.shown_unpaid)
                .ok()
                .map(|it| it.into_values().sum::<Cost>())
                .filter(|_| self.prices().is_time_priced());
            costs.push((self.sales.model(model), cost.unwrap_or_default()));
            capacities.push(Capacity {
                model: self.sales.model(model),
                average: gpus(load, 0..u64::MAX),
                peak: Gpus {
                    present: most(|it| it.present),
                    held: most(|it| it.held),
                    busy: most(|it| it.busy),
                },
                hours,
                present: load.present,
                unpaid: fleet.shown_unpaid.values().sum(),
                unpaid_cost: cost.map(|_| 0),
            });
        }
        capacities.sort_by_key(|it| it.model);
        costs.sort();
        let costs = Vec::from_iter(costs.into_iter().map(|it| it.1));
        let coins = apportion(
            self.coins(costs.iter().copied().sum::<Cost>()),
            &costs,
            self.prices().decimals(),
        );
        for (capacity, coins) in capacities.iter_mut().zip(coins) {
            capacity.unpaid_cost = capacity.unpaid_cost.and(Some(coins));
        }
        capacities
    }

    /// `None` if any of it has no price, or no GPU has a record of its own.
    pub fn unallocated_cost(&self) -> Option<u128> {
        self.sales.observed.get()?;
        self.capacities().iter().map(|it| it.unpaid_cost).sum()
    }
}
