//! A file of records, from its bytes to the bill in each format.

use std::sync::LazyLock;

use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use gpuledger_bill::report::print::Sheet;
use gpuledger_bill::report::read::{Intake, lines};
use gpuledger_bill::report::{Format, Key, Prices, Query, View, currency};

static SOUND: LazyLock<Vec<Map<String, Value>>> = LazyLock::new(|| {
    let lines = include_str!("../../fixtures/ledger_1.jsonl").lines();
    lines.map(|it| serde_json::from_str(it).unwrap()).collect()
});

/// The bytes are first a whole file. Then each of their lines changes a sound record: two bytes
/// pick the record and its field, and the rest is the new value.
pub fn records(bytes: &[u8]) {
    bill(bytes);
    let mut records = SOUND.clone();
    for line in bytes.split(|&byte| byte == b'\n') {
        let [record, field, value @ ..] = line else {
            continue;
        };
        let record = &mut records[usize::from(*record) % SOUND.len()];
        let field = usize::from(*field) % record.len();
        *record.values_mut().nth(field).unwrap() = String::from_utf8_lossy(value).into();
    }
    let lines = records
        .into_iter()
        .map(|it| format!("{}\n", Value::from(it)));
    bill(lines.collect::<String>().as_bytes());
}

fn bill(file: &[u8]) {
    let (hourly, kwh) = ("2.50".parse().unwrap(), "0.25".parse().unwrap());
    let is_of_waste = file.len() % 2 == 1;
    let intake = Intake::new(Query {
        zone: TimeZone::fixed(jiff::tz::offset(14)),
        prices: Prices::new(vec![hourly], Some(kwh), currency("USD").unwrap()).unwrap(),
        view: if is_of_waste { View::Waste } else { View::Cost },
        advises: true,
        ..Query::all(vec![Key::Workload, Key::Day])
    });
    lines::read(file, "a file", &intake).unwrap();
    let bill = intake.bill().unwrap();
    let print = |format| {
        let mut text = Vec::new();
        Sheet::of(&bill, "an issuer")
            .print(format, &mut text)
            .unwrap();
        String::from_utf8(text).unwrap()
    };
    let json: Value = serde_json::from_str(&print(Format::Json)).unwrap();
    assert_eq!(json["rows"].as_array().unwrap().len(), bill.rows.len());
    let csv = print(Format::Csv);
    let rows = csv::Reader::from_reader(csv.as_bytes()).into_records();
    assert_eq!(rows.map(Result::unwrap).count(), bill.rows.len());
    for text in [Format::Table, Format::Csv, Format::Focus, Format::Html].map(print) {
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
    }
}
