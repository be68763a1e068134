//! The FinOps Foundation's FOCUS 1.2, as CSV.

use std::io::Write;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::Sheet;
use super::data::{inert, write_csv};
use crate::model::Date;
use crate::report::bill::{Bill, Row};
use crate::report::keys::Key;
use crate::report::money::decimal;
use crate::text::json_text;

/// Of quantities, and of the costs that are not rounded to a coin.
const DECIMALS: usize = 9;

/// The cells in which the charges of one row differ.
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

pub fn write(sheet: &Sheet, out: &mut dyn Write) -> Result<()> {
    let header = cells(sheet, None, &Charge::default())
        .into_iter()
        .map(|it| it.0.to_owned());
    let rows = sheet
        .rows
        .iter()
        .flat_map(|row| match charges(sheet.bill, row) {
            Ok(charges) => Vec::from_iter(charges.iter().map(|it| {
                Ok(cells(sheet, Some(row), it)
                    .into_iter()
                    .map(|it| it.1)
                    .collect())
            })),
            Err(error) => vec![Err(error)],
        });
    write_csv(out, [Ok(header.collect())].into_iter().chain(rows))
}

fn charges(bill: &Bill, row: &Row) -> Result<Vec<Charge>> {
    let (all, prices, mut charges) = (bill.charges([row].into_iter()), bill.prices(), Vec::new());
    for line in all.lines {
        charges.push(Charge {
            description: line.description(),
            sku: inert(line.model.unwrap_or("energy")),
            unit: line.unit,
            quantity: decimal(line.quantity, DECIMALS),
            price: line.price.to_string(),
            exact: decimal(line.exact.rounded(DECIMALS)?, DECIMALS),
            billed: prices.money(line.cost),
        });
    }
    // Its unit is the currency's own, so that its price is the same in every row.
    charges.extend((all.shared > 0).then(|| Charge {
        description: "A part of the capacity that nobody paid for".into(),
        sku: "unallocated".into(),
        unit: "Units",
        quantity: decimal(
            all.shared * 10u128.pow((DECIMALS - prices.decimals()) as u32),
            DECIMALS,
        ),
        price: "1.00".into(),
        exact: prices.money(all.shared),
        billed: prices.money(all.shared),
    }));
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

fn cells(sheet: &Sheet, row: Option<&Row>, charge: &Charge) -> Vec<(&'static str, String)> {
    let (bill, query, issuer) = (sheet.bill, sheet.bill.query(), sheet.issuer);
    let (from, to) = (
        bill.period.start.unwrap_or_default(),
        bill.period.end.unwrap_or_default(),
    );
    let cell = row.map(|it| bill.cells(it)[0]);
    let length = Key::finest(query.by.iter()).zip(cell);
    let span = length.map_or(from..to, |(length, cell)| {
        length.span(bill.cell(cell).time, &query.zone)
    });
    let (start, end) = (span.start.max(from), span.end.min(to));
    let values = cell.map(|it| bill.keys(it)).unwrap_or_default();
    // FOCUS has whole seconds.
    let time = |date: Date| Timestamp::from(date).strftime("%FT%TZ").to_string();
    let end_time = |date: Date| time(Date(date.0.next_multiple_of(1000)));
    let keys = query.by.iter().zip(&values).filter(|it| !it.0.is_of_time());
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
    vec![
        ("BilledCost", charge.billed.clone()),
        ("BillingAccountId", issuer.clone()),
        ("BillingAccountName", issuer.clone()),
        ("BillingCurrency", bill.prices().currency.code.clone()),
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
        ("PricingCurrency", bill.prices().currency.code.clone()),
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
    ]
}
