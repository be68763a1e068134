//! Compares the real report with the truth.

use std::collections::BTreeMap;

use gpuledger_bill::model::Date;
use gpuledger_bill::report::print::Sheet;
use gpuledger_bill::report::read::{self, Intake};
use gpuledger_bill::report::{Format, Key, Query};
use serde_json::Value;

use crate::life::Life;
use crate::plan::{Event, Fault, SECOND};
use crate::sources::payer_name;
use crate::truth::Due;
use crate::world::GPUS;

/// A sample is never cut, so about one falls on the wrong side of each start, end or hour.
const SAMPLE: f64 = 1.1;

pub fn bill(query: Query, read: impl FnOnce(&Intake)) -> Value {
    let (intake, mut json) = (Intake::new(query), Vec::new());
    read(&intake);
    Sheet::of(&intake.bill().unwrap(), "")
        .print(Format::Json, &mut json)
        .unwrap();
    serde_json::from_slice(&json).unwrap()
}

pub fn judge_node(life: &Life) {
    let query = || Query {
        now: Date(life.world.date()),
        ..Query::all(vec![Key::Group, Key::Job, Key::Model])
    };
    let stored = bill(query(), |it| {
        assert!(read::path(life.folder.path(), it).unwrap())
    });
    let lines = life.collector.lines();
    let sent = bill(query(), |it| {
        drop(read::lines::read(lines.as_bytes(), "file", it).unwrap())
    });
    assert_eq!(
        stored, sent,
        "the collector's bill differs from the ledger's"
    );
    judge_coverage(life, &stored);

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
    if life.plan.repeats_hours() {
        // An hour that comes twice has no room for a downtime, and all who share the GPU then share the shortfall.
        let bridged: f64 = dues
            .values()
            .map(|it| it.least.held - it.least.measured)
            .sum();
        dues.values_mut().for_each(|it| it.billed.start -= bridged);
    }
    judge_payers(&stored, dues);
}

/// Only a time without an agent is unwatched, and no time is missing from both.
fn judge_coverage(life: &Life, bill: &Value) {
    let had = |faults: &[Fault]| {
        life.plan
            .events
            .iter()
            .any(|it| matches!(it.1, Event::Begin(fault) if faults.contains(&fault)))
    };
    let was_down = had(&[Fault::Crashed, Fault::Stopped, Fault::PowerCut]);
    for warning in bill["warnings"].as_array().unwrap() {
        assert!(
            warning["kind"] == "unwatched" && (was_down || life.plan.sets_clock_back()),
            "{warning}"
        );
    }
    if !life.plan.steps_clock && !had(&[Fault::PowerCut]) {
        let seconds = |name: &str| bill["coverage"][name].as_f64().unwrap();
        let all = (GPUS as u64 * (life.plan.span.end - life.plan.span.start) / SECOND) as f64;
        let known = seconds("watched_seconds") + seconds("unwatched_seconds");
        assert!(
            (known - all).abs() <= 2.0 * SAMPLE,
            "{} of {all} s",
            bill["coverage"]
        );
    }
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
