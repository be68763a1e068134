//! The keys that name who pays outside a pod's own names, and the rules for owners that hold nothing.

use serde_json::json;

use super::clickhouse::ClickHouse;
use super::command::{Desk, column};
use super::usage::*;
use gpuledger_tests::{Row, StateFolder};

const RESOURCE: &str = "gpu.resource.name";

fn records() -> Vec<Row> {
    let unheld = |kind, busy: f64| {
        owner(kind).with(json!({HELD: 0, BUSY: busy, MEMORY_TIME: 8 * GIB * 3600}))
    };
    let slurmd = |held, busy| {
        pod("hpc", "slurmd", held, busy).with(json!({RESOURCE: "nvidia.com/gpu", MEMORY_TIME: GIB}))
    };
    let others = apart([
        pod("ml", "bert-0", 3000.0, 1000.0).with(json!({"gpu.workload.kind": "PyTorchJob", "gpu.workload.name": "bert", "k8s.container.name": "main"})),
        owner("slurm").with(json!({HELD: 2000, BUSY: 0, "slurm.job.id": "7", "slurm.account": "physics", "slurm.partition": "short", "user.id": "1001", "user.name": "ada"})),
        unheld("container", 900.0).with(json!({"container.id": "c".repeat(64), "container.name": "llm-1", "container.image.name": "vllm", "container.label.com.docker.compose.project": "chat"})),
        unheld("host", 0.0).with(json!({"user.id": "1002"})),
        unheld("systemd", 3600.0).with(json!({"systemd.unit": "pbs.service", "batch.job.id": "640.head"})),
    ]);
    let job = slurmd(0.0, 2400.0).with(json!({"slurm.job.id": "51"}));
    ledger(1, others.chain([slurmd(3600.0, 0.0), job]))
}

#[test]
fn each_key_groups_and_filters() {
    let desk = Desk::with(&records());
    for (key, value, held, busy) in [
        ("kind", "PyTorchJob", 3000.0, 1000.0),
        ("workload", "bert", 3000.0, 1000.0),
        ("container", "main", 3000.0, 1000.0),
        ("account", "physics", 2000.0, 0.0),
        ("partition", "short", 2000.0, 0.0),
        ("user", "ada", 2000.0, 0.0),
        ("user", "1002", 0.0, 0.0),
        ("container", "llm-1", 0.0, 900.0),
        ("image", "vllm", 0.0, 900.0),
        ("project", "chat", 0.0, 900.0),
        ("unit", "pbs.service", 0.0, 3600.0),
        ("job", "640.head", 0.0, 3600.0),
        ("job", "51", 0.0, 2400.0),
    ] {
        let bill = desk.bill(&format!("log --by {key} --where {key}={value}"));
        assert_eq!(column(&bill, key, "held_seconds"), json!([[value, held]]));
        assert_eq!(column(&bill, key, "busy_seconds"), json!([[value, busy]]));
    }
}

#[test]
fn every_source_bills_a_pods_jobs_once_and_counts_idle_memory() {
    let Some(clickhouse) = ClickHouse::start() else {
        return;
    };
    let desk = Desk::with(&records());
    StateFolder(desk.path("store")).create(&records());
    clickhouse.fill(&records());
    let gib_hours = |count: u64| (count * GIB * 3600) as f64;
    for (flags, name, rows) in [
        (
            "--price 1",
            "cost",
            json!([
                ["hpc", "1.00"],
                ["pbs.service", "1.00"],
                ["ml", "0.83"],
                ["physics", "0.56"],
                ["chat", "0.25"],
                ["1002", "0.00"]
            ]),
        ),
        (
            "--waste",
            "idle_seconds",
            json!([
                ["ml", 2000.0],
                ["physics", 2000.0],
                ["hpc", 1200.0],
                ["1002", 0.0],
                ["chat", 0.0],
                ["pbs.service", 0.0]
            ]),
        ),
        (
            "--waste",
            "idle_memory_byte_seconds",
            json!([
                ["ml", 0.0],
                ["physics", 0.0],
                ["hpc", 0.0],
                ["1002", gib_hours(8)],
                ["chat", gib_hours(6)],
                ["pbs.service", 0.0]
            ]),
        ),
    ] {
        let flags = format!("--by group {flags}");
        let bill = desk.bill(&format!("log {flags}"));
        assert_eq!(column(&bill, "group", name), rows);
        assert_eq!(desk.bill(&format!("store {flags}")), bill);
        assert_eq!(
            clickhouse.run(&desk, &format!("{flags} -o json")).json(),
            bill
        );
    }
    assert!(desk.run("log --waste").text().contains("IDLE GIB-HOURS"));
}
