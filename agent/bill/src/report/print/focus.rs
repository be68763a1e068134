//! The FinOps Foundation's FOCUS 1.2, as CSV.

use anyhow::{Context, Result};
use jiff::{Timestamp, ToSpan};
use serde_json::{Map, Value, json};

use super::data::inert;
use crate::model::Date;
use crate::report::bill::{Bill, Row};
use crate::report::keys::Key;
use crate::report::money::{Cost, apportion, decimal};
use crate::report::prices::Amount;
use crate::text::json_text;

/// Of quantities, and of the costs that are not rounded to a coin.
const DECIMALS: usize = 9;

/// A row has one for each model of GPU and one for energy, as each has its own price.
#[derive(Default)]
struct Charge {
    description: String,
    sku: String,
    unit: &'static str,
    quantity: String,
    price: String,
    exact: String,
    billed: String,
}

/// `issuer` is who sends the bill.
pub fn focus(bill: &Bill, issuer: &str) -> Result<String> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    let header = cells(bill, issuer, &bill.total, &Charge::default())?;
    csv.write_record(header.iter().map(|it| it.0))?;
    for row in &bill.rows {
        for charge in charges(bill, row)? {
            csv.write_record(cells(bill, issuer, row, &charge)?.iter().map(|it| &it.1))?;
        }
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}

fn charges(bill: &Bill, row: &Row) -> Result<Vec<Charge>> {
    let (mut charges, mut costs) = (Vec::new(), Vec::new());
    let mut charge = |description, sku: &str, unit, quantity: u128, price: &Amount, cost: Cost| {
        costs.push(cost);
        charges.push(Charge {
            description,
            sku: inert(sku),
            unit,
            quantity: decimal(quantity, DECIMALS),
            price: price.to_string(),
            exact: decimal(cost.rounded(DECIMALS)?, DECIMALS),
            billed: String::new(),
        });
        anyhow::Ok(())
    };
    for (model, time) in &row.billed {
        if let Some(Some(price)) = bill.hourly.get(model) {
            let model = model.as_deref().unwrap_or("unknown GPU");
            let (description, hours) =
                (format!("Time on {model}"), time.saturating_add(1800) / 3600);
            charge(
                description,
                model,
                "GPU-Hours",
                hours,
                price,
                price.of_time(*time),
            )?;
        }
    }
    if let Some((price, energy)) = bill.prices.kwh.as_ref().zip(row.sums.energy) {
        let kwh = energy.saturating_mul(10).saturating_add(18) / 36;
        charge(
            "Energy".into(),
            "energy",
            "kWh",
            kwh,
            price,
            price.of_energy(energy),
        )?;
    }
    let coins = apportion(row.cost.unwrap_or(0), &costs, bill.prices.decimals());
    for (charge, coins) in charges.iter_mut().zip(coins) {
        charge.billed = bill.money(coins);
    }
    Ok(charges)
}

/// FOCUS wants a user's own tags without a prefix, and the provider's with one.
fn tag(key: &Key, by: &[Key]) -> String {
    let is_first_of = |name: &String| {
        let mut keys = by.iter();
        keys.find(|it| matches!(it, Key::Label(_, other) if other == name)) == Some(key)
    };
    match key {
        Key::Label(_, name) if is_first_of(name) => name.clone(),
        _ => format!("gpuledger/{key}"),
    }
}

fn cells(
    bill: &Bill,
    issuer: &str,
    row: &Row,
    charge: &Charge,
) -> Result<Vec<(&'static str, String)>> {
    let query = &bill.query;
    let (from, to) = (
        bill.period.start.unwrap_or_default(),
        bill.period.end.unwrap_or_default(),
    );
    let (mut start, mut end) = (from, to);
    if let Some(day) = row.day {
        let length = if query.by.contains(&Key::Day) {
            1.day()
        } else {
            1.month()
        };
        let midnight = |day: jiff::civil::Date| {
            let time = query.zone.to_timestamp(day.into());
            time.map(Date::from)
                .context("a record's date is out of range")
        };
        start = midnight(day)?.max(from);
        end = midnight(day.saturating_add(length))?.min(to);
    }
    // FOCUS has whole seconds.
    let time = |date: Date| Timestamp::from(date).strftime("%FT%TZ").to_string();
    let end_time = |date: Date| time(Date(date.0.next_multiple_of(1000)));
    let keys = query
        .by
        .iter()
        .zip(&row.keys)
        .filter(|it| !it.0.is_of_time());
    let names: Vec<_> = keys
        .clone()
        .map(|it| it.1.as_deref().unwrap_or_default())
        .collect();
    let tags: Map<_, _> = keys
        .filter_map(|(key, value)| Some((tag(key, &query.by), json!(value.as_ref()?))))
        .collect();
    // An empty cell is FOCUS's null.
    let (payer, tags) = match tags.is_empty() {
        true => Default::default(),
        false => (inert(&names.join("/")), json_text(&Value::Object(tags))),
    };
    let issuer = inert(issuer);
    Ok(vec![
        ("BilledCost", charge.billed.clone()),
        ("BillingAccountId", issuer.clone()),
        ("BillingAccountName", issuer.clone()),
        ("BillingCurrency", bill.prices.currency.code().into()),
        ("BillingPeriodEnd", end_time(to)),
        ("BillingPeriodStart", time(from)),
        ("ChargeCategory", "Usage".into()),
        ("ChargeClass", String::new()),
        ("ChargeDescription", inert(&charge.description)),
        ("ChargeFrequency", "Usage-Based".into()),
        ("ChargePeriodEnd", end_time(end)),
        ("ChargePeriodStart", time(start)),
        ("CommitmentDiscountStatus", String::new()),
        ("ConsumedQuantity", charge.quantity.clone()),
        ("ConsumedUnit", charge.unit.into()),
        ("ContractedCost", charge.exact.clone()),
        ("ContractedUnitPrice", charge.price.clone()),
        ("EffectiveCost", charge.billed.clone()),
        ("InvoiceId", String::new()),
        ("InvoiceIssuerName", issuer.clone()),
        ("ListCost", charge.exact.clone()),
        ("ListUnitPrice", charge.price.clone()),
        ("PricingCurrency", bill.prices.currency.code().into()),
        ("PricingCurrencyContractedUnitPrice", charge.price.clone()),
        ("PricingCurrencyEffectiveCost", charge.billed.clone()),
        ("PricingCurrencyListUnitPrice", charge.price.clone()),
        ("PricingQuantity", charge.quantity.clone()),
        ("PricingUnit", charge.unit.into()),
        ("ProviderName", issuer.clone()),
        ("PublisherName", issuer),
        ("ServiceCategory", "Compute".into()),
        ("ServiceName", "GPUs".into()),
        ("ServiceSubcategory", "Other (Compute)".into()),
        ("SkuId", charge.sku.clone()),
        ("SkuMeter", charge.unit.into()),
        ("SkuPriceDetails", String::new()),
        ("SkuPriceId", format!("{} at {}", charge.sku, charge.price)),
        ("SubAccountId", payer.clone()),
        ("SubAccountName", payer),
        ("Tags", tags),
    ])
}
