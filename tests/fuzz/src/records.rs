//! A file of records, from its bytes to the bill in each format.

use std::sync::LazyLock;

use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use gpuledger_bill::report::read::{Intake, lines};
use gpuledger_bill::report::{Bill, Key, Prices, Query, currency, print};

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
    let query = Query {
        zone: TimeZone::fixed(jiff::tz::offset(14)),
        ..Query::all(vec![Key::Workload, Key::Day])
    };
    let intake = Intake::new(query.clone());
    lines::read(file, "a file", &intake).unwrap();
    let (hourly, kwh) = ("2.50".parse().unwrap(), "0.25".parse().unwrap());
    let prices = Prices::new(vec![hourly], Some(kwh), currency("USD").unwrap()).unwrap();
    let is_of_waste = file.len() % 2 == 1;
    let bill = Bill::new(intake.take(), query, prices, is_of_waste).unwrap();

    let json: Value = serde_json::from_str(&print::json(&bill)).unwrap();
    assert_eq!(json["rows"].as_array().unwrap().len(), bill.rows.len());
    let csv = print::csv(&bill).unwrap();
    let rows = csv::Reader::from_reader(csv.as_bytes()).into_records();
    assert_eq!(rows.map(Result::unwrap).count(), bill.rows.len());
    let focus = print::focus(&bill, "an issuer").unwrap_or_default();
    for text in [print::table(&bill), csv, focus] {
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
    }
}
