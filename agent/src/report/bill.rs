//! Turns a tally into rows with their costs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, btree_map};
use std::ops::Range;

use anyhow::Result;
use jiff::civil;

use super::prices::{Amount, Cost, Prices, decimal};
use super::query::{Place, Query};
use super::sums::Sums;
use super::tally::Tally;
use super::warnings::Kind;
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
        let covered = tally.covered.map(|it| (it.start, it.end)).unzip();
        let mut bill = Bill {
            period: query.from.or(covered.0)..query.to.or(covered.1),
            query,
            prices,
            is_of_waste,
            rows: Vec::new(),
            total: Row::default(),
            capacity: Sums::default(),
            hourly: BTreeMap::new(),
            warnings: tally.warnings.list(),
        };
        let mut cells = Vec::new();
        for ((place, day), sums) in &tally.cells {
            match &**place {
                Place::Row { keys, model } => cells.push(((*day, keys), model, sums)),
                Place::Capacity => bill.capacity.add(sums),
            }
        }
        cells.sort_by_key(|&(row, model, _)| (row, model));
        for cells in cells.chunk_by(|one, next| one.0 == next.0) {
            let (day, keys) = cells[0].0;
            bill.add_row(day, keys, cells.iter().map(|it| (it.1, it.2)))?;
        }
        // The sort is stable, so equal rows stay in the order of their keys.
        bill.rows.sort_by_key(|row| match is_of_waste {
            true => (None, Reverse((Some(row.sums.idle), row.sums.idle_memory))),
            false => (row.day, Reverse((row.cost, row.sums.billed))),
        });
        let sum = |cost: fn(&Row) -> Option<u128>| bill.rows.iter().map(cost).sum::<Option<u128>>();
        let is_priced = |_: &u128| bill.prices.exist();
        bill.total.cost = sum(|row| row.cost).filter(is_priced);
        bill.total.idle_cost = sum(|row| row.idle_cost).filter(is_priced);
        Ok(bill)
    }

    fn add_row<'a>(
        &mut self,
        day: Option<civil::Date>,
        keys: &[Option<Text>],
        models: impl Iterator<Item = (&'a Option<Text>, &'a Sums)>,
    ) -> Result<()> {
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
            let sums = &sums.settled();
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
                idle_cost = idle_cost.plus(price.of_time(sums.idle));
            }
            row.billed.push((model.clone(), sums.billed));
        }
        if let Some((price, energy)) = self.prices.kwh.as_ref().zip(row.sums.energy) {
            cost = cost.plus(price.of_energy(energy));
        }
        if self.prices.exist() {
            row.cost = Some(cost.rounded(self.prices.decimals())?);
            row.idle_cost = Some(idle_cost.rounded(self.prices.decimals())?);
        }
        self.total.sums.add(&row.sums);
        self.rows.push(row);
        Ok(())
    }

    pub fn money(&self, coins: u128) -> String {
        decimal(coins, self.prices.decimals())
    }
}
