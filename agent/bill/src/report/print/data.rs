//! JSON and CSV, which have the same columns.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::{Value, json};

use super::{Line, Sheet};
use crate::model::{Date, Text};
use crate::report::bill::Bill;
use crate::report::capacity::Capacity;
use crate::report::charges::Charge;
use crate::report::keys::Key;
use crate::report::money::decimal;
use crate::report::query::View;
use crate::report::rates::Rate;
use crate::text::{json_text, printable};

/// Names and values, in the order in which they are printed.
type Columns = Vec<(&'static str, Value)>;

/// It is written piece by piece, as a tree would sort the names and take many times the memory.
pub fn json(sheet: &Sheet, out: &mut dyn Write) -> Result<()> {
    let (bill, prices, is_whole) = (sheet.bill, sheet.bill.prices(), sheet.name.is_none());
    let fields = |fields: &mut dyn Iterator<Item = (String, Value)>| {
        Vec::from_iter(
            fields.map(|(name, value)| format!("{}: {}", json!(name), json_text(&value))),
        )
        .join(", ")
    };
    let object =
        |columns: Columns| fields(&mut columns.into_iter().map(|it| (it.0.to_owned(), it.1)));
    let list = |out: &mut dyn Write, items: &mut dyn Iterator<Item = String>| {
        let mut end = "";
        for item in items {
            write!(out, "{}\n  {item}", if end.is_empty() { "" } else { "," })?;
            end = "\n ";
        }
        write!(out, "{end}]")
    };
    let dates = vec![
        ("from", date(bill.period.start)),
        ("to", date(bill.period.end)),
        ("currency", json!(prices.currency.code)),
    ];
    write!(out, "{{{},\n \"rows\": [", object(dates))?;
    let names = Vec::from_iter(keys(bill).iter().map(ToString::to_string));
    let mut rows = rows(sheet, true).map(|(keys, columns)| {
        let keys = fields(
            &mut names
                .iter()
                .cloned()
                .zip(keys.into_iter().map(|it| json!(it))),
        );
        format!("{{\"keys\": {{{keys}}}, {}}}", object(columns))
    });
    list(out, &mut rows)?;
    let (sales, coverage) = (&bill.sales, bill.coverage);
    let mut parts = vec![("total", columns(sheet, &sheet.total()))];
    parts.extend(is_whole.then(|| {
        let columns = vec![
            ("observed_seconds", seconds(sales.observed.get())),
            ("unallocated_seconds", seconds(sales.unallocated.get())),
            (
                "unattributed_busy_seconds",
                seconds(sales.unowned_busy.get()),
            ),
            ("unowned_energy_joules", joules(sales.unowned_energy.get())),
            ("unallocated_cost", money(bill, bill.unallocated_cost())),
        ];
        ("capacity", columns)
    }));
    let mut of_fleet = vec![
        ("ledgers", json!(coverage.ledgers)),
        ("gpus", json!(coverage.gpus)),
        ("watched_seconds", seconds(Some(coverage.watched))),
        ("unwatched_seconds", seconds(Some(coverage.unwatched))),
    ];
    of_fleet.retain(|_| is_whole);
    parts.push((
        "coverage",
        [
            of_fleet,
            vec![("provisional", json!(coverage.is_provisional))],
        ]
        .concat(),
    ));
    parts.push(("inputs", inputs(sheet)));
    for (name, columns) in parts {
        write!(out, ",\n \"{name}\": {{{}}}", object(columns))?;
    }
    if let Some(parts) = &sheet.parts {
        write!(out, ",\n \"files\": [")?;
        list(
            out,
            &mut parts
                .iter()
                .map(|(file, part)| json_text(&json!({"name": part.name, "file": file}))),
        )?;
    }
    write!(out, ",\n \"notes\": [")?;
    let notes = bill
        .notes
        .iter()
        .chain(bill.rate_notes.iter().filter(|_| is_whole));
    list(out, &mut notes.map(|it| json_text(&json!(it))))?;
    write!(out, ",\n \"warnings\": [")?;
    let kinds = sheet
        .warning_kinds()
        .into_iter()
        .map(|it| (it, "the issuer's index has the details".to_owned()));
    let warnings = if is_whole {
        bill.warnings.clone()
    } else {
        kinds.collect()
    };
    list(
        out,
        &mut warnings
            .iter()
            .map(|(kind, message)| json_text(&json!({"kind": kind.name(), "message": message}))),
    )?;
    Ok(writeln!(out, "}}")?)
}

fn inputs(sheet: &Sheet) -> Columns {
    let (bill, query) = (sheet.bill, sheet.bill.query());
    let rate = |it: &Rate| {
        let filters = Vec::from_iter(it.conditions.filters.iter().map(ToString::to_string));
        json!({"line": it.line, "where": filters, "price": it.price.to_string(), "from": date(it.dates.start), "to": date(it.dates.end)})
    };
    let flags = query
        .prices
        .hourly
        .iter()
        .map(|it| json!({"where": it.filters(), "price": it.amount.to_string()}));
    let mut inputs = vec![
        ("version", json!(env!("CARGO_PKG_VERSION"))),
        ("timezone", json!(query.zone.iana_name())),
        ("bill", json!(format!("{:?}", query.basis).to_lowercase())),
        (
            "unallocated",
            json!(if query.spreads { "spread" } else { "show" }),
        ),
        ("digest", json!(format!("{:032x}", bill.digest))),
    ];
    // The rates and the filters can name other payers. A part's own rates are in its charges.
    if sheet.name.is_none() {
        inputs.extend([
            (
                "filters",
                query
                    .conditions
                    .filters
                    .iter()
                    .map(ToString::to_string)
                    .collect(),
            ),
            (
                "rates",
                query.prices.rates.iter().map(rate).chain(flags).collect(),
            ),
            (
                "price_kwh",
                json!(query.prices.kwh.as_ref().map(ToString::to_string)),
            ),
            ("sources", json!(bill.sources)),
        ]);
    }
    inputs
}

pub fn csv(sheet: &Sheet, out: &mut dyn Write) -> Result<()> {
    let bill = sheet.bill;
    let header = match bill.query().view {
        View::Capacity => capacity_columns(bill, &Capacity::default()),
        _ => columns(
            sheet,
            &Line {
                keys: vec![None],
                ..Line::default()
            },
        ),
    };
    let has_charges = !bill.prices().rates.is_empty() && bill.query().view == View::Cost;
    let names = header
        .into_iter()
        .map(|it| it.0)
        .chain(has_charges.then_some("charges"))
        .map(str::to_owned);
    let header = Vec::from_iter(keys(bill).iter().map(ToString::to_string).chain(names));
    let text = |(name, value): (&str, Value)| match value {
        Value::String(text) => text,
        Value::Null => String::new(),
        Value::Array(charges) if name == "charges" => {
            let words = |it: &Value| {
                format!(
                    "{} {} at {} = {}",
                    it["quantity"], it["unit"], it["rate"], it["cost"]
                )
                .replace('"', "")
            };
            Vec::from_iter(charges.iter().map(words)).join("; ")
        }
        Value::Array(names) => {
            inert(&Vec::from_iter(names.iter().filter_map(Value::as_str)).join("; "))
        }
        number => number.to_string(),
    };
    let rows = rows(sheet, has_charges).map(|(keys, columns)| {
        let keys = keys
            .into_iter()
            .map(|it| inert(it.as_deref().unwrap_or_default()));
        Vec::from_iter(keys.chain(columns.into_iter().map(text)))
    });
    write_csv(out, [header].into_iter().chain(rows).map(Ok))
}

pub fn write_csv(
    out: &mut dyn Write,
    rows: impl Iterator<Item = Result<Vec<String>>>,
) -> Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    for row in rows {
        csv.write_record(row?)
            .map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            })?;
    }
    Ok(csv.flush()?)
}

/// A name that neither a spreadsheet nor a terminal will obey.
pub fn inert(name: &str) -> String {
    let name = printable(name);
    let is_formula = name.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{name}", if is_formula { "'" } else { "" })
}

fn keys(bill: &Bill) -> &[Key] {
    if bill.query().view == View::Capacity {
        &[Key::Model]
    } else {
        &bill.query().by
    }
}

fn rows<'a>(
    sheet: &'a Sheet,
    has_charges: bool,
) -> Box<dyn Iterator<Item = (Vec<Option<Text>>, Columns)> + 'a> {
    let bill = sheet.bill;
    if bill.query().view == View::Capacity {
        let row = |it: Capacity| (vec![it.model.map(Text::from)], capacity_columns(bill, &it));
        return Box::new(bill.capacities().into_iter().map(row));
    }
    Box::new(sheet.shown().iter().map(move |row| {
        let line = sheet.line(row);
        let mut columns = columns(sheet, &line);
        if has_charges {
            let charges = bill.charges([*row].into_iter()).lines;
            columns.push((
                "charges",
                charges.iter().map(|it| charge(bill, it)).collect(),
            ));
        }
        (line.keys, columns)
    }))
}

fn charge(bill: &Bill, charge: &Charge) -> Value {
    json!({
        "description": charge.description(),
        "model": charge.model,
        "line": charge.rate.map(|it| it.line),
        "quantity": decimal(charge.quantity, 9).parse::<f64>().ok(),
        "unit": charge.unit,
        "rate": charge.price.to_string(),
        "cost": bill.prices().money(charge.cost),
    })
}

fn columns(sheet: &Sheet, line: &Line) -> Columns {
    let (bill, sums) = (sheet.bill, &line.sums);
    // The total has no keys, and no one device.
    let (is_waste, is_row) = (bill.query().view == View::Waste, !line.keys.is_empty());
    let has_budget = is_row && sheet.has_budgets();
    let all = [
        (true, "held_seconds", seconds(Some(sums.held))),
        (true, "busy_seconds", seconds(sums.busy.get())),
        (true, "idle_seconds", seconds(Some(sums.idle))),
        (true, "unmeasured_seconds", seconds(Some(sums.unmeasured))),
        (true, "energy_joules", joules(sums.energy.get())),
        (true, "cost", money(bill, line.cost)),
        (is_waste, "idle_cost", money(bill, line.idle_cost)),
        (
            is_waste && is_row,
            "memory_peak_bytes",
            json!(line.peak.map(|it| it.0)),
        ),
        (
            is_waste && is_row,
            "device_memory_bytes",
            json!(line.peak.and_then(|it| it.1)),
        ),
        (
            is_waste && is_row,
            "fitting_share",
            json!(line.fitting_share),
        ),
        (
            is_waste,
            "idle_memory_byte_seconds",
            json!(sums.idle_memory as f64),
        ),
        (true, "billed_seconds", seconds(Some(sums.billed))),
        (is_waste && is_row, "advice", json!(line.advice)),
        (is_waste, "saving", money(bill, line.saving)),
        (is_waste && is_row, "worked_by", json!(line.worked_by)),
        (
            bill.query().spreads,
            "shared_cost",
            money(bill, Some(line.shared_cost)),
        ),
        (
            has_budget,
            "budget",
            money(bill, line.budget.and_then(|it| it.budget)),
        ),
        (
            has_budget,
            "forecast",
            money(bill, line.budget.and_then(|it| it.forecast)),
        ),
    ];
    all.into_iter()
        .filter(|it| it.0)
        .map(|it| (it.1, it.2))
        .collect()
}

fn capacity_columns(bill: &Bill, capacity: &Capacity) -> Columns {
    let Capacity { average, peak, .. } = capacity;
    let gpus = |count: f64| json!((count * 1e6).round() / 1e6);
    vec![
        ("gpus", gpus(average.present)),
        ("held_gpus", gpus(average.held)),
        ("busy_gpus", gpus(average.busy)),
        ("peak_gpus", gpus(peak.present)),
        ("peak_held_gpus", gpus(peak.held)),
        ("peak_busy_gpus", gpus(peak.busy)),
        ("unbilled_seconds", seconds(Some(capacity.unpaid))),
        ("unallocated_cost", money(bill, capacity.unpaid_cost)),
    ]
}

fn date(date: Option<Date>) -> Value {
    json!(date.map(|it| it.to_string()))
}

fn money(bill: &Bill, coins: Option<u128>) -> Value {
    json!(coins.map(|it| bill.prices().money(it)))
}

fn seconds(nanoseconds: Option<u128>) -> Value {
    json!(nanoseconds.map(|it| it as f64 / 1e9))
}

fn joules(millijoules: Option<u128>) -> Value {
    json!(millijoules.map(|it| it as f64 / 1e3))
}
