//! A bill, or one payer's part of it, as text.

mod charts;
mod data;
mod focus;
mod html;
mod table;

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::Result;

use super::advice::Advice;
use super::bill::{Bill, Row};
use super::budgets::Budget;
use super::flags::Format;
use super::keys::{Key, NONE};
use super::query::View;
use super::sums::Sums;
use super::warnings::Kind;
use crate::model::Text;

pub struct Sheet<'a> {
    pub bill: &'a Bill,
    pub rows: Vec<&'a Row>,
    pub issuer: &'a str,
    /// Whose part this is. Such a sheet says nothing of the others, or of the fleet.
    pub name: Option<Text>,
    /// An index has its parts, each with the name of its file.
    pub parts: Option<Vec<(String, Sheet<'a>)>>,
    /// How many rows to print. The total is that of all.
    pub top: Option<usize>,
}

/// A row, or the total, with all that is printed of it.
#[derive(Default)]
struct Line<'a> {
    /// The total has none.
    keys: Vec<Option<Text>>,
    sums: Sums,
    /// In coins, and `None` without a price.
    cost: Option<u128>,
    shared_cost: u128,
    idle_cost: Option<u128>,
    saving: Option<u128>,
    advice: Option<String>,
    fitting_share: Option<f64>,
    peak: Option<(u64, Option<u64>)>,
    worked_by: BTreeSet<String>,
    budget: Option<&'a Budget>,
}

impl<'a> Sheet<'a> {
    pub fn of(bill: &'a Bill, issuer: &'a str) -> Sheet<'a> {
        Sheet {
            bill,
            rows: bill.rows.iter().collect(),
            issuer,
            name: None,
            parts: None,
            top: None,
        }
    }

    pub fn print(&self, format: Format, out: &mut dyn Write) -> Result<()> {
        match format {
            Format::Table => table::write(self, out),
            Format::Csv => data::csv(self, out),
            Format::Json => data::json(self, out),
            Format::Focus => focus::write(self, out),
            Format::Html => html::write(self, out),
        }
    }

    fn shown(&self) -> &[&'a Row] {
        &self.rows[..self.rows.len().min(self.top.unwrap_or(usize::MAX))]
    }

    /// Whether the rows are whole payers' months, and so have budgets.
    fn has_budgets(&self) -> bool {
        let by = &self.bill.query().by;
        !self.bill.budgets.is_empty()
            && by.contains(&Key::Payer)
            && by.iter().all(|it| matches!(it, Key::Payer | Key::Month))
    }

    fn line(&self, row: &Row) -> Line<'a> {
        let (bill, cell) = (self.bill, self.bill.cells(row)[0]);
        let (query, is_priced) = (bill.query(), bill.prices().exist());
        let mut line = Line {
            keys: bill.keys(cell),
            sums: bill.sums(row),
            cost: is_priced.then_some(row.cost),
            ..Line::default()
        };
        if query.spreads {
            line.shared_cost = bill.charges([row].into_iter()).shared;
        }
        line.budget = self.has_budgets().then(|| bill.budget(cell)).flatten();
        if let Some(habit) = bill.habit(cell).filter(|_| query.view == View::Waste) {
            if let Some(Advice { text, saving }) = habit.advice(&bill.sales, bill.prices()) {
                line.advice = Some(text);
                line.saving = is_priced.then(|| bill.coins(saving).min(row.cost));
            }
            line.idle_cost = is_priced.then(|| bill.idle_cost(row));
            line.fitting_share = habit.fitting_share(&bill.sales);
            line.peak = habit.peak;
            let name = |other: &Option<u32>| match other {
                _ if self.name.is_some() => "another owner".into(),
                Some(other) => Vec::from_iter(
                    bill.keys(*other)
                        .iter()
                        .map(|it| it.as_deref().unwrap_or(NONE)),
                )
                .join("/"),
                None => "an unknown owner".into(),
            };
            line.worked_by = habit.intruders.iter().map(name).collect();
        }
        line
    }

    fn total(&self) -> Line<'a> {
        let zero = self.bill.prices().exist().then_some(0);
        let mut total = Line {
            cost: zero,
            idle_cost: zero,
            saving: zero,
            ..Line::default()
        };
        for line in self.rows.iter().map(|row| self.line(row)) {
            total.sums += &line.sums;
            total.shared_cost += line.shared_cost;
            for (sum, part) in [
                (&mut total.cost, line.cost),
                (&mut total.idle_cost, line.idle_cost),
                (&mut total.saving, line.saving),
            ] {
                *sum = sum.map(|it| it + part.unwrap_or(0));
            }
        }
        total
    }

    fn used_fraction(&self, line: &Line) -> Option<f64> {
        let is_whole = line.keys.is_empty()
            && self.name.is_none()
            && self.rows.len() > 1
            && self.bill.query().conditions.keys().all(Key::is_of_gpu);
        line.sums
            .used_fraction(is_whole.then_some(self.bill.sales.sold))
    }

    /// Whoever is forwarded the bill doesn't see stderr.
    fn warning_kinds(&self) -> Vec<Kind> {
        let mut kinds = Vec::from_iter(self.bill.warnings.iter().map(|it| it.0));
        kinds.dedup();
        kinds
    }
}
