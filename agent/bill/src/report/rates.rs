//! The rates file: what a GPU-hour costs where and when, and who pays.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytes;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::dates;
use super::filters::{Conditions, Filter};
use super::keys::Key;
use super::prices::{Amount, Currency};
use crate::model::{Date, Text};

const MAX_BYTES: u64 = 4 << 20;
/// Of rates, and of payers.
const MAX_ENTRIES: usize = 10_000;

#[derive(Clone, Debug)]
pub struct Rate {
    pub line: u64,
    pub conditions: Conditions,
    pub price: Amount,
    pub dates: Range<Option<Date>>,
}

impl Rate {
    /// Whether the price is for an hour of a MIG device, and not of a whole GPU.
    pub fn is_per_device(&self) -> bool {
        let mut filters = self.conditions.filters.iter();
        filters.any(|it| it.key == Key::Profile && !it.is_negated && it.value.is_some())
    }

    pub fn covers(&self, date: Date) -> bool {
        self.dates.start.is_none_or(|it| it <= date) && self.dates.end.is_none_or(|it| date < it)
    }
}

#[derive(Clone, Debug)]
pub struct Payer {
    pub line: u64,
    pub name: Text,
    pub conditions: Conditions,
    /// For a month.
    pub budget: Option<Amount>,
}

pub struct RatesFile {
    pub currency: Currency,
    pub zone: TimeZone,
    pub issuer: Option<String>,
    pub rates: Vec<Rate>,
    pub payers: Vec<Payer>,
}

/// Each value is read as text, so that a price stays exact, and keeps its line for messages.
type Value = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TypedFile {
    #[serde(alias = "Currency", alias = "CURRENCY")]
    currency: Option<Value>,
    #[serde(
        alias = "Timezone",
        alias = "TimeZone",
        alias = "timeZone",
        alias = "TIMEZONE"
    )]
    timezone: Option<Value>,
    #[serde(alias = "Issuer", alias = "ISSUER")]
    issuer: Option<String>,
    #[serde(alias = "Rates", alias = "RATES")]
    rates: Option<Vec<TypedRate>>,
    #[serde(alias = "Payers", alias = "PAYERS")]
    payers: Option<Vec<TypedPayer>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TypedRate {
    #[serde(default, rename = "where", alias = "Where", alias = "WHERE")]
    filters: Filters,
    #[serde(alias = "Price", alias = "PRICE")]
    price: Value,
    #[serde(alias = "From", alias = "FROM")]
    from: Option<Value>,
    #[serde(alias = "To", alias = "TO")]
    to: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TypedPayer {
    #[serde(alias = "Name", alias = "NAME")]
    name: Value,
    #[serde(default, rename = "where", alias = "Where", alias = "WHERE")]
    filters: Filters,
    #[serde(alias = "Budget", alias = "BUDGET")]
    budget: Option<Value>,
}

/// A list, or one filter alone. An empty `where:` is refused, as it would fit every record.
#[derive(Default)]
struct Filters(Vec<(Option<u64>, String)>);

impl<'de> Deserialize<'de> for Filters {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Filters, D::Error> {
        input.deserialize_any(Filters::default())
    }
}

impl<'de> Visitor<'de> for Filters {
    type Value = Filters;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a list like [model=H100, spot=true]")
    }

    fn visit_str<E>(self, text: &str) -> Result<Filters, E> {
        Ok(Filters(vec![(None, text.into())]))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Filters, A::Error> {
        while let Some(filter) = list.next_element::<Value>()? {
            self.0.push((Some(filter.referenced.line()), filter.value));
        }
        Ok(self)
    }
}

impl Filters {
    fn parse(self, line: u64, is_allowed: impl Fn(&Key) -> bool) -> Result<Conditions> {
        let filter = |(own, text): (Option<u64>, String)| {
            let allowed = |it: Filter| match is_allowed(&it.key) {
                true => Ok(it),
                false => Err(format!("who pays can't depend on {}", it.key)),
            };
            let filter = Filter::from_str(&text).and_then(allowed);
            filter.map_err(|why| anyhow!("line {}: {text:?}: {why}", own.unwrap_or(line)))
        };
        Ok(Conditions::new(
            self.0.into_iter().map(filter).collect::<Result<_>>()?,
        ))
    }
}

fn parse<T, E: std::fmt::Display>(
    value: &Value,
    read: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T> {
    read(&value.value)
        .map_err(|why| anyhow!("line {}: {:?}: {why}", value.referenced.line(), value.value))
}

impl RatesFile {
    /// A zone or a currency from a flag outranks the file's zone, and must agree with its currency.
    pub fn read(
        path: &Path,
        zone: Option<TimeZone>,
        currency: Option<Currency>,
    ) -> Result<RatesFile> {
        let read = || {
            let mut text = String::new();
            let file = DecodeReaderBytes::new(File::open(path)?);
            file.take(MAX_BYTES + 1)
                .read_to_string(&mut text)
                .context("save it as UTF-8 text")?;
            ensure!(
                text.len() as u64 <= MAX_BYTES,
                "it is over {} MiB long",
                MAX_BYTES >> 20
            );
            RatesFile::parse(&text, zone, currency)
        };
        read().with_context(|| path.display().to_string())
    }

    fn parse(text: &str, zone: Option<TimeZone>, flag: Option<Currency>) -> Result<RatesFile> {
        let file: TypedFile =
            serde_saphyr::from_str(text).map_err(|it| anyhow!("{}", it.without_snippet()))?;
        let own_zone = file
            .timezone
            .map(|it| parse(&it, dates::zone))
            .transpose()?;
        let zone = zone.or(own_zone).unwrap_or(TimeZone::UTC);
        let own = file
            .currency
            .map(|it| parse(&it, Currency::or_unit))
            .transpose()?;
        let currency = match (own, flag) {
            (Some(own), Some(flag)) if own != flag => bail!(
                "its currency is {}, and --currency is {}",
                own.code,
                flag.code
            ),
            (own, flag) => own.or(flag).unwrap_or_default(),
        };
        let amount = |value: &Value| {
            parse(value, |text| {
                let amount = Amount::from_str(text)?;
                currency
                    .check(&amount)
                    .map(|()| amount)
                    .map_err(|it| it.to_string())
            })
        };
        let now = Timestamp::now().to_zoned(zone.clone());
        let date = |value: Option<Value>| {
            // An age would move with the day on which the bill is made.
            let fixed = |text: &str| match dates::time(text, &now)? {
                date if dates::time(text, &now.saturating_sub(jiff::Span::new().days(40)))
                    == Ok(date) =>
                {
                    Ok(date)
                }
                _ => Err("write a date, like 2026-11-15".to_owned()),
            };
            value.map(|it| parse(&it, fixed)).transpose()
        };
        let (typed_rates, typed_payers) = (
            file.rates.unwrap_or_default(),
            file.payers.unwrap_or_default(),
        );
        ensure!(
            typed_rates.len().max(typed_payers.len()) <= MAX_ENTRIES,
            "it has over {MAX_ENTRIES} rates or payers"
        );
        ensure!(
            typed_rates.len() + typed_payers.len() > 0,
            "it has neither rates nor payers"
        );
        let mut rates = Vec::new();
        for typed in typed_rates {
            let (line, dates) = (
                typed.price.referenced.line(),
                date(typed.from)?..date(typed.to)?,
            );
            ensure!(
                dates.end.is_none() || dates.start < dates.end,
                "line {line}: `to` is excluded, and must be after `from`"
            );
            rates.push(Rate {
                line,
                conditions: typed.filters.parse(line, |_| true)?,
                price: amount(&typed.price)?,
                dates,
            });
        }
        let mut payers: Vec<Payer> = Vec::new();
        for typed in typed_payers {
            let (line, name) = (
                typed.name.referenced.line(),
                Text::from(typed.name.value.trim()),
            );
            ensure!(!name.is_empty(), "line {line}: a payer needs a name");
            let has_budget = payers
                .iter()
                .any(|it| it.name == name && it.budget.is_some());
            ensure!(
                !has_budget || typed.budget.is_none(),
                "line {line}: {name} has a budget already"
            );
            payers.push(Payer {
                line,
                name,
                conditions: typed
                    .filters
                    .parse(line, |key| !key.is_of_time() && *key != Key::Payer)?,
                budget: typed.budget.as_ref().map(amount).transpose()?,
            });
        }
        Ok(RatesFile {
            currency,
            zone,
            issuer: file.issuer,
            rates,
            payers,
        })
    }
}
