//! Turns a tally into rows with their costs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, btree_map};
use std::ops::Range;

use anyhow::Result;
use jiff::civil;

use super::money::{Cost, apportion, decimal};
use super::prices::{Amount, Prices};
use super::query::{Basis, Place, Query};
use super::sums::Sums;
use super::tally::Tally;
use super::warnings::{Kind, Warnings};
use crate::model::{Date, Text};

pub struct Bill {
    pub query: Query,
    pub prices: Prices,
    pub is_of_waste: bool,
    /// An edge that the query leaves open is that of the records.
    pub period: Range<Option<Date>>,
    pub rows: Vec<Row>,
    pub total: Row,
    /// The sums of the GPUs' own records, and of the accounts `idle` and `unattributed`.
    pub capacity: Sums,
    /// The price of a GPU-hour on each model that was used.
    pub hourly: BTreeMap<Option<Text>, Option<Amount>>,
    pub warnings: Vec<(Kind, String)>,
}

#[derive(Default)]
pub struct Row {
    pub keys: Vec<Option<Text>>,
    /// Its day, or the first of its month, if it has such a key.
    pub day: Option<civil::Date>,
    pub sums: Sums,
    /// The billed nanoseconds on each model, where there are any.
    pub billed: Vec<(Option<Text>, u128)>,
    /// In the currency's smallest coin. `None` without a price.
    pub cost: Option<u128>,
    pub idle_cost: Option<u128>,
}

impl Bill {
    pub fn new(mut tally: Tally, query: Query, prices: Prices, is_of_waste: bool) -> Result<Bill> {
        tally.finish()?;
        let covered = tally.covered.take().map(|it| (it.start, it.end)).unzip();
        let mut bill = Bill {
            period: query.from.or(covered.0)..query.to.or(covered.1),
            query,
            prices,
            is_of_waste,
            rows: Vec::new(),
            total: Row::default(),
            capacity: Sums::default(),
            hourly: BTreeMap::new(),
            warnings: Vec::new(),
        };
        let mut cells = Vec::new();
        for ((place, day), sums) in tally.cells() {
            match &**place {
                Place::Row { keys, model } => cells.push(((*day, keys), model, sums)),
                Place::Capacity => bill.capacity.add(sums),
            }
        }
        cells.sort_by_key(|&(row, model, _)| (row, model));
        let (mut costs, mut idle_costs) = (Vec::new(), Vec::new());
        for cells in cells.chunk_by(|one, next| one.0 == next.0) {
            let (day, keys) = cells[0].0;
            let (cost, idle_cost) = bill.add_row(day, keys, cells.iter().map(|it| (it.1, it.2)))?;
            costs.push(cost);
            idle_costs.push(idle_cost);
        }
        if bill.prices.exist() {
            bill.round(&costs, |row| &mut row.cost)?;
            bill.round(&idle_costs, |row| &mut row.idle_cost)?;
        }
        // The sort is stable, so equal rows stay in the order of their keys.
        bill.rows.sort_by_key(|row| match is_of_waste {
            true => (None, Reverse((Some(row.sums.idle), row.sums.idle_memory))),
            false => (row.day, Reverse((row.cost, row.sums.billed))),
        });
        let models = tally.models.iter().map(|it| &**it).collect();
        bill.check_prices(models, &mut tally.warnings);
        bill.warnings = tally.warnings.list();
        Ok(bill)
    }

    /// Rounds the sum of the rows' exact costs once, and shares its coins out among them.
    fn round(&mut self, costs: &[Cost], column: fn(&mut Row) -> &mut Option<u128>) -> Result<()> {
        let decimals = self.prices.decimals();
        let total = costs.iter().copied().fold(Cost::default(), Cost::plus);
        let total = total.rounded(decimals)?;
        *column(&mut self.total) = Some(total);
        for (row, coins) in self.rows.iter_mut().zip(apportion(total, costs, decimals)) {
            *column(row) = Some(coins);
        }
        Ok(())
    }

    fn check_prices(&self, mut models: Vec<&str>, warnings: &mut Warnings) {
        models.sort();
        for model in self.prices.unused(&models) {
            let known = match &models[..] {
                [] => "no known model".into(),
                models => models.join(", "),
            };
            let message = format!("the --price for {model} matches no GPU; the period has {known}");
            warnings.add(Kind::UnusedPrice, 0, message);
        }
        let total = &self.total.sums;
        if self.prices.kwh.is_some() && total.unmetered > total.billed / 100 {
            let percent = 100.0 * total.unmetered as f64 / total.billed as f64;
            let message = format!(
                "energy is unknown for {percent:.1}% of the billed time, and --price-kwh adds nothing for it"
            );
            warnings.add(Kind::Unmeasured, 0, message);
        }
    }

    /// Returns the row's exact cost, and that of its idle time.
    fn add_row<'a>(
        &mut self,
        day: Option<civil::Date>,
        keys: &[Option<Text>],
        models: impl Iterator<Item = (&'a Option<Text>, &'a Sums)>,
    ) -> Result<(Cost, Cost)> {
        let keys = self.query.by.iter().zip(keys).map(|(key, value)| {
            let of_time = day.filter(|_| key.is_of_time());
            of_time.map(|day| key.on(day)).or_else(|| value.clone())
        });
        let mut row = Row {
            keys: keys.collect(),
            day,
            ..Row::default()
        };
        let (mut cost, mut idle_cost) = (Cost::default(), Cost::default());
        for (model, sums) in models {
            row.sums.add(sums);
            if sums.billed == 0 && sums.held == 0 {
                continue;
            }
            let price = match self.hourly.entry(model.clone()) {
                btree_map::Entry::Occupied(known) => known.into_mut(),
                btree_map::Entry::Vacant(new) => {
                    new.insert(self.prices.hourly(model.as_deref())?.cloned())
                }
            };
            if let Some(price) = price {
                cost = cost.plus(price.of_time(sums.billed));
                // A holder doesn't pay for the idle time that was sold to another.
                let idle = match self.query.basis {
                    Basis::Max => sums.idle.min(sums.billed),
                    Basis::Held | Basis::Busy => sums.idle,
                };
                idle_cost = idle_cost.plus(price.of_time(idle));
            }
            row.billed.push((model.clone(), sums.billed));
        }
        if let Some((price, energy)) = self.prices.kwh.as_ref().zip(row.sums.energy) {
            cost = cost.plus(price.of_energy(energy));
        }
        self.total.sums.add(&row.sums);
        self.rows.push(row);
        Ok((cost, idle_cost))
    }

    pub fn money(&self, coins: u128) -> String {
        decimal(coins, self.prices.decimals())
    }
}
