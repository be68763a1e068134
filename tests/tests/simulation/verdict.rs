//! Compares the real report with the truth.

use std::collections::BTreeMap;

use gpuledger_bill::report::read::{self, Intake};
use gpuledger_bill::report::{Bill, Key, Prices, Query, currency, print};
use serde_json::Value;

use crate::life::Life;
use crate::plan::SECOND;
use crate::sources::payer_name;
use crate::truth::Due;

/// A sample is never cut, so about one falls on the wrong side of each start, end or hour.
const SAMPLE: f64 = 1.1;

pub fn bill(query: Query, read: impl FnOnce(&Intake)) -> Value {
    let intake = Intake::new(query.clone());
    read(&intake);
    let prices = Prices::new(Vec::new(), None, currency("USD").unwrap()).unwrap();
    let bill = Bill::new(intake.take(), query, prices, false).unwrap();
    serde_json::from_str(&print::json(&bill)).unwrap()
}

pub fn judge_node(life: &Life) {
    let of_ledger = |keys| {
        bill(Query::all(keys), |it| {
            assert!(read::path(life.folder.path(), it).unwrap())
        })
    };
    let stored = of_ledger(vec![Key::Group, Key::Job, Key::Model]);
    let lines = life.collector.lines();
    let sent = bill(Query::all(vec![Key::Group, Key::Job, Key::Model]), |it| {
        drop(read::lines::read(lines.as_bytes(), "file", it).unwrap())
    });
    assert_eq!(
        stored, sent,
        "the collector's bill differs from the ledger's"
    );
    assert_eq!(stored["warnings"], Value::Array(Vec::new()));

    let mut by_gpu = BTreeMap::<String, f64>::new();
    for row in stored["rows"].as_array().unwrap() {
        *by_gpu.entry(row["keys"]["model"].to_string()).or_default() +=
            row["billed_seconds"].as_f64().unwrap();
    }
    let lifetime = ((life.plan.span.end - life.plan.span.start) / SECOND) as f64;
    assert!(
        by_gpu.values().all(|it| *it <= lifetime + SAMPLE),
        "a GPU is sold for more than its time: {by_gpu:?}"
    );
    let mut dues = life.truth.dues();
    if life.plan.sets_clock_back() {
        // The dates of a downtime can then be too short for all that was held in it.
        dues.values_mut()
            .for_each(|it| it.billed.start = (it.least.measured).min(it.billed.start));
    }
    judge_payers(&stored, dues);
}

/// The bill's keys must include `group` and `job`.
pub fn judge_payers(bill: &Value, dues: BTreeMap<u32, Due>) {
    let mut rows = BTreeMap::<String, Vec<&Value>>::new();
    for row in bill["rows"].as_array().unwrap() {
        // A job that came and went unseen has no account, as only the prolog's file names that.
        let job = row["keys"]["job"]
            .as_str()
            .map(|it| payer_name(it.parse().unwrap()));
        let group = row["keys"]["group"].as_str().unwrap_or("nobody");
        rows.entry(job.unwrap_or(group.into()))
            .or_default()
            .push(row);
    }
    for (payer, due) in dues {
        let Due {
            least,
            most,
            billed,
            hours,
        } = &due;
        let Some(own) = rows.remove(&*payer_name(payer)) else {
            assert!(
                billed.start <= SAMPLE,
                "payer {payer} is not in the bill: {due:?}"
            );
            continue;
        };
        let check = |what: &str, actual: f64, least: f64, most: f64, slack: f64| {
            assert!(
                (least - slack..=most + slack).contains(&actual),
                "payer {payer} has {actual} s {what}, and not {least} to {most}\n{own:?}\n{due:?}"
            );
        };
        let seconds = |field: &str| {
            own.iter()
                .map(|it| it[field].as_f64().unwrap())
                .sum::<f64>()
        };
        let (held, measured) = (
            seconds("held_seconds"),
            seconds("held_seconds") - seconds("unmeasured_seconds"),
        );
        check("held", held, least.held, most.held, SAMPLE);
        check(
            "measured",
            measured,
            least.measured,
            most.measured,
            3.0 * SAMPLE,
        );
        check(
            "billed",
            seconds("billed_seconds"),
            billed.start,
            billed.end,
            SAMPLE * f64::from(2 + hours),
        );
        match own
            .iter()
            .filter_map(|it| it["busy_seconds"].as_f64())
            .reduce(|sum, more| sum + more)
        {
            Some(busy) => check("busy", busy, least.busy, most.busy, 0.001),
            None => assert_eq!(least.busy, 0.0, "payer {payer} has no busy time"),
        }
    }
    assert!(rows.is_empty(), "these were never there: {rows:?}");
}
