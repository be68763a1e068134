//! Each second of a GPU is sold once. The expected values are worked out by hand.

use gpuledger_tests::Row;
use serde_json::{Value, json};

use super::clickhouse::ClickHouse;
use super::command::{Desk, column};
use super::usage::*;

const BRIDGED: &str = "gpu.workload.bridged.time";
const HOUR: f64 = 3600.0;

/// A pod that holds so much of the GPU for the hour, and is so busy.
fn tenant(name: &str, held: f64, busy: f64) -> Row {
    pod(name, name, held * HOUR, busy * HOUR)
}

fn user(name: &str) -> Row {
    owner("host").with(json!({"user.id": "1000", "user.name": name, HELD: 0, BUSY: 0}))
}

fn container(name: &str) -> Value {
    json!({"k8s.container.name": name})
}

fn memory(fraction: f64) -> Value {
    json!({MEMORY_TIME: (fraction * HOUR) as u64 * 80 * GIB, MEMORY_LIMIT: 80 * GIB})
}

fn mig(id: u32) -> Value {
    json!({"hw.id": format!("MIG-{id}"), "hw.parent": "GPU-1", "gpu.mig.profile": "1g.10gb"})
}

fn minutes(from: u32, to: u32) -> Value {
    let time = |minute| format!("2026-11-01T00:{minute:02}:00Z");
    json!({START: time(from), END: time(to)})
}

/// A name, the records of one GPU, each group's GPU-hours in the bill's order, and the idle hours.
type Case = (&'static str, Vec<Row>, &'static [(&'static str, f64)], f64);

#[rustfmt::skip]
fn cases() -> Vec<Case> {
    let reservation = || tenant("kai", 1.0, 0.0).with(json!({"gpu.allocation.reservation": "true"}));
    let job = |held: f64, busy: f64| owner("slurm").with(json!({"slurm.job.id": "7", "slurm.account": "chem", HELD: held * HOUR, BUSY: busy * HOUR}));
    vec![
        ("a sidecar", vec![tenant("a", 1.0, 0.0), tenant("a", 0.0, 0.9).with(container("sidecar"))], &[("a", 1.0)], 0.1),
        ("a shared claim", vec![tenant("a", 0.5, 1.0), tenant("a", 0.5, 0.0).with(container("second"))], &[("a", 1.0)], 0.0),
        ("four quarters", vec![tenant("a", 0.25, 1.0), tenant("b", 0.25, 0.0), tenant("c", 0.25, 0.0), tenant("d", 0.25, 0.0)],
            &[("a", 4.0 / 7.0), ("b", 1.0 / 7.0), ("c", 1.0 / 7.0), ("d", 1.0 / 7.0)], 0.75),
        ("a guest", vec![tenant("a", 1.0, 0.0), tenant("b", 0.0, 0.5)], &[("a", 2.0 / 3.0), ("b", 1.0 / 3.0)], 1.0),
        ("a burst", vec![tenant("a", 0.25, 0.6)], &[("a", 0.6)], 0.0),
        ("memory", vec![user("ada").with(memory(0.75))], &[("ada", 0.75)], 0.0),
        ("the encoder", vec![tenant("a", 0.25, 0.1).with(json!({ENCODER: 0.5 * HOUR}))], &[("a", 0.5)], 0.0),
        ("a cgroup named like a job", vec![tenant("a", 0.1, 0.0), tenant("a", 0.0, 1.0).with(json!({"slurm.job.id": "1"}))], &[("a", 1.0)], 0.0),
        ("a job's two accounts", vec![job(1.0, 0.0), job(0.0, 0.5).with(json!({"user.id": "2001"}))], &[("chem", 1.0)], 0.5),
        ("a pod's name used twice", vec![tenant("a", 0.25, 0.0).with(json!({"k8s.pod.uid": "1"})), tenant("a", 0.0, 0.25).with(json!({"k8s.pod.uid": "2"}))], &[("a", 0.5)], 0.25),
        ("two users of one slot", vec![user("ada").with(json!({"batch.job.id": "slot1", BUSY: 1800})), user("bo").with(json!({"batch.job.id": "slot1", "user.id": "1001"})).with(memory(0.5))], &[("ada", 0.5), ("bo", 0.5)], 0.0),
        ("two holders in a downtime", ["a", "b"].map(|it| tenant(it, 1.0, 0.0).with(json!({UNMEASURED: HOUR, BRIDGED: HOUR}))).into(), &[("a", 0.5), ("b", 0.5)], 0.0),
        ("a downtime beyond its dates", vec![tenant("a", 2.0, 0.0).with(json!({UNMEASURED: 2.0 * HOUR, BRIDGED: 2.0 * HOUR}))], &[("a", 2.0)], 0.0),
        ("a reservation", vec![reservation(), tenant("a", 0.25, 0.6)], &[("a", 0.6), ("kai", 0.4)], 1.0),
        ("an old reservation", vec![tenant("runai-reservation", 1.0, 0.0), tenant("a", 0.75, 0.0)], &[("a", 0.75), ("runai-reservation", 0.25)], 1.75),
        ("a MIG device's share", vec![tenant("a", 1.0 / 7.0, 0.0).with(mig(1)), tenant("b", 0.0, 1.0 / 21.0).with(mig(1)), user("ada").with(mig(2)).with(memory(1.0))],
            &[("a", 3.0 / 28.0), ("b", 1.0 / 28.0), ("ada", 0.0)], 1.0 / 7.0),
        ("a vGPU's share", vec![tenant("a", 0.25, 0.9).with(json!({"hw.id": "vgpu", "hw.parent": "GPU-1", "gpu.device.share": 0.25}))], &[("a", 0.25)], 0.0),
        ("half an hour", vec![tenant("a", 0.5, 0.0).with(minutes(0, 30)), tenant("b", 0.0, 0.25).with(minutes(10, 30))], &[("a", 1.0 / 3.0), ("b", 1.0 / 6.0)], 0.5),
        ("one after the other", vec![tenant("a", 0.5, 0.0).with(minutes(0, 30)), tenant("b", 0.25, 0.0).with(minutes(30, 45))], &[("a", 0.5), ("b", 0.25)], 0.75),
        ("an idle hour and a busy one", vec![tenant("a", 0.25, 0.0), tenant("a", 0.25, 1.0).at("2026-11-01T01:00:00Z")], &[("a", 1.25)], 0.25),
    ]
}

#[test]
fn each_case_has_its_bill_in_a_file_and_in_clickhouse() {
    let clickhouse = ClickHouse::start();
    for (name, records, hours, idle) in cases() {
        let records = ledger(1, records);
        let desk = Desk::with(&records);
        let bill = desk.bill("log");
        let is_near =
            |seconds: &Value, hours: f64| (seconds.as_f64().unwrap() - hours * HOUR).abs() < 1e-3;
        assert!(
            is_near(&bill["total"]["idle_seconds"], idle),
            "{name}: {bill}"
        );
        assert_eq!(
            bill["rows"].as_array().unwrap().len(),
            hours.len(),
            "{name}"
        );
        for (group, hours) in hours {
            let alone = desk.bill(&format!("log --by node --where group={group}"));
            assert!(
                is_near(&alone["total"]["billed_seconds"], *hours),
                "{name}, {group}: {bill}"
            );
            let row = json!([group, alone["total"]["billed_seconds"]]);
            assert!(
                column(&bill, "group", "billed_seconds")
                    .as_array()
                    .unwrap()
                    .contains(&row),
                "{name}: {bill}"
            );
        }
        if let Some(clickhouse) = &clickhouse {
            clickhouse.fill(&records);
            assert_eq!(clickhouse.run(&desk, "-o json").json(), bill, "{name}");
        }
    }
}

#[test]
fn a_pods_time_is_divided_among_its_containers_by_their_own_claims() {
    let desk = Desk::with(&ledger(
        1,
        [
            tenant("a", 1.0, 0.0).with(container("main")),
            tenant("a", 0.0, 0.5).with(container("sidecar")),
        ],
    ));
    for (basis, main, sidecar) in [
        ("max", 2400.0, 1200.0),
        ("held", 3600.0, 0.0),
        ("busy", 0.0, 1800.0),
    ] {
        let billed = |name| {
            desk.bill(&format!("log --bill {basis} --where container={name}"))["total"]["billed_seconds"].clone()
        };
        assert_eq!(
            [billed("main"), billed("sidecar")],
            [main, sidecar],
            "{basis}"
        );
    }
}

#[test]
fn a_full_gpu_is_all_used_in_the_total() {
    let quarters = [("a", 1.0), ("b", 0.0), ("c", 0.0), ("d", 0.0)];
    let table = Desk::with(&ledger(
        1,
        quarters.map(|(name, busy)| tenant(name, 0.25, busy)),
    ))
    .run("log")
    .text();
    let total = table.lines().find(|it| it.starts_with("Total"));
    assert!(total.unwrap().contains("100%"), "{table}");
}
