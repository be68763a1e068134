//! Which records a bill covers, how it groups them, and what it works out.

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::filters::Conditions;
use super::keys::Key;
use super::prices::{Currency, Prices};
use crate::model::Date;

/// What a price for a GPU-hour applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Basis {
    /// The time held
    Held,
    /// The time on the GPU's SMs
    Busy,
    /// The largest of the time held, the time used and the share of memory, with each GPU-second sold once
    Max,
}

/// What a bill's rows are of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Cost,
    Waste,
    Capacity,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub from: Option<Date>,
    pub to: Option<Date>,
    pub now: Date,
    pub zone: TimeZone,
    pub by: Vec<Key>,
    /// Further keys, by which a statement or a budget divides each row.
    pub detail: Vec<Key>,
    pub conditions: Conditions,
    pub basis: Basis,
    pub prices: Prices,
    pub view: View,
    /// Whether the rows share the cost of the capacity that nobody paid for.
    pub spreads: bool,
    /// Whether to gather what advice needs.
    pub advises: bool,
}

impl Query {
    /// The query for every record, by the default rule and without prices.
    pub fn all(by: Vec<Key>) -> Query {
        Query {
            from: None,
            to: None,
            now: Timestamp::now().into(),
            zone: TimeZone::UTC,
            by,
            detail: Vec::new(),
            conditions: Conditions::default(),
            basis: Basis::Max,
            prices: Prices {
                hourly: Vec::new(),
                rates: Vec::new(),
                payers: Vec::new(),
                kwh: None,
                currency: Currency::default(),
            },
            view: View::Cost,
            spreads: false,
            advises: false,
        }
    }

    pub fn period(&self) -> Range<Date> {
        self.from.unwrap_or(Date::ALL.start)..self.to.unwrap_or(Date::ALL.end)
    }

    /// The keys that tell one cell of the bill from another.
    pub fn cell_keys(&self) -> impl Iterator<Item = &Key> + Clone {
        self.by.iter().chain(&self.detail)
    }

    /// When a cost that nobody paid for counts as arising. It matters only if that cost is spread.
    pub fn spread_time(&self, date: Date) -> Date {
        let length = self
            .spreads
            .then(|| Key::finest(self.cell_keys()))
            .flatten();
        length.map_or(Date(0), |it| it.span(date, &self.zone).start)
    }

    /// The keys that the rates and the payers go by.
    pub fn price_keys(&self) -> impl Iterator<Item = &Key> + Clone {
        let of_rates = self.prices.rates.iter().flat_map(|it| it.conditions.keys());
        of_rates.chain(
            self.prices
                .payers
                .iter()
                .flat_map(|it| it.conditions.keys()),
        )
    }
}
