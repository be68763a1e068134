//! A bill is whole, or says how much it lacks.

use gpuledger_tests::{Record, Row};
use serde_json::{Value, json};

use super::clickhouse::ClickHouse;
use super::command::Desk;
use super::usage::*;

const BRIDGED: &str = "gpu.workload.bridged.time";
const OWNERS_AT_STOP: &str = "gpu.run.stop.owners";

/// A GPU's own record of an hour of November, such as `01T05`.
fn watch(hour: &str, marks: Value) -> Row {
    device(0.0)
        .at(&format!("2026-11-{hour}:00:00Z"))
        .with(json!({"gpu.record.interval": 3600}))
        .with(marks)
}

fn drained() -> Value {
    json!({OWNERS_AT_STOP: 0})
}

#[test]
#[rustfmt::skip]
fn each_lack_is_a_warning_with_its_amount_and_a_healthy_node_has_none() {
    let rebooted = json!({"gpu.run.start.uptime": 60, OWNERS_AT_STOP: 0});
    let downtime = pod("ml", "a", 3600.0, 0.0).with(json!({BUSY: null, UNMEASURED: 3600, BRIDGED: 3600})).at("2026-11-01T01:00:00Z");
    let last = || watch("01T00", drained());
    let cases = [
        ("drained", vec![last()], ""),
        ("switched off", vec![last(), watch("28T00", rebooted.clone())], ""),
        ("bridged", vec![watch("01T00", json!({OWNERS_AT_STOP: 1})), downtime, watch("01T02", drained())], ""),
        ("a slow boot", vec![last(), watch("01T05", json!({"gpu.run.start.uptime": 600, OWNERS_AT_STOP: 0}))], ""),
        ("years of downtime", vec![last(), pod("ml", "a", 8e9, 0.0).with(json!({BRIDGED: 8e9}))], "damaged: a record of ml"),
        ("an earlier release", vec![device(0.0)], ""),
        ("killed", vec![watch("30T20", json!({}))], "unclosed: node1 was last heard at 2026-11-30T21:00:00Z, when its GPUs may have been in use: up to 3.0 GPU-hours"),
        ("stopped under load", vec![watch("30T20", json!({OWNERS_AT_STOP: 2}))], "unclosed: node1"),
        ("a hole", vec![last(), watch("28T01", drained())], "unwatched: no agent watched node1 from 2026-11-01T01:00:00Z to 2026-11-28T01:00:00Z: up to 648.0 GPU-hours"),
        ("a crash, and a boot days later", vec![watch("01T00", json!({})), watch("03T01", rebooted)], "unwatched: no agent watched node1 from 2026-11-01T01:00:00Z to 2026-11-03T01:00:00Z: up to 48.0"),
        ("another month", vec![last().at("2026-10-01T00:00:00Z")], "unwatched: no source has any record of this period"),
        ("too much time", vec![last(), pod("ml", "a", 8e9, 0.0)], "damaged: a record of ml on node1 from 2026-11-01T00:00:00Z has 8000000000 s of held time in 3600 s, and is not billed"),
        ("backwards", vec![last(), pod("ml", "a", 1.0, 0.0).with(json!({START: "2026-11-01T02:00:00Z"}))], "damaged: a record of ml on node1 from 2026-11-01T02:00:00Z ends before it starts"),
        ("nobody's work", vec![last(), owner("unattributed").with(json!({BUSY: 200}))], "unattributed: GPU-1 on node1 worked for no known owner for 200 GPU-seconds"),
        ("an unknown GPU", vec![last().with(json!({"gpu.device.unresolved.time": 600}))], "unattributed: an allocation on node1 named no known GPU for 600 s"),
    ];
    let clickhouse = ClickHouse::start();
    for (name, records, warning) in cases {
        let records = ledger(1, records);
        let (desk, flags) = (Desk::with(&records), "--month 2026-11 --price 1");
        let bill = match warning.split_once(':') {
            None => desk.bill(&format!("log {flags}")),
            Some((kind, _)) => {
                let (bill, warnings) = desk.warned(&format!("log {flags}"));
                assert!(warnings.len() == 1 && warnings[0].starts_with(warning), "{name}: {warnings:?}");
                assert_eq!(desk.bill(&format!("log {flags} --accept gap,{kind}")), bill);
                assert_eq!(bill["total"]["cost"], "0.00", "{name}");
                bill
            }
        };
        if name == "a hole" {
            assert_eq!(bill["coverage"], json!({"ledgers": 1, "gpus": 1, "watched_seconds": 7200.0, "unwatched_seconds": 648.0 * 3600.0, "provisional": false}));
        }
        if let Some(clickhouse) = &clickhouse {
            clickhouse.fill(&records);
            assert_eq!(clickhouse.run(&desk, &format!("{flags} -o json")).json(), bill, "{name}");
        }
    }
}

#[test]
fn one_pods_missing_downtime_is_a_gap_in_each_month_that_it_ran_through() {
    let start = Record::millis("2026-10-31T21:00:00Z");
    let hour = |name, it| pod("ml", name, 1800.0, 0.0).at(&Record::rfc3339(start + it * HOUR_MS));
    let bridged = |name| {
        (1..5).map(move |it| {
            hour(name, it).with(json!({BUSY: null, UNMEASURED: 1800, BRIDGED: 1800}))
        })
    };
    let mut records = ledger(
        1,
        [hour("a", 0), hour("b", 0)]
            .into_iter()
            .chain(bridged("a"))
            .chain(bridged("b"))
            .chain([hour("a", 5), hour("b", 5)]),
    );
    records.drain(6..10);
    for month in ["2026-10", "2026-11"] {
        let warnings = Desk::with(&records)
            .warned(&format!("log --month {month}"))
            .1;
        assert!(
            warnings[0].starts_with("gap: node1 lacks records 7 to 10"),
            "{warnings:?}"
        );
    }
}

#[test]
fn records_that_share_a_number_all_count_and_an_accounts_time_counts_once() {
    let half = json!({END: "2026-11-01T00:30:00Z"});
    let original = ledger(1, [pod("a", "a", 1800.0, 0.0), pod("b", "b", 900.0, 0.0)]);
    let restored = ledger(
        1,
        [
            pod("a", "a", 900.0, 0.0).with(half),
            pod("c", "c", 600.0, 0.0),
        ],
    );
    let (bill, warnings) = Desk::with(&[restored, original].concat()).warned("log");
    assert!(
        warnings.len() == 1 && warnings[0].starts_with("conflict"),
        "{warnings:?}"
    );
    assert_eq!(bill["total"]["held_seconds"], 3300.0);
}

#[test]
fn a_node_that_is_renamed_lacks_only_its_restart() {
    let renamed =
        watch("01T01", drained()).with(json!({"hw.id": "GPU-1", START: "2026-11-01T01:00:20Z"}));
    let records = [
        ledger(1, [watch("01T00", json!({OWNERS_AT_STOP: 1}))]),
        ledger(2, [renamed]),
    ]
    .concat();
    assert_eq!(
        Desk::with(&records).bill("log --month 2026-11")["coverage"]["unwatched_seconds"],
        20.0
    );
}
