//! `--where`, and the `where` of a rate or a payer.

use std::fmt;
use std::str::FromStr;

use foldhash::HashSet;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use wildmatch::WildMatchPattern;

use super::dates;
use super::keys::{Key, NONE};
use super::models::Words;
use crate::model::{Date, Text};
use crate::text::typed::entry;

/// Only `*` is special. No name that a user types has the second character.
type Glob = WildMatchPattern<'*', '\0'>;

#[derive(Clone, Debug)]
pub struct Filter {
    pub key: Key,
    pub is_negated: bool,
    /// `None` stands for the records that lack the key.
    pub value: Option<Text>,
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(text: &str) -> Result<Filter, String> {
        let (key, value) = (text.split_once('=')).ok_or("write it like namespace=vision")?;
        let negated = key.trim_end().strip_suffix('!');
        let key: Key = negated.unwrap_or(key).parse()?;
        let value = entry(value.trim_start_matches('='));
        let value = match key {
            Key::Hour if hours_of_day(value).is_some() => value.into(),
            _ if value.contains('*')
                && !value.contains(',')
                && (key != Key::Hour || value.contains('-')) =>
            {
                value.into()
            }
            Key::Hour => hour(value).ok_or(
                "write it like hour=2026-11-01T09:00, or for every day like hour=9 or hour=22-6",
            )?,
            Key::Day => dates::day(value)
                .ok_or("write it like day=2026-11-01")?
                .to_string(),
            Key::Month => dates::first_of(value)
                .ok_or("write it like month=2026-11")?
                .strftime("%Y-%m")
                .to_string(),
            Key::Spot => match &*value.to_lowercase() {
                "true" | "yes" => "true".into(),
                "false" | "no" => "false".into(),
                _ => return Err("write spot=true or spot=false".into()),
            },
            _ if value.contains(',') => return Err("give --where once for each value".into()),
            Key::Profile | Key::Sharing => value.to_lowercase(),
            _ => value.into(),
        };
        let value = (!value.is_empty() && value != NONE).then(|| value.into());
        Ok(Filter {
            key,
            is_negated: negated.is_some(),
            value,
        })
    }
}

/// `9` is from 09:00 to 10:00, and `22-6` is from 22:00 to 06:00.
fn hours_of_day(text: &str) -> Option<impl Iterator<Item = u8>> {
    let number = |text: &str| text.trim().parse().ok().filter(|it: &u8| *it <= 24);
    let (from, to) = match text.split_once('-') {
        Some((from, to)) => (number(from)?, number(to)?),
        None => (number(text)?, number(text)? + 1),
    };
    (from < 24 && from != to).then(|| (from..to + if to < from { 24 } else { 0 }).map(|it| it % 24))
}

/// An hour with an offset becomes that hour in UTC. One without becomes a glob for the bill's zone.
fn hour(text: &str) -> Option<String> {
    let exact = text
        .parse::<Timestamp>()
        .map(|it| Date::from(it).to_string());
    let local = || {
        Some(
            text.parse::<civil::DateTime>()
                .ok()?
                .strftime("%FT%H:*")
                .to_string(),
        )
    };
    exact.ok().or_else(local)
}

impl fmt::Display for Filter {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let sign = if self.is_negated { "!=" } else { "=" };
        write!(
            out,
            "{}{sign}{}",
            self.key,
            self.value.as_deref().unwrap_or(NONE)
        )
    }
}

/// Filters, by their keys. Of one key's `=` any may hold, and every `!=` must. All keys must pass.
#[derive(Clone, Debug, Default)]
pub struct Conditions {
    pub filters: Vec<Filter>,
    by_key: Vec<(Key, Option<Values>, Values)>,
}

/// What one key's filters of one sign name.
#[derive(Clone, Debug, Default)]
struct Values {
    has_none: bool,
    exact: HashSet<Text>,
    globs: Vec<Glob>,
    models: Vec<Words>,
}

impl Values {
    fn has(&self, value: Option<&str>) -> bool {
        value.map_or(self.has_none, |value| {
            self.exact.contains(value)
                || self.globs.iter().any(|it| it.matches(value))
                || self.models.iter().any(|it| it.name(value))
        })
    }
}

impl Conditions {
    pub fn new(filters: Vec<Filter>) -> Conditions {
        let mut by_key: Vec<(Key, Option<Values>, Values)> = Vec::new();
        for Filter {
            key,
            is_negated,
            value,
        } in &filters
        {
            let place = by_key
                .iter()
                .position(|it| it.0 == *key)
                .unwrap_or_else(|| {
                    by_key.push((key.clone(), None, Values::default()));
                    by_key.len() - 1
                });
            let (_, wanted, unwanted) = &mut by_key[place];
            let values = if *is_negated {
                unwanted
            } else {
                wanted.get_or_insert_default()
            };
            if let Some(hours) = value
                .as_deref()
                .filter(|_| *key == Key::Hour)
                .and_then(hours_of_day)
            {
                values
                    .globs
                    .extend(hours.map(|it| Glob::new(&format!("*T{it:02}:*"))));
                continue;
            }
            match (value, *key == Key::Model) {
                (None, _) => values.has_none = true,
                (Some(glob), true) if glob.contains('*') => values
                    .globs
                    .push(Glob::new_case_insensitive(&format!("*{glob}"))),
                (Some(glob), false) if glob.contains('*') => values.globs.push(Glob::new(glob)),
                (Some(words), true) => values.models.push(Words::of(words)),
                (Some(value), false) => drop(values.exact.insert(value.clone())),
            }
        }
        Conditions { filters, by_key }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> + Clone {
        self.by_key.iter().map(|it| &it.0)
    }

    /// Whether a record with these values passes the filters on the keys that `apply`. Those on time never do.
    pub fn admit<'a>(
        &self,
        apply: impl Fn(&Key) -> bool,
        value: impl Fn(&Key) -> Option<&'a str>,
    ) -> bool {
        let mut own = self
            .by_key
            .iter()
            .filter(|it| !it.0.is_of_time() && apply(&it.0));
        own.all(|(key, wanted, unwanted)| {
            let value = value(key);
            wanted.as_ref().is_none_or(|it| it.has(value)) && !unwanted.has(value)
        })
    }

    pub fn admit_time(&self, date: Date, zone: &TimeZone) -> bool {
        self.by_key
            .iter()
            .filter(|it| it.0.is_of_time())
            .all(|(key, wanted, unwanted)| {
                let (local, start) = (key.at(date, zone), key.span(date, zone).start.to_string());
                let has = |it: &Values| it.has(Some(&local)) || it.exact.contains(&*start);
                wanted.as_ref().is_none_or(has) && !has(unwanted)
            })
    }
}
