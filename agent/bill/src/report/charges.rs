//! The lines from which anyone can work a cost out again.

use std::collections::BTreeMap;

use super::bill::{Bill, Row};
use super::money::{Cost, apportion};
use super::prices::Amount;
use super::rates::Rate;
use super::sums::Sums;
use crate::model::HOUR_NS;

pub struct Charge<'a> {
    /// The model, or `None` for energy.
    pub model: Option<&'a str>,
    pub rate: Option<&'a Rate>,
    /// In billionths of the unit.
    pub quantity: u128,
    pub unit: &'static str,
    pub price: &'a Amount,
    pub exact: Cost,
    /// In coins.
    pub cost: u128,
}

/// A row's cost is its charges and its shared cost together, to the coin.
#[derive(Default)]
pub struct Charges<'a> {
    pub lines: Vec<Charge<'a>>,
    pub shared: u128,
}

impl Charge<'_> {
    pub fn amount(&self) -> f64 {
        self.quantity as f64 / 1e9
    }

    pub fn description(&self) -> String {
        self.model
            .map_or("Energy".into(), |model| format!("Time on {model}"))
    }
}

impl Bill {
    /// One for each model and rate, and one for energy.
    pub fn charges<'a>(&self, rows: impl Iterator<Item = &'a Row>) -> Charges<'_> {
        let (mut groups, mut coins, mut shared) = (BTreeMap::new(), 0, Cost::default());
        for row in rows {
            coins += row.cost;
            for &number in self.cells(row) {
                let cell = self.cell(number);
                let group = groups.entry((self.sales.model(cell.model), cell.rate));
                group.or_insert((self.price(cell), Sums::default())).1 +=
                    &self.sales.sums[number as usize];
                shared = shared.plus(self.shared_cost(number));
            }
        }
        let mut lines = Vec::new();
        for (&(model, rate), (price, sums)) in groups
            .iter()
            .filter(|it| it.1.1.billed > 0 || it.1.1.held > 0)
        {
            let rate = rate.and_then(|it| self.prices().rates.get(usize::from(it)));
            lines.extend(price.map(|price| Charge {
                model: Some(model.unwrap_or("unknown GPU")),
                rate,
                quantity: (sums.priced + 1800) / u128::from(HOUR_NS / 1_000_000_000),
                unit: if rate.is_some_and(Rate::is_per_device) {
                    "Device-Hours"
                } else {
                    "GPU-Hours"
                },
                price,
                exact: price.of_time(sums.priced),
                cost: 0,
            }));
        }
        let energy = groups.values().map(|it| &it.1).sum::<Sums>().energy.get();
        if let Some((price, energy)) = self.prices().kwh.as_ref().zip(energy) {
            let (quantity, exact) = (
                energy.saturating_mul(10).saturating_add(18) / 36,
                price.of_energy(energy),
            );
            lines.push(Charge {
                model: None,
                rate: None,
                quantity,
                unit: "kWh",
                price,
                exact,
                cost: 0,
            });
        }
        let exact = Vec::from_iter(lines.iter().map(|it| it.exact).chain([shared]));
        let mut coins = apportion(coins, &exact, self.prices().decimals());
        let shared = coins.pop().unwrap_or(0);
        lines
            .iter_mut()
            .zip(coins)
            .for_each(|(line, coins)| line.cost = coins);
        Charges { lines, shared }
    }
}
