//! Turns a tally into rows with their costs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::advice::Habit;
use super::budgets::Budget;
use super::coverage::Coverage;
use super::keys::Key;
use super::money::{Cost, apportion};
use super::places::Places;
use super::prices::{Amount, Prices};
use super::query::{Query, View};
use super::sales::{Cell, Sales, Unpaid};
use super::sums::Sums;
use super::tally::Tally;
use super::warnings::{Kind, Warnings};
use crate::model::{Date, Text};

/// The value of every key in the row for the unallocated cost that no other row can take.
pub const UNALLOCATED: &str = "(unallocated)";

pub struct Bill {
    pub places: Arc<Places>,
    /// An edge that the query leaves open is that of the records.
    pub period: Range<Option<Date>>,
    /// When the first record starts, before any filter, or the period if a ledger is older than that.
    pub first_start: Option<Date>,
    pub sales: Sales,
    /// The numbers of the cells that are shown, row by row.
    order: Vec<u32>,
    /// With `--unallocated spread`, each cell's part of the cost that nobody paid for.
    shared: Vec<Cost>,
    /// The price of each model and rate that has time.
    prices: BTreeMap<(u16, Option<u16>), Option<Amount>>,
    pub rows: Vec<Row>,
    pub coverage: Coverage,
    pub digest: u128,
    pub warnings: Vec<(Kind, String)>,
    /// Every reader gets the first of these. The others are about the rates file, and can name any payer.
    pub notes: Vec<String>,
    pub rate_notes: Vec<String>,
    pub sources: Vec<String>,
    pub budgets: Vec<Budget>,
    /// The same bill for the time before, for a statement or a forecast.
    pub previous: Option<Box<Bill>>,
    pub last_week: Option<Box<Bill>>,
}

pub struct Row {
    /// Its places in the bill's order of cells.
    cells: Range<u32>,
    /// In the currency's smallest coin. It is 0 without a price.
    pub cost: u128,
}

impl Bill {
    pub fn new(mut tally: Tally) -> Result<Bill> {
        let coverage = tally.finish()?;
        let (query, covered) = (
            &tally.places.query,
            tally.covered.take().map(|it| (it.start, it.end)).unzip(),
        );
        let edge = |edge: Date, open: Date, covered: Option<Date>| {
            if edge == open { covered } else { Some(edge) }
        };
        let mut bill = Bill {
            places: tally.places.clone(),
            period: edge(tally.period.start, Date::ALL.start, covered.0)
                ..edge(tally.period.end, Date::ALL.end, covered.1),
            first_start: tally.first_start.map(|it| it.max(tally.period.start)),
            sales: std::mem::take(&mut tally.sales),
            order: Vec::new(),
            shared: Vec::new(),
            prices: BTreeMap::new(),
            rows: Vec::new(),
            coverage,
            digest: tally.digest,
            warnings: Vec::new(),
            notes: Vec::new(),
            rate_notes: Vec::new(),
            sources: Vec::new(),
            budgets: Vec::new(),
            previous: None,
            last_week: None,
        };
        let rates = (0..)
            .zip(&query.prices.rates)
            .filter(|it| !tally.reached_rates.contains(&it.0));
        bill.rate_notes.extend(rates.map(|it| {
            format!(
                "no record of the period reached the rate in line {}",
                it.1.line
            )
        }));
        let payers = (0..)
            .zip(&query.prices.payers)
            .filter(|it| !tally.reached_payers.contains(&it.0));
        bill.rate_notes.extend(payers.map(|(_, it)| {
            format!(
                "no record of the period reached the payer {} in line {}",
                it.name, it.line
            )
        }));
        let mut warnings = std::mem::take(&mut tally.warnings);
        drop(tally);
        bill.sales
            .sums
            .resize(bill.sales.cells.len(), Sums::default());
        bill.find_prices()?;
        if bill.query().spreads {
            bill.spread()?;
        }
        bill.make_rows()?;
        bill.check_prices(&mut warnings);
        bill.warnings = warnings.list();
        Ok(bill)
    }

    pub fn query(&self) -> &Query {
        &self.places.query
    }

    pub fn prices(&self) -> &Prices {
        &self.places.query.prices
    }

    fn find_prices(&mut self) -> Result<()> {
        for (cell, sums) in self.sales.cells.iter().zip(&self.sales.sums) {
            if (sums.billed > 0 || sums.held > 0)
                && !self.prices.contains_key(&(cell.model, cell.rate))
            {
                let price = self
                    .places
                    .query
                    .prices
                    .of(self.sales.model(cell.model), cell.rate)?;
                self.prices.insert((cell.model, cell.rate), price.cloned());
            }
        }
        Ok(())
    }

    pub fn price(&self, cell: &Cell) -> Option<&Amount> {
        self.prices.get(&(cell.model, cell.rate))?.as_ref()
    }

    /// What a model's unpaid time would have cost, by its dates.
    pub fn unpaid_costs(&self, model: u16, unpaid: &Unpaid) -> Result<BTreeMap<Date, Cost>> {
        let mut costs = BTreeMap::<Date, Cost>::new();
        for (&(date, rate), &time) in unpaid.iter().filter(|it| *it.1 > 0) {
            let (price, cost) = (
                self.prices().of(self.sales.model(model), rate)?,
                costs.entry(date).or_default(),
            );
            *cost = cost.plus(price.map(|it| it.of_time(time)).unwrap_or_default());
        }
        Ok(costs)
    }

    /// Gives each cell its part of the unpaid cost of its model and month, so a month costs the same in a longer bill.
    fn spread(&mut self) -> Result<()> {
        let (places, mut left, mut costs) =
            (self.places.clone(), Vec::new(), BTreeMap::<_, Cost>::new());
        let month = |date| Key::Month.span(date, &places.query.zone).start;
        let billed = |model, date| {
            self.sales
                .fleets
                .get(&model)?
                .billed
                .get(&month(date))
                .copied()
                .filter(|it| *it > 0)
        };
        for (&model, fleet) in &self.sales.fleets {
            for (date, cost) in self.unpaid_costs(model, &fleet.unpaid)? {
                let all = costs.entry((model, month(date))).or_default();
                *all = all.plus(cost);
            }
            let shown = self.unpaid_costs(model, &fleet.shown_unpaid)?.into_iter();
            left.extend(
                shown
                    .filter(|it| billed(model, it.0).is_none())
                    .map(|it| (model, it.0, it.1)),
            );
        }
        let part = |(cell, sums): (&Cell, &Sums)| {
            let cost = costs
                .get(&(cell.model, month(cell.time)))
                .zip(billed(cell.model, cell.time));
            cost.map(|(cost, all)| cost.part(sums.billed, all))
                .unwrap_or_default()
        };
        self.shared = self
            .sales
            .cells
            .iter()
            .zip(&self.sales.sums)
            .map(part)
            .collect();
        // A filter on an owner asks for that owner's part alone.
        left.retain(|it| {
            it.2 > Cost::default() && places.query.conditions.keys().all(Key::is_of_gpu)
        });
        for (model, time, cost) in left {
            let name = self.sales.models[usize::from(model)].clone();
            let value = |key: &Key| {
                if *key == Key::Model {
                    name.as_deref()
                } else {
                    Some(UNALLOCATED)
                }
            };
            let values = places.query.cell_keys().map(value).collect();
            self.sales.cells.insert(Cell {
                values,
                time,
                model,
                rate: Some(u16::MAX),
                choice: 0,
                is_shown: true,
            });
            self.sales.sums.push(Sums::default());
            self.shared.push(cost);
        }
        Ok(())
    }

    fn make_rows(&mut self) -> Result<()> {
        let (query, cells) = (&self.places.query, &self.sales.cells);
        let (count, mut starts) = (query.by.len(), BTreeMap::new());
        for cell in cells {
            starts
                .entry(cell.time)
                .or_insert_with(|| self.row_time(cell));
        }
        let compare = |one: &u32, other: &u32| {
            let (one, other) = (&cells[*one as usize], &cells[*other as usize]);
            starts[&one.time]
                .cmp(&starts[&other.time])
                .then_with(|| one.values.compare(&other.values, count))
        };
        self.order = (0..cells.len() as u32)
            .filter(|it| cells[*it as usize].is_shown)
            .collect();
        self.order.sort_unstable_by(compare);
        let mut first = 0;
        for cells in self.order.chunk_by(|one, next| compare(one, next).is_eq()) {
            self.rows.push(Row {
                cells: first..first + cells.len() as u32,
                cost: 0,
            });
            first += cells.len() as u32;
        }
        let costs = Vec::from_iter(
            self.rows
                .iter()
                .map(|row| self.cells(row).iter().map(|it| self.cost(*it)).sum()),
        );
        let decimals = query.prices.decimals();
        let total = costs.iter().copied().sum::<Cost>().rounded(decimals)?;
        for (row, coins) in self.rows.iter_mut().zip(apportion(total, &costs, decimals)) {
            row.cost = coins;
        }
        drop(costs);
        // The sort is stable, so equal rows stay in the order of their keys.
        let mut rows = std::mem::take(&mut self.rows);
        match self.query().view {
            View::Waste => rows.sort_by_cached_key(|row| {
                let sums = self.sums(row);
                Reverse((self.idle_cost(row), sums.idle, sums.idle_memory))
            }),
            _ => rows.sort_by(|one, other| {
                let rank = |row: &Row| {
                    (
                        starts[&self.cell(self.cells(row)[0]).time],
                        Reverse(row.cost),
                    )
                };
                rank(one)
                    .cmp(&rank(other))
                    .then_with(|| self.sums(other).billed.cmp(&self.sums(one).billed))
            }),
        }
        self.rows = rows;
        Ok(())
    }

    fn check_prices(&self, warnings: &mut Warnings) {
        let mut models = Vec::from_iter(self.sales.models.iter().flatten().map(|it| &**it));
        models.sort();
        for model in self.prices().unused(&models) {
            let known = match &models[..] {
                [] => "no known model".into(),
                models => models.join(", "),
            };
            warnings.add(
                Kind::UnusedPrice,
                0,
                format!("the --price for {model} matches no GPU; the period has {known}"),
            );
        }
        let billed = self.sales.sums.iter().sum::<Sums>().billed;
        if self.prices().kwh.is_some() && self.sales.unmetered > billed / 100 {
            let percent = 100.0 * self.sales.unmetered as f64 / billed as f64;
            let message = format!(
                "energy is unknown for {percent:.1}% of the billed time, and --price-kwh adds nothing for it"
            );
            warnings.add(Kind::Unmeasured, 0, message);
        }
    }

    pub fn cell(&self, number: u32) -> &Cell {
        &self.sales.cells[number as usize]
    }

    pub fn cells(&self, row: &Row) -> &[u32] {
        &self.order[row.cells.start as usize..row.cells.end as usize]
    }

    pub fn sums(&self, row: &Row) -> Sums {
        self.cells(row)
            .iter()
            .map(|it| &self.sales.sums[*it as usize])
            .sum()
    }

    /// The start of the hour, day or month of the row that a cell is in.
    fn row_time(&self, cell: &Cell) -> Date {
        let length = Key::finest(self.query().by.iter());
        length.map_or(Date(0), |it| it.span(cell.time, &self.query().zone).start)
    }

    /// A cell's value for each key of `--by`.
    pub fn keys(&self, cell: u32) -> Vec<Option<Text>> {
        let (query, cell) = (self.query(), self.cell(cell));
        let value = |(key, value): (&Key, Option<&str>)| match key.is_of_time() {
            true => Some(key.at(cell.time, &query.zone)),
            false => value.map(Text::from),
        };
        query.by.iter().zip(cell.values.iter()).map(value).collect()
    }

    pub fn shared_cost(&self, cell: u32) -> Cost {
        self.shared.get(cell as usize).copied().unwrap_or_default()
    }

    /// A cell's exact cost: its time, its energy and its shared part.
    pub fn cost(&self, cell: u32) -> Cost {
        let sums = &self.sales.sums[cell as usize];
        let time = self
            .price(self.cell(cell))
            .map(|it| it.of_time(sums.priced));
        let energy = self.prices().kwh.as_ref().zip(sums.energy.get());
        [
            time,
            energy.map(|(price, energy)| price.of_energy(energy)),
            Some(self.shared_cost(cell)),
        ]
        .into_iter()
        .flatten()
        .sum()
    }

    /// Nobody pays for more idle time than they are billed for.
    pub fn idle_cost_of(&self, cell: u32) -> Cost {
        let sums = &self.sales.sums[cell as usize];
        let cost = self
            .price(self.cell(cell))
            .map(|it| it.of_time(sums.priced));
        cost.unwrap_or_default()
            .part(sums.idle.min(sums.billed), sums.billed)
    }

    /// In coins.
    pub fn idle_cost(&self, row: &Row) -> u128 {
        self.coins(
            self.cells(row)
                .iter()
                .map(|it| self.idle_cost_of(*it))
                .sum(),
        )
        .min(row.cost)
    }

    /// For a part of a bill whose total has been worked out, and so is not too large.
    pub fn coins(&self, cost: Cost) -> u128 {
        cost.rounded(self.prices().decimals()).unwrap_or(u128::MAX)
    }

    pub fn habit(&self, cell: u32) -> Option<&Habit> {
        let cell = self.cell(cell);
        let time = if self.query().view == View::Waste {
            cell.time
        } else {
            Date(0)
        };
        self.sales.habits.0.get(&(cell.values.clone(), time))
    }
}
