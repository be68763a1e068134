//! Which records a bill covers, and how it groups them.

use std::ops::Range;

use jiff::civil;
use jiff::tz::TimeZone;

use super::keys::{Filter, Key};
use super::models::Words;
use crate::model::{CONTAINER_ID, Date, MODEL, OWNER_KIND, Text};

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

#[derive(Clone, Debug)]
pub struct Query {
    pub from: Option<Date>,
    pub to: Option<Date>,
    pub zone: TimeZone,
    pub by: Vec<Key>,
    pub filters: Vec<Filter>,
    pub basis: Basis,
}

/// Where on the bill a record goes, as far as its labels tell.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Row {
        /// A value for each key. Those of `day` and `month` are left empty.
        keys: Vec<Option<Text>>,
        model: Option<Text>,
    },
    /// A GPU's own record, and the accounts `idle` and `unattributed`.
    Capacity,
}

/// Gives a record's value for a label.
pub type Labels<'a, 'b> = &'a dyn Fn(&str) -> Option<&'b str>;

pub fn has_owner(labels: Labels) -> bool {
    labels(OWNER_KIND).is_some_and(|kind| !["idle", "unattributed"].contains(&kind))
}

impl Query {
    /// The query for every record, by the default rule.
    pub fn all(by: Vec<Key>) -> Query {
        Query {
            from: None,
            to: None,
            zone: TimeZone::UTC,
            by,
            filters: Vec::new(),
            basis: Basis::Max,
        }
    }

    pub fn period(&self) -> Range<Date> {
        self.from.unwrap_or_default()..self.to.unwrap_or(Date(i64::MAX as u64))
    }

    fn keys(&self) -> impl Iterator<Item = &Key> {
        (self.by.iter()).chain(self.filters.iter().map(|filter| &filter.key))
    }

    pub fn label_keys(&self) -> impl Iterator<Item = &Key> {
        self.keys().filter(|key| matches!(key, Key::Label(..)))
    }

    /// All that [`Query::place`] reads.
    pub fn labels(&self) -> Vec<String> {
        let always = [OWNER_KIND, MODEL].map(str::to_owned);
        self.keys().flat_map(Key::labels).chain(always).collect()
    }

    pub fn needs_days(&self) -> bool {
        self.keys().any(Key::is_of_time)
    }

    /// `None` if a filter leaves it out. Capacity has no owner, so only `node` and `model` filter it.
    pub fn place(&self, labels: Labels) -> Option<Place> {
        let value = |key: &Key| {
            let mut names = key.labels().into_iter();
            names.find_map(|name| {
                let value = labels(&name)?;
                // A runtime's ID is shortened as Docker does.
                let is_long_id = name == CONTAINER_ID && value.len() == 64;
                let short = value.get(..12).filter(|_| is_long_id);
                Some(Text::from(short.unwrap_or(value)))
            })
        };
        if !has_owner(labels) {
            let applies = |key: &Key| matches!(key, Key::Node | Key::Model);
            return self.admits(applies, value).then_some(Place::Capacity);
        }
        self.admits(|key| !key.is_of_time(), value)
            .then(|| Place::Row {
                keys: self.by.iter().map(value).collect(),
                model: value(&Key::Model),
            })
    }

    pub fn admits_day(&self, day: civil::Date) -> bool {
        self.admits(Key::is_of_time, |key| Some(key.on(day)))
    }

    /// Of the filters on one key, any may match. All keys must.
    fn admits(&self, applies: impl Fn(&Key) -> bool, value: impl Fn(&Key) -> Option<Text>) -> bool {
        let keys = self.filters.iter().map(|filter| &filter.key);
        keys.filter(|key| applies(key)).all(|key| {
            let value = value(key);
            let mut filters = self.filters.iter().filter(|filter| filter.key == *key);
            filters.any(|filter| match (key, &filter.value, &value) {
                (Key::Model, Some(words), Some(model)) => Words::of(words).name(model),
                _ => filter.value == value,
            })
        })
    }
}
