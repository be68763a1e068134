//! Prices as people type them, and which model gets which.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};

use super::models::Words;
use super::money::{Cost, decimal};
use super::rates::{Payer, Rate};
use crate::model::HOUR_NS;

/// A price's decimals, and the digits before them.
const DIGITS: usize = 9;
const UNITS: [&str; 7] = ["h", "hr", "hour", "gpu-hour", "gpuh", "gpu-h", "kwh"];

/// A currency, or a site's own unit.
#[derive(Clone, Debug, PartialEq)]
pub struct Currency {
    pub code: String,
    iso: Option<iso_currency::Currency>,
}

impl Default for Currency {
    fn default() -> Currency {
        Currency {
            code: "USD".into(),
            iso: Some(iso_currency::Currency::USD),
        }
    }
}

impl Currency {
    /// Any short word that is no currency's code is a unit, with two decimals.
    pub fn or_unit(text: &str) -> Result<Currency, &'static str> {
        let code = text.trim();
        let is_word = (1..=16).contains(&code.len())
            && code
                .chars()
                .all(|c| c.is_alphanumeric() || " -".contains(c));
        let unit = is_word.then(|| Currency {
            code: code.into(),
            iso: None,
        });
        currency(text)
            .ok()
            .or(unit)
            .ok_or("give a code like USD or EUR, or a unit like SU")
    }

    pub fn is_money(&self) -> bool {
        self.iso.is_some()
    }

    /// Fails if another currency's sign was typed beside the amount.
    pub fn check(&self, amount: &Amount) -> Result<()> {
        let (code, sign) = (&self.code, &amount.sign);
        ensure!(
            sign.is_empty()
                || sign.eq_ignore_ascii_case(code)
                || self.iso.is_some_and(|it| it.symbol().to_string() == *sign),
            "{amount} has {sign:?} beside it, and the bill is in {code}: give --currency, or only the number"
        );
        Ok(())
    }
}

pub fn currency(text: &str) -> Result<Currency, &'static str> {
    let iso = iso_currency::Currency::from_code(&text.trim().to_uppercase());
    Ok(Currency {
        code: iso.ok_or("give a code like USD or EUR")?.code().into(),
        iso,
    })
}

/// A price for a GPU-hour or a kWh.
#[derive(Clone, Debug)]
pub struct Amount {
    billionths: u64,
    /// The currency's sign or code, if it was typed.
    sign: String,
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Amount, String> {
        let text = match text.split_once('/') {
            Some((text, unit)) if UNITS.contains(&&*unit.trim().to_lowercase()) => text,
            Some(_) => return Err("a price is for an hour or a kWh".into()),
            None => text,
        };
        let is_of_number = |c: char| c.is_ascii_digit() || ".,-+'".contains(c);
        let number = text.trim_matches(|c| !is_of_number(c));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if number.contains(',') {
            return Err(
                "a comma can be read in two ways: write one price, like 2.50 or 1250".into(),
            );
        }
        if whole.is_empty() && !fraction.is_empty() {
            return Err(format!(
                "write 0{number}. If you typed something like $2{number}, the shell took the $2: leave out the $"
            ));
        }
        if whole.is_empty()
            || !whole
                .chars()
                .chain(fraction.chars())
                .all(|c| c.is_ascii_digit())
        {
            return Err("write it like 2.50".into());
        }
        let billionths = format!("{whole}{fraction:0<DIGITS$}").parse().ok();
        let billionths = billionths.filter(|_| whole.len().max(fraction.len()) <= DIGITS);
        Ok(Amount {
            billionths: billionths
                .ok_or("a price has at most 9 digits on each side of the point")?,
            sign: text.replacen(number, "", 1).trim().into(),
        })
    }
}

impl fmt::Display for Amount {
    /// With two decimals, or more if it has them.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let text = decimal(self.billionths.into(), DIGITS);
        let (kept, rest) = text.split_at(text.len() - DIGITS + 2);
        write!(out, "{kept}{}", rest.trim_end_matches('0'))
    }
}

impl Amount {
    pub fn of_time(&self, nanoseconds: u128) -> Cost {
        Cost::of_time(nanoseconds, self.billionths)
    }

    pub fn whole(&self) -> Cost {
        self.of_time(HOUR_NS.into())
    }

    /// A kWh has a thousandth as many millijoules as an hour has nanoseconds.
    pub fn of_energy(&self, millijoules: u128) -> Cost {
        self.of_time(millijoules.saturating_mul(1000))
    }
}

/// One `--price`.
#[derive(Clone, Debug)]
pub struct ModelPrice {
    /// The model as it was typed, and its words. Both are empty in a price for every model.
    model: String,
    words: Words,
    pub amount: Amount,
}

impl FromStr for ModelPrice {
    type Err = String;

    fn from_str(text: &str) -> Result<ModelPrice, String> {
        let (model, amount) = text.split_once('=').unwrap_or(("", text));
        if amount.contains('=') || model.contains(',') {
            return Err("give --price once for each model".into());
        }
        Ok(ModelPrice {
            model: model.trim().into(),
            words: Words::of(model),
            amount: amount.parse()?,
        })
    }
}

impl ModelPrice {
    /// What a rates file would have for its `where`.
    pub fn filters(&self) -> Vec<String> {
        Vec::from_iter((!self.model.is_empty()).then(|| format!("model={}", self.model)))
    }
}

/// A bill has either `hourly` prices from flags, or `rates` from a file.
#[derive(Clone, Debug)]
pub struct Prices {
    pub hourly: Vec<ModelPrice>,
    pub rates: Vec<Rate>,
    pub payers: Vec<Payer>,
    pub kwh: Option<Amount>,
    pub currency: Currency,
}

impl Prices {
    pub fn new(hourly: Vec<ModelPrice>, kwh: Option<Amount>, currency: Currency) -> Result<Prices> {
        for amount in hourly.iter().map(|price| &price.amount).chain(&kwh) {
            currency.check(amount)?;
        }
        Ok(Prices {
            hourly,
            rates: Vec::new(),
            payers: Vec::new(),
            kwh,
            currency,
        })
    }

    pub fn exist(&self) -> bool {
        self.is_time_priced() || self.kwh.is_some()
    }

    pub fn is_time_priced(&self) -> bool {
        !self.hourly.is_empty() || !self.rates.is_empty()
    }

    /// Those of the currency's smallest coin.
    pub fn decimals(&self) -> usize {
        let exponent = self.currency.iso.and_then(|it| it.exponent());
        exponent.unwrap_or(2).into()
    }

    pub fn money(&self, coins: u128) -> String {
        decimal(coins, self.decimals())
    }

    /// The price of an hour on a model, for which the file's `rate` was the first to fit.
    pub fn of(&self, model: Option<&str>, rate: Option<u16>) -> Result<Option<&Amount>> {
        if let Some(rate) = rate {
            return Ok(Some(&self.rates[usize::from(rate)].price));
        }
        ensure!(
            self.rates.is_empty(),
            "no rate fits some of the time on {}: add one, or end the rates with one that has only a price",
            model.unwrap_or("a GPU of unknown model")
        );
        self.hourly(model)
    }

    /// `None` if there is no price for any model.
    pub fn hourly(&self, model: Option<&str>) -> Result<Option<&Amount>> {
        let matching = self.hourly.iter();
        let matching = matching.filter(|it| it.words.name(model.unwrap_or_default()));
        let is_beaten = |price: &ModelPrice| {
            (matching.clone()).any(|rival| rival.words.is_narrower_than(&price.words))
        };
        let mut narrowest = matching.clone().filter(|it| !is_beaten(it));
        let name = model.unwrap_or("a GPU of unknown model");
        let Some(best) = narrowest.next() else {
            ensure!(
                self.hourly.is_empty(),
                "{name} has no price: give --price MODEL=AMOUNT for it, or --price AMOUNT for all the rest"
            );
            return Ok(None);
        };
        if let Some(rival) = narrowest.find(|it| it.amount.billionths != best.amount.billionths) {
            bail!(
                "{name} could cost {} or {}: give it one --price, with more of its name",
                best.amount,
                rival.amount
            );
        }
        Ok(Some(&best.amount))
    }

    /// The models, as typed, of the prices that match none of `models`.
    pub fn unused(&self, models: &[&str]) -> impl Iterator<Item = &str> {
        let is_used = |words: &Words| words.is_empty() || models.iter().any(|it| words.name(it));
        let unused = self.hourly.iter().filter(move |it| !is_used(&it.words));
        unused.map(|it| &*it.model)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prices(texts: &[&str], code: &str) -> Result<Prices> {
        let hourly = texts
            .iter()
            .map(|it| it.parse().map_err(anyhow::Error::msg));
        Prices::new(
            hourly.collect::<Result<_>>()?,
            None,
            currency(code).unwrap(),
        )
    }

    fn price(texts: &[&str], code: &str, model: &str) -> Result<String, String> {
        let found =
            prices(texts, code).and_then(|it| Ok(it.hourly(Some(model))?.unwrap().to_string()));
        found.map_err(|error| error.to_string())
    }

    #[test]
    fn an_amount_is_read_as_people_type_it() {
        for text in [
            "2.50",
            " 2.5 ",
            "$2.50",
            "$ 2.50/hr",
            "2.500 usd",
            "USD2.50",
            "h100 = $2.50",
        ] {
            assert_eq!(
                price(&[text], "usd", "H100").as_deref(),
                Ok("2.50"),
                "{text}"
            );
        }
        assert_eq!(price(&["0.125 €"], "EUR", "H100").as_deref(), Ok("0.125"));
        for (text, cause) in [
            ("2,50", "a comma"),
            ("H100=1,250.00", "a comma"),
            ("H100=2.50,A100=1", "once for each"),
            (".50", "the shell"),
            ("€2.50", "--currency"),
            ("2k", "\"k\""),
            ("2.50/day", "for an hour"),
            ("-1", "like 2.50"),
            ("1e3", "like 2.50"),
            ("1 250", "like 2.50"),
            ("H100=", "like 2.50"),
            ("0.0000000001", "9 digits"),
        ] {
            assert!(
                price(&[text], "USD", "H100").unwrap_err().contains(cause),
                "{text}"
            );
        }
    }

    #[test]
    fn the_price_whose_words_include_the_others_wins() {
        let sxm = "NVIDIA H100 80GB HBM3";
        for (list, model, right) in [
            ("A10=1;a100=2", "NVIDIA A10", "1.00"),
            ("A100=2;A100 80GB=3", "NVIDIA A100-PCIE-40GB", "2.00"),
            ("NVIDIA A100=1;A100 80GB=2", "NVIDIA A100-SXM4-80GB", "2.00"),
            ("NVIDIA T4=1;9", "Tesla T4", "1.00"),
            (
                "GeForce RTX=1;RTX 4090=2",
                "NVIDIA GeForce RTX 4090",
                "2.00",
            ),
            ("H100=1;H100 SXM=2;H100 80GB=3", sxm, "2.00"),
            ("H100=1;h100-sxm5-80gb=2", sxm, "2.00"),
            ("H100=1;H100 SXM=2", "NVIDIA H100 PCIe", "1.00"),
            ("H100=1;80GB=2;H100 80GB=3", sxm, "3.00"),
            ("H100=1;80GB=1", sxm, "1.00"),
            ("H100=1;80GB HBM3=2", sxm, "could cost 1.00 or 2.00"),
            ("H100=1;NVIDIA H100=2", sxm, "could cost 1.00 or 2.00"),
            ("L4=5", "NVIDIA L40S", "L40S has no price"),
            ("A10=6", "NVIDIA A10-4Q", "A10-4Q has no price"),
            ("H100=6", "NVIDIA H100-1-10C", "has no price"),
            ("A10=6;a10 4q=1", "NVIDIA A10-4Q", "1.00"),
            ("A10=6;2", "NVIDIA A10-4Q", "2.00"),
        ] {
            let found = price(&Vec::from_iter(list.split(';')), "USD", model);
            let is_right = found.as_ref().map_or_else(
                |error| right.contains(' ') && error.contains(right),
                |it| it == right,
            );
            assert!(is_right, "{list} on {model}: {found:?}");
        }
    }

    #[test]
    fn half_a_cent_is_rounded_up_and_a_fleets_year_fits() {
        let cents = |price: &str, seconds: u128| {
            let amount: Amount = price.parse().unwrap();
            amount.of_time(seconds * 1_000_000_000).rounded(2).ok()
        };
        assert_eq!(cents("1.005", 3600), Some(101));
        assert_eq!(cents("1.004999999", 3600), Some(100));
        assert_eq!(cents("2.50", 100_000 * 8760 * 3600), Some(219_000_000_000));
        assert_eq!(cents("999999999", 1 << 70), None);
    }
}
