//! JSON and CSV, which have the same columns.

use anyhow::Result;
use serde_json::{Value, json};

use crate::report::bill::{Bill, Row};
use crate::text::{json_text, printable};

pub fn json(bill: &Bill) -> String {
    // Written piece by piece, as a tree would sort the names and take many times the memory.
    let object = |fields: &mut dyn Iterator<Item = (String, String)>| {
        let fields: Vec<_> = fields
            .map(|(name, value)| format!("{}: {value}", json_text(&json!(name))))
            .collect();
        format!("{{{}}}", fields.join(", "))
    };
    let field = |(name, value): (&str, Value)| (name.to_owned(), json_text(&value));
    let list = |items: Vec<String>| match items.is_empty() {
        true => "[]".to_owned(),
        false => format!("[\n  {}\n ]", items.join(",\n  ")),
    };
    let rows = bill.rows.iter().map(|row| {
        let keys = bill.query.by.iter().zip(&row.keys);
        let keys = object(&mut keys.map(|(key, value)| field((&key.to_string(), json!(value)))));
        let figures = columns(bill, row).into_iter().map(field);
        object(&mut [("keys".into(), keys)].into_iter().chain(figures))
    });
    let warnings = bill.warnings.iter();
    let warnings = warnings
        .map(|(kind, message)| json_text(&json!({"kind": kind.name(), "message": message})));
    let capacity = [
        ("observed_seconds", seconds(bill.capacity.observed)),
        ("unallocated_seconds", seconds(bill.capacity.unallocated)),
        ("unattributed_busy_seconds", seconds(bill.capacity.busy)),
        ("unowned_energy_joules", joules(bill.capacity.energy)),
    ];
    let filters = Vec::from_iter(bill.query.filters.iter().map(ToString::to_string));
    let [from, to] =
        [bill.period.start, bill.period.end].map(|it| json!(it.map(|it| it.to_string())));
    format!(
        "{{\"from\": {from}, \"to\": {to}, \"currency\": \"{}\",\n \"rows\": {},\n \"total\": {},\n \"capacity\": {},\n \"inputs\": {},\n \"warnings\": {}}}\n",
        bill.prices.currency.code(),
        list(rows.collect()),
        object(&mut columns(bill, &bill.total).into_iter().map(field)),
        object(&mut capacity.into_iter().map(field)),
        json_text(&json!({"filters": filters})),
        list(warnings.collect()),
    )
}

pub fn csv(bill: &Bill) -> Result<String> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    let any_row = Row {
        keys: vec![None],
        ..Row::default()
    };
    let names = columns(bill, &any_row)
        .into_iter()
        .map(|it| it.0.to_owned());
    csv.write_record(bill.query.by.iter().map(ToString::to_string).chain(names))?;
    for row in &bill.rows {
        let keys = row
            .keys
            .iter()
            .map(|it| inert(it.as_deref().unwrap_or_default()));
        let figures = columns(bill, row)
            .into_iter()
            .map(|(_, value)| match value {
                Value::String(text) => text,
                Value::Null => String::new(),
                number => number.to_string(),
            });
        csv.write_record(keys.chain(figures))?;
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}

/// A name that neither a spreadsheet nor a terminal will obey.
pub fn inert(name: &str) -> String {
    let name = printable(name);
    let is_formula = name.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{name}", if is_formula { "'" } else { "" })
}

fn columns(bill: &Bill, row: &Row) -> Vec<(&'static str, Value)> {
    let (sums, money) = (&row.sums, |coins: Option<u128>| {
        json!(coins.map(|it| bill.money(it)))
    });
    let mut columns = vec![
        ("held_seconds", seconds(Some(sums.held))),
        ("busy_seconds", seconds(sums.busy)),
        ("idle_seconds", seconds(Some(sums.idle))),
        ("unmeasured_seconds", seconds(Some(sums.unmeasured))),
        ("energy_joules", joules(sums.energy)),
        ("cost", money(row.cost)),
    ];
    if bill.is_of_waste {
        columns.push(("idle_cost", money(row.idle_cost)));
    }
    // The total has no keys, and no one device.
    if bill.is_of_waste && !row.keys.is_empty() {
        columns.extend([
            ("memory_peak_bytes", json!(sums.peak.map(|it| it.used))),
            (
                "device_memory_bytes",
                json!(sums.peak.and_then(|it| it.device)),
            ),
            ("fitting_share", json!(sums.fitting_share())),
        ]);
    }
    if bill.is_of_waste {
        columns.push(("idle_memory_byte_seconds", json!(sums.idle_memory as f64)));
    }
    columns.push(("billed_seconds", seconds(Some(sums.billed))));
    columns
}

fn seconds(nanoseconds: Option<u128>) -> Value {
    json!(nanoseconds.map(|it| it as f64 / 1e9))
}

fn joules(millijoules: Option<u128>) -> Value {
    json!(millijoules.map(|it| it as f64 / 1e3))
}
