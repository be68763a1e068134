//! Where on the bill a record goes, as far as its labels tell.

use std::cmp::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::{HashMap, HashSet};

use super::keys::{Key, SPOT_LABELS};
use super::query::Query;
use crate::model::{CONTAINER_ID, OWNER_KIND, Text};

/// Past this the cache of terms starts again.
const MAX_TERMS: usize = 65_536;
/// No UTF-8 has this byte.
const END: u8 = 0xff;

/// Gives a record's value for a label.
pub type Labels<'a, 'b> = &'a dyn Fn(&str) -> Option<&'b str>;

pub fn has_owner(labels: Labels) -> bool {
    labels(OWNER_KIND).is_some_and(|kind| !["idle", "unattributed"].contains(&kind))
}

/// A value or none for each of some keys, in one allocation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Values(Arc<[u8]>);

impl Values {
    pub fn iter(&self) -> impl Iterator<Item = Option<&str>> {
        let values = self.0.split_inclusive(|it| *it == END);
        values.map(|it| {
            str::from_utf8(&it[..it.len() - 1])
                .ok()
                .filter(|it| !it.is_empty())
        })
    }

    /// Compares the first `count` values.
    pub fn compare(&self, other: &Values, count: usize) -> Ordering {
        let [one, other] = [self, other].map(|it| it.0.split(|it| *it == END).take(count));
        one.cmp(other)
    }
}

impl<'a> FromIterator<Option<&'a str>> for Values {
    fn from_iter<I: IntoIterator<Item = Option<&'a str>>>(values: I) -> Values {
        let mut bytes = Vec::with_capacity(128);
        for value in values {
            bytes.extend(value.unwrap_or_default().as_bytes());
            bytes.push(END);
        }
        Values(bytes.into())
    }
}

/// Who pays for a record, and the rates whose conditions on labels it meets.
#[derive(Debug)]
pub struct Terms {
    pub payer: Option<u16>,
    pub rates: Vec<u16>,
    /// The rates that it would meet with some profile or none.
    pub choices: Vec<u16>,
}

#[derive(Debug)]
pub struct Place {
    /// For the query's cell keys. Those of time are left empty.
    pub values: Values,
    /// Whether it passes the filters. Where there is no owner, only those on the GPU apply.
    pub is_shown: bool,
    pub terms: Arc<Terms>,
    /// The places in [`Places::keys`] of the label keys that the record has.
    pub label_keys: Vec<u16>,
}

/// A query, prepared for reading many records' labels.
pub struct Places {
    pub query: Query,
    /// Each key that the query uses, with the labels that it is read from.
    pub keys: Vec<(Key, Vec<String>)>,
    /// The first so many keys are those of the rates and the payers.
    price_keys: usize,
    /// By the values of those keys, and whether there is an owner.
    terms: Mutex<HashMap<(Values, bool), Arc<Terms>>>,
    names: Mutex<HashSet<Text>>,
}

impl Places {
    pub fn new(query: Query) -> Places {
        let mut keys: Vec<(Key, Vec<String>)> = Vec::new();
        let mut add = |key: &Key| {
            if keys.iter().all(|it| it.0 != *key) {
                keys.push((key.clone(), key.labels()));
            }
            keys.len()
        };
        let price_keys = query.price_keys().map(&mut add).last().unwrap_or(0);
        for key in query.cell_keys().chain(query.conditions.keys()) {
            add(key);
        }
        Places {
            query,
            keys,
            price_keys,
            terms: Mutex::default(),
            names: Mutex::default(),
        }
    }

    pub fn of(&self, labels: Labels) -> Place {
        let (query, has_owner) = (&self.query, has_owner(labels));
        let values = Vec::from_iter(
            self.keys
                .iter()
                .map(|(key, names)| value_of(key, names, labels)),
        );
        let value = |key: &Key, payer: Option<u16>| match key {
            Key::Payer => payer.map(|it| &*query.prices.payers[usize::from(it)].name),
            _ => values[self.keys.iter().position(|it| it.0 == *key)?],
        };
        let new_terms = || {
            let mut payers = query.prices.payers.iter();
            let payer = payers
                .position(|it| has_owner && it.conditions.admit(|_| true, |key| value(key, None)));
            let payer = payer.map(|it| it as u16);
            let fitting = |apply: fn(&Key) -> bool| {
                let rates = (0..).zip(&query.prices.rates);
                rates
                    .filter(|it| it.1.conditions.admit(apply, |key| value(key, payer)))
                    .map(|it| it.0)
                    .collect()
            };
            let choices = if query.advises {
                fitting(|key| *key != Key::Profile)
            } else {
                Vec::new()
            };
            Arc::new(Terms {
                payer,
                rates: fitting(|_| true),
                choices,
            })
        };
        let asked = (
            values[..self.price_keys].iter().copied().collect(),
            has_owner,
        );
        let terms = {
            let mut known = self.terms.lock().unwrap_or_else(PoisonError::into_inner);
            if known.len() >= MAX_TERMS {
                known.clear();
            }
            known.entry(asked).or_insert_with(new_terms).clone()
        };
        let is_known_label = |place: &u16| {
            matches!(self.keys[usize::from(*place)].0, Key::Label(..))
                && values[usize::from(*place)].is_some()
        };
        Place {
            values: query
                .cell_keys()
                .map(|key| value(key, terms.payer).filter(|_| has_owner))
                .collect(),
            is_shown: query.conditions.admit(
                |key| has_owner || key.is_of_gpu(),
                |key| value(key, terms.payer),
            ),
            label_keys: (0..values.len() as u16).filter(is_known_label).collect(),
            terms,
        }
    }

    /// The one copy of the name of a ledger, a node, a GPU or a model, which many accounts have in common.
    pub fn name(&self, name: &str) -> Text {
        let mut names = self.names.lock().unwrap_or_else(PoisonError::into_inner);
        names.get(name).cloned().unwrap_or_else(|| {
            let name = Text::from(name);
            names.insert(name.clone());
            name
        })
    }

    /// The value of a cell key.
    pub fn value<'a>(&self, values: &'a Values, key: &Key) -> Option<&'a str> {
        values
            .iter()
            .nth(self.query.cell_keys().position(|it| it == key)?)?
    }
}

/// The first of its labels that a record has is a key's value.
fn value_of<'a>(key: &Key, names: &[String], labels: Labels<'_, 'a>) -> Option<&'a str> {
    if *key == Key::Spot {
        let says_spot = |(name, (_, spot)): (&String, (&str, &str))| {
            labels(name).is_some_and(|it| it.eq_ignore_ascii_case(spot))
        };
        return Some(if names.iter().zip(SPOT_LABELS).any(says_spot) {
            "true"
        } else {
            "false"
        });
    }
    names.iter().find_map(|name| {
        let value = labels(name)?;
        // A runtime's ID is shortened as Docker does.
        let is_long_id = name == CONTAINER_ID && value.len() == 64;
        Some(value.get(..12).filter(|_| is_long_id).unwrap_or(value))
    })
}
