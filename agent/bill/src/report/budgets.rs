//! Each payer's month against its budget.

use std::collections::BTreeMap;
use std::ops::Range;

use super::bill::Bill;
use super::keys::Key;
use super::money::Cost;
use crate::model::{Date, Text};

/// Amounts are in coins.
#[derive(Clone, Debug)]
pub struct Budget {
    pub payer: Text,
    pub month: Range<Date>,
    pub cost: u128,
    pub budget: Option<u128>,
    /// In a running month: the cost so far, and the rest of the month at the pace of the last seven days.
    pub forecast: Option<u128>,
}

impl Budget {
    pub fn is_over(&self) -> bool {
        self.budget
            .is_some_and(|it| self.cost.max(self.forecast.unwrap_or(0)) > it)
    }
}

impl Bill {
    /// By payer, and then by the start of the month.
    fn payers_costs(&self) -> BTreeMap<&str, BTreeMap<Date, Cost>> {
        let mut costs = BTreeMap::<_, BTreeMap<_, Cost>>::new();
        for &number in self.rows.iter().flat_map(|row| self.cells(row)) {
            let cell = self.cell(number);
            if let Some(payer) = self.places.value(&cell.values, &Key::Payer) {
                let month = Key::Month.span(cell.time, &self.query().zone).start;
                let cost = costs.entry(payer).or_default().entry(month).or_default();
                *cost = cost.plus(self.cost(number));
            }
        }
        costs
    }

    /// One for each of the file's payers and each month in which it has a cost. A payer without any has one for the first month.
    pub fn find_budgets(&self) -> Vec<Budget> {
        let (query, costs) = (self.query(), self.payers_costs());
        let week = self.last_week.as_deref().map(|it| (it, it.payers_costs()));
        let mut budgets = BTreeMap::new();
        for payer in &query.prices.payers {
            let nothing =
                BTreeMap::from([(self.period.start.unwrap_or(query.now), Cost::default())]);
            for (&start, &cost) in costs.get(&*payer.name).unwrap_or(&nothing) {
                let month = Key::Month.span(start, &query.zone);
                let is_running = month.contains(&query.now)
                    && query.period().start <= month.start
                    && query.period().end > query.now;
                let forecast = week.as_ref().filter(|_| is_running).map(|(week, costs)| {
                    let recent: Cost = costs
                        .get(&*payer.name)
                        .into_iter()
                        .flat_map(|it| it.values().copied())
                        .sum();
                    // A fleet that has been billed for less than a week has only that time to go by.
                    let since = week.first_start.unwrap_or(query.now);
                    let (rest, known) = (
                        month.end.0 - query.now.0,
                        query.now.0.saturating_sub(since.0),
                    );
                    self.coins(cost.plus(recent.part(rest.into(), known.into())))
                });
                let new = Budget {
                    payer: payer.name.clone(),
                    month,
                    cost: self.coins(cost),
                    budget: None,
                    forecast,
                };
                let own = budgets
                    .entry((payer.name.clone(), new.month.start))
                    .or_insert(new);
                own.budget = own
                    .budget
                    .or(payer.budget.as_ref().map(|it| self.coins(it.whole())));
            }
        }
        budgets.into_values().collect()
    }

    /// The budget of a cell's payer, if the cells that are shown with it are all of one month.
    pub fn budget(&self, cell: u32) -> Option<&Budget> {
        let (query, cell) = (self.query(), self.cell(cell));
        let payer = self.places.value(&cell.values, &Key::Payer)?;
        let (start, end) = self.period.start.zip(self.period.end)?;
        let is_of_month = |it: &Budget| {
            it.month.contains(&cell.time)
                && (query.by.contains(&Key::Month)
                    || it.month.start <= start && end <= it.month.end)
        };
        self.budgets
            .iter()
            .find(|it| *it.payer == *payer && is_of_month(it))
    }
}
