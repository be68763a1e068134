//! Periods, keys and prices.

use serde_json::json;

use super::command::{Desk, Outcome, cents, column};
use super::usage::*;

#[test]
fn the_bill_has_its_documented_shape() {
    let vision = pod("vision", "a", 3600.0, 900.0).with(json!({ENERGY: 270_000}));
    let idle = owner("idle").with(json!({ENERGY: 1_728_000}));
    let later = vision.clone().at("2026-11-30T23:00:00Z");
    let records = [
        vision,
        idle,
        owner("unattributed").with(json!({BUSY: 0})),
        device(1800.0),
        later,
    ];
    let figures = json!({"held_seconds": 7200.0, "busy_seconds": 1800.0, "idle_seconds": 5400.0,
        "unmeasured_seconds": 0.0, "energy_joules": 540000.0, "cost": "5.00", "billed_seconds": 7200.0});
    let mut row = figures.clone();
    row["keys"] = json!({"namespace": "vision"});
    row["charges"] = json!([{"description": format!("Time on {H100}"), "model": H100, "line": null, "quantity": 2.0, "unit": "GPU-Hours", "rate": "2.50", "cost": "5.00"}]);
    // An auditor compares the digest with an earlier bill's, so no release may change it.
    let inputs = json!({"version": env!("CARGO_PKG_VERSION"), "timezone": "UTC", "bill": "max", "unallocated": "show",
        "digest": "47f1f6a53c8a2aea3ce21893372580e0", "filters": [], "price_kwh": null,
        "rates": [{"where": ["model=H100"], "price": "2.50"}, {"where": [], "price": "1.10"}]});
    assert_eq!(
        Desk::with(&ledger(1, records))
            .bill("log --month 2026-11 --by namespace --price H100=$2.50 --price 1.10"),
        json!({"from": "2026-11-01T00:00:00Z", "to": "2026-12-01T00:00:00Z", "currency": "USD",
            "rows": [row], "total": figures, "inputs": inputs, "notes": [], "warnings": [],
            "coverage": {"ledgers": 1, "gpus": 1, "watched_seconds": 3600.0, "unwatched_seconds": 0.0, "provisional": false},
            "capacity": {"observed_seconds": 3600.0, "unallocated_seconds": 1800.0,
                "unattributed_busy_seconds": 0.0, "unowned_energy_joules": 1728000.0, "unallocated_cost": "0.00"}})
    );
}

#[test]
fn a_record_belongs_where_it_starts() {
    let starts = [
        "2026-10-31T22:00:00Z",
        "2026-10-31T23:00:00Z",
        "2026-11-01T00:00:00Z",
        "2026-12-01T00:00:00Z",
    ];
    let records = starts
        .iter()
        .zip([1.0, 10.0, 100.0, 1000.0])
        .map(|(start, held)| pod("ml", "a", held, 0.0).at(start));
    let desk = Desk::with(&ledger(1, records));
    for (period, held) in [
        ("", 1111.0),
        ("--month 2026-11", 100.0),
        ("--month Nov~2026 --timezone europe/berlin", 110.0),
        ("--from 2026/11/01", 1100.0),
        ("--to 2026-11", 11.0),
        ("--from 2026-11-01T00:00:00+01:00 --to 2026-12-01", 110.0),
        ("--where day=2026/10/31", 11.0),
    ] {
        assert_eq!(
            desk.bill(&format!("log {period}"))["total"]["held_seconds"],
            held,
            "{period}"
        );
    }
    desk.run("log --from 01/11/2026")
        .assert_refused(2, "the day or the month");
    desk.run("log --from 2026-11-02 --to 2026-11-02")
        .assert_refused(2, "--to is excluded");
    desk.run("log --timezone Mars")
        .assert_refused(2, "Europe/Berlin");
}

#[test]
fn each_key_is_read_from_its_labels_and_a_missing_one_is_null() {
    let slurm =
        json!({"slurm.job.id": "7", "slurm.account": "physics", "user.name": "ada", HELD: 3});
    let desk = Desk::with(&ledger(
        1,
        [
            pod("ml", "web-1", 5.0, 0.0)
                .with(json!({"k8s.deployment.name": "web", "k8s.pod.label.team": "red"})),
            pod("dev", "bare", 4.0, 0.0)
                .with(json!({"k8s.namespace.label.team": "blue", "k8s.pod.label.team": "red"})),
            owner("slurm").with(slurm),
            owner("systemd").with(json!({"systemd.unit": "a.service", HELD: 2})),
        ],
    ));
    for (key, rows) in [
        (
            "group",
            json!([
                ["ml", 5.0],
                ["dev", 4.0],
                ["physics", 3.0],
                ["a.service", 2.0]
            ]),
        ),
        (
            "workload",
            json!([["web", 5.0], ["bare", 4.0], ["7", 3.0], ["a.service", 2.0]]),
        ),
        (
            "label:team",
            json!([[null, 5.0], ["red", 5.0], ["blue", 4.0]]),
        ),
        ("pod-label:team", json!([["red", 9.0], [null, 5.0]])),
        ("Namespace-Label:team", json!([[null, 10.0], ["blue", 4.0]])),
        ("user", json!([[null, 11.0], ["ada", 3.0]])),
        ("job", json!([[null, 11.0], ["7", 3.0]])),
    ] {
        assert_eq!(
            column(
                &desk.bill(&format!("log --by {key}")),
                &key.to_lowercase(),
                "held_seconds"
            ),
            rows
        );
    }
    for (filters, held) in [
        ("--where Namespace=ml --where namespace=dev", 9.0),
        ("--where namespace=ml --where label:team=blue", 0.0),
        ("--where namespace=(none)", 5.0),
        ("--where model=h100 --where node=node1", 14.0),
        ("--where model=h10", 0.0),
    ] {
        assert_eq!(
            desk.bill(&format!("log {filters}"))["total"]["held_seconds"],
            held,
            "{filters}"
        );
    }
    desk.run("log --by team").assert_refused(2, "label:team");
    for flags in ["--by label:Team", "--where label:Team=red"] {
        let warnings = desk.warned(&format!("log {flags}")).1;
        assert!(
            warnings[0].starts_with("unknown-key: no record of the period has label:Team"),
            "{warnings:?}"
        );
    }
}

#[test]
fn a_filter_from_a_variable_is_shown() {
    let desk = Desk::with(&ledger(1, [pod("ml", "a", 5.0, 0.0)]));
    let run = |line| {
        let mut command = desk.command(line);
        command.env("GPULEDGER_WHERE", "namespace=ml");
        Outcome::of(command)
    };
    assert_eq!(
        run("log -o json").json()["inputs"]["filters"],
        json!(["namespace=ml"])
    );
    assert!(run("log").text().contains("(UTC), namespace ml"));
}

#[test]
fn the_total_is_rounded_once_and_the_rows_add_up_to_it() {
    let desk = Desk::with(&ledger(
        1,
        apart([
            pod("ml", "a", 3600.0, 1800.0).with(json!({ENERGY: 0})),
            pod("ml", "a", 0.0, 900.0).with(json!({ENERGY: 3_600_000})),
            pod("b", "b", 9.0, 0.0),
            pod("b", "b", 9.0, 0.0),
            pod("c", "c", 18.0, 0.0).with(json!({BUSY: null, UNMEASURED: 18})),
        ]),
    ));
    // The rows b and c each cost half a cent, and the first gets it.
    for (flags, rows, total) in [
        (
            "--price 1",
            json!([["ml", "1.25"], ["b", "0.01"], ["c", "0.00"]]),
            "1.26",
        ),
        (
            "--price 1 --bill HELD",
            json!([["ml", "1.00"], ["b", "0.01"], ["c", "0.00"]]),
            "1.01",
        ),
        (
            "--price 1 --bill busy --price-kwh 0.305",
            json!([["ml", "1.06"], ["b", "0.00"], ["c", "0.00"]]),
            "1.06",
        ),
        (
            "--price 100 --currency jpy",
            json!([["ml", "125"], ["b", "1"], ["c", "0"]]),
            "126",
        ),
    ] {
        let bill = desk.bill(&format!("log {flags}"));
        assert_eq!(
            (column(&bill, "group", "cost"), &bill["total"]["cost"]),
            (rows, &json!(total)),
            "{flags}"
        );
    }
    let unpriced = desk.bill("log");
    assert_eq!(
        column(&unpriced, "group", "cost"),
        json!([["ml", null], ["b", null], ["c", null]])
    );
    assert_eq!(
        column(&unpriced, "group", "busy_seconds"),
        json!([["ml", 2700.0], ["b", 0.0], ["c", null]])
    );

    desk.run("log --price H10=1")
        .assert_refused(1, "NVIDIA H100 80GB HBM3 has no price");
    for flags in ["--price 2,50", "--price H100=2,50", "--price-kwh 0,30"] {
        desk.run(&format!("log {flags}"))
            .assert_refused(2, "a comma");
    }
}

#[test]
fn a_thousand_fractions_of_a_cent_are_not_lost() {
    let pods = (0..1000).map(|n| pod("ml", &format!("p{n}"), 20.0, 0.0));
    let desk = Desk::with(&ledger(1, apart(pods)));
    for by in ["pod", "namespace"] {
        let bill = desk.bill(&format!("log --price 0.80 --by {by}"));
        assert_eq!(bill["total"]["cost"], "4.44");
        assert_eq!(
            bill["rows"]
                .as_array()
                .unwrap()
                .iter()
                .map(cents)
                .sum::<i128>(),
            444
        );
    }
}

#[test]
fn a_price_that_does_nothing_is_a_warning() {
    let desk = Desk::with(&ledger(
        1,
        apart([
            pod("ml", "a", 3600.0, 0.0).with(json!({"hw.model": "NVIDIA H100 PCIe", ENERGY: 1})),
            pod("dev", "b", 40.0, 0.0).with(json!({"hw.model": "NVIDIA L4"})),
        ]),
    ));
    assert_eq!(
        desk.warned("log --price H100=6 --price H100-PCI=4 --price 1")
            .1,
        [
            "unused-price: the --price for H100-PCI matches no GPU; the period has NVIDIA H100 PCIe, NVIDIA L4"
        ]
    );
    let filtered = desk.bill("log --price H100=6 --price L4=1 --price-kwh 1 --where namespace=ml");
    assert_eq!(filtered["total"]["cost"], "6.00");
    let warnings = desk.warned("log --price-kwh 1").1;
    assert!(
        warnings[0].starts_with("unmeasured: energy is unknown for 1.1%"),
        "{warnings:?}"
    );
}

#[test]
fn waste_ranks_held_less_used() {
    let memory = |gib: u64| json!({PEAK: gib * GIB, "gpu.device.memory.limit": 80 * GIB});
    let desk = Desk::with(&ledger(
        1,
        apart([
            pod("ml", "busy", 3600.0, 3500.0).with(memory(70)),
            pod("ml", "hoarder", 3600.0, 72.0).with(memory(68)),
            pod("ml", "small", 3600.0, 720.0).with(memory(5)),
            pod("ml", "video", 3600.0, 0.0)
                .with(memory(1))
                .with(json!({ENCODER: 2520})),
            pod("ml", "vm", 3600.0, 0.0).with(json!({BUSY: null, UNMEASURED: 3600})),
        ]),
    ));
    let bill = desk.bill("log --waste --price 2.50");
    let rows = |name| column(&bill, "workload", name);
    assert_eq!(
        rows("idle_cost"),
        json!([
            ["hoarder", "2.45"],
            ["small", "2.00"],
            ["video", "0.75"],
            ["busy", "0.07"],
            ["vm", "0.00"]
        ])
    );
    assert_eq!(
        rows("fitting_share"),
        json!([
            ["hoarder", 1.0],
            ["small", 2.0 / 7.0],
            ["video", 1.0],
            ["busy", 1.0],
            ["vm", null]
        ])
    );
    assert_eq!(rows("memory_peak_bytes")[0][1], 68 * GIB);
    assert_eq!(rows("device_memory_bytes")[0][1], 80 * GIB);
}
